"""A merge sort with a thread for each entry.

A pass merges a few sorted runs into one. An entry goes after all that come before it, which it
counts by bisecting each of the other runs. Where only the first entries are wanted, runs are cut.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeAlias

from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends.builder import dtypes
from tensmith.compiler.frontends.builder.nests import compute, convert, empty, filled, scalar
from tensmith.compiler.frontends.builder.procedures import (
    Buffer,
    Point,
    as_index,
    fold_range,
    procedure,
    repeat_while_many,
    when,
)
from tensmith.compiler.frontends.builder.tensor import Tensor, replaced
from tensmith.compiler.ir import Index, expr

Precedes: TypeAlias = Callable[[Point, Point], Scalar]
"""In a body: whether the element at one place comes strictly before that at another."""

_WAYS = 4
_DYNAMIC_WAYS = 16, 8, 8, 8, 8, 4, 4  # Each pass is a launch, even if the axis proves short.


def largest_keys(keys: Tensor, axis: int, count: Index) -> Tensor:
    """The first `count` in descending order. All on an axis must differ."""
    return _sorted(keys, axis, count, lambda _: operator.gt, lambda s: empty(s, keys.dtype))


def first_positions(shape: Sequence[Index], axis: int, count: Index, precedes: Precedes) -> Tensor:
    """Stable. If `precedes` is no order, positions may be lost, and are then out of range."""

    def in_row(point: Point) -> Callable[[Scalar, Scalar], Scalar]:
        return lambda *both: precedes(*(replaced(point, axis, as_index(n)) for n in both))

    positions = compute(shape, lambda i: scalar(i[axis], dtypes.int64))
    lost = partial(filled, number=dtypes.limits(dtypes.int64)[1], dtype=dtypes.int64)
    return _sorted(positions, axis, count, in_row, lost)


def _sorted(
    entries: Tensor,
    axis: int,
    count: Index,
    order_at: Callable[[Point], Callable[[Scalar, Scalar], Scalar]],
    blank: Callable[[Sequence[Index]], Tensor],
) -> Tensor:
    size = entries.shape[axis]

    def kept(span: int) -> Index:
        """Of a run that stands for so many entries."""
        return span if count == size or span == 1 else expr.minimum(span, count)

    for span, ways in _passes(size):
        if ways is None:
            run, length = count, count
        else:
            run, rest = kept(span * ways), size % (span * ways)
            length = (
                size if count == size else size // (span * ways) * run + expr.minimum(run, rest)
            )
        merge = partial(_merge, entries, axis, kept(span), ways, run, order_at)
        [entries] = procedure(entries.shape, [blank(replaced(entries.shape, axis, length))], merge)
    return entries


def _passes(size: Index) -> Iterator[tuple[int, int | None]]:
    """How many entries each run stands for, and how many runs become one. The last takes all."""
    span = 1
    for ways in [_WAYS] * size.bit_length() if isinstance(size, int) else _DYNAMIC_WAYS:
        if expr.at_most(size, span * ways):
            break
        yield span, ways
        span *= ways
    yield span, None


def _merge(
    entries: Tensor,
    axis: int,
    run: Index,
    ways: int | None,
    merged_run: Index,
    order_at: Callable[[Point], Callable[[Scalar, Scalar], Scalar]],
    point: Point,
    merged: Buffer,
) -> None:
    length, entry, precedes = entries.shape[axis], entries.at(*point), order_at(point)
    own, end = point[axis] / scalar(run), (scalar(length - 1) / scalar(run)) + 1
    group = first = scalar(0)
    if ways is not None:
        group = own / ways
        first, end = group * ways, end.minimum(group * ways + ways)

    def counting(goes_first: Callable[[Scalar], Scalar]) -> Callable[[Scalar, Scalar], Scalar]:
        def halved(ends: list[Scalar]) -> list[Scalar]:
            low, high = ends
            middle = (low + high) >> 1
            is_beyond = goes_first(entries.at(*replaced(point, axis, middle)))
            return [is_beyond.select(middle + 1, low), is_beyond.select(high, middle)]

        def add(rank: Scalar, other: Scalar) -> Scalar:
            start = other * scalar(run)
            stop = (start + scalar(run)).minimum(scalar(length))
            ends = [convert(n, dtypes.uint32) for n in (start, stop)]
            return rank + repeat_while_many(ends, lambda e: e[0] < e[1], halved)[0] - ends[0]

        return add

    rank = convert(point[axis] - own * scalar(run), dtypes.uint32)
    rank = fold_range(first, own, rank, counting(lambda other: ~precedes(entry, other)))
    rank = fold_range(own + 1, end, rank, counting(lambda other: precedes(other, entry)))
    with when(as_index(rank) < scalar(merged_run)):
        merged[replaced(point, axis, group * scalar(merged_run) + as_index(rank))] = entry
