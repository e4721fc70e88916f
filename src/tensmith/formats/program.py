"""A compiled model, on its way between the compiler, a file and the runtime."""

from __future__ import annotations

from tensmith.formats.blobs import Blobs
from tensmith.formats.manifest import Manifest


class Program:
    """A compiled model. It is immutable, needs no device, and can be saved and pickled."""

    def __init__(self, manifest: Manifest, blobs: Blobs) -> None:
        self.manifest = manifest
        self.blobs = blobs
