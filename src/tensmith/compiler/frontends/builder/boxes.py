"""Non-maximum suppression: of boxes that overlap, the one with the best score stays."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor, dtypes, sizes
from tensmith.compiler.frontends.builder.indexing import Point
from tensmith.compiler.frontends.builder.procedures import (
    Buffer,
    as_index,
    procedure,
    repeat_while,
    when,
)
from tensmith.compiler.frontends.builder.sorting import NO_KEY, Heap, Slots, key_of, position_in
from tensmith.compiler.ir import Index, expr

_MEASURES = 5
_GROUP_BITS = 4
_GROUP = 1 << _GROUP_BITS


@dataclass(frozen=True)
class Boxes:
    """`[batch, box, 4]`: two opposite corners, or else a centre and the sides."""

    numbers: Tensor
    has_centers: bool

    def at(self, batch: Scalar, box: Scalar) -> list[Scalar]:
        """In a body: the low corner, the high one, and the area."""
        pairs = [[self.numbers.at(batch, box, k + n) for n in (0, 2)] for k in range(2)]
        if self.has_centers:
            pairs = [[center - side / 2, center + side / 2] for center, side in pairs]
        corners = [
            *((a < b).select(a, b) for a, b in pairs),
            *((a < b).select(b, a) for a, b in pairs),
        ]
        return [*corners, _intersection(corners, corners)]


def _larger(a: Scalar, b: Scalar) -> Scalar:
    """One instruction, where a maximum has to look for NaN."""
    return (a > b).select(a, b)


def _intersection(a: Sequence[Scalar], b: Sequence[Scalar]) -> Scalar:
    def side(k: int) -> Scalar:
        low = _larger(a[k], b[k])
        length = (a[k + 2] < b[k + 2]).select(a[k + 2], b[k + 2]) - low
        return (length < 0).select(0, length)

    return side(0) * side(1)


def choose_boxes(
    boxes: Boxes, scores: Tensor, floor: Tensor | None, overlap: Tensor, most: Index
) -> Tensor:
    """For each batch and class, the numbers of the boxes that stay, best first, and then -1."""
    rows, groups = scores.shape[:2], expr.ceildiv(sizes.maximum(scores.shape[2], 1), _GROUP)
    keys = tb.unflatten(_keys(scores, floor, groups * _GROUP), 2, (groups, _GROUP))

    def code(row: Point, chosen: Buffer, kept: Buffer, bests: Buffer) -> None:
        heap, share = Heap(Slots(bests, row, 2), operator.gt), overlap.at()
        heap.arrange(tb.scalar(groups))

        def take_best() -> Scalar:
            """The heap has only the best of each group, so most boxes never get into it."""
            top = heap.top
            number = as_index(position_in(top))
            others = (keys.at(*row, number >> _GROUP_BITS, n) for n in range(_GROUP))
            worse = [(key < top).select(key, NO_KEY) for key in others]
            heap.replace_top(reduce(Scalar.maximum, worse), tb.scalar(groups))
            return number

        def measures_of(n: Scalar) -> list[Scalar]:
            n = n.maximum(0).minimum(tb.scalar(most - 1))  # which spares each load its check
            return [kept[*row, n, k] for k in range(_MEASURES)]

        def consider(found: Scalar) -> Scalar:
            box = boxes.at(row[0], number := take_best())
            for k, measure in enumerate(box):
                kept[*row, found, k] = measure
            first = _first_to_hide(box, measures_of, found, share)
            with when(stays := first.equals(found)):
                chosen[*row, found] = number
            return found + as_index(stays)

        repeat_while(tb.scalar(0), lambda n: (n < tb.scalar(most)) & (heap.top > NO_KEY), consider)

    nothing = tb.filled((*rows, most), -1, dtypes.int64)
    kept = tb.empty((*rows, most, _MEASURES), boxes.numbers.dtype)
    return procedure(rows, [nothing, kept, tb.max(keys, -1)], code)[0]


def _keys(scores: Tensor, floor: Tensor | None, length: Index) -> Tensor:
    """For the boxes that score above `floor`."""

    def key(i: tb.Position) -> Scalar:
        score = padded.at(*i)
        passes = score.equals(score) if floor is None else score > floor.at()
        return passes.select(key_of(score, tb.scalar(i[2])), NO_KEY)

    padded = tb.pad(scores, [(0, length - scores.shape[2])], tb.constant(math.nan, scores.dtype))
    return tb.compute(padded.shape, key)


def _first_to_hide(
    box: Sequence[Scalar], kept: Callable[[Scalar], Sequence[Scalar]], count: Scalar, share: Scalar
) -> Scalar:
    """In a body: the first kept box that overlaps by more than `share`, or else `count`."""

    def is_apart(n: Scalar) -> Scalar:
        other = kept(n)
        gaps = [a[k] - b[k + 2] for a, b in ((box, other), (other, box)) for k in range(2)]
        return reduce(_larger, gaps) > 0

    def next_near(start: Scalar) -> Scalar:
        """Most are far away, which takes few instructions to see. At `count` is the box itself."""
        return repeat_while(start, is_apart, lambda n: n + 1)

    def lets_stay(n: Scalar) -> Scalar:
        shared = _intersection(box, other := kept(n))
        return (n < count) & ~((shared > 0) & (shared / (box[-1] + other[-1] - shared) > share))

    return repeat_while(next_near(tb.scalar(0)), lets_stay, lambda n: next_near(n + 1))
