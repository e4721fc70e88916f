"""Attention for a block of queries, as two tiled matmuls.

Scores lie with the queries along the lanes, so the softmax needs no sums across lanes.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial

from tensmith.compiler.analysis import access
from tensmith.compiler.codegen.emit.emitter import ONE, Lanes
from tensmith.compiler.codegen.emit.memory import Array, transpose
from tensmith.compiler.codegen.emit.softmax import RunningSum, for_values, higher, weight
from tensmith.compiler.codegen.schedules.cpu.attention.head import KEYS, QUERIES, Head
from tensmith.compiler.codegen.schedules.cpu.tiles import (
    Tile,
    add_products,
    choose_tile,
    vectors_of,
)
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Index, Value, expr

# The rows of the statistics that are kept for each query.
_HIGHEST, _TOTAL, _LOST, _FACTOR = _STATISTICS = range(4)


class ManyQueries:
    def __init__(self, head: Head, first: Index, count: Index) -> None:
        self.head, self.e, self.op = head, head.e, head.op
        self.first, self.count = first, count
        self.queries = head.scratch(head.depth, QUERIES)
        self.scores = head.scratch(KEYS, QUERIES)
        self.statistics = head.scratch(len(_STATISTICS), QUERIES)
        self.sums = head.scratch(QUERIES, head.features)
        self.lost = head.scratch(QUERIES, head.features)  # the other part of each running sum

    def emit(self) -> None:
        head = self.head
        self._turn(self.op.query, 0, head.depth, self.queries, self.op.scale.value)
        self._clear()
        for first_key, keys in head.key_blocks():
            self._score(first_key, keys)
            for query in self._query_vectors():
                self._weigh(query, keys)
            self._add_values(first_key, keys)
        for query in self.e.loop(self.count):
            total = self._statistic(_TOTAL, query)
            head.finish(self.first + query, total, partial(head.load, self.sums, query))

    def _query_vectors(self) -> Iterator[Index]:
        for number in self.e.loop(expr.ceildiv(self.count, self.head.width)):
            yield number * self.head.width

    def _statistic(self, row: int, query: Index) -> Scalar:
        return self.head.splat(self.head.load(self.statistics, row, query, ONE).value)

    def _turn(self, tensor: Value, first: Index, count: Index, to: Array, scale: float) -> None:
        """Copies `count` columns of the queries' rows of `tensor`, so that each becomes a row."""
        e, head, width = self.e, self.head, self.head.width
        for query in self._query_vectors():
            # Queries past the end repeat the last one, and are not stored.
            queries = [self.first + expr.minimum(query + n, self.count - 1) for n in range(width)]
            for start, length in e.tiles(count, width):
                rows = [head.read(tensor, q, first + start, Lanes(width, length)) for q in queries]
                for n, column in enumerate(map(e.scalar, transpose(e, rows))):
                    head.store(column if scale == 1 else column * scale, to, start + n, query)

    def _clear(self) -> None:
        head = self.head
        for query in self._query_vectors():
            head.store(head.splat(-math.inf), self.statistics, _HIGHEST, query)
            head.store(head.splat(0), self.statistics, _TOTAL, query)
            head.store(head.splat(0), self.statistics, _LOST, query)
        # The first block of keys overwrites the sums, and only the second reads what they lost.
        is_read = self.e.is_less(head.keys, 1), self.e.is_less(KEYS, head.keys)
        for array, condition in zip((self.sums, self.lost), is_read, strict=True):
            with self.e.when(condition):
                for query in self.e.loop(QUERIES):
                    for feature, _ in head.vectors(head.features):
                        head.store(head.splat(0), array, query, feature)

    def _score(self, first: Index, count: Index) -> None:
        e, head = self.e, self.head
        readers = self._mask_readers(first, count)
        cells = max(head.registers // 2, head.core.chains_that_hide_latency)
        tile = Tile(cells // 2, 2, head.width)
        extents = expr.ceildiv(self.count, tile.columns), expr.ceildiv(count, tile.rows)
        for across, down in e.loops(extents):
            queries = [across * tile.columns + n * tile.width for n in range(tile.vectors)]
            rows = [down * tile.rows + n for n in range(tile.rows)]
            sums = self._dots([first + expr.minimum(row, count - 1) for row in rows], queries)
            for (row, query), total in zip(itertools.product(rows, queries), sums, strict=True):
                masks = {mask: read(row, query) for mask, read in readers.items()}
                score = self.op.masked(e.scalar(total), masks.__getitem__)
                head.store(score, self.scores, row, query)

    def _dots(self, keys: list[Index], queries: list[Index]) -> list[Value]:
        """Of each key with each vector of queries."""
        head, sums = self.head, [self.head.splat(0).value] * (len(keys) * len(queries))
        for start, length in self.e.tiles(head.depth, head.core.unrolled_steps, sums):
            for step in (start + n for n in range(expr.estimate(length))):
                right = [head.load(self.queries, step, query).value for query in queries]
                left = [head.read(self.op.key, key, step) for key in keys]
                add_products(self.e, sums, left.__getitem__, right)
        return sums

    def _mask_readers(
        self, first: Index, count: Index
    ) -> dict[Value, Callable[[Index, Index], Scalar]]:
        """For each mask, its elements by a key of the block and a vector of queries."""
        head, vacant = self.head, [self.scores]  # each score overwrites its own mask

        def reader(mask: Value) -> Callable[[Index, Index], Scalar]:
            if not self._varies(mask, -2):
                return lambda row, _: head.splat(
                    head.read(mask, 0, first + expr.minimum(row, count - 1))
                )
            if not self._varies(mask, -1):
                self._turn(mask, 0, 1, column := head.scratch(1, QUERIES), 1)
                return lambda _, query: head.load(column, 0, query)
            turned = vacant.pop() if vacant else head.scratch(KEYS, QUERIES)
            self._turn(mask, first, count, turned, 1)
            return partial(head.load, turned)

        return {mask: reader(mask) for mask in self.op.masks}

    def _varies(self, mask: Value, axis: int) -> bool:
        shapes = self.head.kernel.shapes
        position = access.counters("axis", shapes.of(mask))
        kept = access.locate(access.Element(mask, position), shapes)
        return expr.as_var(position[axis]) in kept.variables

    def _weigh(self, query: Index, count: Index) -> None:
        """Turns scores into weights, and notes by how much what was summed before must shrink."""
        head = self.head
        before = head.load(self.statistics, _HIGHEST, query)
        highest = self._highest(before, query, count)
        block = head.weigh(self.scores, lambda key: (key, query), count, highest)
        factor = for_values(self.op, weight(before, highest))
        total = RunningSum(*(head.load(self.statistics, row, query) for row in (_TOTAL, _LOST)))
        for row, x in enumerate((highest, *total.times(factor).plus(block), factor)):
            head.store(x, self.statistics, row, query)

    def _highest(self, before: Scalar, query: Index, count: Index) -> Scalar:
        """In two chains, of the even keys and of the odd, so that neither waits for the other."""
        chains = [before.value, before.value]
        for pair in self.e.loop(expr.ceildiv(count, 2), chains):
            for n in range(2):
                score = self.head.load(self.scores, expr.minimum(2 * pair + n, count - 1), query)
                chains[n] = higher(score, self.e.scalar(chains[n])).value
        return higher(*map(self.e.scalar, chains))

    def _add_values(self, first: Index, count: Index) -> None:
        e, head = self.e, self.head
        tile = choose_tile(head.core, head.registers, head.width, QUERIES, head.features)
        for start, length in e.tiles(head.features, tile.columns):
            vectors = {start + n * tile.width: v for n, v in enumerate(vectors_of(e, length, tile))}
            for top, height in e.tiles(QUERIES, tile.rows):
                with e.when(e.is_less(top, self.count)):
                    queries = [top + n for n in range(expr.estimate(height))]
                    self._add_tile(first, count, queries, vectors)

    def _add_tile(
        self, first: Index, count: Index, queries: list[Index], vectors: dict[Index, Lanes]
    ) -> None:
        e, head, cells = self.e, self.head, list(itertools.product(queries, vectors))
        sums = [head.splat(0).value] * len(cells)
        for key in e.loop(count, sums):
            right = [head.read(self.op.value, first + key, *vector) for vector in vectors.items()]
            left = [head.load(self.scores, key, query, ONE).value for query in queries]
            add_products(e, sums, left.__getitem__, right)
        with e.when(e.is_less(0, first), sums):
            for n, cell in enumerate(cells):
                before = RunningSum(head.load(self.sums, *cell), head.load(self.lost, *cell))
                after = before.times(self._statistic(_FACTOR, cell[0])).plus(e.scalar(sums[n]))
                head.store(after.lost, self.lost, *cell)
                sums[n] = after.value.value
        for cell, total in zip(cells, sums, strict=True):
            head.store(e.scalar(total), self.sums, *cell)
