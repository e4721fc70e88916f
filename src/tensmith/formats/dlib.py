"""DLIB, the CPU's executable format: a shared library and its entry points in a FlatBuffer.

file_identifier "DLIB";
table DylibExecutable {
  entry_points: [string];    // symbols, in ordinal order
  library_embedded: [byte];
  platform: string;          // such as "linux-x86_64"; absent means unchecked
  cpu_features: [string];
  scratch_bytes: [ulong];    // for each entry point; absent means none
  abi_version: uint = 1;
}
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tensmith.formats import flatbuffer

FORMAT = "DLIB"
ABI_VERSION = 1

_ENTRY_POINTS, _LIBRARY, _PLATFORM, _CPU_FEATURES, _SCRATCH_BYTES, _ABI_VERSION = range(6)


@dataclass(frozen=True)
class DylibExecutable:
    """A shared library, and what a device must know before it loads it."""

    entry_points: tuple[str, ...]
    library: bytes
    platform: str = ""
    cpu_features: tuple[str, ...] = ()
    scratch_bytes: tuple[int, ...] = ()
    abi_version: int = ABI_VERSION

    def to_bytes(self) -> bytes:
        vectors: dict[int, flatbuffer.Vector] = {
            _SCRATCH_BYTES: np.array(self.scratch_bytes, "<u8"),
            _LIBRARY: self.library,
            _ENTRY_POINTS: self.entry_points,
            _PLATFORM: self.platform,
            _CPU_FEATURES: self.cpu_features,
        }
        return flatbuffer.write(FORMAT, vectors, (_ABI_VERSION, self.abi_version))

    @classmethod
    def from_bytes(cls, data: bytes | memoryview) -> DylibExecutable:
        """Parses `data`, or raises a `LoadError` that says what is wrong with it."""
        table = flatbuffer.Table(data, FORMAT)
        return cls(
            entry_points=table.strings(_ENTRY_POINTS),
            library=bytes(table.vector(_LIBRARY, 1)),
            platform=table.string(_PLATFORM),
            cpu_features=table.strings(_CPU_FEATURES),
            scratch_bytes=table.integers(_SCRATCH_BYTES, "Q"),
            abi_version=table.uint32(_ABI_VERSION, default=1),
        )
