"""The schedule for matmuls and convolutions: register tiles, with lanes along the columns.

The left operand is read where it lies, one broadcast at a time, so a convolution needs no im2col
buffer. Packed weights are read front to back, and while one block of them is in use the next is
prefetched, a little with each step.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tensmith.compiler.codegen.cpu.blocking import (
    choose_blocking,
    steps_per_instruction,
    tile_for,
)
from tensmith.compiler.codegen.cpu.machine import Machine
from tensmith.compiler.codegen.cpu.scales import STEPS_IN_A_GROUP, scale_of
from tensmith.compiler.codegen.cpu.tiles import add_products, vectors_of
from tensmith.compiler.codegen.elements import Elements
from tensmith.compiler.codegen.emitter import ONE, Lanes
from tensmith.compiler.codegen.epilogue import Epilogue
from tensmith.compiler.codegen.kernel import Grid, Kernel
from tensmith.compiler.codegen.memory import Array
from tensmith.compiler.dialects import arith, math, quantized
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Index, Use, Value, expr, types
from tensmith.compiler.optimize.access import Element, Position
from tensmith.compiler.optimize.contraction import Contraction

_UNROLLED_STEPS = 4
_SUMS_THAT_HIDE_LATENCY = 8
_CACHE_LINE = 64
_SECOND_LEVEL = 2
_LINES_IN_A_PAGE = 64


@dataclass(frozen=True)
class _Rows:
    """The rows of one tile. Those from `count` to `height` repeat the last, and are not stored."""

    first: Index
    count: Index
    height: int
    place_in_band: Index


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
    has_previous: Value | bool = False
    is_last: Value | bool = True


@dataclass(frozen=True)
class _Stream:
    """Packed weights, of which each step of the sum takes the next `step` elements."""

    array: Array
    step: int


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
        self.sum_type = contraction.sum_type
        self.rows = expr.product(contraction.sizes(contraction.rows))
        self.columns = contraction.extents[contraction.column]
        self.batch: Position = (0,) * len(contraction.batch)
        self.stream = self._find_stream()
        self.group = steps_per_instruction(contraction) if self.stream else 1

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
                for first, count, height in self._row_tiles(band_start + x * blocking.rows):
                    rows = _Rows(first, count, height, first - band_start)
                    self._emit_tile(rows, panel, block, sums)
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
                e.is_less(0, number),
                e.is_less(expr.product(counts), number + 2),
            )

    def _row_tiles(self, first: Index) -> Iterator[tuple[Index, Index, int]]:
        """Each tile of a workgroup: its first row, its number of rows, and the most it can have."""
        e, size = self.e, self.tile.rows
        if self.blocking.rows % size or not isinstance(self.rows, int):
            length = expr.minimum(self.blocking.rows, self.rows - first)
            heights = sorted({0, 1, size // 2, size})
            for number in e.loop(expr.ceildiv(length, size)):
                count = expr.minimum(size, length - number * size)
                for lower, height in itertools.pairwise(heights):
                    for _ in e.when(e.less(count - lower - 1, height - lower, unsigned=True)):
                        rows = (
                            1 if height == 1 else e.variable(e.index(count), lower + 1, height + 1)
                        )
                        yield first + number * size, rows, height
            return
        whole, tiles = self.rows // size, self.blocking.rows // size
        for number in e.loop(expr.minimum(tiles, whole - first // size) if whole else 0):
            yield e.named(first // size + number, whole) * size, size, size
        if self.rows % size:
            has_last = e.less(whole - first // size, tiles, unsigned=True)
            for _ in e.when(True if self.rows <= self.blocking.rows else has_last):
                yield whole * size, self.rows % size, self.rows % size

    def _emit_tile(self, rows: _Rows, panel: _Panel, block: _Block, saved: Array) -> None:
        e, memory, whole = self.e, self.kernel.memory, Lanes(self.tile.width, self.tile.width)
        top = e.named(rows.place_in_band, self.blocking.rows) if self.blocking.depth else 0
        cells = list(itertools.product(range(rows.height), range(len(panel.vectors))))

        def slot(row: Index, vector: int) -> Position:
            return top + row, vector * whole.width + whole.lane

        sums = self._zeros(len(cells))
        for _ in e.when(block.has_previous, sums):
            sums[:] = [memory.load(saved, slot(*cell), whole) for cell in cells]
        by_groups = rows.height == 1 and self._has_group_scales(block)  # it needs more registers
        (self._sum_by_groups if by_groups else self._sum)(sums, rows, panel, block)

        if block.is_last is True and rows.count == rows.height and self.epilogue.is_light:
            for (row, vector), total in zip(cells, sums, strict=True):
                self._finish(total, rows.first + row, panel, vector)
            return
        for cell, total in zip(cells, sums, strict=True):
            memory.store(total, saved, slot(*cell), whole)
        for _ in e.when(block.is_last):
            for n in e.loop(rows.count):
                for vector in range(len(panel.vectors)):
                    total = memory.load(saved, slot(n, vector), whole)
                    self._finish(total, rows.first + n, panel, vector)

    def _sum_by_groups(self, sums: list[Value], rows: _Rows, panel: _Panel, block: _Block) -> None:
        """Scales the sum of each group of quantised weights, instead of each weight."""
        e, (*outer, start) = self.e, block.starts
        for number in e.loop(block.lengths[-1] // STEPS_IN_A_GROUP, sums):
            first = (*outer, start + number * STEPS_IN_A_GROUP)
            scales = [self._scale(panel.column(n), first) for n in range(len(panel.vectors))]
            parts = self._zeros(len(sums))
            with e.scope():
                self.elements.give(scales[0].tensor, e.constant(1, scales[0].tensor.shaped.element))
                self._sum(
                    parts, rows, panel, _Block([*first], [*block.lengths[:-1], STEPS_IN_A_GROUP])
                )
            for n, part in enumerate(parts):
                scale, lanes = scales[n % len(scales)], panel.vectors[n % len(scales)]
                factor = e.scalar(
                    e.spread(self.elements.at(scale.tensor, scale.position, lanes), lanes)
                )
                sums[n] = e.emit(math.FmaOp(part, factor.to(self.sum_type).value, sums[n]))

    def _has_group_scales(self, block: _Block) -> bool:
        *outer, start = block.starts
        if any(length != 1 for length in block.lengths[:-1]) or self.sum_type != types.f32:
            return False
        step = expr.counter("step", STEPS_IN_A_GROUP)
        first = start + expr.var("group", 0) * STEPS_IN_A_GROUP
        scale = scale_of(self._weight(0, (*outer, first + step)), self.kernel.shapes)
        is_whole = block.lengths[-1] % STEPS_IN_A_GROUP == 0
        return is_whole and scale is not None and expr.as_var(step) not in scale.variables

    def _scale(self, column: Index, step: Position) -> Element:
        scale = scale_of(self._weight(column, step), self.kernel.shapes)
        assert scale is not None
        return scale

    def _sum(self, sums: list[Value], rows: _Rows, panel: _Panel, block: _Block) -> None:
        e, group, (*outer_lengths, length) = self.e, self.group, block.lengths
        positions = [
            self._row(rows.first + expr.minimum(n, rows.count - 1)) for n in range(rows.height)
        ]
        instructions, tile = length // group, rows.place_in_band // self.tile.rows
        is_short = isinstance(instructions, int) and instructions < 2 * _UNROLLED_STEPS
        unrolled = max(1, expr.estimate(instructions)) if is_short else _UNROLLED_STEPS
        add = self._add_products if group == 1 else self._add_byte_products
        # A few sums would wait for their own last additions, so even and odd steps get one each.
        # A matrix's leftover tiles are too rare to gain, and would round unlike its other tiles.
        is_lone_row = rows.height == 1 and expr.estimate(self.rows, 1) == 1
        are_few = len(sums) < _SUMS_THAT_HIDE_LATENCY and self.sum_type == types.f32
        size, ways = len(sums), 2 if is_lone_row and are_few else 1
        sums += self._zeros(size * (ways - 1))
        for outer in e.loops(outer_lengths, sums):
            for start, count in e.tiles(instructions, unrolled, sums):
                if count == unrolled and self.stream and self.blocking.streams:
                    done = expr.linearize([tile, *outer, start * group], [0, *block.lengths])
                    self._prefetch(self.stream, rows, panel, block, done, unrolled * group)
                steps = range(count) if isinstance(count, int) else e.loop(count, sums)
                for way, n in zip(itertools.cycle(range(ways)), steps, strict=False):
                    offsets = zip(block.starts, [*outer, (start + n) * group], strict=True)
                    part = sums[way * size : (way + 1) * size]
                    with e.scope():  # the tile leaves no register for a load that steps share
                        add(part, positions, panel, tuple(a + b for a, b in offsets))
                    sums[way * size : (way + 1) * size] = part
        for n, other in enumerate(sums[size:]):
            sums[n] = (e.scalar(sums[n]) + e.scalar(other)).value
        del sums[size:]

    def _add_products(
        self, sums: list[Value], rows: Sequence[Position], panel: _Panel, step: Position
    ) -> None:
        left, right = self.contraction.left, self.contraction.right
        vectors = [
            self.e.spread(self._factor(right, rows[0], panel.column(n), step, lanes), lanes)
            for n, lanes in enumerate(panel.vectors)
        ]
        add_products(self.e, sums, lambda n: self._factor(left, rows[n], 0, step, ONE), vectors)

    def _add_byte_products(
        self, sums: list[Value], rows: Sequence[Position], panel: _Panel, step: Position
    ) -> None:
        c, group, (*outer, last) = self.contraction, self.group, step

        def read(use: Use, row: Position, first_column: Index, lanes: Lanes) -> Value:
            column, term = first_column + lanes.lane // group, last + lanes.lane % group
            position = c.op.maps[use.index](self._loops(row, column, (*outer, term)))
            return self.e.spread(self.elements.at(use.value, position, lanes), lanes)

        vectors = [
            read(
                c.right, rows[0], panel.start + n * v.width, Lanes(v.width * group, v.count * group)
            )
            for n, v in enumerate(panel.vectors)
        ]
        signs = c.is_unsigned(c.left), c.is_unsigned(c.right)
        for n, (row, vector) in enumerate(itertools.product(rows, vectors)):
            left = read(c.left, row, 0, Lanes(group, group))
            sums[n] = self.e.emit(quantized.DotOp(sums[n], left, vector, *signs))

    def _prefetch(
        self, stream: _Stream, rows: _Rows, panel: _Panel, block: _Block, done: Index, steps: int
    ) -> None:
        """Fetches the share of the next block that goes with `steps` steps, after `done` others."""
        band = self.blocking.rows * self.blocking.workgroups_per_band
        tiles = expr.maximum(1, expr.ceildiv(expr.minimum(band, self.rows), self.tile.rows))
        line = _CACHE_LINE // types.dtype_of(stream.array.buffer.shaped.element).itemsize
        if tiles == 1 or (rows.height < self.tile.rows and not isinstance(tiles, int)):
            # The hardware follows a stream that is read only once, given a nudge across pages.
            # But decoding bytes keeps a core too busy to run ahead, so it asks for every line.
            ahead = _LINES_IN_A_PAGE * line + done * stream.step
            count = (
                -(-steps * stream.step // line) if line == _CACHE_LINE and self.group == 1 else 1
            )
        else:
            pace = expr.ceildiv(stream.step, tiles)
            ahead = expr.product(block.lengths) * stream.step + done * pace
            count = -(-(pace if isinstance(pace, int) else stream.step // 2) * steps // line)
        _, start = self._places(panel.start, tuple(block.starts))[0]
        for n in range(count):
            self.kernel.memory.prefetch(stream.array, start + ahead + n * line, _SECOND_LEVEL)

    def _find_stream(self) -> _Stream | None:
        depth, width = self.contraction.sizes(self.contraction.depth), self.blocking.tile.columns
        first = (0,) * len(depth)
        if not self._places(0, first):
            return None
        array, start = self._places(0, first)[0]
        _, later = self._places(0, (*first[1:], 4))[0]
        _, next_panel = self._places(width, first)[0]
        step = (later - start) // 4
        if isinstance(step, int) and next_panel - start == expr.product(depth) * step:
            return _Stream(array, step)
        return None

    def _weight(self, column: Index, step: Position) -> Element:
        right, loops = self.contraction.right, self._loops(self._row(0), column, step)
        return Element(right.value, self.contraction.op.maps[right.index](loops))

    def _places(self, column: Index, step: Position) -> list[tuple[Array, Index]]:
        weight = self._weight(column, step)
        return self.elements.places(weight.tensor, weight.position)

    def _zeros(self, count: int) -> list[Value]:
        return [self.e.constant(0, self.sum_type, Lanes(self.tile.width, self.tile.width))] * count

    def _factor(
        self, use: Use, row: Position, column: Index, step: Position, lanes: Lanes
    ) -> Value:
        position = self.contraction.op.maps[use.index](self._loops(row, column, step))
        value = self.elements.at(use.value, position, lanes)
        return Scalar(self.e, value, self.contraction.is_unsigned(use)).to(self.sum_type).value

    def _finish(self, total: Value, row: Index, panel: _Panel, vector: int) -> None:
        op, lanes = self.contraction.op, panel.vectors[vector]
        steps = (0,) * len(self.contraction.depth)
        position = op.maps[-1](self._loops(self._row(row), panel.column(vector), steps))
        initial, result = self.elements.at(op.outputs[0], position, lanes), self.e.scalar(total)
        if arith.constant_number(initial) != 0:
            result += self.e.scalar(self.e.spread(initial, lanes))
        self.epilogue.store(result.value, position, lanes)

    def _row(self, number: Index) -> Position:
        return expr.delinearize(number, self.contraction.sizes(self.contraction.rows))

    def _loops(self, row: Position, column: Index, step: Position) -> Position:
        return self.contraction.point(self.batch, row, column, step)
