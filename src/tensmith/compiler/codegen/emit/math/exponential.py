"""exp, and the functions that are made of it.

exp, tanh and erf are in the inner loops of softmax and GELU, so they take the fewest instructions
that stay accurate. The others are rare, and buy accuracy with wide arithmetic.
"""

from tensmith.compiler.codegen.emit.math import coefficients
from tensmith.compiler.codegen.emit.math.constants import LN2
from tensmith.compiler.codegen.emit.math.floats import (
    clamp,
    fma,
    format_of,
    from_exponent,
    nearest_integer,
    polynomial,
    power_of_two,
    with_sign,
)
from tensmith.compiler.codegen.emit.math.ops import ScaleOp
from tensmith.compiler.codegen.emit.math.tables import formulas
from tensmith.compiler.codegen.emit.math.wide import Wide
from tensmith.compiler.dialects import math
from tensmith.compiler.dialects.scalar import Scalar

_LN2 = float(LN2)
# Beyond these, the results round to one.
_TANH_LIMITS = {32: 9.1, 64: 19.1}
_ERF_LIMITS = {32: 4.0, 64: 6.0}


def ln2_parts(x: Scalar) -> tuple[float, float]:
    """ln 2 as a sum, of which the first part is so short that any exponent times it is exact."""
    unit = 2 ** (format_of(x).width // 2 - 1)
    high = round(LN2 * unit)
    return high / unit, float((LN2 * unit - high) / unit)


def in_range(x: Scalar, unit: float) -> Scalar:
    """Clamps to where `2 ** (x / unit)` has long underflowed or overflowed."""
    format = format_of(x)
    return clamp(x, -(format.bias + format.mantissa + 2) * unit, (format.bias + 3) * unit)


def _tail(r: Scalar) -> tuple[float, ...]:
    return coefficients.EXPM1[format_of(r).width]


def exp(x: Scalar) -> Scalar:
    x = in_range(x, _LN2)
    n = nearest_integer(x, 1 / _LN2)
    high, low = ln2_parts(x)
    r = fma(n, -low, fma(n, -high, x))
    return polynomial(r, (1, 1, *_tail(r))).apply(ScaleOp, n)


def exp2(x: Scalar) -> Scalar:
    x = in_range(x, 1)
    n = nearest_integer(x, 1)
    r = (x - n) * _LN2
    return polynomial(r, (1, 1, *_tail(r))).apply(ScaleOp, n)


def _one_minus_decay(a: Scalar) -> Scalar:
    """`1 - exp(-a)` for an `a` from 0 to some tens. The more it is reduced, the less `r` counts."""
    format = format_of(a)
    offset = format.magic + format.bias
    biased = fma(a, -1 / _LN2, offset)
    r = fma(biased - offset, -_LN2, -a)
    scale = from_exponent(biased)
    return fma(-scale, fma(r * r, polynomial(r, _tail(r)), r), 1 - scale)


def tanh(x: Scalar) -> Scalar:
    a = abs(x).minimum(_TANH_LIMITS[format_of(x).width])
    rise = _one_minus_decay(a + a)
    return with_sign(rise / (2 - rise), x)


def erf(x: Scalar) -> Scalar:
    width = format_of(x).width
    a = abs(x).minimum(_ERF_LIMITS[width])
    return with_sign(_one_minus_decay(fma(a, polynomial(a, coefficients.ERF[width]), a)), x)


def wide_exp(x: Wide) -> tuple[Wide, Scalar]:
    """The `m` near one and the `n` for which `exp(x)` is `m * 2 ** n`."""
    clamped = in_range(x.high, _LN2)
    n = nearest_integer(clamped, 1 / _LN2)
    high, low = ln2_parts(n)
    rest = clamped.equals(x.high).select(x.low, 0)
    r = Wide.sum(fma(n, -high, clamped), fma(n, -low, rest))
    small = fma(r.high * r.high, polynomial(r.high, _tail(n)), fma(r.low, r.high, r.low))
    large = Wide.ordered_sum(n.like(1), r.high)
    return Wide.ordered_sum(large.high, large.low + small), n


def _inverse_power(n: Scalar) -> Scalar:
    """`2 ** -n`, but no further from one than it can matter beside one."""
    limit = 2 * format_of(n).mantissa
    return power_of_two(-clamp(n, -limit, limit))


def expm1(x: Scalar) -> Scalar:
    m, n = wide_exp(Wide.of(x.maximum(-format_of(x).mantissa)))
    return with_sign((m - _inverse_power(n)).high.apply(ScaleOp, n), x)


def _hyperbolic(x: Scalar, sign: int) -> Scalar:
    """`(exp(|x|) + sign * exp(-|x|)) / 2`"""
    m, n = wide_exp(Wide.of(abs(x)))
    return (m + Wide.of(_inverse_power(n + n) * sign) / m).high.apply(ScaleOp, n - 1)


def sinh(x: Scalar) -> Scalar:
    is_tiny = abs(x) < 2.0 ** -(format_of(x).mantissa // 2 + 1)
    return is_tiny.select(x, with_sign(_hyperbolic(x, -1), x))


def erfc(x: Scalar) -> Scalar:
    a = abs(x).minimum(32)
    q = (Wide.sum(a, -2) / Wide.sum(a, 2)).high
    excess = (q + 1) * polynomial(q, coefficients.ERFC[format_of(x).width])
    ratio = Wide.sum(excess, 1) / Wide.sum(a + a, 1)
    m, n = wide_exp(-Wide.product(a, a))
    positive = (m * ratio).high.apply(ScaleOp, n)
    return (x < 0).select(2 - positive, positive)


EXPANSIONS = formulas(
    {
        math.ExpOp: exp,
        math.Exp2Op: exp2,
        math.ExpM1Op: expm1,
        math.SinhOp: sinh,
        math.CoshOp: lambda x: _hyperbolic(x, 1),
        math.TanhOp: tanh,
        math.ErfOp: erf,
        math.ErfcOp: erfc,
    }
)
