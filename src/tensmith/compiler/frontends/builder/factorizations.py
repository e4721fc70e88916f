"""Orthogonal factors of the last two axes: QR, singular values and symmetric eigenvalues.

QR is Householder's, with LAPACK's signs. The others use Jacobi's rotations, which are short to
state and accurate. All work on transposes, so that their inner loops run along rows.
"""

from __future__ import annotations

import math as reals
from collections.abc import Callable

import numpy as np

from tensmith.compiler.dialects import math
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor, dtypes, matrix_transpose, sizes
from tensmith.compiler.frontends.builder.procedures import (
    Buffer,
    Point,
    each,
    fold_range,
    fold_range_many,
    procedure,
    repeat_while,
    when,
)
from tensmith.compiler.frontends.builder.solvers import identity, order_of, sides_of
from tensmith.compiler.ir import Index

_MOST_SWEEPS = 60  # Convergence is quadratic, and takes about ten.


def householder(a: Tensor) -> tuple[Tensor, Tensor]:
    """LAPACK's `geqrf`: R with the reflectors below its diagonal, and their weights."""
    height, width = sides_of(a)
    count, columns = sizes.minimum(height, width), matrix_transpose(a.widened())
    zero = tb.constant(0, columns.dtype)

    def code(at: Point, m: Buffer, weights: Buffer) -> None:
        with each(0, count) as k:
            head = m[*at, k, k]
            peak = fold_range(k + 1, height, zero.at(), lambda p, i: p.maximum(abs(m[*at, k, i])))
            weights[*at, k] = zero.at()
            with when(peak.differs(0)):
                unit = peak.maximum(abs(head))  # so that the squares stay in range
                squares = fold_range(
                    k, height, zero.at(), lambda s, i: s + _square(m[*at, k, i] / unit)
                )
                pivot = -(unit * _root(squares)).apply(math.CopySignOp, head)
                with each(k + 1, height) as i:
                    m[*at, k, i] /= head - pivot
                m[*at, k, k], weights[*at, k] = pivot, (pivot - head) / pivot
                with each(k + 1, width) as j:
                    _reflect(m, (*at, j), k, height, lambda i: m[*at, k, i], weights[*at, k])

    outputs = [columns, tb.empty((*a.shape[:-2], count), columns.dtype)]
    packed, weights = procedure(a.shape[:-2], outputs, code)
    return matrix_transpose(packed).astype(a.dtype), weights.astype(a.dtype)


def householder_product(packed: Tensor, weights: Tensor, width: Index | None = None) -> Tensor:
    """LAPACK's `orgqr`: the first `width` columns of the Q that `householder` stands for."""
    (height, given), batch, count = sides_of(packed), packed.shape[:-2], weights.shape[-1]
    width = given if width is None else width
    sizes.same_shape(batch, weights.shape[:-1], "the batches of reflectors and of their weights")
    reflectors, weights = matrix_transpose(packed.widened()), weights.widened()

    def code(row: Point, q: Buffer) -> None:
        *at, j = row
        reached = (j + 1).minimum(tb.scalar(count))  # Later reflectors leave this column alone.
        with each(0, reached) as n:
            k = reached - 1 - n
            _reflect(q, row, k, height, lambda i: reflectors.at(*at, k, i), weights.at(*at, k))

    start = tb.broadcast_to(identity(width, height, reflectors.dtype), (*batch, width, height))
    return matrix_transpose(procedure((*batch, width), [start], code)[0]).astype(packed.dtype)


def _reflect(
    m: Buffer, row: Point, k: Scalar, end: Index, tail: Callable[[Scalar], Scalar], weight: Scalar
) -> None:
    """In a body: `x -= weight * (v @ x) * v`, where `v` is 1 at `k` and `tail` after it."""
    along = weight * fold_range(k + 1, end, m[*row, k], lambda s, i: s + tail(i) * m[*row, i])
    m[*row, k] -= along
    with each(k + 1, end) as i:
        m[*row, i] -= along * tail(i)


def qr(a: Tensor, full: bool) -> tuple[Tensor, Tensor]:
    """Q is square if `full`, and else no wider than `a`."""
    packed, weights = householder(a)
    inner = a.shape[-2] if full else weights.shape[-1]
    r = tb.triangle(tb.narrow(packed, a.rank - 2, 0, inner), tb.constant(0), upper=True)
    return householder_product(packed, weights, inner), r


def svd(a: Tensor, full: bool, wants_vectors: bool = True) -> list[Tensor]:
    """The singular values, largest first, and then U and the transpose of V if they are wanted.

    All are NaN for a matrix that is not finite.
    """
    height, width = sides_of(a)
    count, unit = sizes.minimum(height, width), _unit_of(a.widened())
    scaled = a.widened() / unit[..., None, None]

    def factors(rows: Tensor, is_tall: bool) -> list[Tensor]:
        side = rows.shape[-2] if full else count
        values, *vectors = _svd_of_wide(rows, count, side, full, wants_vectors)
        return [values, *(map(matrix_transpose, vectors[::-1]) if is_tall else vectors)]

    values, *vectors = tb.cond(
        sizes.is_less(width, height),
        lambda: factors(matrix_transpose(scaled), True),
        lambda: factors(scaled, False),
    )
    return _restored(values, vectors, unit, a.dtype)


def _svd_of_wide(
    a: Tensor, count: Index, side: Index, full: bool, wants_vectors: bool
) -> list[Tensor]:
    """Turns pairs of rows until all are orthogonal. `count` and `side` both name their number."""
    (height, width), batch = sides_of(a), a.shape[:-2]
    epsilon = float(np.finfo(a.dtype).eps)

    def code(at: Point, m: Buffer) -> None:
        noise = epsilon * _root(tb.scalar(width, a.dtype))  # of a product of two rows

        def visit(p: Scalar, q: Scalar) -> Scalar:
            def step(sums: list[Scalar], i: Scalar) -> list[Scalar]:
                x, y = m[*at, p, i], m[*at, q, i]
                return [sums[0] + x * x, sums[1] + y * y, sums[2] + x * y]

            pp, qq, pq = fold_range_many(0, width, [tb.literal(0, a.dtype)] * 3, step)
            cosine = (pp.minimum(qq) > epsilon**4).select(abs(pq) / _root(pp) / _root(qq), 0)
            with when(cosine > epsilon):
                _rotate(m, at, p, q, both.shape[-1], _tangent(pp, qq, pq))
            return cosine > noise

        _sweep(height, visit)

    both = _beside_identity(a, wants_vectors)
    [turned] = procedure(batch, [both], code)
    rows = tb.narrow(turned, a.rank - 1, 0, width)
    lengths = tb.sqrt(tb.sum(rows * rows, -1))
    order = tb.argsort(lengths, -1, descending=True)
    values = tb.narrow(tb.take_along_axis(lengths, order, -1), a.rank - 2, 0, count)
    if not wants_vectors:
        return [values]
    rows, left = tb.split(_rows_in(turned, order), [width, height], -1)
    # QR scales the rows to length 1, and finds directions for those that are 0 or are missing.
    packed, weights = householder(matrix_transpose(rows))
    right = householder_product(packed, weights, width if full else count)
    signs = tb.where(tb.diagonal(matrix_transpose(packed)) < 0, -1, tb.constant(1, a.dtype))
    signs = tb.regroup(signs, (*batch, height, 1))
    left = tb.narrow(left * signs, a.rank - 2, 0, side)
    return [values, matrix_transpose(left), matrix_transpose(right)]


def eigh(a: Tensor, lower: bool, wants_vectors: bool = True) -> list[Tensor]:
    """The eigenvalues of the symmetric matrix that has this triangle, smallest first, and then the
    eigenvectors as columns if they are wanted. All are NaN for a triangle that is not finite.
    """
    size, wide = order_of(a), a.widened()
    is_given = tb.arange(size)[:, None] >= tb.arange(size)
    wide = wide if lower else matrix_transpose(wide)
    wide = tb.where(is_given, wide, matrix_transpose(wide))
    unit, epsilon = _unit_of(wide), float(np.finfo(wide.dtype).eps)

    def code(at: Point, m: Buffer) -> None:
        def visit(p: Scalar, q: Scalar) -> Scalar:
            pp, qq, pq = m[*at, p, p], m[*at, q, q], m[*at, p, q]
            matters = abs(pq) > epsilon * _root(abs(pp * qq)).maximum(epsilon)
            with when(matters):
                tangent = _tangent(pp, qq, pq)
                _rotate(m, at, p, q, both.shape[-1], tangent)
                with each(0, size) as i:
                    m[*at, i, p], m[*at, i, q] = m[*at, p, i], m[*at, q, i]
                m[*at, p, p], m[*at, q, q] = pp - tangent * pq, qq + tangent * pq
                m[*at, p, q] = m[*at, q, p] = pq.like(0)
            return matters

        _sweep(size, visit)

    both = _beside_identity(wide / unit[..., None, None], wants_vectors)
    [turned] = procedure(a.shape[:-2], [both], code)
    values = tb.diagonal(tb.narrow(turned, a.rank - 1, 0, size))
    order = tb.argsort(values, -1)
    vectors = []
    if wants_vectors:
        vectors = [matrix_transpose(_rows_in(tb.narrow(turned, a.rank - 1, size, size), order))]
    return _restored(tb.take_along_axis(values, order, -1), vectors, unit, a.dtype)


def _unit_of(a: Tensor) -> Tensor:
    """For each matrix, a power of two near its largest element, or NaN if that is not finite."""
    peak, most = tb.reduce(abs(a), Scalar.maximum, 0, (-2, -1)), -np.finfo(a.dtype).minexp
    return tb.where(
        peak < reals.inf, tb.exp2(tb.clip(tb.floor(tb.log2(peak)), -most, most)), np.nan
    )


def _restored(
    values: Tensor, vectors: list[Tensor], unit: Tensor, dtype: dtypes.DType
) -> list[Tensor]:
    vectors = [tb.where(tb.isnan(unit)[..., None, None], np.nan, x) for x in vectors]
    return [x.astype(dtype) for x in (values * unit[..., None], *vectors)]


def _beside_identity(a: Tensor, is_wanted: bool) -> Tensor:
    """Turning the rows of both leaves the product of the rotations where the identity was."""
    if not is_wanted:
        return a
    side = a.shape[-2]
    return tb.concatenate(
        [a, tb.broadcast_to(identity(side, side, a.dtype), (*a.shape[:-1], side))], -1
    )


def _rows_in(m: Tensor, order: Tensor) -> Tensor:
    return tb.compute(m.shape, lambda i: m.at(*i[:-2], order.at(*i[:-1]), i[-1]))


def _sweep(count: Index, visit: Callable[[Scalar, Scalar], Scalar]) -> None:
    """In a body: visits all pairs `p < q` again and again, until no visit gives true."""

    def with_later(changed: Scalar, p: Scalar) -> Scalar:
        return fold_range(p + 1, count, changed, lambda so_far, q: so_far | visit(p, q))

    def sweep(left: Scalar) -> Scalar:
        return fold_range(0, count, tb.literal(0, dtypes.bool_), with_later).select(left - 1, 0)

    repeat_while(tb.scalar(_MOST_SWEEPS), lambda left: left > 0, sweep)


def _tangent(pp: Scalar, qq: Scalar, pq: Scalar) -> Scalar:
    """Of the smaller angle that makes the symmetric matrix of these elements diagonal."""
    ratio = (qq - pp) / (2 * pq)
    return (1 / (abs(ratio) + _root(1 + ratio * ratio))).apply(math.CopySignOp, ratio)


def _rotate(m: Buffer, at: Point, p: Scalar, q: Scalar, width: Index, tangent: Scalar) -> None:
    """In a body: turns two rows. As small corrections, many turns do not change their lengths."""
    secant = _root(1 + tangent * tangent)
    sine, half_tangent = tangent / secant, tangent / (1 + secant)
    with each(0, width) as i:
        x, y = m[*at, p, i], m[*at, q, i]
        m[*at, p, i] = x - sine * (y + half_tangent * x)
        m[*at, q, i] = y + sine * (x - half_tangent * y)


def _square(x: Scalar) -> Scalar:
    return x * x


def _root(x: Scalar) -> Scalar:
    return x.apply(math.SqrtOp)
