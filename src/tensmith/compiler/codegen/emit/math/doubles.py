"""The arithmetic of f64 in 64-bit integers, correctly rounded, for devices that have no f64.

A *sticky* lowest bit says that further bits were dropped, which is all that rounding needs to know.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tensmith.compiler.codegen.emit.math import rounding
from tensmith.compiler.codegen.emit.math.floats import Format, format_of
from tensmith.compiler.dialects import arith, math
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import IntegerType, Operation, Type, types

_SIGN = -(2**63)
_DIGIT = 11  # the bits of a word that a significand leaves free


class _Parts(NamedTuple):
    """A finite float is `significand * 2 ** exponent`, and then its sign."""

    is_negative: Scalar
    significand: Scalar
    exponent: Scalar
    is_infinite: Scalar
    is_nan: Scalar

    @property
    def is_zero(self) -> Scalar:
        return self.significand.equals(0)

    def normalized(self) -> _Parts:
        """With 53 bits in its significand, even if it is subnormal."""
        shift = _signed(self.significand.apply(math.CtlzOp)) - _DIGIT
        return self._replace(significand=self.significand << shift, exponent=self.exponent - shift)


def _signed(x: Scalar) -> Scalar:
    return x.to(types.i64)


def _unsigned(x: Scalar) -> Scalar:
    return x.to(types.i64, unsigned=True)


def _bits(x: Scalar) -> Scalar:
    return x.bitcast(types.i64)


def _magnitude(x: Scalar) -> Scalar:
    return _bits(x) & ~_SIGN


def _infinity(format: Format) -> int:
    return 2 * format.bias + 1 << format.mantissa


def _split(x: Scalar) -> _Parts:
    width, mantissa, bias = format = format_of(x)
    bits = _unsigned(x.bitcast(IntegerType(width), unsigned=True))
    magnitude = bits & (2 ** (width - 1) - 1)
    field = _signed(magnitude >> mantissa).maximum(1)
    return _Parts(
        is_negative=bits.differs(magnitude),
        significand=magnitude - ((field - 1) << mantissa),
        exponent=field - (bias + mantissa),
        is_infinite=magnitude.equals(_infinity(format)),
        is_nan=magnitude > _infinity(format),
    )


def _round(parts: _Parts, element: Type = types.f64) -> Scalar:
    """To nearest, and ties to even. The significand may have any number of bits."""
    builder = parts.significand.builder
    width, mantissa, bias = format = format_of(Scalar(builder, arith.constant(builder, 0, element)))
    spare = _signed(parts.significand.apply(math.CtlzOp)) & 63
    field = (parts.exponent - spare + (63 + bias)).minimum(2 * bias + 1)
    kept = _shift_sticky(parts.significand << spare, (1 - field).maximum(0) + (61 - mantissa))
    rounded = (kept + 1 + ((kept >> 2) & 1)) >> 2
    bits = (rounded + ((field - 1).maximum(0) << mantissa)).minimum(_infinity(format))
    bits = parts.is_infinite.select(_infinity(format), parts.is_zero.select(0, bits))
    bits = parts.is_nan.select(_infinity(format) | 1 << mantissa - 1, bits)
    bits |= _unsigned(parts.is_negative & ~parts.is_nan) << (width - 1)
    return bits.to(IntegerType(width)).bitcast(element)


def _sticky(x: Scalar, dropped: Scalar) -> Scalar:
    return x | _unsigned(dropped.differs(0))


def _shift_sticky(x: Scalar, count: Scalar) -> Scalar:
    count = count.minimum(63)
    return _sticky(x >> count, x ^ (x >> count << count))


def _add(x: Scalar, y: Scalar) -> Scalar:
    is_ordered = _magnitude(x) >= _magnitude(y)
    a, b = _split(is_ordered.select(x, y)), _split(is_ordered.select(y, x))
    large, small = a.significand << 9, _shift_sticky(b.significand << 9, a.exponent - b.exponent)
    is_opposed = a.is_negative ^ b.is_negative
    total = is_opposed.select(large - small, large + small)
    is_negative = a.is_negative & (total.differs(0) | b.is_negative)
    is_nan = a.is_nan | (b.is_infinite & is_opposed)
    return _round(_Parts(is_negative, total, a.exponent - 9, a.is_infinite, is_nan))


def _multiply(x: Scalar, y: Scalar) -> Scalar:
    a, b = _split(x).normalized(), _split(y).normalized()
    (a_high, a_low), (b_high, b_low) = (
        (n.significand >> 32, n.significand & 2**32 - 1) for n in (a, b)
    )
    low = a_low * b_low
    middle = a_high * b_low + a_low * b_high + (low >> 32)
    product = _sticky((a_high * b_high << 20) + (middle >> 12), (middle << 52) | (low << 32))
    is_infinite = a.is_infinite | b.is_infinite
    is_nan = a.is_nan | b.is_nan | (is_infinite & (a.is_zero | b.is_zero))
    exponent = a.exponent + b.exponent + 44
    return _round(_Parts(a.is_negative ^ b.is_negative, product, exponent, is_infinite, is_nan))


def _divide(x: Scalar, y: Scalar) -> Scalar:
    a, b = _split(x).normalized(), _split(y).normalized()
    quotient, rest, divisor = a.significand.like(0), a.significand, b.significand.maximum(1)
    for _ in range(5):
        digit = (rest << _DIGIT) / divisor
        quotient, rest = (quotient << _DIGIT) + digit, (rest << _DIGIT) - digit * divisor
    quotient = b.is_infinite.select(0, _sticky(quotient << 1, rest))
    exponent = a.exponent - b.exponent - (5 * _DIGIT + 1)
    is_nan = a.is_nan | b.is_nan | (a.is_infinite & b.is_infinite) | (a.is_zero & b.is_zero)
    is_negative, is_infinite = a.is_negative ^ b.is_negative, a.is_infinite | b.is_zero
    return _round(_Parts(is_negative, quotient, exponent, is_infinite, is_nan))


def _root(x: Scalar) -> Scalar:
    """A bit of the root for each two of the significand, which 56 zeros follow."""
    a = _split(x).normalized()
    square = a.significand << (a.exponent & 1)
    root = rest = square.like(0)
    for place in range(52, -58, -2):
        rest = (rest << 2) | ((square >> place) & 3) if place >= 0 else rest << 2
        trial = (root << 2) | 1
        fits = rest >= trial
        root, rest = (root << 1) | _unsigned(fits), fits.select(rest - trial, rest)
    is_nan = a.is_nan | (a.is_negative & ~a.is_zero)
    exponent = (a.exponent >> 1) - 29
    return _round(_Parts(a.is_negative, _sticky(root << 1, rest), exponent, a.is_infinite, is_nan))


def _compare(predicate: str, x: Scalar, y: Scalar) -> Scalar:
    a, b = ((_bits(n) < 0).select(-_magnitude(n), _magnitude(n)) for n in (x, y))
    is_unordered = _split(x).is_nan | _split(y).is_nan
    truths = {"ord": ~is_unordered, "uno": is_unordered, "true": a.equals(a), "false": a < a}
    if predicate in truths:
        return truths[predicate]
    relations = {"eq": a.equals(b), "ne": a.differs(b), "lt": a < b, "le": a <= b, "gt": a > b}
    holds = relations.get(predicate[1:], a >= b)
    return holds | is_unordered if predicate[0] == "u" else holds & ~is_unordered


def _extremum(op: Operation, x: Scalar, y: Scalar) -> Scalar:
    is_maximum = isinstance(op, arith.MaximumFOp | arith.MaxNumFOp)
    a, b = (y, x) if is_maximum else (x, y)
    is_above = (a > b) | (a.equals(b) & (_bits(a) > _bits(b)))
    tested = y if isinstance(op, arith.MinimumFOp | arith.MaximumFOp) else x
    return (is_above | tested.differs(tested)).select(y, x)


def _from_integer(x: Scalar, is_signed: bool) -> Scalar:
    if x.element != types.i64:
        x = x.apply(partial(arith.ExtSIOp if is_signed else arith.ExtUIOp, type=types.i64))
    never = x.differs(x)
    is_negative = x < 0 if is_signed else never
    return _round(
        _Parts(is_negative, _unsigned(is_negative.select(-x, x)), x.like(0), never, never)
    )


def _to_integer(op: Operation, x: Scalar) -> Scalar:
    """`x` must be in range."""
    a = _split(x)
    up, down = (n.maximum(0).minimum(63) for n in (a.exponent, -a.exponent))
    whole = a.significand << up >> down
    return a.is_negative.select(-whole, whole).to(types.element_of(op.result.type))


def _convert(op: Operation, x: Scalar) -> Scalar:
    return _round(_split(x), types.element_of(op.result.type))


def _of_operands(formula: Callable[..., Scalar]) -> Callable[..., Scalar]:
    return lambda _, *operands: formula(*operands)


_FORMULAS: dict[type[Operation], Callable[..., Scalar]] = {
    arith.AddFOp: _add,
    arith.SubFOp: lambda x, y: x + -y,
    arith.MulFOp: _multiply,
    arith.DivFOp: _divide,
    arith.NegFOp: lambda x: (_bits(x) ^ _SIGN).bitcast(types.f64),
    math.AbsFOp: lambda x: _magnitude(x).bitcast(types.f64),
    math.FmaOp: lambda x, y, z: x * y + z,
    math.SqrtOp: _root,
    arith.SIToFPOp: lambda x: _from_integer(x, is_signed=True),
    arith.UIToFPOp: lambda x: _from_integer(x, is_signed=False),
    **rounding.TO_WHOLE,
}
ROUTINES: dict[type[Operation], Callable[..., Scalar]] = {
    **{kind: _of_operands(formula) for kind, formula in _FORMULAS.items()},
    **dict.fromkeys(
        (arith.MinimumFOp, arith.MaximumFOp, arith.MinNumFOp, arith.MaxNumFOp), _extremum
    ),
    arith.FPToSIOp: _to_integer,
    arith.FPToUIOp: _to_integer,
    arith.ExtFOp: _convert,
    arith.TruncFOp: _convert,
    arith.CmpFOp: lambda op, x, y: _compare(op.predicate, x, y),
}
"""Each gets an op and one lane of its operands. It may use the others."""
