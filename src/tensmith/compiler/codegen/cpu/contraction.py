"""The schedule for matmuls and convolutions: register tiles, with lanes along the columns.

The left operand is read where it lies, one broadcast at a time, so a convolution needs no im2col
buffer. Packed weights are read front to back, and while one block of them is in use the next is
prefetched, a little with each step.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tensmith.compiler.codegen.cpu.blocking import choose_blocking, sum_type, tile_for
from tensmith.compiler.codegen.cpu.epilogue import Epilogue
from tensmith.compiler.codegen.cpu.machine import Machine
from tensmith.compiler.codegen.cpu.tiles import add_products, vectors_of
from tensmith.compiler.codegen.elements import Elements
from tensmith.compiler.codegen.emitter import ONE, Lanes
from tensmith.compiler.codegen.kernel import Grid, Kernel
from tensmith.compiler.codegen.memory import Array
from tensmith.compiler.dialects import arith
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Index, Use, Value, expr, types
from tensmith.compiler.optimize.access import Position
from tensmith.compiler.optimize.contraction import Contraction

_UNROLLED_STEPS = 4
_CACHE_LINE = 64
_SECOND_LEVEL = 2


@dataclass(frozen=True)
class _Panel:
    """The columns of one tile."""

    start: Index
    vectors: list[Lanes]

    def column(self, vector: int) -> Index:
        lanes = self.vectors[vector]
        return self.start + vector * lanes.width + lanes.lane


@dataclass(frozen=True)
class _Block:
    """A part of the sum: the first step and the number of steps, of each of its loops."""

    starts: list[Index]
    lengths: list[Index]
    is_first: Value | bool = True
    is_last: Value | bool = True


class ContractionSchedule:
    def __init__(self, kernel: Kernel, machine: Machine, contraction: Contraction) -> None:
        self.kernel, self.e = kernel, kernel.emitter
        self.contraction = contraction
        self.blocking = blocking = choose_blocking(contraction, machine.leader)
        self.tile = blocking.tile
        if machine.target != machine.leader:
            self.tile = tile_for(contraction, machine.target, blocking.tile.columns)
        self.elements = Elements(kernel, machine.lanes())
        self.epilogue = Epilogue(self.elements, contraction.op.result)
        self.sum_type = sum_type(contraction)
        self.rows = expr.product(contraction.sizes(contraction.rows))
        self.columns = contraction.extents[contraction.column]
        self.batch: Position = ()

    def emit(self) -> Grid:
        e, blocking = self.e, self.blocking
        batches = self.contraction.sizes(self.contraction.batch)
        row_groups = expr.ceildiv(self.rows, blocking.rows)
        per_band = expr.minimum(blocking.workgroups_per_band, row_groups)
        bands = expr.ceildiv(row_groups, blocking.workgroups_per_band)
        grid = per_band, expr.ceildiv(self.columns, blocking.columns), bands * expr.product(batches)

        x, y, z = self.kernel.workgroup(grid)
        extents = (*batches, bands)
        *batch, band = map(e.named, expr.delinearize(z, extents), extents)
        self.batch = tuple(batch)
        band_start = band * blocking.workgroups_per_band * blocking.rows
        sums = self.kernel.memory.scratch(self._scratch_shape(), self.sum_type)
        for panel in self._panels(y):
            for block in self._blocks():
                for first, rows in self._row_tiles(band_start + x * blocking.rows):
                    self._emit_tile(panel, block, band_start, first, rows, sums)
        return grid

    def _scratch_shape(self) -> tuple[int, int]:
        rows = self.blocking.rows * bool(self.blocking.depth) + self.tile.rows
        return rows, self.tile.columns

    def _panels(self, group: Index) -> Iterator[_Panel]:
        for start, length in self.e.tile(group, self.columns, self.blocking.columns):
            for offset, count in self.e.tiles(length, self.tile.columns):
                yield _Panel(start + offset, vectors_of(self.e, count, self.tile))

    def _blocks(self) -> Iterator[_Block]:
        e, loop, size = self.e, self.blocking.depth_loop, self.blocking.depth
        extents = list(self.contraction.sizes(self.contraction.depth))
        if size is None:
            yield _Block([0] * len(extents), extents)
            return
        counts, inner = [*extents[:loop], expr.ceildiv(extents[loop], size)], extents[loop + 1 :]
        for number in e.loop(expr.product(counts)):
            *outer, part = map(e.named, expr.delinearize(number, counts), counts)
            yield _Block(
                [*outer, part * size, *[0] * len(inner)],
                [*[1] * loop, expr.minimum(size, extents[loop] - part * size), *inner],
                e.is_less(number, 1),
                e.is_less(expr.product(counts), number + 2),
            )

    def _row_tiles(self, first: Index) -> Iterator[tuple[Index, Index]]:
        """The first row of each tile of a workgroup, and how many rows it has."""
        e, size = self.e, self.tile.rows
        if self.blocking.rows % size or not isinstance(self.rows, int):
            length = expr.minimum(self.blocking.rows, self.rows - first)
            for number in e.loop(expr.ceildiv(length, size)):
                yield first + number * size, expr.minimum(size, length - number * size)
            return
        whole, tiles = self.rows // size, self.blocking.rows // size
        for number in e.loop(expr.minimum(tiles, whole - first // size) if whole else 0):
            yield e.named(first // size + number, whole) * size, size
        if self.rows % size:
            has_last = e.less(whole - first // size, tiles, unsigned=True)
            for _ in e.when(True if self.rows <= self.blocking.rows else has_last):
                yield whole * size, self.rows % size

    def _emit_tile(
        self, panel: _Panel, block: _Block, band: Index, first: Index, count: Index, saved: Array
    ) -> None:
        e, memory, whole = self.e, self.kernel.memory, Lanes(self.tile.width, self.tile.width)
        height = count if isinstance(count, int) else self.tile.rows
        # Rows past the end repeat the last one, and are not stored.
        rows = [self._row(first + expr.minimum(n, count - 1)) for n in range(height)]
        top = e.named(first - band, self.blocking.rows) if self.blocking.depth else 0
        cells = [(n, v) for n in range(height) for v in range(len(panel.vectors))]
        slots = [(top + n, v * whole.width + whole.lane) for n, v in cells]

        sums = [e.constant(0, self.sum_type, whole)] * len(cells)
        if block.is_first is not True:
            assert isinstance(block.is_first, Value)
            for _ in e.when((~e.scalar(block.is_first)).value, sums):
                sums[:] = [memory.load(saved, slot, whole) for slot in slots]
        self._sum(sums, rows, panel, block, (first - band) // self.tile.rows)

        if block.is_last is True and isinstance(count, int) and self.epilogue.is_light:
            for (n, vector), total in zip(cells, sums, strict=True):
                self._finish(total, rows[n], panel, vector)
            return
        for slot, total in zip(slots, sums, strict=True):
            memory.store(total, saved, slot, whole)
        for _ in e.when(block.is_last):
            for n in e.loop(count):
                row = self._row(first + n)
                for vector in range(len(panel.vectors)):
                    total = memory.load(saved, (top + n, vector * whole.width + whole.lane), whole)
                    self._finish(total, row, panel, vector)

    def _sum(
        self, sums: list[Value], rows: Sequence[Position], panel: _Panel, block: _Block, tile: Index
    ) -> None:
        e, (*outer_lengths, length) = self.e, block.lengths
        is_short = isinstance(length, int) and length < 2 * _UNROLLED_STEPS
        unrolled = max(1, expr.estimate(length)) if is_short else _UNROLLED_STEPS
        for outer in e.loops(outer_lengths, sums):
            for start, count in e.tiles(length, unrolled, sums):
                done = expr.linearize([tile, *outer, start], [0, *block.lengths])
                if count == unrolled:
                    self._prefetch(panel, block, done, unrolled)
                for n in range(count) if isinstance(count, int) else e.loop(count, sums):
                    offsets = zip(block.starts, [*outer, start + n], strict=True)
                    self._step(sums, rows, panel, tuple(a + b for a, b in offsets))

    def _step(
        self, sums: list[Value], rows: Sequence[Position], panel: _Panel, step: Position
    ) -> None:
        left, right = self.contraction.left, self.contraction.right
        vectors = [
            self.e.spread(self._factor(right, rows[0], panel.column(n), step, lanes), lanes)
            for n, lanes in enumerate(panel.vectors)
        ]
        add_products(self.e, sums, lambda n: self._factor(left, rows[n], 0, step, ONE), vectors)

    def _prefetch(self, panel: _Panel, block: _Block, done: Index, steps: int) -> None:
        """Fetches the share of the next block that goes with `steps` steps, after `done` others."""
        stream = self._stream(panel, block)
        if stream is None or not self.blocking.streams:
            return
        array, address = stream
        width = self.blocking.tile.columns
        band = self.blocking.rows * self.blocking.workgroups_per_band
        tiles = expr.maximum(1, expr.minimum(band, self.rows) // self.tile.rows)
        pace = expr.ceildiv(width, tiles)
        line = _CACHE_LINE // types.dtype_of(array.buffer.shaped.element).itemsize
        ahead = address + expr.product(block.lengths) * width + done * pace
        fastest = pace if isinstance(pace, int) else width // 2
        for offset in range(0, fastest * steps, line):
            self.kernel.memory.prefetch(array, ahead + offset, _SECOND_LEVEL)

    def _stream(self, panel: _Panel, block: _Block) -> tuple[Array, Index] | None:
        """Where the block starts, if it is packed so that the next one follows it."""
        right, step = self.contraction.right, expr.counter("step", block.lengths[-1])
        loops = self._loops(
            self._row(0), panel.start, (*block.starts[:-1], block.starts[-1] + step)
        )
        place = self.elements.place(right.value, self.contraction.op.maps[right.index](loops))
        stride = place and expr.stride_of(place[1], step)
        if place is None or (step != 0 and stride != self.blocking.tile.columns):
            return None
        return place[0], expr.substitute(place[1], {"step": 0})

    def _factor(
        self, use: Use, row: Position, column: Index, step: Position, lanes: Lanes
    ) -> Value:
        position = self.contraction.op.maps[use.index](self._loops(row, column, step))
        value = self.elements.at(use.value, position, lanes)
        return Scalar(self.e, value, self.contraction.is_unsigned(use)).to(self.sum_type).value

    def _finish(self, total: Value, row: Position, panel: _Panel, vector: int) -> None:
        op, lanes = self.contraction.op, panel.vectors[vector]
        steps = (0,) * len(self.contraction.depth)
        position = op.maps[-1](self._loops(row, panel.column(vector), steps))
        initial, result = self.elements.at(op.outputs[0], position, lanes), self.e.scalar(total)
        if arith.constant_number(initial) != 0:
            result += self.e.scalar(self.e.spread(initial, lanes)).to(self.sum_type)
        self.epilogue.store(result.to(op.result.shaped.element).value, position, lanes)

    def _row(self, number: Index) -> Position:
        return expr.delinearize(number, self.contraction.sizes(self.contraction.rows))

    def _loops(self, row: Position, column: Index, step: Position) -> Position:
        c = self.contraction
        loops = zip(
            (*c.batch, *c.rows, c.column, *c.depth), (*self.batch, *row, column, *step), strict=True
        )
        return tuple(index for _, index in sorted(loops, key=lambda pair: pair[0]))
