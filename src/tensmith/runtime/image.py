"""Lays out C structures in one block of bytes, which `core/program.c` unpacks."""

from __future__ import annotations

import struct
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

_VERSION = 1
_TABLE_ALIGNMENT = 8


class Pointer(NamedTuple):
    """To an array: of fields or structures, or already as bytes."""

    items: Sequence[Field] | bytes


class Wide(NamedTuple):
    """A pointer in a field of 64 bits, whatever its own size."""

    content: str | Pointer


Field: TypeAlias = "bool | int | str | bytes | Pointer | Wide | tuple[Field, ...] | None"
"""An int has 32 bits. Text is a pointer to its UTF-8, None is NULL, and a tuple is a structure.
Bytes are a structure that is packed already, and aligned to 64 bits."""


def array_of(code: str, numbers: Sequence[int]) -> Pointer:
    """`code` is the `struct` module's, for the type of the elements."""
    return Pointer(struct.pack(f"<{len(numbers)}{code}", *numbers))


def pack(root: tuple[Field, ...], pointer_bytes: int) -> bytes:
    """An image whose tables start with the structure `root`."""
    return _Packer(pointer_bytes).pack(root)


class _Packer:
    def __init__(self, pointer_bytes: int) -> None:
        self._pointer_bytes = pointer_bytes
        self._tables = bytearray()
        self._unplaced: deque[tuple[int, Sequence[Field] | bytes]] = deque()

    def pack(self, root: tuple[Field, ...]) -> bytes:
        self._write(root)
        places, offsets = [], dict[bytes, int]()
        while self._unplaced:
            place, items = self._unplaced.popleft()
            if not isinstance(items, bytes):
                offset = self._align(_TABLE_ALIGNMENT)
                for item in items:
                    self._write(item)
            elif (offset := offsets.get(items, 0)) == 0:
                offset = offsets[items] = self._align(_TABLE_ALIGNMENT)
                self._tables += items
            struct.pack_into("<I", self._tables, place, offset)
            places.append(place)
        header = struct.pack("<4I", _VERSION, self._pointer_bytes, len(self._tables), len(places))
        return header + self._tables + struct.pack(f"<{len(places)}I", *places)

    def _write(self, field: Field) -> None:
        alignment = self._alignment(field)
        place = self._align(alignment)
        content = field.content if isinstance(field, Wide) else field
        if isinstance(content, bytes):
            self._tables += content
        elif isinstance(content, int):
            self._tables += content.to_bytes(alignment, "little", signed=True)
        elif content is None or isinstance(content, str | Pointer):
            self._tables += bytes(alignment)
            if isinstance(content, str):
                self._unplaced.append((place, content.encode(errors="replace") + b"\0"))
            elif content is not None:
                self._unplaced.append((place, content.items))
        else:
            for member in content:
                self._write(member)
            self._align(alignment)

    def _alignment(self, field: Field) -> int:
        """It is also the size of any field but a structure."""
        if isinstance(field, int):
            return 1 if isinstance(field, bool) else 4
        if isinstance(field, (bytes, Wide)):
            return 8
        if field is None or isinstance(field, (str, Pointer)):
            return self._pointer_bytes
        return max(map(self._alignment, field))

    def _align(self, alignment: int) -> int:
        self._tables += bytes(-len(self._tables) % alignment)
        return len(self._tables)
