"""A compiled model, on its way between the compiler, a file and the runtime."""

from __future__ import annotations

import os
from collections.abc import Iterable

from tensmith.formats import container
from tensmith.formats.atomic import AnyPath, atomic_write, refuse_overwriting
from tensmith.formats.blobs import Blobs
from tensmith.formats.manifest import Calibration, Manifest


class Program:
    """A compiled model. It is immutable, needs no device, and can be saved and pickled."""

    def __init__(self, manifest: Manifest, blobs: Blobs, sources: Iterable[AnyPath] = ()) -> None:
        self.manifest = manifest
        self.blobs = blobs
        self.sources = tuple(map(os.path.realpath, sources))
        """The files that it was compiled from, which `save` does not replace."""

    @property
    def calibration(self) -> Calibration | None:
        """What was chosen and measured, if it was compiled with `calibration=`."""
        return self.manifest.calibration

    @classmethod
    def open(cls, source: AnyPath | container.Bytes, *, mmap: bool = False) -> Program:
        """Reads and checks a `.tsm` file or its bytes, and runs none of its code."""
        return cls(*container.read(source, mmap))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a `.tsm` file. If that fails, with an `OSError`, an older file stays whole."""
        refuse_overwriting(path, self.sources)
        with atomic_write(path) as file:
            container.write(file, self.manifest, self.blobs)

    def __repr__(self) -> str:
        functions = ", ".join(function.name for function in self.manifest.functions)
        families = ", ".join(family.name for family in self.manifest.families)
        return f"<tensmith.Program {functions} for {families}>"
