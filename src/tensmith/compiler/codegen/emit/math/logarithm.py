"""log, the functions that are made of it, and powers.

With `x = m * 2 ** k` and `s = (m - 1) / (m + 1)`, `log(x)` is `k ln 2 + 2 (s + s^3 / 3 + ...)`.
"""

from collections.abc import Callable
from fractions import Fraction
from math import inf, nan, sqrt

from tensmith.compiler.codegen.emit.math.constants import LN2, LN10
from tensmith.compiler.codegen.emit.math.exponential import ln2_parts, wide_exp
from tensmith.compiler.codegen.emit.math.floats import (
    clamp,
    decompose,
    fma,
    format_of,
    is_nan,
    is_positive_finite,
    polynomial,
    sign_bit,
    with_sign,
)
from tensmith.compiler.codegen.emit.math.lanes import splat_number
from tensmith.compiler.codegen.emit.math.ops import ScaleOp
from tensmith.compiler.codegen.emit.math.tables import formulas
from tensmith.compiler.codegen.emit.math.wide import Wide
from tensmith.compiler.dialects import math
from tensmith.compiler.dialects.scalar import Scalar

_SERIES = [2 / (2 * n + 1) for n in range(13)]
_TERMS = {32: 5, 64: 11}
_WIDE_TERMS = {32: 7, 64: 13}


def log(x: Scalar, low: Scalar | None = None) -> Scalar:
    """The logarithm of `x + low`, where `low` is too small to change `x`."""
    m, k = decompose(x, sqrt(0.5))
    f = m - 1
    s = f / (f + 2)
    z, half_square = s * s, f * f * 0.5
    ln2_high, ln2_low = ln2_parts(x)
    small = k * ln2_low if low is None else fma(k, ln2_low, low / x)
    series = polynomial(z, _SERIES[1 : _TERMS[format_of(x).width]])
    small = fma(s, fma(z, series, half_square), small)
    return _or_special(fma(k, ln2_high, f - (half_square - small)), x)


def _wide_log(x: Scalar) -> Wide:
    m, k = decompose(x, sqrt(0.5))
    s = Wide.of(m - 1) / Wide.sum(m, 1)
    z = s * s
    series = z.high * polynomial(z.high, _SERIES[2 : _WIDE_TERMS[format_of(x).width]])
    return Wide.constant(LN2, x) * k + s * (z * (Wide.constant(Fraction(2, 3), x) + series) + 2)


def _or_special(logarithm: Scalar, x: Scalar) -> Scalar:
    special = x.equals(0).select(-inf, (x < 0).select(nan, x))
    return is_positive_finite(x).select(logarithm, special)


def _log_to_base(x: Scalar, log_of_base: Fraction) -> Scalar:
    return _or_special((_wide_log(x) * Wide.constant(1 / log_of_base, x)).high, x)


def log1p(x: Scalar) -> Scalar:
    total = Wide.sum(x, 1)
    return with_sign(log(total.high, total.low), x)


def _area(a: Scalar, offset: int) -> Scalar:
    """`log(a + sqrt(a^2 + offset))`, for a positive `a`."""
    is_large = a > 2.0 ** format_of(a).mantissa
    total = Wide.select(is_large, Wide.of(a), (Wide.product(a, a) + offset).sqrt() + a)
    logarithm = log(total.high, total.low)
    return is_large.select(logarithm + float(LN2), logarithm)


def atanh(x: Scalar) -> Scalar:
    a = abs(x)
    return (a > 1).select(nan, with_sign(log1p((a + a) / (1 - a)) * 0.5, x))


def _positive_power(a: Scalar, y: Wide) -> Scalar:
    m, n = wide_exp(_wide_log(a) * y)
    return m.high.apply(ScaleOp, n)


def cbrt(x: Scalar) -> Scalar:
    root = _positive_power(abs(x), Wide.constant(Fraction(1, 3), x))
    return is_positive_finite(abs(x)).select(with_sign(root, x), x)


def _magnitude_of_power(x: Scalar, y: Scalar) -> Scalar:
    a = abs(x)
    limit = 2.0 ** format_of(x).width  # takes any base but one out of range
    usual = _positive_power(a, Wide.of(clamp(y, -limit, limit)))
    extreme = (a.equals(0) ^ (y < 0)).select(a.like(0), inf)
    power = (is_nan(a) | is_nan(y)).select(nan, is_positive_finite(a).select(usual, extreme))
    return (y.equals(0) | x.equals(1)).select(1, power)


def _is_whole(x: Scalar) -> Scalar:
    return x.apply(math.RoundEvenOp).equals(x)


def powf(x: Scalar, y: Scalar) -> Scalar:
    if (exponent := splat_number(y)) in _SIMPLE_POWERS:
        return _SIMPLE_POWERS[exponent](x)
    power = _magnitude_of_power(x, y)
    power = (sign_bit(x) & _is_whole(y) & ~_is_whole(y * 0.5)).select(-power, power)
    return (is_positive_finite(-x) & ~_is_whole(y)).select(nan, power)


def fpowi(x: Scalar, n: Scalar) -> Scalar:
    if (exponent := splat_number(n)) in _SIMPLE_POWERS:
        return _SIMPLE_POWERS[exponent](x)
    power = _magnitude_of_power(x, n.to(x.element))
    return (n & 1).differs(0).select(with_sign(power, x), power)


_SIMPLE_POWERS: dict[float | None, Callable[[Scalar], Scalar]] = {
    -1: lambda x: 1 / x,
    0.5: lambda x: x.equals(-inf).select(inf, abs(x.apply(math.SqrtOp))),
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
}

EXPANSIONS = formulas(
    {
        math.LogOp: log,
        math.Log2Op: lambda x: _log_to_base(x, LN2),
        math.Log10Op: lambda x: _log_to_base(x, LN10),
        math.Log1pOp: log1p,
        math.AsinhOp: lambda x: with_sign(_area(abs(x), 1), x),
        math.AcoshOp: lambda x: (x < 1).select(nan, _area(x, -1)),
        math.AtanhOp: atanh,
        math.RsqrtOp: lambda x: 1 / x.apply(math.SqrtOp),
        math.CbrtOp: cbrt,
        math.PowFOp: powf,
        math.FPowIOp: fpowi,
    }
)
