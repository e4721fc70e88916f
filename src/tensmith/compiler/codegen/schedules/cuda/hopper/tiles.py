"""Tiles of 16-bit numbers, laid out as the matrix units and the copy engine want them.

A tile is cut into *slabs* of up to 64 columns, each of which is stored row by row. Within a row,
*chunks* of 16 bytes change places by the row's number, so that a column meets every bank:

    row 0:  0 1 2 3 4 5 6 7
    row 1:  1 0 3 2 5 4 7 6
    row 2:  2 3 0 1 6 7 4 5
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from tensmith.compiler.codegen.emit import ptx
from tensmith.compiler.codegen.emit.emitter import Emitter, Lanes
from tensmith.compiler.codegen.emit.memory import Array
from tensmith.compiler.codegen.schedules.gpu.workgroup import Workgroup
from tensmith.compiler.ir import Index, Type, Value, types

CHUNK = Lanes(8, 8)
SLAB = 64
STEP = 16
"""The terms of a sum that one instruction takes."""
ELEMENT_BYTES = 2

_PATTERN_ROWS, _PATTERN_BYTES = 8, 1024
_SWIZZLE_MODES = {64: 1, 32: 2, 16: 3}  # by the columns of a slab
_ADDRESS_MASK = (1 << 18) - 1  # above it is the workgroup's rank in its cluster


@dataclass(frozen=True)
class Tile:
    group: Workgroup
    array: Array
    rows: int
    columns: int
    first_chunk: Index
    """Of its array, counted from the start of the workgroup's memory."""

    @classmethod
    def allocate(
        cls, group: Workgroup, rows: int, columns: int, element: Type, stages: int = 1
    ) -> Tile:
        assert rows % _PATTERN_ROWS == 0 and columns % STEP == 0
        group.used_bytes += -group.used_bytes % _PATTERN_BYTES
        e, array = group.e, group.tile((stages * rows * columns,), element)
        chunk = (e.scalar(ptx.address(e, array, (0,))) & _ADDRESS_MASK) >> 4
        return cls(group, array, rows, columns, e.variable(chunk.to(types.index).value, 0))

    @property
    def element(self) -> Type:
        return self.array.buffer.shaped.element

    @property
    def span(self) -> int:
        """The columns of a slab."""
        return math.gcd(self.columns, SLAB)

    @property
    def bytes(self) -> int:
        return self.rows * self.columns * ELEMENT_BYTES

    def stage(self, number: Index) -> Tile:
        offset = self.array.offset + number * self.rows * self.columns
        return replace(self, array=replace(self.array, offset=offset))

    def slab(self, number: int) -> Tile:
        offset = self.array.offset + self.unswizzled(0, number * self.span)
        return replace(self, array=replace(self.array, offset=offset), columns=self.span)

    def address(self, row: Index, column: Index) -> Value:
        return ptx.address(self.group.e, self.array, (self._place(row, column),))

    def store(self, value: Value, row: Index, column: Index, lanes: Lanes) -> None:
        """The lanes must lie in one chunk."""
        self.group.memory.store(value, self.array, (self._place(row, column) + lanes.lane,), lanes)

    def factor(self, first: Index, count: int, turned: bool = False) -> Factor:
        return Factor(self, first, count, turned)

    def unswizzled(self, row: Index, column: Index) -> Index:
        return (column // self.span * self.rows + row) * self.span + column % self.span

    def _place(self, row: Index, column: Index) -> Index:
        e, chunks = self.group.e, self.span // CHUNK.width
        chunk, key = column // CHUNK.width % chunks, row // (_PATTERN_ROWS // chunks) % chunks
        return (
            self.unswizzled(row, column) + (exchanged(e, chunk, key, chunks) - chunk) * CHUNK.width
        )


@dataclass(frozen=True)
class Factor:
    """`count` rows of a tile, which a product sums along; or as many columns, if it is `turned`."""

    tile: Tile
    first: Index
    count: int
    turned: bool

    @property
    def steps(self) -> int:
        return (self.tile.rows if self.turned else self.tile.columns) // STEP

    def lower_word(self, step: int) -> Value:
        """Of the descriptor of a step: the chunks before it, and from one slab to the next."""
        tile, corner = self.tile, (self.first, step * STEP)
        start = tile.array.offset + tile.unswizzled(*(corner[::-1] if self.turned else corner))
        stride = tile.rows * tile.span // CHUNK.width if self.turned else 1
        return word(tile.group.e, tile.first_chunk + start // CHUNK.width + (stride << 16))

    @property
    def upper_word(self) -> int:
        """The chunks from one pattern of rows to the next, and the kind of pattern."""
        span = self.tile.span
        return _PATTERN_ROWS * span // CHUNK.width | _SWIZZLE_MODES[span] << 30


def exchanged(e: Emitter, number: Index, key: Index, end: int) -> Index:
    """The exclusive or of two indices below `end`."""
    if key == 0:
        return number
    if (name := ("exchanged", number, key)) not in e.known:
        bits = e.scalar(e.index(number)) ^ e.scalar(e.index(key))
        e.known[name] = e.variable(bits.value, 0, end)
    return e.known[name]  # type: ignore[no-any-return]


def word(e: Emitter, index: Index) -> Value:
    """In 32 bits, however wide the kernel's indices are."""
    return e.scalar(e.index(index)).to(types.i32).value


def fence_for_async(e: Emitter) -> None:
    """Lets matrix units and the copy engine see what threads have stored in tiles."""
    ptx.instruction(e, "fence.proxy.async.shared::cta;")
