"""The schedule for attention: one pass over the keys, with an online softmax, all in f32.

A workgroup takes some queries of one head, and a team of threads takes a few of those. For each
block of keys, a team's members first share out the keys, to score them, and then the features.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from tensmith.compiler.codegen.emitter import ONE
from tensmith.compiler.codegen.epilogue import Epilogue
from tensmith.compiler.codegen.gpu.contraction.workers import multiply_add
from tensmith.compiler.codegen.gpu.workgroup import CORES, QUAD, Gpu, Workgroup
from tensmith.compiler.codegen.kernel import Grid, Kernel
from tensmith.compiler.codegen.memory import Array
from tensmith.compiler.codegen.softmax import higher, weight
from tensmith.compiler.dialects import arith, tsm
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import FloatType, Index, Value, expr, types

_TEAM = 16
_BLOCKS = (64, 32, 16)  # of keys; the largest that fits is taken
_MAX_HEAD_SIZE = 256


def can_schedule(op: tsm.AttentionOp) -> bool:
    """A single query would leave most threads idle; as three kernels, its keys are shared out."""
    if op.query.shaped.shape[-2] == 1:
        return False
    element, sizes = op.query.shaped.element, (op.query.shaped.shape[-1], op.value.shaped.shape[-1])
    is_single = isinstance(element, FloatType) and element.width <= 32
    return is_single and all(0 < n <= _MAX_HEAD_SIZE and n % QUAD.width == 0 for n in sizes)


class Attention:
    def __init__(self, kernel: Kernel, device: Gpu, op: tsm.AttentionOp) -> None:
        self.op, self.e = op, kernel.emitter
        *self.heads, self.queries, _ = kernel.shapes.of(op.query)
        self.keys = kernel.shapes.of(op.key)[-2]
        self.depth, self.features = op.query.shaped.shape[-1], op.value.shaped.shape[-1]
        size = max(self.depth, self.features)
        self.teams = 16 if size <= 128 else 8
        all_queries = expr.estimate(expr.product(self.heads), 1) * expr.estimate(self.queries)
        is_large = all_queries >= 4 * self.teams * CORES
        self.rows = 2 if is_large and size <= 64 else 1  # queries of a team
        height = self.teams * self.rows
        room = device.memory_bytes // 4 - height * self.depth
        self.block = next(n for n in _BLOCKS if n * (size + QUAD.width + height) <= room)
        self.group = Workgroup(kernel, device, self.teams * _TEAM)
        self.team, self.member = self.group.places(self.group.thread, (self.teams, _TEAM))
        self.quads = -(-self.features // QUAD.width // _TEAM)  # of features, for each member

    def emit(self) -> Grid:
        e, group, height = self.e, self.group, self.teams * self.rows
        grid = expr.ceildiv(self.queries, height), expr.product(self.heads), 1
        block, head, _ = group.kernel.workgroup(grid)
        self.head, self.first = group.places(head, self.heads), block * height
        self.query_tile = group.tile((height, self.depth), types.f32)
        self.tile = group.tile((self.block, max(self.depth, self.features) + QUAD.width), types.f32)
        # The weights take the place of what `all_reduce` needs, once it is done.
        used, self.weights = group.used_bytes, group.tile((height, self.block), types.f32)
        group.used_bytes = used

        self._put(self._fetch(self.op.query, self.first, height, self.queries), self.query_tile)
        start = [e.constant(-math.inf, types.f32), e.constant(0, types.f32)]
        state = [*start, *[e.constant(0, types.f32, QUAD)] * self.quads] * self.rows
        for number in e.loop(expr.ceildiv(self.keys, self.block), state):
            rows = self._attend(number * self.block, self._by_row(state))
            state[:] = [x.value for row in rows for x in row]
        for row, (_, total, *sums) in enumerate(self._by_row(state)):
            self._finish(row, self._across_team(total, Scalar.__add__), sums)
        return grid

    def _by_row(self, state: Sequence[Value]) -> list[list[Scalar]]:
        """For each query: its highest score, this thread's total of weights, and its sums."""
        size = len(state) // self.rows
        return [[*map(self.e.scalar, state[n : n + size])] for n in range(0, len(state), size)]

    def _attend(self, first: Index, rows: list[list[Scalar]]) -> list[list[Scalar]]:
        group = self.group
        keys, values = (
            self._fetch(x, first, self.block, self.keys) for x in (self.op.key, self.op.value)
        )
        self._put(keys, self.tile)
        group.barrier()
        weights, updated = [], []
        for scores, (highest, total, *sums) in zip(self._scores(first), rows, strict=True):
            peak = highest
            for score in scores:
                peak = higher(score, peak)
            peak = self._across_team(peak, higher)
            weights.append([weight(score, peak) for score in scores])
            decay = weight(highest, peak)
            spread = self.e.scalar(self.e.spread(decay.value, QUAD))
            updated.append([peak, sum(weights[-1], total * decay), *(x * spread for x in sums)])
        group.barrier()
        self._put(values, self.tile)
        for row, row_weights in enumerate(weights):
            for n, x in enumerate(row_weights):
                group.memory.store(x.value, self.weights, (self._query(row), self._key(n)), ONE)
        group.barrier()
        sums = self._weighted([x.value for row in updated for x in row[2:]])
        group.barrier()
        return [[*row[:2], *sums[n * self.quads :][: self.quads]] for n, row in enumerate(updated)]

    def _scores(self, first: Index) -> list[list[Scalar]]:
        e, count = self.e, self.block // _TEAM
        cells = list(itertools.product(range(self.rows), range(count)))
        dots = [e.constant(0, types.f32)] * len(cells)
        for step in self._quads_of(self.depth, dots):
            queries = [self._read(self.query_tile, self._query(r), step) for r in range(self.rows)]
            keys = [self._read(self.tile, self._key(n), step) for n in range(count)]
            for cell, (row, n) in enumerate(cells):
                for a, b in zip(*map(self.group.lanes_of, (queries[row], keys[n])), strict=True):
                    dots[cell] = multiply_add(e, a, b, dots[cell])
        scores = [
            self._masked(e.scalar(dot) * self.op.scale.value, row, first + self._key(n))
            for dot, (row, n) in zip(dots, cells, strict=True)
        ]
        return [scores[row * count :][:count] for row in range(self.rows)]

    def _masked(self, score: Scalar, row: int, key: Index) -> Scalar:
        group = self.group
        if self.op.mask is not None:
            query = group.clamped(self.first + self._query(row), self.queries)
            mask = group.elements.at(
                self.op.mask, (*self.head, query, group.clamped(key, self.keys))
            )
            score = self.op.masked(score, self.e.scalar(mask).to(types.f32))
        is_inside = self.e.is_less(key, self.keys)
        if isinstance(is_inside, bool):
            return score if is_inside else score.like(-math.inf)
        return self.e.scalar(is_inside).select(score, -math.inf)

    def _weighted(self, sums: list[Value]) -> list[Scalar]:
        last = self.features // QUAD.width
        columns = [
            self.group.clamped(n * _TEAM + self.member, last) * QUAD.width
            for n in range(self.quads)
        ]
        for key in self._quads_of(self.block, sums):
            quads = (self._read(self.weights, self._query(row), key) for row in range(self.rows))
            for n, weights in enumerate(zip(*map(self.group.lanes_of, quads), strict=True)):
                values = [self._read(self.tile, key + n, column) for column in columns]
                for cell, (a, b) in enumerate(itertools.product(weights, values)):
                    sums[cell] = multiply_add(self.e, a, b, sums[cell])
        return [*map(self.e.scalar, sums)]

    def _finish(self, row: int, total: Scalar, sums: Sequence[Scalar]) -> None:
        e, group = self.e, self.group
        if self.op.zero_nan_rows:
            is_zero = total.apply(partial(arith.CmpFOp, "ueq"), 0)
        else:
            is_zero = e.scalar(e.index(self.keys)).equals(0)
        factor = e.scalar(e.spread((1 / total).value, QUAD))
        for query in group.within(self.first + self._query(row), self.queries):
            for n, x in enumerate(sums):
                for quad in group.within(n * _TEAM + self.member, self.features // QUAD.width):
                    value = is_zero.select(0, x * factor).to(self.op.result.shaped.element)
                    position = *self.head, query, quad * QUAD.width + QUAD.lane
                    Epilogue(group.elements, self.op.result).store(value.value, position, QUAD)

    def _fetch(
        self, tensor: Value, first: Index, rows: int, end: Index
    ) -> list[tuple[Index, Index, Value]]:
        """This thread's quads of some rows, each with its place. Rows from `end` on are zeros."""
        e, group, quads = self.e, self.group, tensor.shaped.shape[-1] // QUAD.width
        fetched = []
        for start in range(0, rows * quads, group.threads):
            row, quad = expr.delinearize(
                group.clamped(start + group.thread, rows * quads), (rows, quads)
            )
            column = quad * QUAD.width + QUAD.lane
            position = *self.head, group.clamped(first + row, end), column
            x = e.scalar(e.spread(group.elements.at(tensor, position, QUAD), QUAD)).to(types.f32)
            if not expr.at_most(first + row + 1, end):
                x = e.scalar(e.less(first + row, end)).select(x, 0)
            fetched.append((row, column, x.value))
        return fetched

    def _put(self, fetched: Sequence[tuple[Index, Index, Value]], tile: Array) -> None:
        for row, column, value in fetched:
            self.group.memory.store(value, tile, (row, column), QUAD)

    def _quads_of(self, size: int, carried: list[Value]) -> Iterator[Index]:
        unrolled = math.gcd(size // QUAD.width, 4)
        for turn in self.e.loop(size // QUAD.width // unrolled, carried):
            yield from ((turn * unrolled + n) * QUAD.width for n in range(unrolled))

    def _read(self, tile: Array, row: Index, column: Index) -> Value:
        return self.group.memory.load(tile, (row, column + QUAD.lane), QUAD)

    def _across_team(self, x: Scalar, combine: Callable[[Scalar, Scalar], Scalar]) -> Scalar:
        scalar = self.e.scalar
        return scalar(
            self.group.all_reduce(x.value, lambda a, b: combine(scalar(a), scalar(b)).value, _TEAM)
        )

    def _query(self, row: int) -> Index:
        return row * self.teams + self.team

    def _key(self, n: int) -> Index:
        return n * _TEAM + self.member
