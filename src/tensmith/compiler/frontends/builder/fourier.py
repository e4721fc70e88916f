"""The discrete Fourier transform. Complex numbers are an axis of two parts.

A short transform is a product with a matrix. A long one is made of short ones, in n log n time: by
its factors if its length is fixed and has any, and else as a convolution.
"""

import math
from collections.abc import Callable, Sequence

from tensmith.compiler.dialects.math import CosOp, SinOp
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Position, Tensor, dtypes, sizes
from tensmith.compiler.frontends.builder.dtypes import DType
from tensmith.compiler.ir import Index, expr

_LONGEST_MATRIX = 512
_RADIX_BITS = 4
_RADIX = 1 << _RADIX_BITS
_LONGEST_LAST_PASS = 64  # so that rounding a convolution's length up adds at most a quarter
_MOST_PASSES = 8

Phases = Sequence[Tensor]
"""The cosines and the sines of some angles."""


def fourier(rows: Tensor, length: Index, inverse: bool, onesided: bool) -> Tensor:
    """Transforms `[outer, time, inner, 1 or 2]` along time, which is cut or padded to `length`."""
    halved = length // 2 + 1
    used = expr.minimum(rows.shape[1], halved if onesided and inverse else length)
    x = tb.narrow(rows, 1, 0, used).widened()
    if inverse and onesided:  # each bin also stands for its mirror image, unless it is that
        doubled = 2 * tb.arange(used)
        alone = tb.equal(doubled, 0) | tb.equal(doubled, length)
        x = tb.where(alone[:, None, None], x, 2 * x)
    bins = halved if onesided and not inverse else length
    y = _transform(x, length, bins, 1 if inverse else -1, 1 if inverse and onesided else 2)
    return (y / length if inverse else y).astype(rows.dtype)


def fourier_along(x: Tensor, axis: int, length: Index, inverse: bool, onesided: bool) -> Tensor:
    """The same along any axis but the last, which holds the parts."""
    before, after = x.shape[:axis], x.shape[axis + 1 : -1]
    rows = tb.regroup(x, (expr.product(before), x.shape[axis], expr.product(after), x.shape[-1]))
    y = fourier(rows, length, inverse, onesided)
    return tb.regroup(y, (*before, y.shape[1], *after, y.shape[-1]))


def _transform(x: Tensor, length: Index, bins: Index, sign: int, parts: int = 2) -> Tensor:
    if (factor := _factor(length)) > 1:
        return tb.narrow(_by_factors(x, factor, length // factor, sign, parts), 1, 0, bins)
    [y] = tb.cond(
        sizes.is_less(_LONGEST_MATRIX, length),
        lambda: [_by_convolution(x, length, bins, sign)[..., :parts]],
        lambda: [_by_matrix(x, length, bins, sign, parts)],
    )
    return y


def _factor(length: Index) -> int:
    """The one nearest the square root, or 1 if the length is not to be split."""
    if not isinstance(length, int) or length <= _LONGEST_MATRIX:
        return 1
    return next(n for n in range(math.isqrt(length), 0, -1) if length % n == 0)


def _by_matrix(x: Tensor, length: Index, bins: Index, sign: int, parts: int) -> Tensor:
    _, used, _, given = x.shape
    matrix = _rotations(used, bins, length, sign, x.dtype)[:given, ..., :parts]
    y = tb.einsum("otic,ctm->oim", x, tb.flatten(matrix, 2))  # which makes the rows long
    return tb.moveaxis(tb.unflatten(y, 2, (bins, parts)), 1, 2)


def _by_factors(x: Tensor, a: int, b: Index, sign: int, parts: int) -> Tensor:
    """Cooley and Tukey: transforms down the columns of an a by b grid, then along its rows."""
    outer, used, inner, given = x.shape
    padded = tb.pad(x, [(0, a * b - used), (0, 0), (0, 0)])
    columns = _transform(tb.regroup(padded, (outer, a, b * inner, given)), a, a, sign)
    grid = tb.regroup(columns, (outer, a, b, inner, 2))
    rotations = _rotations(a, b, a * b, sign, x.dtype)[:, :, :, None]
    turned = grid[..., :1] * rotations[0] + grid[..., 1:] * rotations[1]
    y = tb.unflatten(_transform(tb.flatten(turned, 0, 2), b, b, sign, parts), 0, (outer, a))
    return tb.flatten(tb.moveaxis(y, 1, 2), 1, 3)


def _by_convolution(x: Tensor, length: Index, bins: Index, sign: int) -> Tensor:
    """Bluestein: `2tk = t² + k² - (k - t)²`, so a transform is a convolution between two chirps.

    That may be padded to any length, and so to one that has small factors.
    """
    outer, used, inner, given = x.shape
    circle = _Circle(expr.maximum(used, 1) + bins - 1, x.dtype)

    def chirp(count: Index, time: Callable[[Scalar], Scalar] = lambda t: t) -> Phases:
        def steps(i: Position) -> Scalar:
            t = time(_integer(i[0]))
            return (t * t).remainder(_integer(2 * length))

        return _phases((count,), steps, 2 * length, x.dtype)

    def wrapped(t: Scalar) -> Scalar:
        return (t < _integer(bins)).select(t, t - _integer(circle.size))

    rows = tb.flatten(tb.transpose(x, [0, 2, 3, 1]), 0, 2)
    signal = _turned(tb.pad(rows, [(0, 2 - given), (0, 0)]), chirp(used), sign)
    cos, sin = chirp(circle.size, wrapped)
    kernel = tb.stack([cos, sin * -sign]) / circle.size
    padded = tb.pad(signal, [(0, circle.size - used)])
    spectra = circle.forward(tb.concatenate([kernel[None], padded], 0))
    product = _turned(spectra[1:], [spectra[0, 0], spectra[0, 1]], 1)
    y = _turned(tb.narrow(circle.backward(product), 2, 0, bins), chirp(bins), sign)
    return tb.transpose(tb.regroup(y, (outer, inner, 2, bins)), [0, 3, 1, 2])


class _Circle:
    """Transforms of `[rows, 2, size]`, for a size that is a short length times a power of 16.

    Every pass moves the elements in the same way (Pease), so one loop serves all sizes. That leaves
    a spectrum in a scrambled order, which a convolution does not mind.
    """

    def __init__(self, least: Index, dtype: DType) -> None:
        passes: Index = 1
        power: Index = 1
        for n in range(1, _MOST_PASSES):
            needs_another = sizes.is_less(_LONGEST_LAST_PASS * _RADIX**n, least)
            passes = sizes.choose(needs_another, n + 1, passes)
            power = sizes.choose(needs_another, _RADIX**n, power)
        self._passes, self._dtype, self._stride = passes, dtype, _RADIX * power
        self._last = sizes.maximum(expr.ceildiv(least, self._stride), 1)
        self._butterflies = self._last * power
        self.size = self._butterflies * _RADIX

    def forward(self, x: Tensor) -> Tensor:
        def one_pass(n: Index, x: Tensor) -> Tensor:
            y = _short(tb.unflatten(x, 2, (_RADIX, self._butterflies)), -1)
            return _turned(tb.flatten(tb.matrix_transpose(y), 2), self._twiddles(n), -1)

        return self._last_pass(self._repeated(one_pass, x), -1)

    def backward(self, x: Tensor) -> Tensor:
        """Undoes `forward`, but for a factor of `size`."""

        def one_pass(n: Index, x: Tensor) -> Tensor:
            turned = _turned(x, self._twiddles(self._passes - 1 - n), 1)
            groups = tb.unflatten(turned, 2, (self._butterflies, _RADIX))
            return tb.flatten(_short(tb.matrix_transpose(groups), 1), 2)

        return self._repeated(one_pass, self._last_pass(x, 1))

    def _repeated(self, one_pass: Callable[[Index, Tensor], Tensor], x: Tensor) -> Tensor:
        return tb.loop([x], lambda n, old: ([one_pass(n, old[0])], []), self._passes)[0][0]

    def _last_pass(self, x: Tensor, sign: int) -> Tensor:
        return tb.flatten(_short(tb.unflatten(x, 2, (self._last, self._stride)), sign), 2)

    def _twiddles(self, number: Index) -> Phases:
        """What follows the pass of that number. Each pass before it has settled one more digit."""

        def steps(i: Position) -> Scalar:
            butterfly, settled = _integer(i[0] // _RADIX), _integer(number * _RADIX_BITS)
            return (butterfly >> settled << settled) * _integer(i[0] % _RADIX)

        return _phases((self.size,), steps, self.size, self._dtype)


def _short(x: Tensor, sign: int) -> Tensor:
    """Transforms `[rows, 2, time, inner]`."""
    length = x.shape[2]
    return tb.moveaxis(_by_matrix(tb.moveaxis(x, 1, 3), length, length, sign, 2), 3, 1)


def _turned(x: Tensor, phases: Phases, sign: int) -> Tensor:
    """`[rows, 2, time]` times `cos + sign * i * sin`."""
    cos, sin = phases

    def element(i: Position) -> Scalar:
        row, part, time = i
        crossed = x.at(row, 1 - part, time) * sin.at(time)
        return x.at(*i) * cos.at(time) + crossed * tb.scalar(sign * (2 * part - 1), x.dtype)

    return tb.compute(x.shape, element)


def _rotations(rows: Index, columns: Index, length: Index, sign: int, dtype: DType) -> Tensor:
    """`[2, rows, columns, 2]`: what multiplies by `exp(sign * 2 pi i * row * column / length)`."""

    def steps(i: Position) -> Scalar:
        return (_integer(i[0]) * _integer(i[1])).remainder(_integer(expr.maximum(length, 1)))

    cos, sin = _phases((rows, columns), steps, length, dtype)
    return tb.stack([tb.stack([cos, sin * sign], 2), tb.stack([sin * -sign, cos], 2)])


def _phases(
    shape: Sequence[Index], steps: Callable[[Position], Scalar], period: Index, dtype: DType
) -> Phases:
    """Of `2 pi * steps / period`. Integers take off whole quarter turns, so f32 loses nothing."""

    def both(i: Position) -> list[Scalar]:
        fourfold, whole = steps(i) * 4, tb.scalar(expr.maximum(period, 1), dtype)
        quarters = tb.convert(tb.convert(fourfold, dtype) / whole + 0.5, dtypes.int32)
        rest = fourfold - tb.convert(quarters, dtypes.int64) * _integer(period)
        angle = tb.convert(rest, dtype) / whole * (math.pi / 2)
        cos, sin = angle.apply(CosOp), angle.apply(SinOp)
        is_odd, is_opposite = (quarters & 1).equals(1), (quarters & 2).equals(2)
        turned = is_odd.select(-sin, cos), is_odd.select(cos, sin)
        return [is_opposite.select(-part, part) for part in turned]

    return tb.compute_many(shape, both)


def _integer(index: Index) -> Scalar:
    return tb.scalar(index, dtypes.int64)
