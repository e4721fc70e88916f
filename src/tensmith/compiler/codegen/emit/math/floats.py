"""The anatomy of f32 and f64, and the small steps that every function is built of."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from tensmith.compiler.dialects import math
from tensmith.compiler.dialects.scalar import Number, Scalar
from tensmith.compiler.ir import IntegerType, Type, types


class Format(NamedTuple):
    width: int
    mantissa: int
    """The number of bits after the binary point."""
    bias: int

    @property
    def magic(self) -> float:
        """Adding this rounds a small number to an integer, and leaves that in the low bits."""
        return 1.5 * 2.0**self.mantissa


_FORMATS: dict[Type, Format] = {types.f32: Format(32, 23, 127), types.f64: Format(64, 52, 1023)}


def format_of(x: Scalar) -> Format:
    return _FORMATS[x.element]


def to_bits(x: Scalar) -> Scalar:
    return x.bitcast(IntegerType(format_of(x).width))


def fma(a: Scalar, b: Number, c: Number) -> Scalar:
    """`a * b + c`. A target may round the product, so nothing here relies on its being exact."""
    return a.apply(math.FmaOp, b, c)


def polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    """The coefficients come lowest power first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def clamp(x: Scalar, low: float, high: float) -> Scalar:
    """A NaN stays."""
    return x.maximum(low).minimum(high)


def with_sign(x: Scalar, source: Scalar) -> Scalar:
    return x.apply(math.CopySignOp, source)


def sign_bit(x: Scalar) -> Scalar:
    return to_bits(x) < 0


def is_nan(x: Scalar) -> Scalar:
    return x.differs(x)


def is_positive_finite(x: Scalar) -> Scalar:
    return (x > 0) & (x < inf)


def nearest_integer(x: Scalar, factor: float) -> Scalar:
    """`x * factor`, rounded. It must be far below the magic number."""
    magic = format_of(x).magic
    return fma(x, factor, magic) - magic


def from_exponent(biased: Scalar) -> Scalar:
    """`2 ** n` for a normal result, given `n + bias + magic`."""
    return (to_bits(biased) << format_of(biased).mantissa).bitcast(biased.element)


def power_of_two(n: Scalar) -> Scalar:
    format = format_of(n)
    return from_exponent(n + (format.magic + format.bias))


def decompose(x: Scalar, low: float) -> tuple[Scalar, Scalar]:
    """The `m` in `[low, 2 * low)` and the `k` for which a positive, finite `x` is `m * 2 ** k`."""
    format = format_of(x)
    is_subnormal = x < 2.0 ** (1 - format.bias)
    bits = to_bits(is_subnormal.select(x * 2.0**format.mantissa, x))
    k = (bits - to_bits(x.like(low))) >> format.mantissa
    m = (bits - (k << format.mantissa)).bitcast(x.element)
    exponent = k.to(types.i32).to(x.element)
    return m, is_subnormal.select(exponent - format.mantissa, exponent)
