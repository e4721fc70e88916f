"""Rules for scalar arithmetic. Those for floats keep NaNs, infinities and the sign of zero."""

from math import copysign

from tensmith.compiler import interpreter
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import arith, math, tensor
from tensmith.compiler.dialects.idioms import constant_of, runs_on_host
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.interpreter.elements import array_of
from tensmith.compiler.ir import Builder, Index, Operation, ShapedType, Value, expr, types
from tensmith.compiler.rewriting.rules import Rules
from tensmith.errors import Error

RULES = Rules()

_COMMUTATIVE = (arith.AddIOp, arith.MulIOp, arith.AndIOp, arith.OrIOp, arith.XOrIOp)
_COMMUTATIVE_FLOAT = (arith.AddFOp, arith.MulFOp, arith.MaximumFOp, arith.MinimumFOp)
_SHIFTS = (arith.ShLIOp, arith.ShRSIOp, arith.ShRUIOp)
_QUOTIENTS = (
    arith.DivSIOp,
    arith.DivUIOp,
    arith.FloorDivSIOp,
    arith.CeilDivSIOp,
    arith.CeilDivUIOp,
)

# The right operand that leaves the left one as it is.
_NEUTRAL: dict[type[Operation], float] = {
    **dict.fromkeys((arith.AddIOp, arith.SubIOp, arith.OrIOp, arith.XOrIOp, *_SHIFTS), 0),
    **dict.fromkeys((arith.MulIOp, arith.MulFOp, arith.DivFOp, math.PowFOp, *_QUOTIENTS), 1),
    arith.AndIOp: -1,
    arith.AddFOp: -0.0,
    arith.SubFOp: 0.0,
    arith.MaximumFOp: float("-inf"),
    arith.MinimumFOp: float("inf"),
}
# The right operand that is the result, whatever the left one is.
_ABSORBING: dict[type[Operation], float] = {arith.MulIOp: 0, arith.AndIOp: 0, arith.OrIOp: -1}
_EXTREMA = (arith.MinSIOp, arith.MaxSIOp, arith.MinUIOp, arith.MaxUIOp)
_IDEMPOTENT = (arith.AndIOp, arith.OrIOp, *_EXTREMA)

# For a cast, the casts before it that it undoes exactly.
_UNDOES: dict[type[Operation], tuple[type[Operation], ...]] = {
    arith.TruncFOp: (arith.ExtFOp,),
    arith.TruncIOp: (arith.ExtSIOp, arith.ExtUIOp),
    arith.BitcastOp: (arith.BitcastOp,),
    arith.IndexCastOp: (arith.IndexCastOp,),
}


def _is(value: Value, wanted: float | None) -> bool:
    number = arith.constant_number(value)
    if number is None or wanted is None:
        return False
    if value.type == types.i1:
        return bool(number) == bool(wanted)
    return number == wanted and copysign(1, number) == copysign(1, wanted)


@RULES.on(arith.ElementwiseOp)
def fold(op: Operation, builder: Builder, shapes: Shapes) -> Value | None:
    producers = [value.op for value in op.operands if isinstance(value.op, arith.ConstantOp)]
    if len(producers) < len(op.uses) or any(isinstance(r.type, ShapedType) for r in op.results):
        return None
    try:
        [result] = interpreter.evaluate(op, [array_of(p.value, p.result.type) for p in producers])
    except Error:  # a division by zero fails if and when it runs
        return None
    return constant_of(builder, result, op.result.type)


@RULES.on(*_NEUTRAL, *_EXTREMA)
def identities(op: arith.BinaryOp, builder: Builder, shapes: Shapes) -> Value | None:
    lhs, rhs = op.operands
    if lhs is rhs and isinstance(op, _IDEMPOTENT):
        return lhs
    commutes = isinstance(op, _COMMUTATIVE + _COMMUTATIVE_FLOAT)
    for left, right in [(lhs, rhs), (rhs, lhs)] if commutes else [(lhs, rhs)]:
        if _is(right, _NEUTRAL.get(type(op))):
            return left
        if _is(right, _ABSORBING.get(type(op))):
            return right
    return None


@RULES.on(math.PowFOp)
def small_power(op: math.PowFOp, builder: Builder, shapes: Shapes) -> Value | None:
    """Two roundings err no more than a library's `pow` does."""
    base, exponent = Scalar(builder, op.lhs), arith.constant_number(op.rhs)
    if exponent == 2:
        return (base * base).value
    return (base * base * base).value if exponent == 3 else None


@RULES.on(arith.SelectOp)
def known_choice(op: arith.SelectOp, builder: Builder, shapes: Shapes) -> Value | None:
    condition = arith.constant_number(op.condition)
    if condition is not None:
        return op.if_true if condition else op.if_false
    return op.if_true if op.if_true is op.if_false else None


@RULES.on(*_UNDOES)
def round_trip(op: arith.CastOp, builder: Builder, shapes: Shapes) -> Value | None:
    first = op.operand.op
    if not isinstance(first, _UNDOES[type(op)]) or first.operands[0].type != op.result.type:
        return None
    narrows = isinstance(op, arith.IndexCastOp) and op.operand.type not in (types.index, types.i64)
    return None if narrows else first.operands[0]


@RULES.on(arith.IntegerBinaryOp, tensor.DimOp)
def known_index(op: Operation, builder: Builder, shapes: Shapes) -> Value | None:
    """Index arithmetic whose variables cancel, or that gives one of its operands."""
    if op.result.type != types.index or not (isinstance(op, tensor.DimOp) or runs_on_host(op)):
        return None
    index = shapes.index(op.result)
    if isinstance(index, int):
        return arith.constant(builder, index) if abs(index) < 2**63 else None
    operands = op.operands if isinstance(op, arith.BinaryOp) else []
    return next((value for value in operands if shapes.index(value) == index), None)


def _decide(relation: str, a: Index, b: Index) -> bool | None:
    if relation in ("eq", "ne"):
        if a == b:
            return relation == "eq"
        differ = expr.at_most(a + 1, b) or expr.at_most(b + 1, a)
        return relation == "ne" if differ else None
    low, high = (a, b) if relation in ("lt", "le") else (b, a)
    if relation in ("lt", "gt"):
        low += 1
    if expr.at_most(low, high):
        return True
    return False if expr.at_most(high + 1, low) else None


@RULES.on(arith.CmpIOp)
def known_comparison(op: arith.CmpIOp, builder: Builder, shapes: Shapes) -> Value | None:
    if op.lhs.type != types.index or not runs_on_host(op):
        return None
    a, b = shapes.index(op.lhs), shapes.index(op.rhs)
    if op.predicate[0] == "u" and not (expr.at_most(0, a) and expr.at_most(0, b)):
        return None
    holds = _decide(op.predicate[-2:], a, b)
    return None if holds is None else arith.constant(builder, holds, types.i1)
