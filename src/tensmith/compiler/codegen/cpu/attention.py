"""The schedule for attention: one pass over the keys, with an online softmax.

A workgroup takes a few queries of one head. Its scores lie with the queries along the lanes, so the
softmax needs no sums across lanes, and keys and values are read where they lie. Memory does not
grow with the length of the sequence.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from tensmith.compiler.codegen.cpu.epilogue import Epilogue
from tensmith.compiler.codegen.cpu.machine import Machine
from tensmith.compiler.codegen.cpu.tiles import Tile, add_products, choose_tile, vectors_of
from tensmith.compiler.codegen.elements import Elements
from tensmith.compiler.codegen.emitter import ONE, Lanes
from tensmith.compiler.codegen.kernel import Grid, Kernel
from tensmith.compiler.codegen.memory import Array, transpose
from tensmith.compiler.dialects import arith, tsm
from tensmith.compiler.dialects import math as math_ops
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import FloatType, Index, Value, expr, types
from tensmith.compiler.optimize import access
from tensmith.compiler.optimize.access import Position

_QUERIES = 32  # of one workgroup
_KEYS = 256  # whose scores are held at a time
_MAX_HEAD_SIZE = 1024


def can_schedule(op: tsm.AttentionOp) -> bool:
    """Other attentions are decomposed: those of f64, and those with too few queries for lanes."""
    element, (*_, queries, depth) = op.query.shaped.element, op.query.shaped.shape
    sizes_fit = all(0 < size <= _MAX_HEAD_SIZE for size in (depth, op.value.shaped.shape[-1]))
    is_single = isinstance(element, FloatType) and element.width <= 32
    return is_single and sizes_fit and not 0 <= queries < 4 and op.key.shaped.shape[-2] != 0


class AttentionSchedule:
    def __init__(self, kernel: Kernel, machine: Machine, op: tsm.AttentionOp) -> None:
        self.kernel, self.e, self.memory = kernel, kernel.emitter, kernel.memory
        self.op, self.target = op, machine.target
        self.elements = Elements(kernel, machine.lanes())
        self.whole = Lanes(machine.lanes(), machine.lanes())
        *self.heads, self.queries, _ = kernel.shapes.of(op.query)
        self.keys = kernel.shapes.of(op.key)[-2]
        self.depth, self.features = op.query.shaped.shape[-1], op.value.shaped.shape[-1]
        self.head: Position = ()
        self.first_query: Index = 0
        self.query_count: Index = 0

        def scratch(*shape: int) -> Array:
            return self.memory.scratch(shape, types.f32)

        def rounded(size: int) -> int:
            return -(-size // 16) * 16

        self.query_columns = scratch(rounded(self.depth), _QUERIES)
        self.scores = scratch(_KEYS + 16, _QUERIES)
        self.outputs = scratch(_QUERIES + 16, rounded(self.features))
        self.maxima, self.totals, self.factors = (scratch(_QUERIES + 16) for _ in range(3))

    def emit(self) -> Grid:
        e = self.e
        grid = expr.ceildiv(self.queries, _QUERIES), expr.product(self.heads), 1
        block, head, _ = self.kernel.workgroup(grid)
        self.head = tuple(map(e.named, expr.delinearize(head, self.heads), self.heads))
        self.first_query = block * _QUERIES
        count = expr.minimum(_QUERIES, self.queries - self.first_query)
        self.query_count = (
            count if isinstance(count, int) else e.variable(e.index(count), 1, _QUERIES + 1)
        )

        self._turn(self.op.query, 0, self.depth, self.query_columns, self.op.scale.value)
        self._clear()
        for number in e.loop(expr.ceildiv(self.keys, _KEYS)):
            first, count = number * _KEYS, expr.minimum(_KEYS, self.keys - number * _KEYS)
            self._score(first, count)
            self._weigh(count)
            self._add_values(first, count)
        self._finish()
        return grid

    def _query_vectors(self) -> Iterator[Index]:
        for number in self.e.loop(expr.ceildiv(self.query_count, self.whole.width)):
            yield number * self.whole.width

    def _query(self, number: Index) -> Index:
        """Queries past the end repeat the last one, and are not stored."""
        return self.first_query + expr.minimum(number, self.query_count - 1)

    def _read(self, tensor: Value, row: Index, column: Index, lanes: Lanes = ONE) -> Value:
        value = self.elements.at(tensor, (*self.head, row, column + lanes.lane), lanes)
        return self.e.spread(self.e.scalar(value).to(types.f32).value, lanes)

    def _load(self, array: Array, *position: Index) -> Scalar:
        *outer, last = position
        return self.e.scalar(self.memory.load(array, (*outer, last + self.whole.lane), self.whole))

    def _store(self, value: Scalar, array: Array, *position: Index) -> None:
        *outer, last = position
        self.memory.store(value.value, array, (*outer, last + self.whole.lane), self.whole)

    def _splat(self, number: float) -> Scalar:
        return self.e.scalar(self.e.constant(number, types.f32, self.whole))

    def _turn(self, tensor: Value, first: Index, count: Index, to: Array, scale: float) -> None:
        """Copies `count` columns of the queries' rows of `tensor`, so that each becomes a row."""
        e, width = self.e, self.whole.width
        for query in self._query_vectors():
            for start, length in e.tiles(count, width):
                lanes = Lanes(width, length)
                rows = [
                    self._read(tensor, self._query(query + n), first + start, lanes)
                    for n in range(width)
                ]
                for n, column in enumerate(map(e.scalar, transpose(e, rows))):
                    self._store(column if scale == 1 else column * scale, to, start + n, query)

    def _clear(self) -> None:
        for query in self._query_vectors():
            self._store(self._splat(-math.inf), self.maxima, query)
            self._store(self._splat(0), self.totals, query)
        for query in self.e.loop(_QUERIES):
            for feature in range(0, self.features, self.whole.width):
                self._store(self._splat(0), self.outputs, query, feature)

    def _score(self, first: Index, count: Index) -> None:
        e, width, mask = self.e, self.whole.width, self.op.mask
        is_by_key = mask is not None and self._is_same_for_all_queries(mask)
        if mask is not None and not is_by_key:
            self._turn(mask, first, count, self.scores, 1)
        tile = Tile(*((8, 2) if self.target.vector_registers >= 32 else (4, 2)), width)
        for number in e.loop(expr.ceildiv(self.query_count, tile.columns)):
            queries = [number * tile.columns + n * width for n in range(tile.vectors)]
            for top in e.loop(expr.ceildiv(count, tile.rows)):
                rows = [top * tile.rows + n for n in range(tile.rows)]
                keys = [first + expr.minimum(row, count - 1) for row in rows]
                sums = [self._splat(0).value] * (tile.rows * tile.vectors)
                for start, length in e.tiles(self.depth, 4, sums):
                    for step in (start + n for n in range(expr.estimate(length))):
                        right = [self._load(self.query_columns, step, q).value for q in queries]
                        left = [self._read(self.op.key, key, step) for key in keys]
                        add_products(e, sums, left.__getitem__, right)
                for n, score in enumerate(map(e.scalar, sums)):
                    row, query = n // tile.vectors, queries[n % tile.vectors]
                    if mask is not None and is_by_key:
                        score += e.scalar(e.spread(self._read(mask, 0, keys[row]), self.whole))
                    elif mask is not None:
                        score += self._load(self.scores, rows[row], query)
                    self._store(score, self.scores, rows[row], query)

    def _is_same_for_all_queries(self, mask: Value) -> bool:
        query, key = expr.counter("query", self.queries), expr.counter("key", self.keys)
        traced = access.trace(access.Element(mask, (*self.head, query, key)), self.kernel.shapes)
        sources = (element for element, _ in traced if not access.is_view(element.tensor.op))
        return not any(expr.as_var(query) in source.variables for source in sources)

    def _weigh(self, count: Index) -> None:
        """Turns scores into weights, and notes by how much what was summed before must shrink."""
        e = self.e
        for query in self._query_vectors():
            before = self._load(self.maxima, query)
            running = [before.value] * 2
            for pair in e.loop(expr.ceildiv(count, 2), running):
                for n in range(2):  # a NaN is passed over here, and shows in the total
                    score = self._load(self.scores, expr.minimum(2 * pair + n, count - 1), query)
                    running[n] = (
                        (score > e.scalar(running[n])).select(score, e.scalar(running[n])).value
                    )
            highest = e.scalar(running[0]).maximum(e.scalar(running[1]))
            shift = highest.equals(-math.inf).select(0, highest)
            factor = (before - shift).apply(math_ops.ExpOp)
            total = [(self._load(self.totals, query) * factor).value]
            for key in e.loop(count, total):
                weight = (self._load(self.scores, key, query) - shift).apply(math_ops.ExpOp)
                self._store(weight, self.scores, key, query)
                total[0] = (e.scalar(total[0]) + weight).value
            self._store(highest, self.maxima, query)
            self._store(factor, self.factors, query)
            self._store(e.scalar(total[0]), self.totals, query)

    def _add_values(self, first: Index, count: Index) -> None:
        e, width = self.e, self.whole.width
        tile = choose_tile(self.target.vector_registers, width, _QUERIES, self.features)
        for start, length in e.tiles(self.features, tile.columns):
            vectors = vectors_of(e, length, tile)
            columns = [start + n * width for n in range(len(vectors))]
            for top, height in e.tiles(_QUERIES, tile.rows):
                for _ in e.when(e.is_less(top, self.query_count)):
                    queries = [top + n for n in range(expr.estimate(height))]
                    cells = [(query, column) for query in queries for column in columns]
                    sums = [
                        (
                            self._load(self.outputs, *cell) * self._of_query(self.factors, cell[0])
                        ).value
                        for cell in cells
                    ]
                    for key in e.loop(count, sums):
                        pairs = zip(columns, vectors, strict=True)
                        right = [self._read(self.op.value, first + key, *pair) for pair in pairs]
                        left = [self.memory.load(self.scores, (key, q), ONE) for q in queries]
                        add_products(e, sums, left.__getitem__, right)
                    for cell, total in zip(cells, sums, strict=True):
                        self._store(e.scalar(total), self.outputs, *cell)

    def _of_query(self, array: Array, query: Index) -> Scalar:
        return self.e.scalar(self.e.spread(self.memory.load(array, (query,), ONE), self.whole))

    def _finish(self) -> None:
        e, epilogue = self.e, Epilogue(self.elements, self.op.result)
        for query in e.loop(self.query_count):
            total = self._of_query(self.totals, query)
            scale = 1 / total
            is_zero = e.scalar(e.spread((e.scalar(e.index(self.keys)).equals(0)).value, self.whole))
            if self.op.zero_nan_rows:
                is_zero = total.apply(lambda a, b: arith.CmpFOp("ueq", a, b), 0)
            for start, length in e.tiles(self.features, self.whole.width):
                lanes = Lanes(self.whole.width, length)
                value = is_zero.select(0, self._load(self.outputs, query, start) * scale)
                position = (*self.head, self.first_query + query, start + lanes.lane)
                epilogue.store(value.to(self.op.result.shaped.element).value, position, lanes)
