"""FlatBuffers of one flat table, as the executable formats are."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensmith.errors import LoadError

Vector = str | bytes | Sequence[str] | np.ndarray[Any, Any]


def has_identifier(data: bytes | memoryview, identifier: str) -> bool:
    return data[4:8] == identifier.encode()


def write(identifier: str, vectors: Mapping[int, Vector], version: tuple[int, int]) -> bytes:
    """`vectors` are by field. `version` is the field and value of a `uint` that defaults to 1."""
    import flatbuffers  # Only writers pay for this import.

    builder = flatbuffers.Builder()

    def create(vector: Vector) -> int:
        if isinstance(vector, str):
            return int(builder.CreateString(vector))
        if isinstance(vector, bytes):
            return int(builder.CreateByteVector(vector))
        if isinstance(vector, np.ndarray):
            return int(builder.CreateNumpyVector(vector))
        offsets = list(map(create, vector))
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return int(builder.EndVector())

    fields = {field: create(vector) for field, vector in vectors.items()}
    builder.StartObject(len(fields) + 1)
    for field, offset in fields.items():
        builder.PrependUOffsetTRelativeSlot(field, offset, 0)
    builder.PrependUint32Slot(*version, 1)
    builder.Finish(builder.EndObject(), identifier.encode())
    return bytes(builder.Output())


class Table:
    """A FlatBuffer's root table. The `flatbuffers` package's own reader checks no bounds."""

    def __init__(self, data: bytes | memoryview, identifier: str) -> None:
        if not has_identifier(data, identifier):
            raise LoadError(
                f"not a {identifier} executable: its identifier is {bytes(data[4:8])!r}"
            )
        self._identifier = identifier
        self._data = memoryview(data)
        self._start = self._follow(0)
        self._vtable = self._start - self._integer(self._start, 4, signed=True)
        self._vtable_size = self._integer(self._vtable, 2)

    def uint32(self, field: int, default: int) -> int:
        position = self._locate(field)
        return default if position is None else self._integer(position, 4)

    def vector(self, field: int, item_size: int) -> memoryview:
        position = self._locate(field)
        return self._data[:0] if position is None else self._items(position, item_size)

    def integers(self, field: int, code: str) -> tuple[int, ...]:
        """`code` is the `struct` module's for one item."""
        size = struct.calcsize(code)
        items = self.vector(field, size)
        return struct.unpack(f"<{len(items) // size}{code}", items)

    def string(self, field: int) -> str:
        return self._decode(self.vector(field, 1))

    def strings(self, field: int) -> tuple[str, ...]:
        position = self._locate(field)
        if position is None:
            return ()
        first = self._follow(position) + 4
        references = range(first, first + len(self._items(position, 4)), 4)
        texts = [self._items(reference, 1) for reference in references]
        # Overlapping strings could make a small file decode to gigabytes.
        if sum(map(len, texts)) > len(self._data):
            raise self.damaged("its strings overlap")
        return tuple(map(self._decode, texts))

    def damaged(self, cause: str) -> LoadError:
        return LoadError(f"the {self._identifier} executable is damaged: {cause}")

    def _decode(self, text: memoryview) -> str:
        try:
            return str(text, "utf-8")
        except UnicodeDecodeError:
            raise self.damaged("a name is not UTF-8") from None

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
            raise self.damaged(
                f"{size} bytes at {position} are outside its {len(self._data)} bytes"
            )
        return self._data[position : position + size]
