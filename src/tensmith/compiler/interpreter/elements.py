"""The meaning of the arith and math dialects, for any number of elements at once."""

import math as reals
from collections.abc import Callable
from typing import Any

import numpy as np

from tensmith.compiler import ir
from tensmith.compiler.dialects import arith, flow, math, tensor, util
from tensmith.compiler.interpreter.machine import Array, Machine, Meanings, Trap

MEANINGS = Meanings()
Table = dict[type[ir.Operation], Callable[..., Any]]


def _signed(bits: Array, element: ir.Type) -> Array:
    spare = 64 - ir.types.bit_width(element)
    wide = bits.astype(np.int64, copy=False)
    return (wide << spare) >> spare if spare else wide


def _unsigned(bits: Array, element: ir.Type) -> Array:
    return bits.astype(np.uint64) & np.uint64(2 ** ir.types.bit_width(element) - 1)


def _real(numbers: Array, element: ir.Type) -> Array:
    """Exact, and wide enough that rounding one operation's result again does no harm."""
    return numbers if ir.types.bit_width(element) >= 32 else numbers.astype(np.float32)


def _double(numbers: Array, element: ir.Type) -> Array:
    return numbers.astype(np.float64)


def stored(numbers: Any, element: ir.Type) -> Array:
    """Rounds floats to `element`, and wraps integers."""
    array, dtype = np.asarray(numbers), ir.types.dtype_of(element)
    if not isinstance(element, ir.FloatType) and ir.types.bit_width(element) != 8 * dtype.itemsize:
        array = (_unsigned if dtype.kind == "u" else _signed)(array, element)
    return array.astype(dtype, copy=False)


def _truncated_quotient(a: Array, b: Array) -> Any:
    return (a - np.fmod(a, b)) // b


def _minimum(a: Array, b: Array) -> Any:
    """NaN wins, and -0 is below +0."""
    return np.where(a == b, np.where(np.signbit(a), a, b), np.minimum(a, b))


def _round_away(x: Array) -> Any:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _integer_power(base: Array, exponent: Array) -> Any:
    inverse = np.where(np.abs(base) == 1, base ** (exponent & 1), 0)
    return np.where(exponent < 0, inverse, base ** np.maximum(exponent, 0))


def _bit_length(x: Array) -> Any:
    for shift in (1, 2, 4, 8, 16, 32):
        x = x | (x >> np.uint64(shift))
    return np.bitwise_count(x)


def _same(x: Array) -> Array:
    return x


_ON_SIGNED: Table = {
    arith.AddIOp: np.add,
    arith.SubIOp: np.subtract,
    arith.MulIOp: np.multiply,
    arith.AndIOp: np.bitwise_and,
    arith.OrIOp: np.bitwise_or,
    arith.XOrIOp: np.bitwise_xor,
    arith.ShRSIOp: np.right_shift,
    arith.MinSIOp: np.minimum,
    arith.MaxSIOp: np.maximum,
    arith.DivSIOp: _truncated_quotient,
    arith.RemSIOp: np.fmod,
    arith.FloorDivSIOp: np.floor_divide,
    arith.CeilDivSIOp: lambda a, b: a // b + (a % b != 0),
    math.AbsIOp: np.abs,
    math.IPowIOp: _integer_power,
    **dict.fromkeys((arith.ExtSIOp, arith.TruncIOp, arith.IndexCastOp, arith.SIToFPOp), _same),
}
_ON_UNSIGNED: Table = {
    arith.ShLIOp: np.left_shift,
    arith.ShRUIOp: np.right_shift,
    arith.MinUIOp: np.minimum,
    arith.MaxUIOp: np.maximum,
    arith.DivUIOp: np.floor_divide,
    arith.RemUIOp: np.remainder,
    arith.CeilDivUIOp: lambda a, b: a // b + (a % b != 0),
    math.CtPopOp: np.bitwise_count,
    **dict.fromkeys((arith.ExtUIOp, arith.IndexCastUIOp, arith.UIToFPOp), _same),
}
_ON_REALS: Table = {
    arith.AddFOp: np.add,
    arith.SubFOp: np.subtract,
    arith.MulFOp: np.multiply,
    arith.DivFOp: np.divide,
    arith.RemFOp: np.fmod,
    arith.NegFOp: np.negative,
    arith.MinimumFOp: _minimum,
    arith.MaximumFOp: lambda a, b: -_minimum(-a, -b),
    arith.MinNumFOp: np.fmin,
    arith.MaxNumFOp: np.fmax,
    arith.ExtFOp: _same,
    arith.TruncFOp: _same,
    math.AbsFOp: np.abs,
    math.CeilOp: np.ceil,
    math.FloorOp: np.floor,
    math.RoundOp: _round_away,
    math.RoundEvenOp: np.rint,
    math.TruncOp: np.trunc,
    math.SqrtOp: np.sqrt,
    math.CopySignOp: np.copysign,
}
_ON_DOUBLES: Table = {
    math.FmaOp: lambda a, b, c: a.astype(np.longdouble) * b + c,
    math.RsqrtOp: lambda x: 1 / np.sqrt(x),
    math.CbrtOp: np.cbrt,
    math.ExpOp: np.exp,
    math.Exp2Op: np.exp2,
    math.ExpM1Op: np.expm1,
    math.LogOp: np.log,
    math.Log2Op: np.log2,
    math.Log10Op: np.log10,
    math.Log1pOp: np.log1p,
    math.SinOp: np.sin,
    math.CosOp: np.cos,
    math.TanOp: np.tan,
    math.AsinOp: np.arcsin,
    math.AcosOp: np.arccos,
    math.AtanOp: np.arctan,
    math.SinhOp: np.sinh,
    math.CoshOp: np.cosh,
    math.TanhOp: np.tanh,
    math.AsinhOp: np.arcsinh,
    math.AcoshOp: np.arccosh,
    math.AtanhOp: np.arctanh,
    math.ErfOp: np.vectorize(reals.erf, otypes=[np.float64]),
    math.ErfcOp: np.vectorize(reals.erfc, otypes=[np.float64]),
    math.PowFOp: np.power,
    math.FPowIOp: np.power,
    math.Atan2Op: np.arctan2,
}
_READINGS = {
    kind: (reading, function)
    for reading, table in (
        (_signed, _ON_SIGNED),
        (_unsigned, _ON_UNSIGNED),
        (_real, _ON_REALS),
        (_double, _ON_DOUBLES),
    )
    for kind, function in table.items()
}
_RELATIONS: dict[str, Callable[[Array, Array], Any]] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def _element(value: ir.Value) -> ir.Type:
    return ir.types.element_of(value.type)


def _read(
    op: ir.Operation, machine: Machine, reading: Callable[[Array, ir.Type], Array]
) -> list[Array]:
    return [reading(machine.array(value), _element(value)) for value in op.operands]


def array_of(constant: ir.Attribute, type: ir.Type) -> Array:
    if isinstance(constant, ir.DenseElements):
        return constant.array
    number: Any = getattr(constant, "value", constant)
    return stored(number if isinstance(number, float) else np.uint64(number % 2**64), type)


@MEANINGS.of(arith.ConstantOp, util.UnfoldableConstantOp, flow.DynamicConstantOp)
def _constant(op: arith.ConstantOp, machine: Machine) -> Array:
    return array_of(op.value, op.result.type)


@MEANINGS.of(*_READINGS)
def _tabled(op: ir.Operation, machine: Machine) -> Array:
    reading, function = _READINGS[type(op)]
    operands = _read(op, machine, reading)
    if isinstance(op, arith.DivisionOp):
        dividend, divisor = operands
        if np.any(divisor == 0):
            raise Trap("an integer is divided by zero")
        lowest = -(2 ** (ir.types.bit_width(op.result.type) - 1))
        if reading is _signed and np.any((dividend == lowest) & (divisor == -1)):
            raise Trap("the lowest integer is divided by -1")
    return stored(function(*operands), _element(op.result))


@MEANINGS.of(math.CtlzOp, math.CttzOp)
def _count_zeros(op: arith.UnaryOp, machine: Machine) -> Array:
    [x], width = _read(op, machine, _unsigned), ir.types.bit_width(op.result.type)
    if isinstance(op, math.CtlzOp):
        return stored(width - _bit_length(x), _element(op.result))
    return stored(np.minimum(np.bitwise_count(~x & (x - 1)), width), _element(op.result))


@MEANINGS.of(arith.CmpIOp)
def _compare_integers(op: arith.CmpIOp, machine: Machine) -> Any:
    operands = _read(op, machine, _unsigned if op.predicate[0] == "u" else _signed)
    return _RELATIONS[op.predicate[-2:]](*operands)


@MEANINGS.of(arith.CmpFOp)
def _compare_floats(op: arith.CmpFOp, machine: Machine) -> Any:
    a, b = _read(op, machine, _real)
    relation = _RELATIONS.get(op.predicate[1:])
    if_ordered = relation(a, b) if relation else op.predicate in ("ord", "true")
    return np.where(np.isnan(a) | np.isnan(b), op.predicate[0] in "ut", if_ordered)


@MEANINGS.of(arith.SelectOp)
def _select(op: arith.SelectOp, machine: Machine) -> Any:
    condition, if_true, if_false = machine.all(op.operands)
    if np.ndim(condition) == 0:
        return if_true if condition else if_false
    return np.where(condition, if_true, if_false)


@MEANINGS.of(arith.FPToSIOp, arith.FPToUIOp)
def _float_to_integer(op: arith.CastOp, machine: Machine) -> Array:
    """Saturates, and takes NaN to zero."""
    [x], width = _read(op, machine, _double), ir.types.bit_width(op.result.type)
    is_signed = isinstance(op, arith.FPToSIOp)
    low, end = (-(2 ** (width - 1)), 2 ** (width - 1)) if is_signed else (0, 2**width)
    wide = np.int64 if is_signed else np.uint64
    whole = np.maximum(np.nan_to_num(x), float(low)).astype(wide)
    return stored(np.where(x >= float(end), wide(end - 1), whole), _element(op.result))


@MEANINGS.of(arith.BitcastOp, tensor.BitcastOp)
def _bitcast(op: ir.Operation, machine: Machine) -> Array:
    return machine.array(op.operands[0]).view(ir.types.dtype_of(_element(op.result)))
