"""The discrete Fourier transform, as products with matrices. Complex numbers are a last axis."""

import math

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor, dtypes
from tensmith.compiler.ir import Index, expr

_LONGEST_MATRIX = 512


def fourier(rows: Tensor, length: Index, inverse: bool, onesided: bool) -> Tensor:
    """Transforms `[outer, time, inner, 1 or 2]` along time, which is cut or padded to `length`."""
    halved = length // 2 + 1
    used = expr.minimum(rows.shape[1], halved if onesided and inverse else length)
    x = tb.narrow(rows, 1, 0, used).widened()
    if inverse and onesided:  # each bin also stands for its mirror image, unless it is that
        alone = tb.equal(2 * tb.arange(used) % expr.maximum(length, 1), 0)
        x = tb.where(alone[:, None, None], x, 2 * x)
    bins = halved if onesided and not inverse else length
    y = _transform(x, length, bins, 1 if inverse else -1, 1 if inverse and onesided else 2)
    return (y / length if inverse else y).astype(rows.dtype)


def _transform(x: Tensor, length: Index, bins: Index, sign: int, parts: int = 2) -> Tensor:
    outer, used, inner, given = x.shape
    if (a := _factor(length)) == 1:
        matrix = _rotations(used, bins, length, sign, x.dtype)[:given, :parts]
        return tb.einsum("otic,cdtk->okid", x, matrix)
    # Cooley and Tukey: short transforms down the columns of an a by b grid, then along its rows.
    b, padded = length // a, tb.pad(x, [(0, length - used), (0, 0), (0, 0)])
    columns = _transform(tb.regroup(padded, (outer, a, b * inner, given)), a, a, sign)
    grid = tb.regroup(columns, (outer, a, b, inner, 2))
    turned = tb.einsum("oabic,cdab->oabid", grid, _rotations(a, b, length, sign, x.dtype))
    y = tb.unflatten(_transform(tb.flatten(turned, 0, 2), b, b, sign, parts), 0, (outer, a))
    return tb.narrow(tb.flatten(tb.moveaxis(y, 1, 2), 1, 3), 1, 0, bins)


def _factor(length: Index) -> int:
    """The one nearest the square root, or 1 if the length is not to be split."""
    if not isinstance(length, int) or length <= _LONGEST_MATRIX:
        return 1
    return next(n for n in range(math.isqrt(length), 0, -1) if length % n == 0)


def _rotations(
    rows: Index, columns: Index, length: Index, sign: int, dtype: dtypes.DType
) -> Tensor:
    """`[2, 2, rows, columns]`: what multiplies by `exp(sign * 2 pi i * row * column / length)`."""
    steps = tb.arange(rows)[:, None] * tb.arange(columns) % expr.maximum(length, 1)
    angles = steps.astype(dtypes.float64) / length * (sign * 2 * math.pi)
    cos, sin = tb.cos(angles), tb.sin(angles)
    return tb.stack([tb.stack([cos, sin]), tb.stack([-sin, cos])]).astype(dtype)
