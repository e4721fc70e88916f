"""Running totals along an axis."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends.builder import dtypes
from tensmith.compiler.frontends.builder.indexing import Combine
from tensmith.compiler.frontends.builder.nests import (
    Coordinate,
    Position,
    compute,
    convert,
    empty,
    literal,
    scalar,
)
from tensmith.compiler.frontends.builder.parallel.offers import offer, pays
from tensmith.compiler.frontends.builder.parallel.scanning import Terms
from tensmith.compiler.frontends.builder.procedures import (
    Buffer,
    Point,
    fold_range,
    fold_range_many,
    procedure,
)
from tensmith.compiler.frontends.builder.tensor import Tensor, replaced
from tensmith.compiler.ir import Index, expr

Whole: TypeAlias = Callable[[Scalar], Scalar]
"""From a total within a run to the total from the start of the axis."""

_RUN_OF_A_SUM, _RUN = 32, 1024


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
        def scan(start: Coordinate, stop: Coordinate, first: Scalar, whole: Whole) -> Scalar:
            def step(so_far: Scalar, n: Scalar) -> Scalar:
                place = (*row[:axis], scalar(length - 1) - n if reverse else n, *row[axis:])
                total = combine(so_far, convert(x.at(*place), wide))
                result[place] = whole(so_far if exclusive else total)
                return total

            return fold_range(start, stop, first, step)

        if x.is_float and not expr.at_most(length, 2 * _RUN_OF_A_SUM):
            _in_runs(scan, length, combine, literal(identity, wide))
        else:
            scan(0, length, literal(identity, wide), lambda total: total)

    results = procedure(replaced(x.shape, axis), [empty(x.shape, x.dtype)], code)
    if not pays(length, expr.product(x.shape[axis + 1 :])):
        return results[0]
    return offer(results, lambda: [_as_tree(x, axis, combine, identity, exclusive, reverse)])[0]


def _as_tree(
    x: Tensor, axis: int, combine: Combine, identity: float, exclusive: bool, reverse: bool
) -> Tensor:
    wide = dtypes.widened(x.dtype)

    def turned(n: Scalar) -> Scalar:
        return scalar(x.shape[axis] - 1) - n if reverse else n

    def term(place: Point) -> list[Scalar]:
        return [convert(x.at(*replaced(place, axis, turned(place[axis]))), wide)]

    def element(i: Position) -> Scalar:
        first, n = literal(identity, wide), turned(scalar(i[axis]))
        place = replaced([*map(scalar, i)], axis, (n - 1).maximum(0) if exclusive else n)
        total = combine(first, *total_at(place))
        return convert((n > 0).select(total, first) if exclusive else total, x.dtype)

    total_at = Terms(x.shape, axis, term, lambda a, b: [combine(*a, *b)]).running()
    return compute(x.shape, element)


def _in_runs(
    scan: Callable[[Coordinate, Coordinate, Scalar, Whole], Scalar],
    length: Index,
    combine: Combine,
    identity: Scalar,
) -> None:
    """Keeps each run's total apart from that of the runs before, which would swallow its terms.

    A sum's next run starts from what was rounded away when the two were joined.
    """
    is_sum = combine is Scalar.__add__
    size = _RUN_OF_A_SUM if is_sum else _RUN

    def run(state: list[Scalar], number: Scalar) -> Sequence[Scalar]:
        (before, first), start = state, number * size
        stop = (start + size).minimum(scalar(length))
        total = scan(start, stop, first, lambda so_far: combine(before, so_far))
        return before.add_with_loss(total) if is_sum else (combine(before, total), identity)

    nothing = identity.like(-0.0) if is_sum else identity
    fold_range_many(0, expr.ceildiv(length, size), [identity, nothing], run)


def cumsum(x: Tensor, axis: int, exclusive: bool = False, reverse: bool = False) -> Tensor:
    return cumulative(x, axis, Scalar.__add__, 0, exclusive, reverse)
