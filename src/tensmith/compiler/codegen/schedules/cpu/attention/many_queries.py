"""Attention for a block of queries, as two tiled matmuls.

Scores lie with the queries along the lanes, so the softmax needs no sums across lanes.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce

from ml_dtypes import bfloat16

from tensmith.compiler.analysis import access
from tensmith.compiler.codegen.emit.emitter import ONE
from tensmith.compiler.codegen.emit.softmax import RunningSum, for_values, higher, lowered, weight
from tensmith.compiler.codegen.schedules.cpu.attention.block import Block
from tensmith.compiler.codegen.schedules.cpu.attention.head import KEYS, QUERIES
from tensmith.compiler.codegen.schedules.cpu.attention.in_pairs import InPairs
from tensmith.compiler.codegen.schedules.cpu.attention.on_matrices import OnMatrices
from tensmith.compiler.codegen.schedules.cpu.attention.products import InFloats, Products, Sums
from tensmith.compiler.codegen.schedules.cpu.interleaving import interleaved
from tensmith.compiler.codegen.schedules.cpu.machine import Machine
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Index, Value, expr, types

# The rows of the statistics that are kept for each query.
_HIGHEST, _TOTAL, _LOST, _FACTOR = _STATISTICS = range(4)
_CHAINS = 4  # keys whose steps are independent, so that none waits for another


class ManyQueries:
    def __init__(self, block: Block, machine: Machine) -> None:
        head = block.head
        self.block, self.head, self.e, self.op = block, head, head.e, head.op
        self.scores = head.scratch(KEYS, QUERIES)
        self.statistics = head.scratch(len(_STATISTICS), QUERIES)
        self.sums = head.scratch(QUERIES, head.features)
        self.lost = head.scratch(QUERIES, head.features)  # the other part of each running sum
        self.products = self._choose_products(machine)

    def emit(self) -> None:
        head = self.head
        self._clear()
        for first_key, keys in head.key_blocks():
            head.prefetch(self.op.key, first_key, keys)
            head.prefetch(self.op.value, first_key, keys)
            self._score(first_key, keys)
            for query in self.block.vectors():
                self._weigh(query, keys)
            for sums in self.products.weighted_values(first_key, keys):
                self._add_to_earlier(sums, first_key)
        for query in self.e.loop(self.block.count):
            highest, total = (self._statistic(row, query) for row in (_HIGHEST, _TOTAL))
            head.finish(
                self.block.first + query, highest, total, partial(head.load, self.sums, query)
            )

    def _choose_products(self, machine: Machine) -> Products:
        is_narrow = all(operand.shaped.element == types.bf16 for operand in self.op.operands[:3])
        best = next((each for each in machine.target.instructions if each.left == bfloat16), None)
        if best is None or not is_narrow or self.head.depth % 2:
            return InFloats(self.block, self.scores)
        return OnMatrices(self.block, best) if best.has_registers else InPairs(self.block)

    def _statistic(self, row: int, query: Index) -> Scalar:
        return self.head.splat(self.head.load(self.statistics, row, query, ONE).value)

    def _clear(self) -> None:
        head = self.head
        for query in self.block.vectors():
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
        for dots in self.products.scores(first, count):
            for (row, query), dot in dots.items():
                masks = {mask: read(row, query) for mask, read in readers.items()}
                score = self.op.masked(e.scalar(dot), masks.__getitem__)
                head.store(score, self.scores, row, query)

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
                self.block.turn(partial(head.read, mask), 1, column := head.scratch(1, QUERIES))
                return lambda _, query: head.load(column, 0, query)
            turned = vacant.pop() if vacant else head.scratch(KEYS, QUERIES)
            self.block.turn(
                lambda query, key, lanes: head.read(mask, query, first + key, lanes), count, turned
            )
            return partial(head.load, turned)

        return {mask: reader(mask) for mask in self.op.masks}

    def _varies(self, mask: Value, axis: int) -> bool:
        shapes = self.head.kernel.shapes
        position = access.counters("axis", shapes.of(mask))
        kept = access.locate(access.Element(mask, position), shapes)
        return expr.as_var(position[axis]) in kept.variables

    def _weigh(self, query: Index, count: Index) -> None:
        """Turns scores into weights, and notes by how much what was summed before must shrink."""
        head, at_once = self.head, self.products.keys_at_once
        keys = expr.ceildiv(count, at_once) * at_once
        for extra in self.e.loop(keys - count):
            head.store(head.splat(-math.inf), self.scores, count + extra, query)
        before = head.load(self.statistics, _HIGHEST, query)
        highest = self._highest(before, query, keys)
        block = self._keep_weights(highest, query, keys)
        factor = for_values(self.op, weight(before, highest))
        total = RunningSum(*(head.load(self.statistics, row, query) for row in (_TOTAL, _LOST)))
        for row, x in enumerate((highest, *total.times(factor).plus(block), factor)):
            head.store(x, self.statistics, row, query)

    def _highest(self, before: Scalar, query: Index, keys: Index) -> Scalar:
        chains = [before.value] * _CHAINS
        for number in self.e.loop(keys // _CHAINS, chains):
            for n, score in enumerate(self._scores_from(number * _CHAINS, query)):
                chains[n] = higher(score, self.e.scalar(chains[n])).value
        return reduce(higher, map(self.e.scalar, chains))

    def _keep_weights(self, highest: Scalar, query: Index, keys: Index) -> Scalar:
        """Returns their sum, lane by lane."""
        e, products, total = self.e, self.products, [self.head.splat(0).value]
        for key in (number * _CHAINS for number in e.loop(keys // _CHAINS, total)):
            scores = self._scores_from(key, query)
            with interleaved(e):
                weights = [products.exp(lowered(score, highest)) for score in scores]
            products.keep([for_values(self.op, each) for each in weights], key, query)
            total[0] = (e.scalar(total[0]) + reduce(Scalar.__add__, weights)).value
        return e.scalar(total[0])

    def _scores_from(self, key: Index, query: Index) -> list[Scalar]:
        return [self.head.load(self.scores, key + n, query) for n in range(_CHAINS)]

    def _add_to_earlier(self, tile: Sums, first_key: Index) -> None:
        e, head, sums = self.e, self.head, list(tile.values())
        with e.when(e.is_less(head.first_key, first_key), sums):
            for n, cell in enumerate(tile):
                before = RunningSum(head.load(self.sums, *cell), head.load(self.lost, *cell))
                after = before.times(self._statistic(_FACTOR, cell[0])).plus(e.scalar(sums[n]))
                head.store(after.lost, self.lost, *cell)
                sums[n] = after.value.value
        for cell, total in zip(tile, sums, strict=True):
            head.store(e.scalar(total), self.sums, *cell)
