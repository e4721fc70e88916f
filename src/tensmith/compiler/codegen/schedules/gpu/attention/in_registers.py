"""An online softmax over scores that lie in registers, as matrix units leave them.

Four neighbouring threads share some rows. Of each 8 columns, each of them holds a pair in each row.
A thread lists its *cells* by those groups of columns, then by rows, and then within the pair.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from typing import NamedTuple

from tensmith.compiler.codegen.emit.emitter import Lanes
from tensmith.compiler.codegen.emit.memory import Array
from tensmith.compiler.codegen.schedules.gpu.attention.queries import Queries
from tensmith.compiler.codegen.schedules.gpu.workgroup import LONG, QUAD
from tensmith.compiler.dialects import arith, gpu
from tensmith.compiler.dialects.math import Exp2Op, FmaOp
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Index, Value, expr, types

PAIR = Lanes(2, 2)
TEAM = 4
"""The threads that share a row."""
STRIP = TEAM * PAIR.width
_LOG2_E = math.log2(math.e)
_TAME_SCORE = 1024  # Rounding such a one moves its weights by less than f16 does.
_HEAVY = 256  # the sum of a thread's weights in one row of a block
_MANY_BLOCKS = 4

Narrow = Callable[[list[Value], bool], list[Value]]
"""Turns weights into what multiplies the values. The flag asks for zeros in the place of NaNs."""


@dataclass(frozen=True)
class Keys:
    """Of each `block`, a subgroup takes `count` from `offset` on."""

    block: int
    offset: Index
    count: int


class Progress(NamedTuple):
    """What a thread knows of its rows, after some blocks of keys."""

    highest: list[Value]
    """The score whose weight is 1. After a guess, others may be a little higher."""
    totals: list[Value]
    """Of its own weights."""
    sums: list[Value]
    """Its cells of the weighted values."""

    @property
    def flat(self) -> list[Value]:
        return [*self.highest, *self.totals, *self.sums]


class OnlineSoftmax:
    def __init__(self, queries: Queries, rows: Sequence[Index], keys: Keys) -> None:
        """`rows` are this thread's, among the `queries`."""
        self.queries, self.e, self.rows, self.keys = queries, queries.e, rows, keys
        self._member = queries.group.thread % TEAM

    def start(self) -> Progress:
        zero, count = self.e.constant(0, types.f32), len(self.rows)
        cells = count * self.queries.op.value.shaped.shape[-1] // TEAM
        lowest = self.e.constant(-math.inf, types.f32)
        return Progress([lowest] * count, [zero] * count, [zero] * cells)

    def resumed(self, flat: Sequence[Value]) -> Progress:
        count = len(self.rows)
        return Progress([*flat[:count]], [*flat[count : 2 * count]], [*flat[2 * count :]])

    def masks(self, first: Index) -> list[Value]:
        """For each cell of the block that starts there, its element of each mask."""
        read = (self.queries.masks(row, first + key, PAIR) for row, key in self._pairs())
        return [x.value for pair in read for cell in pair for x in cell]

    def guess(
        self,
        dots: Sequence[Value],
        so_far: Progress,
        first: Index,
        narrow: Narrow,
        masks: Sequence[Value] = (),
    ) -> list[Value]:
        """As `weigh`, at half the cost if no score is far above the highest of earlier blocks.

        That one then stays, so nothing is scaled. The weights' sum tells whether it could.
        """
        e, queries, op = self.e, self.queries, self.queries.op
        keys = expr.estimate(queries.group.kernel.shapes.of(op.key)[-2], _MANY_BLOCKS * LONG)
        needs_masks = queries.needs_masks(first, self.keys.block)
        if needs_masks is True or op.in_parts or keys < _MANY_BLOCKS * self.keys.block:
            return self.weigh(dots, so_far, first, narrow, masks)
        tests = [abs(e.scalar(x)) < _TAME_SCORE for x in so_far.highest]
        tests += [~e.scalar(needs_masks)] if needs_masks else []
        rows = len(self.rows)
        unset = narrow([e.constant(0, types.f32)] * len(dots), False)
        carried = [e.constant(0, types.i1), *so_far.totals, *unset]
        with e.when(reduce(Scalar.__and__, tests).value, carried):
            weights, sums = list(dots), []
            for highest, cells in zip(so_far.highest, self._by_row(len(dots)), strict=True):
                rate, shift = op.scale.value * _LOG2_E, e.scalar(highest) * -_LOG2_E
                for n in cells:
                    weights[n] = e.scalar(dots[n]).apply(FmaOp, rate, shift).roughly(Exp2Op).value
                sums.append(_in_pairs(Scalar.__add__, [e.scalar(weights[n]) for n in cells]))
            are_light = reduce(Scalar.__and__, (x < _HEAVY for x in sums))
            totals = ((x + e.scalar(y)).value for x, y in zip(sums, so_far.totals, strict=True))
            carried[:] = [are_light.value, *totals, *narrow(weights, False)]
        holds, *guessed = carried
        carried = [*so_far.highest, *guessed[:rows], *so_far.sums, *guessed[rows:]]
        with e.when((~e.scalar(queries.group.all_agree(holds))).value, carried):
            exact = self.resumed(so_far.flat)
            weights = self.weigh(dots, exact, first, narrow, masks)
            carried[:] = [*exact.flat, *weights]
        count = len(so_far.flat)
        so_far.highest[:], so_far.totals[:], so_far.sums[:] = self.resumed(carried[:count])
        return carried[count:]

    def weigh(
        self,
        dots: Sequence[Value],
        so_far: Progress,
        first: Index,
        narrow: Narrow,
        masks: Sequence[Value] = (),
    ) -> list[Value]:
        """The weights of a block, whose values are all that `so_far` then lacks.

        It reads the `masks` where it needs them, unless they are given.
        """
        e = self.e
        scores, scale = self._masked(dots, first, masks)
        weights, decays = list(scores), []
        for row, cells in enumerate(self._by_row(len(scores))):
            old, mine = e.scalar(so_far.highest[row]), [e.scalar(scores[n]) for n in cells]
            top = self._across_team(_in_pairs(_higher, mine), _higher)
            highest = _higher(top * scale, old)
            base = _finite(highest)
            # The largest weight of all must be 1 exactly, however large the scores are.
            rate, shift = scale * _LOG2_E, (top * scale - base) * _LOG2_E
            powers = [(x - _finite(top)).apply(FmaOp, rate, shift).roughly(Exp2Op) for x in mine]
            decay = _weight(old, base)
            total = e.scalar(so_far.totals[row]) * decay + _in_pairs(Scalar.__add__, powers)
            so_far.highest[row], so_far.totals[row] = highest.value, total.value
            decays.append(self.for_values(decay))
            for n, power in zip(cells, powers, strict=True):
                weights[n] = power.value
        so_far.sums[:] = self._scaled(so_far.sums, decays)
        return narrow(weights, bool(self.queries.op.zero_nan_rows))

    def for_values(self, weight: Scalar) -> Scalar:
        """In a row that is zeroed, only the values' own NaNs must show."""
        return _higher(weight, weight.like(0)) if self.queries.op.zero_nan_rows else weight

    def finish(self, done: Progress) -> None:
        """Neighbours trade pairs, so that each thread stores whole quads."""
        e, queries, member = self.e, self.queries, self._member
        totals = [self._across_team(e.scalar(x), Scalar.__add__) for x in done.totals]
        sums = [*map(e.scalar, self._scaled(done.sums, [*map(queries.factor, totals)]))]
        is_even = e.scalar(e.less(member % 2, 1))
        for number, cells in enumerate(self._by_row(len(sums))):
            row, quads = self.rows[number], {}
            for start in range(0, len(cells), 2 * PAIR.width):
                a, b, c, d = (sums[n] for n in cells[start : start + 2 * PAIR.width])
                given = is_even.select(c, a), is_even.select(d, b)
                x, y = (e.scalar(e.emit(gpu.ShuffleXorOp(each.value, 1))) for each in given)
                quad = [is_even.select(*pair) for pair in ((a, x), (b, y), (x, c), (y, d))]
                quads[start * TEAM + member % 2 * STRIP + member // 2 * len(quad)] = quad
            queries.store(row, quads)
            queries.store_totals(row, e.scalar(done.highest[number]), totals[number], member)

    def finish_together(self, done: Progress, slice: Index, slices: int) -> None:
        """Where slices of the workgroup took the same queries over different keys."""
        e, queries, group = self.e, self.queries, self.queries.group
        features, store = queries.op.value.shaped.shape[-1], group.memory.store
        tile = group.tile((slices, queries.height, features + QUAD.width), types.f32)
        for number, cells in enumerate(self._by_row(len(done.sums))):
            place = slice, self.rows[number]
            for strip, cell in enumerate(cells[:: PAIR.width]):
                pair = e.emit(gpu.PackOp(done.sums[cell:][: PAIR.width]))
                store(
                    pair,
                    tile,
                    (*place, strip * STRIP + self._member * PAIR.width + PAIR.lane),
                    PAIR,
                )
            total = self._across_team(e.scalar(done.totals[number]), Scalar.__add__)
            pair = e.emit(gpu.PackOp([done.highest[number], total.value]))
            with group.if_below(self._member, 1):
                store(pair, tile, (*place, features + PAIR.lane), PAIR)
        group.barrier()
        quads = features // QUAD.width
        count = expr.minimum(queries.height, queries.count) * quads
        for turn in e.loop(expr.ceildiv(count, group.threads)):
            with group.if_below(turn * group.threads + group.thread, count) as quad:
                self._merge(tile, slices, quad // quads, quad % quads)

    def _merge(self, tile: Array, slices: int, row: Index, quad: Index) -> None:
        queries, group = self.queries, self.queries.group

        def read(column: Index, lanes: Lanes) -> Iterator[tuple[Scalar, ...]]:
            """Each lane, from every slice."""
            vectors = (
                group.memory.load(tile, (n, row, column + lanes.lane), lanes) for n in range(slices)
            )
            return zip(
                *(map(self.e.scalar, group.lanes_of(x, lanes)) for x in vectors), strict=True
            )

        tops, totals = read(queries.op.value.shaped.shape[-1], PAIR)
        highest = reduce(_higher, tops)
        decays = [_weight(top, _finite(highest)) for top in tops]
        total, factors = _dot(totals, decays), [*map(self.for_values, decays)]
        sums = [
            _dot(each, factors) * queries.factor(total) for each in read(quad * QUAD.width, QUAD)
        ]
        queries.store(row, {quad * QUAD.width: sums})
        queries.store_totals(row, highest, total, quad)

    def _pairs(self) -> Iterator[tuple[Index, Index]]:
        """The row of each pair of this thread's scores, and its first key within the block."""
        for strip in range(0, self.keys.count, STRIP):
            key = self.keys.offset + strip + self._member * PAIR.width
            yield from ((row, key) for row in self.rows)

    def _masked(
        self, dots: Sequence[Value], first: Index, masks: Sequence[Value]
    ) -> tuple[list[Value], Scalar]:
        """The scores, but for a positive scale."""
        e, queries, op = self.e, self.queries, self.queries.op
        carried = [*dots, e.constant(op.scale.value, types.f32)]
        with e.when(op.scale.value <= 0 or queries.needs_masks(first, self.keys.block), carried):
            elements = map(e.scalar, masks or self.masks(first))
            keys = (key + n for _, key in self._pairs() for n in range(PAIR.width))
            for cell, key in enumerate(keys):
                own, is_read = (
                    islice(elements, len(op.masks)),
                    queries.is_read(first, key, self.keys.block),
                )
                carried[cell] = queries.masked(e.scalar(dots[cell]), [*own], is_read).value
            carried[-1] = e.constant(1, types.f32)
        return carried[:-1], e.scalar(carried[-1])

    def _scaled(self, cells: Sequence[Value], factors: Sequence[Scalar]) -> list[Value]:
        pairs = (factors[n // PAIR.width % len(factors)] for n in range(len(cells)))
        return [(self.e.scalar(x) * factor).value for x, factor in zip(cells, pairs, strict=True)]

    def _by_row(self, cells: int) -> list[list[int]]:
        count = len(self.rows)
        return [[n for n in range(cells) if n // PAIR.width % count == r] for r in range(count)]

    def _across_team(self, x: Scalar, combine: Callable[[Scalar, Scalar], Scalar]) -> Scalar:
        return self.queries.across(x, combine, TEAM)


def _higher(a: Scalar, b: Scalar) -> Scalar:
    """Passes over a NaN, which shows in the total of the weights."""
    return a.roughly(lambda value: arith.MaxNumFOp(value, b.value))


def _finite(highest: Scalar) -> Scalar:
    """While every score is -inf, each stays so, and its weight is 0."""
    return highest.equals(-math.inf).select(0, highest)


def _weight(score: Scalar, base: Scalar) -> Scalar:
    return ((score - base) * _LOG2_E).roughly(Exp2Op)


def _dot(terms: Sequence[Scalar], factors: Sequence[Scalar]) -> Scalar:
    (x, factor), *others = zip(terms, factors, strict=True)
    return reduce(lambda total, pair: pair[0].apply(FmaOp, pair[1], total), others, x * factor)


def _in_pairs(combine: Callable[[Scalar, Scalar], Scalar], terms: Sequence[Scalar]) -> Scalar:
    """Two chains, which do not wait for each other."""
    return combine(reduce(combine, terms[::2]), reduce(combine, terms[1::2]))
