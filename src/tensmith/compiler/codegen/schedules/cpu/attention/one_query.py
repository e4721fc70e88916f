"""Attention for a single query, as in decoding: lanes run along features, and then along keys."""

import math
from functools import reduce

from tensmith.compiler.codegen.emit.emitter import ONE, Lanes
from tensmith.compiler.codegen.emit.memory import Array, transpose
from tensmith.compiler.codegen.emit.softmax import RunningSum, for_values, higher, weight
from tensmith.compiler.codegen.schedules.cpu.attention.head import KEYS, Head
from tensmith.compiler.codegen.schedules.cpu.tiles import add_products
from tensmith.compiler.dialects import vector
from tensmith.compiler.dialects.math import FmaOp
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Index, Value, expr


def attend_one_query(head: Head, query: Index) -> None:
    e, width, scores = head.e, head.width, head.scratch(1, KEYS)
    features = _vectors(head, head.features)
    # The highest score so far, and then both parts of each running sum: the total of the weights,
    # lane by lane, and the weighted values.
    zero = head.splat(0).value
    state = [head.splat(-math.inf).value, *[zero, zero] * (1 + len(features))]
    for first, count in head.key_blocks(state):
        before, *parts = map(e.scalar, state)
        highest = _score(head, query, first, count, before, scores)
        totals, sums = [zero], [zero] * len(features)
        for number in e.loop(expr.ceildiv(count, width), totals):
            weights = weight(head.load(scores, 0, number * width), highest)
            head.store(for_values(head.op, weights), scores, 0, number * width)
            totals[0] = (e.scalar(totals[0]) + weights).value
        for key in e.loop(count, sums):
            values = [head.read(head.op.value, first + key, *feature) for feature in features]
            add_products(e, sums, [head.load(scores, 0, key, ONE).value].__getitem__, values)
        factor = for_values(head.op, weight(before, highest))
        blocks = zip(map(RunningSum, parts[::2], parts[1::2]), totals + sums, strict=True)
        grown = [so_far.times(factor).plus(e.scalar(block)) for so_far, block in blocks]
        state[:] = [highest.value, *(part.value for so_far in grown for part in so_far)]
    total = e.emit(vector.ReductionOp("add", state[1]))
    by_start = {start: e.scalar(x) for (start, _), x in zip(features, state[3::2], strict=True)}
    head.finish(query, head.splat(total), by_start.__getitem__)


def _vectors(head: Head, size: int) -> list[tuple[Index, Lanes]]:
    starts = range(0, size, head.width)
    return [(start, Lanes(head.width, min(head.width, size - start))) for start in starts]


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

    pieces = _vectors(head, head.depth)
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
