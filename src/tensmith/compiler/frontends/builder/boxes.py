"""Non-maximum suppression: of boxes that overlap, the one with the best score stays."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor, bits, dtypes, sizes
from tensmith.compiler.frontends.builder.procedures import (
    Buffer,
    Point,
    as_index,
    procedure,
    repeat_while,
    when,
)
from tensmith.compiler.frontends.builder.sorting import NO_KEY, Heap, Slots, key_of, position_in
from tensmith.compiler.ir import Index, expr

_MEASURES = 5
_GUARDS = 0x8000_8000_8000_8000 - 2**64
_GROUP_BITS = 3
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

    def code(row: Point, chosen: Buffer, kept: Buffer, reaches: Buffer, bests: Buffer) -> None:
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

        def slot(n: Scalar) -> Point:
            return *row, n.maximum(0).minimum(tb.scalar(most - 1))  # So a load needs no check.

        def consider(found: Scalar) -> Scalar:
            box = boxes.at(row[0], number := take_best())
            need, reach = _outlines(box)
            reaches[slot(found)] = need | _GUARDS  # which ends the search

            def next_near(start: Scalar) -> Scalar:
                def is_apart(n: Scalar) -> Scalar:
                    return (reaches[slot(n)] - need & _GUARDS).differs(_GUARDS)

                return repeat_while(start, is_apart, lambda n: n + 1)

            def lets_stay(n: Scalar) -> Scalar:
                other = [kept[*slot(n), k] for k in range(_MEASURES)]
                shared = _intersection(box, other)
                hides = (shared > 0) & (shared / (box[-1] + other[-1] - shared) > share)
                return (n < found) & ~hides

            first = repeat_while(next_near(tb.scalar(0)), lets_stay, lambda n: next_near(n + 1))
            with when(stays := first.equals(found)):
                chosen[*row, found], reaches[*row, found] = number, reach | _GUARDS
                for k, measure in enumerate(box):
                    kept[*row, found, k] = measure
            return found + as_index(stays)

        repeat_while(tb.scalar(0), lambda n: (n < tb.scalar(most)) & (heap.top > NO_KEY), consider)

    nothing = tb.filled((*rows, most), -1, dtypes.int64)
    kept = tb.filled((*rows, most, _MEASURES), 0, boxes.numbers.dtype)
    return procedure(
        rows, [nothing, kept, tb.empty(nothing.shape, dtypes.int64), tb.max(keys, -1)], code
    )[0]


def _keys(scores: Tensor, floor: Tensor | None, length: Index) -> Tensor:
    """For the boxes that score above `floor`."""

    def key(i: tb.Position) -> Scalar:
        score = padded.at(*i)
        passes = score.equals(score) if floor is None else score > floor.at()
        return passes.select(key_of(score, tb.scalar(i[2])), NO_KEY)

    padded = tb.pad(scores, [(0, length - scores.shape[2])], tb.constant(math.nan, scores.dtype))
    return tb.compute(padded.shape, key)


def _outlines(box: Sequence[Scalar]) -> tuple[Scalar, Scalar]:
    """In a body: the corners, rounded to four fields of 15 bits, as a *need* and as a *reach*.

    Two boxes can overlap only if each field of one's reach is at least that of the other's need.
    One subtraction compares all four, since a field that is less takes the guard bit above it.
    """

    def rounded(x: Scalar) -> Scalar:
        order = tb.convert(bits.total_order(tb.convert(x, dtypes.float32)), dtypes.int64)
        return (order >> 17) + 0x4000

    def packed(first: Sequence[Scalar], second: Sequence[Scalar]) -> Scalar:
        fields = *first, *(0x7FFF - field for field in second)
        return reduce(lambda word, field: word << 16 | field, fields)

    low, high = [*map(rounded, box[:2])], [*map(rounded, box[2:4])]
    return packed(low, high), packed(high, low)
