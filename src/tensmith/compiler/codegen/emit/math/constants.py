"""Constants to more bits than any float has."""

from fractions import Fraction

_BITS = 1280  # enough to reduce the largest f64 by multiples of pi


def _arctangent(inverse: int, sign: int) -> Fraction:
    """Sums the series of `atan(1 / inverse)` for a sign of -1, or of `atanh` for +1."""
    total, power, n = 0, 2**_BITS // inverse, 0
    while power:
        total += sign**n * (power // (2 * n + 1))
        power, n = power // inverse**2, n + 1
    return Fraction(total, 2**_BITS)


PI = 16 * _arctangent(5, -1) - 4 * _arctangent(239, -1)
LN2 = 2 * _arctangent(3, 1)
LN10 = 3 * LN2 + 2 * _arctangent(9, 1)
