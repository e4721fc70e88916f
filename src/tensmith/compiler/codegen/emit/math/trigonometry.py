"""Circular functions and their inverses."""

from functools import reduce
from math import factorial, inf, sqrt

from tensmith.compiler.codegen.emit.math.constants import PI
from tensmith.compiler.codegen.emit.math.floats import (
    fma,
    format_of,
    polynomial,
    sign_bit,
    to_bits,
    with_sign,
)
from tensmith.compiler.codegen.emit.math.lanes import replace_where
from tensmith.compiler.codegen.emit.math.tables import formulas
from tensmith.compiler.codegen.emit.math.wide import Wide, split_constant
from tensmith.compiler.dialects import math
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import IntegerType

# Taylor series in the square of the argument, without their first terms.
_SINE = [(-1) ** n / factorial(2 * n + 1) for n in range(1, 9)]
_COSINE = [(-1) ** n / factorial(2 * n) for n in range(1, 10)]
_ARCTANGENT = [(-1) ** n / (2 * n + 1) for n in range(1, 21)]
_LIMBS = 6  # of half a word each: enough for the float that is nearest to a multiple of pi / 2


def _series(z: Scalar, coefficients: list[float]) -> Scalar:
    """An f32 needs half as many terms."""
    count = len(coefficients) if format_of(z).width == 64 else (len(coefficients) + 1) // 2
    return polynomial(z, coefficients[:count])


def _reduce(a: Scalar) -> tuple[Scalar, Wide]:
    """The integer `n`, right modulo 4, and the small `r` for which `a` is `n * pi / 2 + r`."""
    format = format_of(a)
    rounded = fma(a, float(2 / PI), format.magic)
    n = rounded - format.magic
    first, second, third = split_constant(PI / 2, a, 3)
    most, more = Wide.product(n, first), Wide.product(n, second)
    r = Wide.sum((a - most.high) - most.low, -more.high) - fma(n, third, more.low)
    is_huge = (a > 2.0 ** (2 * format.mantissa // 3)) & (a < inf)
    turns, high, low = replace_where(
        is_huge, lambda: _reduce_huge(a), (to_bits(rounded), r.high, r.low)
    )
    return turns, Wide(high, low)


def _reduce_huge(a: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    """Payne and Hanek's method: a long multiplication by only those bits of 2 / pi that matter."""
    format = format_of(a)
    size = format.width // 2
    bits = a.bitcast(IntegerType(format.width), unsigned=True)
    significand = (bits & (2**format.mantissa - 1)) | 2**format.mantissa
    window = _bits_of_two_over_pi(a, 2 * format.bias - (bits >> format.mantissa))

    limbs = [bits.like(0)] * _LIMBS
    for place, digit in enumerate((significand & (2**size - 1), significand >> size)):
        carry = bits.like(0)
        for n in range(place, _LIMBS):
            total = window[n - place] * digit + limbs[n] + carry
            limbs[n], carry = total & (2**size - 1), total >> size

    point = size - 2  # the top two bits count quarter turns
    turns = (limbs[-1] + 2 ** (point - 1)) >> point
    limbs[-1] -= turns << point
    parts = [
        limb.to(limb.element).to(a.element) * 2.0 ** -(point + n * size)
        for n, limb in enumerate(reversed(limbs))
    ]
    r = reduce(Wide.__add__, parts[1:], Wide.of(parts[0])) * Wide.constant(PI / 2, a)
    return turns, r.high, r.low


def _bits_of_two_over_pi(a: Scalar, shift: Scalar) -> list[Scalar]:
    """The limbs, lowest first, that suit a float `shift` binades below the largest."""
    format = format_of(a)
    size = format.width // 2
    digits = int(2 / PI * 2 ** (format.bias - format.mantissa + _LIMBS * size - 2))
    step = (format.bias + 1) // size
    words = [shift.like((digits >> n * size) % 2**format.width) for n in range(step + _LIMBS - 1)]
    while step := step // 2:
        skips = (shift & (step * size)).differs(0)
        words = [skips.select(far, near) for near, far in zip(words, words[step:], strict=False)]
    return [(word >> (shift & (size - 1))) & (2**size - 1) for word in words]


def _sine_and_cosine(r: Wide) -> tuple[Wide, Wide]:
    x, z = r.high, r.high * r.high
    sine = fma(x * z, _series(z, _SINE), r.low * fma(z, -0.5, 1))
    cosine = fma(z, _series(z, _COSINE), -x * r.low)
    return Wide.ordered_sum(x, sine), Wide.ordered_sum(x.like(1), cosine)


def _sine_of_turns(turns: Scalar, r: Wide) -> Scalar:
    sine, cosine = _sine_and_cosine(r)
    value = (turns & 1).differs(0).select(cosine.high, sine.high)
    return (turns & 2).differs(0).select(-value, value)


def _odd(value: Scalar, x: Scalar) -> Scalar:
    return sign_bit(x).select(-value, value)


def cos(x: Scalar) -> Scalar:
    turns, r = _reduce(abs(x))
    return _sine_of_turns(turns + 1, r)


def tan(x: Scalar) -> Scalar:
    turns, r = _reduce(abs(x))
    sine, cosine = _sine_and_cosine(r)
    turned = (turns & 1).differs(0)
    return _odd((Wide.select(turned, -cosine, sine) / Wide.select(turned, sine, cosine)).high, x)


def atan2(y: Scalar, x: Scalar) -> Scalar:
    """Folds the plane into the sixteenth of it where the series converges quickly."""
    across, up = abs(x), abs(y)
    is_steep = up > across
    ratio = is_steep.select(across, up) / is_steep.select(up, across)
    ratio = up.equals(across).select(up.equals(0).select(up, 1), ratio)  # two zeros or infinities
    is_far = ratio > sqrt(2) - 1
    t = Wide.select(is_far, Wide.sum(ratio, -1) / Wide.sum(ratio, 1), Wide.of(ratio))
    z = t.high * t.high
    angle = t + t.high * z * _series(z, _ARCTANGENT)
    angle = Wide.select(is_far, Wide.constant(PI / 4, x) + angle, angle)
    angle = Wide.select(is_steep, Wide.constant(PI / 2, x) - angle, angle)
    return with_sign(sign_bit(x).select((Wide.constant(PI, x) - angle).high, angle.high), y)


def _other_side(x: Scalar) -> Scalar:
    """`sqrt(1 - x^2)`"""
    return (-Wide.product(x, x) + 1).sqrt().high


EXPANSIONS = formulas(
    {
        math.SinOp: lambda x: _odd(_sine_of_turns(*_reduce(abs(x))), x),
        math.CosOp: cos,
        math.TanOp: tan,
        math.AsinOp: lambda x: atan2(x, _other_side(x)),
        math.AcosOp: lambda x: atan2(_other_side(x), x),
        math.AtanOp: lambda x: atan2(x, x.like(1)),
        math.Atan2Op: atan2,
    }
)
