"""Triangular factors and systems, on the last two axes. Narrow floats are computed in f32."""

from tensmith.compiler.dialects import math
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends.builder import sizes
from tensmith.compiler.frontends.builder.arithmetic import equal
from tensmith.compiler.frontends.builder.dtypes import DType
from tensmith.compiler.frontends.builder.nests import empty, filled, literal, scalar
from tensmith.compiler.frontends.builder.procedures import (
    Buffer,
    Point,
    each,
    fold_range,
    procedure,
    when,
)
from tensmith.compiler.frontends.builder.shaping import arange, concatenate
from tensmith.compiler.frontends.builder.slicing import split
from tensmith.compiler.frontends.builder.tensor import Tensor, common_dtype, replaced
from tensmith.compiler.ir import Index
from tensmith.errors import CompileError


def sides_of(a: Tensor) -> tuple[Index, Index]:
    if a.rank < 2 or not a.is_float:
        raise CompileError(f"expected matrices of floats, but got {a}")
    return a.shape[-2], a.shape[-1]


def order_of(a: Tensor) -> Index:
    return sizes.same_size(*sides_of(a), "a square matrix's rows and columns")


def identity(height: Index, width: Index, dtype: DType) -> Tensor:
    return equal(arange(height)[:, None], arange(width)).astype(dtype)


def cholesky(a: Tensor) -> Tensor:
    """The lower factor, from the lower triangle. It holds NaN unless `a` is positive definite."""
    order, wide = order_of(a), a.widened()

    def code(batch: Point, factor: Buffer) -> None:
        def remainder(i: Scalar, j: Scalar) -> Scalar:
            def step(rest: Scalar, k: Scalar) -> Scalar:
                return rest - factor[*batch, i, k] * factor[*batch, j, k]

            return fold_range(0, j, wide.at(*batch, i, j), step)

        with each(0, order) as i:
            with each(0, i) as j:
                factor[*batch, i, j] = remainder(i, j) / factor[*batch, j, j]
            factor[*batch, i, i] = remainder(i, i).apply(math.SqrtOp)

    return procedure(a.shape[:-2], [filled(a.shape, 0, wide.dtype)], code)[0].astype(a.dtype)


def solve_triangular(a: Tensor, b: Tensor, lower: bool, unit_diagonal: bool) -> Tensor:
    """The `x` of `a @ x = b`. The other triangle of `a` is not read."""
    order, dtype = order_of(a), common_dtype(a, b)
    sizes.same_shape(a.shape[:-1], b.shape[:-1], "the sizes of a matrix and its right-hand side")
    a, b = a.widened(), b.widened()

    def code(point: Point, x: Buffer) -> None:
        *batch, column = point

        def row(n: Scalar) -> Scalar:
            return n if lower else scalar(order - 1) - n

        def step(rest: Scalar, k: Scalar) -> Scalar:
            return rest - a.at(*batch, row(n), row(k)) * x[*batch, row(k), column]

        with each(0, order) as n:
            rest = fold_range(0, n, b.at(*batch, row(n), column), step)
            solved = rest if unit_diagonal else rest / a.at(*batch, row(n), row(n))
            x[*batch, row(n), column] = solved

    grid = replaced(b.shape, b.rank - 2)
    return procedure(grid, [empty(b.shape, b.dtype)], code)[0].astype(dtype)


def eliminate(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Gaussian elimination with the largest pivot of each column, on `a @ x = b`.

    Gives the upper triangle that `a` becomes, the `b` that goes with it, and the determinant.
    """
    order = order_of(a)
    both = concatenate([a, b], -1).widened()

    def code(at: Point, m: Buffer, determinant: Buffer) -> None:
        def step(product: Scalar, k: Scalar) -> Scalar:
            def larger(best: Scalar, n: Scalar) -> Scalar:
                return (abs(m[*at, n, k]) > abs(m[*at, best, k])).select(n, best)

            best, width = fold_range(k + 1, order, k, larger), both.shape[-1]
            with each(k, width) as j:
                m[*at, k, j], m[*at, best, j] = m[*at, best, j], m[*at, k, j]
            pivot = m[*at, k, k]
            with when(pivot.differs(0)), each(k + 1, order) as i, each(k + 1, width) as j:
                m[*at, i, j] -= m[*at, i, k] / pivot * m[*at, k, j]
            return product * best.equals(k).select(pivot, -pivot)

        determinant[at] = fold_range(0, order, literal(1, both.dtype), step)

    reduced, product = procedure(a.shape[:-2], [both, empty(a.shape[:-2], both.dtype)], code)
    upper, right = split(reduced, [order, b.shape[-1]], -1)
    return upper, right, product


def det(a: Tensor) -> Tensor:
    return eliminate(a, empty((*a.shape[:-1], 0), a.dtype))[2].astype(a.dtype)
