"""Special functions, for the body of a `compute`. They cancel much, so most work in f64."""

import math as reals
from collections.abc import Callable, Sequence
from functools import reduce, wraps

from tensmith.compiler.dialects import math
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends.builder import dtypes
from tensmith.compiler.frontends.builder.nests import convert, dtype_of
from tensmith.compiler.frontends.builder.procedures import fold_range

# B(2), B(4), ...: enough for f64 where the argument is at least `_FAR`.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_FAR = 12
_MOST_ZETA_TERMS = 2**16
_BESSEL_FAR = 20

# M. Giles's single-precision fits of erfinv(x) / x, lowest power first.
_ERFINV_CENTRE = (
    *(1.50140941, 0.246640727, -0.00417768164, -0.00125372503, 0.00021858087),
    *(-4.39150654e-06, -3.5233877e-06, 3.43273939e-07, 2.81022636e-08),
)
_ERFINV_TAILS = (
    *(2.83297682, 1.00167406, 0.00943887047, -0.0076224613, 0.00573950773),
    *(-0.00367342844, 0.00134934322, 0.000100950558, -0.000200214257),
)


def _in_f64(formula: Callable[..., Scalar]) -> Callable[..., Scalar]:
    @wraps(formula)
    def apply(*xs: Scalar) -> Scalar:
        return convert(formula(*(convert(x, dtypes.float64) for x in xs)), dtype_of(xs[0]))

    return apply


def _polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    return reduce(lambda total, c: total * x + c, coefficients[-2::-1], x.like(coefficients[-1]))


def _log(x: Scalar) -> Scalar:
    return x.apply(math.LogOp)


def _fraction(x: Scalar) -> Scalar:
    return x - x.apply(math.RoundEvenOp)


def _is_pole(x: Scalar) -> Scalar:
    return (x <= 0) & _fraction(x).equals(0)


@_in_f64
def lgamma(x: Scalar) -> Scalar:
    """Stirling's series, after reflecting and shifting the argument to where it converges."""
    z = (x < 0.5).select(1 - x, x)
    steps = (z < _FAR).select(reduce(Scalar.__mul__, (z + k for k in range(_FAR))), 1)
    w = (z < _FAR).select(z + _FAR, z)
    series = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]
    y = (w - 0.5) * (_log(w) - 1) + (reals.log(2 * reals.pi) - 1) / 2 - _log(steps)
    y = (z.equals(1) | z.equals(2)).select(0, y + _polynomial(1 / (w * w), series) / w)
    sine = abs((reals.pi * _fraction(x)).apply(math.SinOp))
    y = (x < 0.5).select(reals.log(reals.pi) - _log(sine) - y, y)
    return abs(x).equals(reals.inf).select(reals.inf, y)


@_in_f64
def digamma(x: Scalar) -> Scalar:
    z = (x < 0.5).select(1 - x, x)
    w = z + _FAR
    series = [0, *(b / (2 * k) for k, b in enumerate(_BERNOULLI, 1))]
    y = _log(w) - 0.5 / w - _polynomial(1 / (w * w), series)
    y = reduce(Scalar.__sub__, (1 / (z + k) for k in reversed(range(_FAR))), y)
    y = (x < 0.5).select(y - reals.pi / (reals.pi * _fraction(x)).apply(math.TanOp), y)
    return _is_pole(x).select(reals.nan, y)


@_in_f64
def zeta(s: Scalar, q: Scalar) -> Scalar:
    """Hurwitz's: the first terms one by one, and the rest by the Euler-Maclaurin formula."""
    count = (_FAR - q.minimum(0)).apply(math.CeilOp).minimum(_MOST_ZETA_TERMS)

    def add_term(total: Scalar, k: Scalar) -> Scalar:
        return total + (q + convert(k, dtypes.float64)).apply(math.PowFOp, -s)

    far = q + count
    rest, rising = far / (s - 1) + 0.5, s / far
    for k, b in enumerate(_BERNOULLI, 1):
        rest += b / reals.factorial(2 * k) * rising
        rising *= (s + (2 * k - 1)) * (s + 2 * k) / (far * far)
    power = far.apply(math.PowFOp, -s)
    y = fold_range(0, count, s.like(0), add_term) + power.equals(0).select(0, rest * power)
    y = _is_pole(q).select(_fraction(s / 2).equals(0).select(s.like(reals.inf), reals.nan), y)
    return s.equals(1).select(reals.inf, ((s < 1) | (far < _FAR)).select(reals.nan, y))


@_in_f64
def polygamma(n: Scalar, x: Scalar) -> Scalar:
    y = lgamma(n + 1).apply(math.ExpOp) * zeta(n + 1, x)
    y = n.equals(0).select(digamma(x), _fraction(n / 2).equals(0).select(-y, y))
    return ((n < 0) | _fraction(n).differs(0)).select(reals.nan, y)


@_in_f64
def bessel_i1e(x: Scalar) -> Scalar:
    """`exp(-|x|) I1(x)`, by the power series or the asymptotic one."""
    size = abs(x)
    ascending = [1 / (reals.factorial(k) * reals.factorial(k + 1)) for k in range(38)]
    near = size / 2 * _polynomial(x * x / 4, ascending) * (-size).apply(math.ExpOp)
    descending = [
        reals.prod(((2 * j - 1) ** 2 - 4) / (8 * j) for j in range(1, k + 1)) for k in range(26)
    ]
    far = _polynomial(1 / size, descending) / (2 * reals.pi * size).apply(math.SqrtOp)
    return (size < _BESSEL_FAR).select(near, far).apply(math.CopySignOp, x)


def erfinv(x: Scalar) -> Scalar:
    size = convert(abs(x), dtypes.widened(dtype_of(x)))
    w = -(-(size * size)).apply(math.Log1pOp)
    centre = _polynomial(w - 2.5, _ERFINV_CENTRE)
    y = size * (w < 5).select(centre, _polynomial(w.apply(math.SqrtOp) - 3, _ERFINV_TAILS))
    if dtype_of(x) == dtypes.float64:
        beyond_f32 = (w + reals.log(2) - 0.5 * _log(reals.pi * w)).apply(math.SqrtOp)
        y = _towards_erfinv(_towards_erfinv((w > 16).select(beyond_f32, y), size), size)
    return convert(size.equals(1).select(reals.inf, y), dtype_of(x)).apply(math.CopySignOp, x)


def _towards_erfinv(y: Scalar, x: Scalar) -> Scalar:
    """A step of Halley's method on `erf(y) = x`."""
    excess = (x < 0.5).select(y.apply(math.ErfOp) - x, (1 - x) - y.apply(math.ErfcOp))
    step = excess * (y * y).apply(math.ExpOp) * (reals.sqrt(reals.pi) / 2)
    return y - step / (1 + y * step)
