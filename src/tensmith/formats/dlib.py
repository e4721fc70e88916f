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

import struct
from dataclasses import dataclass

from tensmith.errors import LoadError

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
        import flatbuffers  # Only writers pay for this import.

        builder = flatbuffers.Builder(len(self.library) + 1024)

        def strings(texts: tuple[str, ...]) -> int:
            offsets = [builder.CreateString(text) for text in texts]
            builder.StartVector(4, len(offsets), 4)
            for offset in reversed(offsets):
                builder.PrependUOffsetTRelative(offset)
            return int(builder.EndVector())

        builder.StartVector(8, len(self.scratch_bytes), 8)
        for size in reversed(self.scratch_bytes):
            builder.PrependUint64(size)
        fields = {
            _SCRATCH_BYTES: builder.EndVector(),
            _LIBRARY: builder.CreateByteVector(self.library),
            _ENTRY_POINTS: strings(self.entry_points),
            _PLATFORM: builder.CreateString(self.platform),
            _CPU_FEATURES: strings(self.cpu_features),
        }
        builder.StartObject(len(fields) + 1)
        for field, offset in fields.items():
            builder.PrependUOffsetTRelativeSlot(field, offset, 0)
        builder.PrependUint32Slot(_ABI_VERSION, self.abi_version, 1)
        builder.Finish(builder.EndObject(), FORMAT.encode())
        return bytes(builder.Output())

    @classmethod
    def from_bytes(cls, data: bytes | memoryview) -> DylibExecutable:
        """Parses `data`, or raises a `LoadError` that says what is wrong with it."""
        if not has_identifier(data):
            raise LoadError(f"not a {FORMAT} executable: its identifier is {bytes(data[4:8])!r}")
        table = _Table(memoryview(data))
        scratch = table.vector(_SCRATCH_BYTES, 8)
        return cls(
            entry_points=table.strings(_ENTRY_POINTS),
            library=bytes(table.vector(_LIBRARY, 1)),
            platform=_decode(table.vector(_PLATFORM, 1)),
            cpu_features=table.strings(_CPU_FEATURES),
            scratch_bytes=struct.unpack(f"<{len(scratch) // 8}Q", scratch),
            abi_version=table.uint32(_ABI_VERSION, default=1),
        )


def has_identifier(data: bytes | memoryview) -> bool:
    return data[4:8] == FORMAT.encode()


class _Table:
    """A FlatBuffer's root table. The `flatbuffers` package's own reader checks no bounds."""

    def __init__(self, data: memoryview) -> None:
        self._data = data
        self._start = self._follow(0)
        self._vtable = self._start - self._integer(self._start, 4, signed=True)
        self._vtable_size = self._integer(self._vtable, 2)

    def uint32(self, field: int, default: int) -> int:
        position = self._locate(field)
        return default if position is None else self._integer(position, 4)

    def vector(self, field: int, item_size: int) -> memoryview:
        position = self._locate(field)
        return self._data[:0] if position is None else self._items(position, item_size)

    def strings(self, field: int) -> tuple[str, ...]:
        position = self._locate(field)
        if position is None:
            return ()
        first = self._follow(position) + 4
        references = range(first, first + len(self._items(position, 4)), 4)
        texts = [self._items(reference, 1) for reference in references]
        # Overlapping strings could make a small file decode to gigabytes.
        if sum(map(len, texts)) > len(self._data):
            raise _damaged("its strings overlap")
        return tuple(map(_decode, texts))

    def _locate(self, field: int) -> int | None:
        entry = 4 + 2 * field
        offset = self._integer(self._vtable + entry, 2) if entry + 2 <= self._vtable_size else 0
        return self._start + offset if offset else None

    def _items(self, reference: int, item_size: int) -> memoryview:
        position = self._follow(reference)
        return self._slice(position + 4, self._integer(position, 4) * item_size)

    def _follow(self, position: int) -> int:
        return position + self._integer(position, 4)

    def _integer(self, position: int, size: int, signed: bool = False) -> int:
        return int.from_bytes(self._slice(position, size), "little", signed=signed)

    def _slice(self, position: int, size: int) -> memoryview:
        if not 0 <= position <= len(self._data) - size:
            raise _damaged(f"{size} bytes at {position} are outside its {len(self._data)} bytes")
        return self._data[position : position + size]


def _decode(text: memoryview) -> str:
    try:
        return str(text, "utf-8")
    except UnicodeDecodeError:
        raise _damaged("a name is not UTF-8") from None


def _damaged(cause: str) -> LoadError:
    return LoadError(f"the {FORMAT} executable is damaged: {cause}")
