"""Attention for a single query, as in decoding: lanes run along features, and then along keys."""

import math
from functools import reduce

from tensmith.compiler.codegen.emit.emitter import ONE, Lanes
from tensmith.compiler.codegen.emit.memory import Array, transpose
from tensmith.compiler.codegen.emit.softmax import RunningSum, for_values, higher, weight
from tensmith.compiler.codegen.schedules.cpu.attention.head import KEYS, Head
from tensmith.compiler.dialects import vector
from tensmith.compiler.dialects.math import FmaOp
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Index, Value, expr


def attend_one_query(head: Head, query: Index) -> None:
    e, scores = head.e, head.scratch(1, KEYS)
    features, zero = head.vectors(head.features), head.splat(0)
    # The highest score so far, the total of the weights, lane by lane, and the weighted values.
    state = _flat(head.splat(-math.inf), [RunningSum(zero, zero)] * (1 + len(features)))
    for first, count in head.key_blocks(state):
        before, *parts = map(e.scalar, state)
        highest = _score(head, query, first, count, before, scores)
        total = _weigh(head, scores, count, highest)
        block = [total, *_weighted_values(head, first, count, scores)]
        factor = for_values(head.op, weight(before, highest))
        pairs = zip(map(RunningSum, parts[::2], parts[1::2]), block, strict=True)
        state[:] = _flat(highest, [so_far.times(factor).plus(new) for so_far, new in pairs])
    totals, *sums = state[1::2]
    by_start: dict[Index, Value] = {start: x for (start, _), x in zip(features, sums, strict=True)}
    total = head.splat(e.emit(vector.ReductionOp("add", totals)))
    head.finish(query, total, lambda start: e.scalar(by_start[start]))


def _flat(highest: Scalar, sums: list[RunningSum]) -> list[Value]:
    return [highest.value, *(part.value for running in sums for part in running)]


def _weigh(head: Head, scores: Array, count: Index, highest: Scalar) -> Scalar:
    """Turns `count` scores into weights, and returns their sum, lane by lane."""
    total = [head.splat(0).value]
    for number in head.e.loop(expr.ceildiv(count, head.width), total):
        weights = weight(head.load(scores, 0, number * head.width), highest)
        head.store(for_values(head.op, weights), scores, 0, number * head.width)
        total[0] = (head.e.scalar(total[0]) + weights).value
    return head.e.scalar(total[0])


def _weighted_values(head: Head, first: Index, count: Index, weights: Array) -> list[Scalar]:
    features = head.vectors(head.features)
    sums = [head.splat(0).value] * len(features)
    for key in head.e.loop(count, sums):
        values = [head.read(head.op.value, first + key, *feature) for feature in features]
        factor = head.splat(head.load(weights, 0, key, ONE).value)
        for n, value in enumerate(map(head.e.scalar, values)):
            sums[n] = factor.apply(FmaOp, value, head.e.scalar(sums[n])).value
    return [*map(head.e.scalar, sums)]


def _score(
    head: Head, query: Index, first: Index, count: Index, before: Scalar, scores: Array
) -> Scalar:
    """Fills `scores`, with -inf past the last key. Returns the highest so far, in every lane."""
    e, op, width = head.e, head.op, head.width

    def part(tensor: Value, row: Index, start: Index, lanes: Lanes) -> Scalar:
        value = e.scalar(head.read(tensor, row, start, lanes))
        mask = e.mask(lanes)
        return value if mask is None else e.scalar(mask).select(value, 0)

    def products(key: Index) -> Scalar:
        total = head.splat(0)
        for piece, factor in zip(pieces, factors, strict=True):
            total = part(op.key, key, *piece).apply(FmaOp, factor, total)
        return total

    pieces = head.vectors(head.depth)
    factors = [part(op.query, query, *piece) * op.scale.value for piece in pieces]
    highest = [before.value]
    for number in e.loop(expr.ceildiv(count, width), highest):
        start = number * width
        lanes = Lanes(width, e.variable(e.index(count - start)))
        rows = [products(first + expr.minimum(start + n, count - 1)).value for n in range(width)]
        score = reduce(Scalar.__add__, map(e.scalar, transpose(e, rows)))
        masks = {mask: e.scalar(head.read(mask, query, first + start, lanes)) for mask in op.masks}
        score = op.masked(score, masks.__getitem__)
        score = e.scalar(e.less(lanes.lane, lanes.count, lanes)).select(score, -math.inf)
        head.store(score, scores, 0, start)
        highest[0] = higher(score, e.scalar(highest[0])).value
    return head.splat(e.emit(vector.ReductionOp("maximumf", highest[0])))
