"""Writes a model, with the runtime that it needs, in a form that runs without Python."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol, cast

import tensmith
from tensmith.errors import CompileError, explain_missing_package
from tensmith.formats.atomic import AnyPath
from tensmith.formats.container import is_container
from tensmith.formats.program import Program
from tensmith.hal.drivers.dylib.build import BuildError
from tensmith.tools.export import names, variants
from tensmith.tools.export.codes import with_codes
from tensmith.tools.export.folders import Outcome, check_folder, write_folder

FORMATS = ("c", "web")
"""Each is a package beside this file, with the functions of a `Format`."""


class Format(Protocol):
    def targets_for(self, given: Sequence[str]) -> Sequence[str]:
        """What to compile for, if the user named these, or none. It refuses what it cannot use."""

    def write(self, program: Program, name: str, folder: Path, targets: Sequence[str]) -> None:
        """Fills an empty folder. `name` is an identifier, and `targets` are the user's, if any."""


def export(
    source: object, folder: AnyPath, to: str = "c", *, name: str | None = None, **options: Any
) -> None:
    """Writes a model into `folder`, for C or the web, or raises a `CompileError` or an `OSError`.

    `source` and `options` are as for `compile`. The source may also be a `Program` or a `.tsm`
    file, which is opened as by `load`. Then only `targets` may be given, to choose variants.
    `name` is what files and functions are called. It defaults to that of the source's file.
    """
    targets = options.pop("targets", ())
    job = Export.of(source, folder, to, name, [targets] if isinstance(targets, str) else targets)
    if not is_compiled(source):
        job.write(tensmith.compile(source, targets=job.targets, **options))
    elif options:
        raise CompileError(f"the model is compiled already, so it takes no {', '.join(options)}")
    else:
        job.write_compiled(source)


def is_compiled(source: object) -> bool:
    if isinstance(source, str | os.PathLike):
        return Path(source).suffix.lower() == ".tsm" or is_container(source)
    return isinstance(source, Program)


@dataclass(frozen=True)
class Export:
    """Where a model goes, in what form and under what name: all that is checked beforehand."""

    format: Format
    name: str
    folder: Path
    given_targets: Sequence[str]
    targets: Sequence[str]
    """What to compile a source model for."""

    @classmethod
    def of(
        cls,
        source: object,
        folder: AnyPath | None,
        to: str,
        name: str | None,
        targets: Sequence[str],
    ) -> Export:
        if to not in FORMATS:
            raise CompileError(f"cannot export to {to!r}; the choices are {', '.join(FORMATS)}")
        if not isinstance(targets, Sequence) or not all(isinstance(t, str) for t in targets):
            raise CompileError(f"targets must be a name or a list of names, but is {targets!r}")
        format = cast(Format, import_module(f"{__name__}.{to}"))
        name = names.name_of(source) if name is None else names.checked(name)
        folder = Path(name if folder is None else folder)
        check_folder(folder)
        with _explained(name):
            return cls(format, name, folder, targets, format.targets_for(targets))

    def write(self, program: Program, files_read: Iterable[AnyPath] = ()) -> Outcome:
        if not program.manifest.functions:
            raise CompileError("the model has no entry point, so there is nothing to export")
        program = with_codes(program)
        with _explained(self.name):
            return write_folder(
                self.folder,
                lambda stage: self.format.write(program, self.name, stage, self.given_targets),
                [*program.sources, *files_read],
            )

    def write_compiled(self, source: Any) -> Outcome:
        """`source` is a `Program` or its file. The given targets choose among its variants."""
        files = [] if isinstance(source, Program) else [source]
        program = Program.open(source, mmap=True) if files else source
        if self.given_targets:
            program = variants.narrowed(program, self.targets)
        return self.write(program, files)


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except BuildError as error:
        raise CompileError(f"cannot export {name}: {error}") from None
    except ModuleNotFoundError as error:
        raise CompileError(explain_missing_package(error)) from None
