"""The two matmuls of a block of queries: by the keys, and of their weights by the values."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from tensmith.compiler.codegen.emit.emitter import ONE, Lanes
from tensmith.compiler.codegen.emit.memory import Array
from tensmith.compiler.codegen.schedules.cpu.attention.block import Block
from tensmith.compiler.codegen.schedules.cpu.attention.head import KEYS, QUERIES
from tensmith.compiler.codegen.schedules.cpu.tiles import (
    Tile,
    add_products,
    choose_tile,
    vectors_of,
)
from tensmith.compiler.dialects.math import ExpOp
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Index, Value, expr, types

Sums = dict[tuple[Index, Index], Value]
"""Some vectors of a product, by their row and their first column."""


class Products(ABC):
    """In register tiles. Each method takes `count` keys, from `first` on."""

    steps = 1
    """Of a sum, in one instruction."""
    keys_at_once = 4
    """Weights are kept for a multiple of so many keys, those past the last being zeros."""

    def __init__(self, block: Block) -> None:
        self.block, self.head, self.e, self.op = block, block.head, block.head.e, block.head.op

    def scores(self, first: Index, count: Index) -> Iterator[Sums]:
        """Loops over tiles of scaled dot products, by key and query. Some lie past `count`."""
        e, head = self.e, self.head
        cells = max(head.registers // 2, head.core.chains_that_hide_latency)
        tile = Tile(cells // 2, 2, head.width)
        extents = expr.ceildiv(self.block.count, tile.columns), expr.ceildiv(count, tile.rows)
        for across, down in e.loops(extents):
            queries = [across * tile.columns + n * tile.width for n in range(tile.vectors)]
            rows = [down * tile.rows + n for n in range(tile.rows)]
            sums = self._dots([first + expr.minimum(row, count - 1) for row in rows], queries)
            yield dict(zip(itertools.product(rows, queries), sums, strict=True))

    def weighted_values(self, first: Index, count: Index) -> Iterator[Sums]:
        """Loops over tiles of sums, by query and feature."""
        e, head = self.e, self.head
        tile = choose_tile(head.core, head.registers, head.width, QUERIES, head.features)
        for start, length in e.tiles(head.features, tile.columns):
            vectors = {start + n * tile.width: v for n, v in enumerate(vectors_of(e, length, tile))}
            for top, height in e.tiles(QUERIES, tile.rows):
                with e.when(e.is_less(top, self.block.count)):
                    queries = [top + n for n in range(expr.estimate(height))]
                    yield self._weighted(first, count, queries, vectors)

    def _dots(self, keys: list[Index], queries: list[Index]) -> list[Value]:
        sums = [self.head.splat(0).value] * (len(keys) * len(queries))
        steps = self.head.depth // self.steps
        for start, length in self.e.tiles(steps, self.head.core.unrolled_steps, sums):
            for step in (start + n for n in range(expr.estimate(length))):
                right = [self._queries(step, query) for query in queries]
                self._add(sums, [self._key(key, step) for key in keys], right)
        return sums

    def _weighted(
        self, first: Index, count: Index, queries: list[Index], vectors: dict[Index, Lanes]
    ) -> Sums:
        sums = [self.head.splat(0).value] * (len(queries) * len(vectors))
        for step in self.e.loop(expr.ceildiv(count, self.steps), sums):
            right = [self._values(first, step, *vector) for vector in vectors.items()]
            self._add(sums, [self._weight(step, query) for query in queries], right)
        return dict(zip(itertools.product(queries, vectors), sums, strict=True))

    def exp(self, x: Scalar) -> Scalar:
        """As exact as the weights need to be."""
        return x.apply(ExpOp)

    @abstractmethod
    def keep(self, weights: Sequence[Scalar], key: Index, query: Index) -> None:
        """Takes a vector of queries' weights for each of a few keys."""

    @abstractmethod
    def _queries(self, step: Index, query: Index) -> Value: ...

    @abstractmethod
    def _key(self, key: Index, step: Index) -> Value: ...

    @abstractmethod
    def _weight(self, step: Index, query: Index) -> Value: ...

    @abstractmethod
    def _values(self, first: Index, step: Index, feature: Index, lanes: Lanes) -> Value: ...

    @abstractmethod
    def _add(self, sums: list[Value], left: list[Value], right: list[Value]) -> None: ...


class InFloats(Products):
    """Keys and values are read where they lie, and each weight overwrites its score."""

    def __init__(self, block: Block, scores: Array) -> None:
        super().__init__(block)
        self._scores, self._turned = scores, self.head.scratch(self.head.depth, QUERIES)
        block.turn(self._scaled_query, self.head.depth, self._turned)
        self._widened: tuple[Array, Index] | None = None

    def scores(self, first: Index, count: Index) -> Iterator[Sums]:
        """Keys are read one number at a time, so narrow ones are first widened in vectors."""
        head = self.head
        if head.stored_type(self.op.key) != types.f32:
            self._widened = (keys := head.scratch(KEYS, head.depth)), first
            for key in self.e.loop(count):
                for start, lanes in head.vectors(head.depth):
                    row = head.read(self.op.key, first + key, start, lanes)
                    head.store(self.e.scalar(row), keys, key, start)
        return super().scores(first, count)

    def keep(self, weights: Sequence[Scalar], key: Index, query: Index) -> None:
        for n, weight in enumerate(weights):
            self.head.store(weight, self._scores, key + n, query)

    def _scaled_query(self, query: Index, start: Index, lanes: Lanes) -> Value:
        row, scale = self.head.read(self.op.query, query, start, lanes), self.op.scale.value
        return row if scale == 1 else (self.e.scalar(row) * scale).value

    def _queries(self, step: Index, query: Index) -> Value:
        return self.head.load(self._turned, step, query).value

    def _key(self, key: Index, step: Index) -> Value:
        if self._widened is None:
            return self.head.read(self.op.key, key, step)
        keys, first = self._widened
        return self.head.load(keys, key - first, step, ONE).value

    def _weight(self, step: Index, query: Index) -> Value:
        return self.head.load(self._scores, step, query, ONE).value

    def _values(self, first: Index, step: Index, feature: Index, lanes: Lanes) -> Value:
        return self.head.read(self.op.value, first + step, feature, lanes)

    def _add(self, sums: list[Value], left: list[Value], right: list[Value]) -> None:
        add_products(self.e, sums, left.__getitem__, right)
