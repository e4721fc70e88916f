"""Attention whose products each thread takes for itself, in f32.

A team of threads takes a query or two. For each block of keys, its members first share out the
keys, to weigh them, and then the features.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, product
from typing import NamedTuple

from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.codegen.emit import softmax
from tensmith.compiler.codegen.emit.emitter import ONE
from tensmith.compiler.codegen.emit.kernel import Grid, Kernel
from tensmith.compiler.codegen.emit.memory import Array
from tensmith.compiler.codegen.schedules.gpu.attention.queries import Queries, grid_of
from tensmith.compiler.codegen.schedules.gpu.workgroup import (
    QUAD,
    WORD_BYTES,
    Workgroup,
    multiply_add,
)
from tensmith.compiler.dialects import tsm
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Index, Value, expr, types
from tensmith.compiler.targets.gpu import Card, GpuTarget

_MANY_WORKGROUPS = 4  # for each core
_FEW_KEYS = 256  # over which a plain sum does not drift
_UNROLLED_QUADS = 4


class _Row(NamedTuple):
    """What a thread knows of one query, after some blocks of keys."""

    highest: Scalar
    total: softmax.RunningSum
    """Of this thread's weights."""
    sums: list[softmax.RunningSum]
    """This thread's quads of features."""


class _Quad(NamedTuple):
    """Elements on their way to a tile."""

    row: Index
    column: Index
    value: Scalar
    is_inside: Value | bool


def height_on_threads(op: tsm.AttentionOp, shapes: Shapes, card: Card) -> int:
    """How many queries a workgroup takes at once."""
    tiling, size = card.attention, max(op.query.shaped.shape[-1], op.value.shaped.shape[-1])
    *heads, queries, _ = shapes.of(op.query)
    all_queries = expr.estimate(expr.product(heads), 1) * expr.estimate(queries)
    is_large = all_queries >= _MANY_WORKGROUPS * tiling.teams * card.cores and not op.in_parts
    if size > tiling.wide_head:
        return tiling.teams // 2
    return tiling.teams * (2 if is_large and size <= tiling.narrow_head else 1)


class OnThreads:
    def __init__(self, kernel: Kernel, device: GpuTarget, op: tsm.AttentionOp, most: int) -> None:
        """A workgroup takes `most` queries, if need be in several turns."""
        self.op, self.e, tiling = op, kernel.emitter, device.card.attention
        self.depth, self.features = op.query.shaped.shape[-1], op.value.shaped.shape[-1]
        self.size = max(self.depth, self.features)
        self.height = min(most, height_on_threads(op, kernel.shapes, device.card))
        self.turns, self.teams = most // self.height, min(self.height, tiling.teams)
        self.rows = self.height // self.teams  # queries of a team
        self.members = next(n for n in tiling.members if self._fits(device, members=n, block=n))
        self.block = next(n for n in tiling.blocks if self._fits(device, self.members, n))
        self.group = group = Workgroup(kernel, device, self.teams * self.members)
        self.team, self.member = group.places(group.thread, (self.teams, self.members))
        self.quads = math.ceil(self.features / QUAD.width / self.members)  # for each member
        self._has_few_keys = expr.at_most(kernel.shapes.of(op.key)[-2], _FEW_KEYS)

    def emit(self) -> Grid:
        e, group, shapes = self.e, self.group, self.group.kernel.shapes
        grid = grid_of(self.op, shapes, self.turns * self.height)
        block, *others = group.kernel.workgroup(grid)
        self._query_tile = group.tile((self.height, self.depth), types.f32)
        # For a block of keys, and then for its values.
        self._tile = group.tile((self.block, self.size + QUAD.width), types.f32)
        with group.briefly():  # The weights take the place of what `all_reduce` needs before.
            self._weights = group.tile((self.height, self.block), types.f32)
        blocks = grid_of(self.op, shapes, self.height)[0]
        for turn in e.loop(self.turns):
            with group.if_below(block * self.turns + turn, blocks) as number:
                self.queries = Queries(group, self.op, self.height, (number, *others))
                self._sweep()
                if self.turns > 1:
                    group.barrier()
        return grid

    def _fits(self, device: GpuTarget, members: int, block: int) -> bool:
        """Whether a workgroup has the threads, and room for the tiles."""
        words = self.height * self.depth + block * (self.size + QUAD.width + self.height)
        has_room = words * WORD_BYTES <= device.memory_bytes
        return has_room and self.teams * members <= device.most_threads

    def _sweep(self) -> None:
        queries, blocks = self.queries, self.queries.blocks(self.block)
        own = self._fetch(self.op.query, queries.first, self.height, queries.count)
        self._put(own, self._query_tile)
        state = self._flat([self._empty_row()] * self.rows)
        for number in self.e.loop(blocks.count, state):
            state[:] = self._flat(self._attend(blocks.start(number), self._by_row(state)))
        for n, row in enumerate(self._by_row(state)):
            self._finish(self._query(n), row)

    def _query(self, row: int) -> Index:
        """The place in the workgroup's queries of one of this thread's."""
        return row * self.teams + self.team

    def _keys(self) -> list[Index]:
        """The places of this thread's in a block."""
        return [first + self.member for first in range(0, self.block, self.members)]

    def _empty_row(self) -> _Row:
        lowest, zero = (self.e.scalar(self.e.constant(x, types.f32)) for x in (-math.inf, 0))
        zeros = self.e.scalar(self.e.constant(0, types.f32, QUAD))
        return _Row(
            lowest, softmax.RunningSum(zero, zero), [softmax.RunningSum(zeros, zeros)] * self.quads
        )

    def _flat(self, rows: Sequence[_Row]) -> list[Value]:
        """What a loop carries. `_by_row` undoes it."""
        return [x.value for row in rows for x in chain([row.highest], row.total, *row.sums)]

    def _by_row(self, state: Sequence[Value]) -> list[_Row]:
        rows = []
        for highest, *parts in self._in_rows(state):
            total, *sums = map(softmax.RunningSum, parts[::2], parts[1::2])
            rows.append(_Row(highest, total, sums))
        return rows

    def _attend(self, first: Index, rows: list[_Row]) -> list[_Row]:
        # All loads come first, so that they are in flight together.
        group, queries, mine = self.group, self.queries, self._keys()
        keys = self._fetch(self.op.key, first, self.block, queries.keys)
        values = self._fetch(self.op.value, first, self.block, queries.keys)
        masks = [
            [each for key in mine for each in queries.masks(self._query(row), first + key)]
            for row in range(self.rows)
        ]
        are_read = [queries.is_read(first, key, self.block) for key in mine]
        self._put(keys, self._tile)
        group.barrier()
        weighed = [
            self._weigh([*map(queries.masked, dots, row_masks, are_read)], row)
            for dots, row_masks, row in zip(self._dots(), masks, rows, strict=True)
        ]
        group.barrier()
        self._put(values, self._tile)
        for row, (_, weights) in enumerate(weighed):
            for key, x in zip(mine, weights, strict=True):
                group.memory.store(x.value, self._weights, (self._query(row), key), ONE)
        group.barrier()
        sums = self._add_block([row.sums for row, _ in weighed])
        return [row._replace(sums=new) for (row, _), new in zip(weighed, sums, strict=True)]

    def _dots(self) -> list[list[Scalar]]:
        """For each of this thread's queries, its products with this thread's keys."""
        dots = [self.e.constant(0, types.f32)] * (self.rows * len(self._keys()))
        for step in self._quads_of(self.depth, dots):
            queries = [self._read(self._query_tile, self._query(r), step) for r in range(self.rows)]
            keys = [self._read(self._tile, key, step) for key in self._keys()]
            for cell, quads in enumerate(product(queries, keys)):
                for a, b in zip(*map(self.group.lanes_of, quads), strict=True):
                    dots[cell] = multiply_add(self.e, a, b, dots[cell])
        return self._in_rows(dots)

    def _weigh(self, scores: Sequence[Scalar], row: _Row) -> tuple[_Row, list[Scalar]]:
        """The row, rescaled to its new highest score, and the weights of `scores`."""
        peak = row.highest
        for score in scores:
            peak = softmax.higher(score, peak)
        peak = self._across_team(peak, softmax.higher)
        weights = [softmax.weight(score, peak) for score in scores]
        decay = softmax.for_values(self.op, softmax.weight(row.highest, peak))
        spread = self.e.scalar(self.e.spread(decay.value, QUAD))
        total = row.total.times(decay).plus(sum(weights[1:], weights[0]))
        rescaled = _Row(peak, total, [x.times(spread) for x in row.sums])
        return rescaled, [softmax.for_values(self.op, x) for x in weights]

    def _add_block(self, sums: list[list[softmax.RunningSum]]) -> list[list[softmax.RunningSum]]:
        zero = self.e.scalar(self.e.constant(0, types.f32, QUAD))
        if self._has_few_keys:
            plain = self._add_weighted([[x.value for x in row] for row in sums])
            return [[softmax.RunningSum(x, zero) for x in row] for row in plain]
        blocks = self._add_weighted([[zero] * len(row) for row in sums])
        return [[*map(softmax.RunningSum.plus, *row)] for row in zip(sums, blocks, strict=True)]

    def _add_weighted(self, sums: list[list[Scalar]]) -> list[list[Scalar]]:
        """Adds the block's values to each query's sums. Once it is done, their tile is free."""
        group, cells = self.group, [x.value for row in sums for x in row]
        quads = (n * self.members + self.member for n in range(self.quads))
        columns = [group.clamped(n, self.features // QUAD.width) * QUAD.width for n in quads]
        for key in self._quads_of(self.block, cells):
            read = (self._read(self._weights, self._query(row), key) for row in range(self.rows))
            for n, weights in enumerate(zip(*map(group.lanes_of, read), strict=True)):
                values = [self._read(self._tile, key + n, column) for column in columns]
                for cell, (a, b) in enumerate(product(weights, values)):
                    cells[cell] = multiply_add(self.e, a, b, cells[cell])
        group.barrier()
        return self._in_rows(cells)

    def _finish(self, query: Index, row: _Row) -> None:
        e, group, queries = self.e, self.group, self.queries
        total = self._across_team(row.total.value, Scalar.__add__)
        factor = queries.factor(total)
        for n, (sums, _) in enumerate(row.sums):
            with group.if_below(
                n * self.members + self.member, self.features // QUAD.width
            ) as quad:
                lanes = [e.scalar(x) * factor for x in group.lanes_of(sums.value)]
                queries.store(query, {quad * QUAD.width: lanes})
        queries.store_totals(query, row.highest, total, self.member)

    def _fetch(self, tensor: Value, first: Index, rows: int, end: Index) -> list[_Quad]:
        """This thread's share of some rows."""
        e, group, quads = self.e, self.group, tensor.shaped.shape[-1] // QUAD.width
        fetched = []
        for start in range(0, rows * quads, group.threads):
            number = group.clamped(start + group.thread, rows * quads)
            row, quad = expr.delinearize(number, (rows, quads))
            value = self.queries.read(tensor, first + row, end, quad * QUAD.width, QUAD)
            is_inside = end % rows == 0 or e.is_less(first + row, end)
            fetched.append(_Quad(row, quad * QUAD.width + QUAD.lane, e.scalar(value), is_inside))
        return fetched

    def _put(self, fetched: Sequence[_Quad], tile: Array) -> None:
        for row, column, value, is_inside in fetched:
            x = value.to(types.f32)
            if is_inside is not True:
                x = self.e.scalar(is_inside).select(x, 0) if is_inside else x.like(0)
            self.group.memory.store(x.value, tile, (row, column), QUAD)

    def _read(self, tile: Array, row: Index, column: Index) -> Value:
        return self.group.memory.load(tile, (row, column + QUAD.lane), QUAD)

    def _in_rows(self, cells: Sequence[Value]) -> list[list[Scalar]]:
        size = len(cells) // self.rows
        return [[*map(self.e.scalar, cells[n : n + size])] for n in range(0, len(cells), size)]

    def _quads_of(self, size: int, carried: list[Value]) -> Iterator[Index]:
        """A loop, which a thread skips if all its queries lie past the end."""
        unrolled, queries = math.gcd(size // QUAD.width, _UNROLLED_QUADS), self.queries
        with self.group.if_below(queries.first + self._query(0), queries.count, carried):
            for turn in self.e.loop(size // QUAD.width // unrolled, carried):
                yield from ((turn * unrolled + n) * QUAD.width for n in range(unrolled))

    def _across_team(self, x: Scalar, combine: Callable[[Scalar, Scalar], Scalar]) -> Scalar:
        return self.queries.across(x, combine, self.members)
