"""Running totals along an axis."""

from __future__ import annotations

from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends.builder import dtypes
from tensmith.compiler.frontends.builder.indexing import Combine, Point
from tensmith.compiler.frontends.builder.nests import convert, empty, literal, scalar
from tensmith.compiler.frontends.builder.procedures import (
    Buffer,
    fold_range,
    procedure,
)
from tensmith.compiler.frontends.builder.tensor import Tensor, replaced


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
