"""One pass over the keys, with an online softmax in f32.

A workgroup takes some queries of one head, and a team of threads takes a few of those. For each
block of keys, a team's members first share out the keys, to weigh them, and then the features.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import chain
from typing import NamedTuple

from tensmith.compiler.codegen.emit import softmax
from tensmith.compiler.codegen.emit.epilogue import Epilogue
from tensmith.compiler.codegen.emit.kernel import Grid, Kernel
from tensmith.compiler.codegen.emit.memory import Array
from tensmith.compiler.codegen.schedules.gpu.workgroup import QUAD, WORD_BYTES, Workgroup
from tensmith.compiler.dialects import tsm
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Index, Value, expr, types
from tensmith.compiler.targets.gpu import GpuTarget

_MANY_WORKGROUPS = 4  # for each core
_FEW_KEYS = 256  # over which a plain sum does not drift


class Row(NamedTuple):
    """What a thread knows of one query, after some blocks of keys."""

    highest: Scalar
    total: softmax.RunningSum
    """Of this thread's weights."""
    sums: list[softmax.RunningSum]
    """This thread's quads of features."""


class Quad(NamedTuple):
    """Elements on their way to a tile."""

    row: Index
    column: Index
    value: Scalar
    is_inside: Value | bool


class Attention(ABC):
    """Subclasses lay out the tiles, and say how the two products are taken."""

    block: int
    """How many keys are taken at a time."""
    query_tile: Array
    tile: Array
    """For a block of keys, and then for its values."""

    def __init__(self, kernel: Kernel, device: GpuTarget, op: tsm.AttentionOp) -> None:
        self.op, self.e = op, kernel.emitter
        *self.heads, self.queries, _ = kernel.shapes.of(op.query)
        self.keys = kernel.shapes.of(op.key)[-2]
        self.depth, self.features = op.query.shaped.shape[-1], op.value.shaped.shape[-1]
        self.size = max(self.depth, self.features)
        self.tiling = tiling = device.card.attention
        self.teams = tiling.teams if self.size <= tiling.wide_head else tiling.teams // 2
        all_queries = expr.estimate(expr.product(self.heads), 1) * expr.estimate(self.queries)
        is_large = all_queries >= _MANY_WORKGROUPS * self.teams * device.card.cores
        self.rows = 2 if is_large and self.size <= tiling.narrow_head else 1  # queries of a team
        self.height = self.teams * self.rows
        self.members = next(n for n in tiling.members if self.fits(device, members=n, block=n))
        self.group = group = Workgroup(kernel, device, self.teams * self.members)
        self.team, self.member = group.places(group.thread, (self.teams, self.members))
        self.quads = math.ceil(self.features / QUAD.width / self.members)  # for each member

    def fits(self, device: GpuTarget, members: int, block: int) -> bool:
        """Whether a workgroup has the threads, and room for tiles of f32."""
        words = self.height * self.depth + block * (self.size + QUAD.width + self.height)
        has_room = words * WORD_BYTES <= device.memory_bytes
        return has_room and self.teams * members <= device.most_threads

    @abstractmethod
    def allocate(self) -> None:
        """Sets `block`, and makes the tiles."""

    @abstractmethod
    def key(self, n: int) -> Index:
        """The place in a block of this thread's `n`-th key."""

    @abstractmethod
    def dots(self) -> list[list[Scalar]]:
        """For each of this thread's queries, its products with this thread's keys."""

    @abstractmethod
    def put_weights(self, row: int, weights: Sequence[Scalar]) -> None:
        """Those of this thread's keys, for one of its queries."""

    @abstractmethod
    def add_weighted(self, sums: list[list[Scalar]]) -> list[list[Scalar]]:
        """Adds the block's values to each query's sums. Once it is done, `tile` is free."""

    def emit(self) -> Grid:
        e, group = self.e, self.group
        grid = expr.ceildiv(self.queries, self.height), expr.product(self.heads), 1
        block, head, _ = group.kernel.workgroup(grid)
        self._head, self.first = group.places(head, self.heads), block * self.height
        self.allocate()
        self._has_few_keys = expr.at_most(self.keys, _FEW_KEYS)
        self.keys = softmax.keys_read(group.elements, self.op, tuple(self._head))
        queries = self._fetch(self.op.query, self.first, self.height, self.queries)
        self._put(queries, self.query_tile)
        state = self._flat([self._empty_row()] * self.rows)
        for number in e.loop(expr.ceildiv(self.keys, self.block), state):
            state[:] = self._flat(self._attend(number * self.block, self._by_row(state)))
        for n, row in enumerate(self._by_row(state)):
            total = self._across_team(row.total.value, Scalar.__add__)
            self._finish(n, total, [x.value for x in row.sums])
        return grid

    def query(self, row: int) -> Index:
        """The place in the workgroup's queries of one of this thread's."""
        return row * self.teams + self.team

    def columns(self) -> list[Index]:
        """Where this thread's quads of features start."""
        last = self.features // QUAD.width
        quads = (
            self.group.clamped(n * self.members + self.member, last) for n in range(self.quads)
        )
        return [quad * QUAD.width for quad in quads]

    def read(self, tile: Array, row: Index, column: Index) -> Value:
        return self.group.memory.load(tile, (row, column + QUAD.lane), QUAD)

    def _empty_row(self) -> Row:
        lowest, zero = (self.e.scalar(self.e.constant(x, types.f32)) for x in (-math.inf, 0))
        zeros = self.e.scalar(self.e.constant(0, types.f32, QUAD))
        return Row(
            lowest, softmax.RunningSum(zero, zero), [softmax.RunningSum(zeros, zeros)] * self.quads
        )

    def _flat(self, rows: Sequence[Row]) -> list[Value]:
        """What a loop carries. `_by_row` undoes it."""
        return [x.value for row in rows for x in chain([row.highest], row.total, *row.sums)]

    def _by_row(self, state: Sequence[Value]) -> list[Row]:
        size, scalars = len(state) // self.rows, [*map(self.e.scalar, state)]
        rows = []
        for highest, *parts in (scalars[n : n + size] for n in range(0, len(state), size)):
            total, *sums = map(softmax.RunningSum, parts[::2], parts[1::2])
            rows.append(Row(highest, total, sums))
        return rows

    def _attend(self, first: Index, rows: list[Row]) -> list[Row]:
        # All loads come first, so that they are in flight together.
        keys = self._fetch(self.op.key, first, self.block, self.keys)
        values = self._fetch(self.op.value, first, self.block, self.keys)
        mine = [first + self.key(n) for n in range(self.block // self.members)]
        masks = [[self._masks(row, key) for key in mine] for row in range(self.rows)]
        self._put(keys, self.tile)
        self.group.barrier()
        weighed = [
            self._weigh([*map(self._score, dots, row_masks, mine)], row)
            for dots, row_masks, row in zip(self.dots(), masks, rows, strict=True)
        ]
        self.group.barrier()
        self._put(values, self.tile)
        for n, (_, weights) in enumerate(weighed):
            self.put_weights(n, weights)
        self.group.barrier()
        sums = self._add_block([row.sums for row, _ in weighed])
        return [row._replace(sums=new) for (row, _), new in zip(weighed, sums, strict=True)]

    def _add_block(self, sums: list[list[softmax.RunningSum]]) -> list[list[softmax.RunningSum]]:
        zero = self.e.scalar(self.e.constant(0, types.f32, QUAD))
        if self._has_few_keys:
            plain = self.add_weighted([[x.value for x in row] for row in sums])
            return [[softmax.RunningSum(x, zero) for x in row] for row in plain]
        blocks = self.add_weighted([[zero] * len(row) for row in sums])
        return [[*map(softmax.RunningSum.plus, *row)] for row in zip(sums, blocks, strict=True)]

    def _masks(self, row: int, key: Index) -> dict[Value, Scalar]:
        group = self.group
        query = group.clamped(self.first + self.query(row), self.queries)
        position = *self._head, query, group.clamped(key, self.keys)
        return {mask: self.e.scalar(group.elements.at(mask, position)) for mask in self.op.masks}

    def _score(self, dot: Scalar, masks: dict[Value, Scalar], key: Index) -> Scalar:
        score = self.op.masked(dot * self.op.scale.value, masks.__getitem__)
        return self._inside_or(self.e.is_less(key, self.keys), score, -math.inf)

    def _weigh(self, scores: Sequence[Scalar], row: Row) -> tuple[Row, list[Scalar]]:
        """The row, rescaled to its new highest score, and the weights of `scores`."""
        peak = row.highest
        for score in scores:
            peak = softmax.higher(score, peak)
        peak = self._across_team(peak, softmax.higher)
        weights = [softmax.weight(score, peak) for score in scores]
        decay = softmax.for_values(self.op, softmax.weight(row.highest, peak))
        spread = self.e.scalar(self.e.spread(decay.value, QUAD))
        total = row.total.times(decay).plus(sum(weights[1:], weights[0]))
        rescaled = Row(peak, total, [x.times(spread) for x in row.sums])
        return rescaled, [softmax.for_values(self.op, x) for x in weights]

    def _finish(self, row: int, total: Scalar, sums: Sequence[Scalar]) -> None:
        e, group, quads = self.e, self.group, self.features // QUAD.width
        factor = softmax.normalizer(self.op, total, e.scalar(e.index(self.keys)).equals(0))
        factor = e.scalar(e.spread(factor.value, QUAD))
        with group.if_below(self.first + self.query(row), self.queries) as query:
            for n, x in enumerate(sums):
                with group.if_below(n * self.members + self.member, quads) as quad:
                    value = (x * factor).to(self.op.result.shaped.element)
                    position = *self._head, query, quad * QUAD.width + QUAD.lane
                    Epilogue(group.elements, self.op.result).store(value.value, position, QUAD)

    def _fetch(self, tensor: Value, first: Index, rows: int, end: Index) -> list[Quad]:
        """This thread's share of some rows."""
        e, group, quads = self.e, self.group, tensor.shaped.shape[-1] // QUAD.width
        fetched = []
        for start in range(0, rows * quads, group.threads):
            number = group.clamped(start + group.thread, rows * quads)
            row, quad = expr.delinearize(number, (rows, quads))
            column = quad * QUAD.width + QUAD.lane
            position = *self._head, group.clamped(first + row, end), column
            value = e.spread(group.elements.at(tensor, position, QUAD), QUAD)
            fetched.append(Quad(row, column, e.scalar(value), e.is_less(first + row, end)))
        return fetched

    def _put(self, fetched: Sequence[Quad], tile: Array) -> None:
        for row, column, value, is_inside in fetched:
            x = self._inside_or(is_inside, value.to(tile.buffer.shaped.element), 0)
            self.group.memory.store(x.value, tile, (row, column), QUAD)

    def _inside_or(self, is_inside: Value | bool, x: Scalar, padding: float) -> Scalar:
        if isinstance(is_inside, bool):
            return x if is_inside else x.like(padding)
        return self.e.scalar(is_inside).select(x, padding)

    def _across_team(self, x: Scalar, combine: Callable[[Scalar, Scalar], Scalar]) -> Scalar:
        def on_values(a: Value, b: Value) -> Value:
            return combine(self.e.scalar(a), self.e.scalar(b)).value

        return self.e.scalar(self.group.all_reduce(x.value, on_values, self.members))
