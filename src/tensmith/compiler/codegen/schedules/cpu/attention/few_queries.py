"""Attention for one query at a time, as in decoding. Lanes run along features, and then along keys.

The time goes into reading the cache, so the heads that share their keys are computed together, and
each key and value is loaded once.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial

from tensmith.compiler.codegen.emit.emitter import ONE, Emitter, Lanes
from tensmith.compiler.codegen.emit.memory import NEAREST_CACHE
from tensmith.compiler.codegen.emit.softmax import RunningSum, for_values, higher, weight
from tensmith.compiler.codegen.schedules.cpu.attention.head import KEYS, Head
from tensmith.compiler.dialects import vector
from tensmith.compiler.dialects.math import FmaOp
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Index, Value, expr, types

# The vectors that are kept for each head. The total and what it lost go lane by lane.
_HIGHEST, _TOTAL, _LOST, _FACTOR = _STATISTICS = range(4)
_BYTES_AHEAD = 4096  # that are on their way from memory; the hardware's own guesses end with a page
_SPARE_REGISTERS = 4


class FewQueries:
    def __init__(self, head: Head, group: int) -> None:
        """`head` is the first of the `group` that share their keys."""
        self.head, self.e, self.op, self.group = head, head.e, head.op, group
        key_bytes = head.depth * types.byte_width(head.stored_type(self.op.key))
        self._keys_ahead = max(1, _BYTES_AHEAD // key_bytes)
        self.products = head.scratch(group * head.width, head.width)
        self.scores = head.scratch(group, KEYS)
        self.statistics = head.scratch(group, len(_STATISTICS) * head.width)
        self.sums = head.scratch(group, head.features)
        self.lost = head.scratch(group, head.features)  # the other part of each running sum

    def emit(self, query: Index) -> None:
        head = self.head
        first_keys = expr.minimum(self._keys_ahead, head.keys)
        head.prefetch(self.op.key, head.first_key, first_keys, NEAREST_CACHE)
        for member in self.e.loop(self.group):
            self._clear(member)
        for first, count in head.key_blocks():
            self._score(query, first, count)
            for member in self.e.loop(self.group):
                self._weigh(member, count)
            self._add_values(first, count)
        for member in self.e.loop(self.group):
            total = self._across("add", self._statistic(member, _TOTAL))
            highest, sums = self._statistic(member, _HIGHEST), partial(head.load, self.sums, member)
            head.neighbour(member).finish(query, highest, total, sums)

    def _fetch_ahead(self, key: Index) -> None:
        """A later key, and this one's value: a core reads two streams faster than one."""
        head = self.head
        later = expr.minimum(key + self._keys_ahead, head.first_key + head.keys - 1)
        head.prefetch(self.op.key, later, 1, NEAREST_CACHE)
        head.prefetch(self.op.value, key, 1, NEAREST_CACHE)

    def _statistic(self, member: Index, which: int) -> Scalar:
        return self.head.load(self.statistics, member, which * self.head.width)

    def _note(self, member: Index, statistics: Sequence[Scalar]) -> None:
        for which, value in enumerate(statistics):
            self.head.store(value, self.statistics, member, which * self.head.width)

    def _across(self, kind: str, lanes: Scalar) -> Scalar:
        return self.head.splat(self.e.emit(vector.ReductionOp(kind, lanes.value)))

    def _clear(self, member: Index) -> None:
        head, zero = self.head, self.head.splat(0)
        self._note(member, [head.splat(-math.inf), zero, zero])
        for start, _ in head.vectors(head.features):
            head.store(zero, self.sums, member, start)
            head.store(zero, self.lost, member, start)

    def _score(self, query: Index, first: Index, count: Index) -> None:
        """Fills `scores`, with -inf past the last key."""
        e, head, width = self.e, self.head, self.head.width
        queries = [
            [x * self.op.scale.value for x in self._row(head.neighbour(n), self.op.query, query)]
            for n in range(self.group)
        ]
        for start in (number * width for number in e.loop(expr.ceildiv(count, width))):
            for key in e.loop(expr.minimum(width, count - start)):
                self._multiply(queries, first + start + key, key)
            lanes = Lanes(width, e.variable(e.index(count - start)))
            for member in e.loop(self.group):
                rows = [head.load(self.products, member * width + n, 0) for n in range(width)]
                read = partial(head.neighbour(member).read, row=query, column=first + start)
                masks = {mask: e.scalar(read(mask, lanes=lanes)) for mask in self.op.masks}
                score = self.op.masked(_sum_of_each(e, rows), masks.__getitem__)
                score = e.scalar(e.less(lanes.lane, lanes.count, lanes)).select(score, -math.inf)
                head.store(score, self.scores, member, start)

    def _row(self, head: Head, tensor: Value, row: Index) -> Iterator[Scalar]:
        """The vectors of a query or a key, with zeros past its end."""
        for start, lanes in head.vectors(head.depth):
            value, mask = self.e.scalar(head.read(tensor, row, start, lanes)), self.e.mask(lanes)
            yield value if mask is None else self.e.scalar(mask).select(value, 0)

    def _multiply(self, queries: list[list[Scalar]], key: Index, slot: Index) -> None:
        """Leaves a vector in `products` for each head, whose lanes add up to its score."""
        head = self.head
        self._fetch_ahead(key)
        totals = [head.splat(0)] * self.group
        for n, part in enumerate(self._row(head, self.op.key, key)):
            pairs = zip(queries, totals, strict=True)
            totals = [part.apply(FmaOp, query[n], total) for query, total in pairs]
        for member, total in enumerate(totals):
            head.store(total, self.products, member * head.width + slot, 0)

    def _weigh(self, member: Index, count: Index) -> None:
        """Turns scores into weights, and notes by how much what was summed before must shrink."""
        e, head, vectors = self.e, self.head, expr.ceildiv(count, self.head.width)
        before = self._statistic(member, _HIGHEST)
        top, block = [before.value], [head.splat(0).value]
        for start in (number * head.width for number in e.loop(vectors, top)):
            top[0] = higher(head.load(self.scores, member, start), e.scalar(top[0])).value
        highest = self._across("maximumf", e.scalar(top[0]))
        for start in (number * head.width for number in e.loop(vectors, block)):
            weights = weight(head.load(self.scores, member, start), highest)
            head.store(for_values(self.op, weights), self.scores, member, start)
            block[0] = (e.scalar(block[0]) + weights).value
        factor = for_values(self.op, weight(before, highest))
        total = RunningSum(self._statistic(member, _TOTAL), self._statistic(member, _LOST))
        self._note(member, [highest, *total.times(factor).plus(e.scalar(block[0])), factor])

    def _add_values(self, first: Index, count: Index) -> None:
        """In passes over as many features as have their sums in registers."""
        e, head, members = self.e, self.head, range(self.group)
        features = head.vectors(head.features)
        most = max(1, (head.registers - _SPARE_REGISTERS) // (self.group + 1))
        passes = -(-len(features) // most)
        for n in range(passes):
            vectors = features[n * len(features) // passes : (n + 1) * len(features) // passes]
            cells = [(member, *each) for member in members for each in vectors]
            sums = [head.splat(0).value] * len(cells)
            for key in e.loop(count, sums):
                for cell, (member, start, lanes) in enumerate(cells):
                    factor = head.splat(head.load(self.scores, member, key, ONE).value)
                    value = e.scalar(head.read(self.op.value, first + key, start, lanes))
                    sums[cell] = factor.apply(FmaOp, value, e.scalar(sums[cell])).value
            for (member, start, _), block in zip(cells, sums, strict=True):
                self._add_to_earlier(e.scalar(block), member, start)

    def _add_to_earlier(self, block: Scalar, member: int, start: int) -> None:
        head, arrays = self.head, (self.sums, self.lost)
        before = RunningSum(*(head.load(array, member, start) for array in arrays))
        after = before.times(self._statistic(member, _FACTOR)).plus(block)
        for part, array in zip(after, arrays, strict=True):
            head.store(part, array, member, start)


def _sum_of_each(e: Emitter, rows: Sequence[Scalar]) -> Scalar:
    """Lane `n` is the sum of row `n`. Each round adds neighbours, and joins two rows in one."""
    picks = [range(start, 2 * len(rows), 2) for start in (0, 1)]

    def joined(a: Scalar, b: Scalar) -> Scalar:
        even, odd = (e.emit(vector.ShuffleOp(a.value, b.value, list(each))) for each in picks)
        return e.scalar(even) + e.scalar(odd)

    while len(rows) > 1:
        rows = [*map(joined, rows[::2], rows[1::2])]
    return rows[0]
