"""Operations that go along an axis in order: running totals, sorting and selection."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends.builder import dtypes, sizes
from tensmith.compiler.frontends.builder.indexing import Combine, Point, take_along_axis
from tensmith.compiler.frontends.builder.nests import convert, empty, literal, scalar
from tensmith.compiler.frontends.builder.procedures import (
    Buffer,
    as_index,
    each,
    fold_range,
    procedure,
    repeat_while,
    when,
)
from tensmith.compiler.frontends.builder.tensor import Tensor, replaced
from tensmith.compiler.ir import Index


def cumulative(
    x: Tensor,
    axis: int,
    combine: Combine,
    identity: float,
    exclusive: bool = False,
    reverse: bool = False,
) -> Tensor:
    """Combines each element with all before it. Narrow floats are carried in f32."""
    axis, wide = x.axis(axis), dtypes.widened(x.dtype)
    length = x.shape[axis]

    def code(row: Point, result: Buffer) -> None:
        def step(so_far: Scalar, n: Scalar) -> Scalar:
            place = (*row[:axis], scalar(length - 1) - n if reverse else n, *row[axis:])
            total = combine(so_far, convert(x.at(*place), wide))
            result[place] = so_far if exclusive else total
            return total

        fold_range(0, length, literal(identity, wide), step)

    return procedure(replaced(x.shape, axis), [empty(x.shape, x.dtype)], code)[0]


def cumsum(x: Tensor, axis: int, exclusive: bool = False, reverse: bool = False) -> Tensor:
    return cumulative(x, axis, Scalar.__add__, 0, exclusive, reverse)


def ranking(
    shape: Sequence[Index], axis: int, count: Index, precedes: Callable[[Point, Point], Scalar]
) -> Tensor:
    """The positions along `axis` of the first `count` elements in some order, stably.

    `precedes` compares the elements at two places of `shape`. A heap holds the best so far with
    the worst of them at its root, which takes `n log count` steps and no other memory.
    """

    def code(row: Point, result: Buffer) -> None:
        def place(n: Scalar) -> Point:
            return (*row[:axis], n, *row[axis:])

        def before(a: Scalar, b: Scalar) -> Scalar:
            return precedes(place(a), place(b)) | (~precedes(place(b), place(a)) & (a < b))

        def entry(slot: Scalar) -> Scalar:
            return as_index(result[place(slot)])

        def sink(item: Scalar, slot: Scalar, end: Scalar) -> None:
            def step(hole: Scalar) -> Scalar:
                left = 2 * hole + 1
                right = (left + 1).minimum(end - 1)
                child = before(entry(left), entry(right)).select(right, left)
                sinks = before(item, entry(child))
                with when(sinks):
                    result[place(hole)], result[place(child)] = entry(child), item
                return sinks.select(child, end)

            result[place(slot)] = item
            repeat_while(slot, lambda hole: 2 * hole + 1 < end, step)

        root, size = scalar(0), scalar(count)
        with each(0, count) as n:
            sink(size - 1 - n, size - 1 - n, size)
        with when(size > 0), each(count, shape[axis]) as n, when(before(n, entry(root))):
            sink(n, root, size)
        with each(1, count) as n:
            last = entry(size - n)
            result[place(size - n)] = entry(root)
            sink(last, root, size - n)

    positions = empty(replaced(shape, axis, count), dtypes.int64)
    return procedure(replaced(shape, axis), [positions], code)[0]


def sorts_below(a: Scalar, b: Scalar) -> Scalar:
    """In a body: `a < b`, with NaN above every number."""
    return (a < b) | (a.equals(a) & b.differs(b)) if a.is_float else a < b


def argsort(x: Tensor, axis: int, descending: bool = False, count: Index | None = None) -> Tensor:
    """Stable. With a `count`, only that many positions are found."""
    axis = x.axis(axis)
    count = x.shape[axis] if count is None else sizes.as_size(count, "k")
    sizes.require(
        sizes.is_less(count, x.shape[axis] + 1),
        f"k is {sizes.describe(count)}, which is more than axis {axis} of {x} holds",
    )

    def precedes(a: Point, b: Point) -> Scalar:
        first, second = x.at(*a), x.at(*b)
        return sorts_below(second, first) if descending else sorts_below(first, second)

    return ranking(x.shape, axis, count, precedes)


def top_k(x: Tensor, count: Index, axis: int, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The best elements along an axis, best first, and their positions."""
    positions = argsort(x, axis, largest, count)
    return take_along_axis(x, positions, axis), positions
