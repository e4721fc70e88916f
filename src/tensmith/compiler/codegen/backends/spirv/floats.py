"""Elementwise ops on floats. Only `math.fma` is ever fused."""

from math import isnan, nan

from tensmith.compiler.codegen.backends.spirv.function import Function, prints_lanes
from tensmith.compiler.codegen.backends.spirv.integers import ends_of
from tensmith.compiler.codegen.backends.spirv.module import Id
from tensmith.compiler.codegen.backends.spirv.opcodes import Capability, Glsl, Op
from tensmith.compiler.dialects import arith, func, gpu, math
from tensmith.compiler.ir import Operation, Type, types

_ARITHMETIC: dict[type[Operation], Op] = {
    arith.AddFOp: Op.FAdd,
    arith.SubFOp: Op.FSub,
    arith.MulFOp: Op.FMul,
    arith.DivFOp: Op.FDiv,
    arith.NegFOp: Op.FNegate,
}
_EXTENDED: dict[type[Operation], Glsl] = {
    math.AbsFOp: Glsl.FAbs,
    math.CeilOp: Glsl.Ceil,
    math.Exp2Op: Glsl.Exp2,
    math.FloorOp: Glsl.Floor,
    math.RoundEvenOp: Glsl.RoundEven,
    math.SqrtOp: Glsl.Sqrt,
    math.TruncOp: Glsl.Trunc,
}
_COMPARISONS = {
    "oeq": Op.FOrdEqual,
    "one": Op.FOrdNotEqual,
    "une": Op.FUnordNotEqual,
    "olt": Op.FOrdLessThan,
    "ole": Op.FOrdLessThanEqual,
    "ogt": Op.FOrdGreaterThan,
    "oge": Op.FOrdGreaterThanEqual,
}
_OPPOSITES = {"ueq": "one", "ult": "oge", "ule": "ogt", "ugt": "ole", "uge": "olt", "ord": "uno"}


def is_native(op: Operation, kernel: func.FuncOp) -> bool:
    """Whether an op that could be expanded is better left to the device."""
    if isinstance(op, arith.TruncFOp):
        return ends_of(op) == (types.f32, types.f16) and kernel.native_f16
    if isinstance(op, arith.ExtFOp):
        return ends_of(op) == (types.f16, types.f32)
    if isinstance(op, math.RoundEvenOp):  # Lavapipe 22 makes -3 of an f64 -3.5.
        return ends_of(op)[0] != types.f64
    return op.rough if isinstance(op, math.Exp2Op) else type(op) in _EXTENDED


@prints_lanes(*_ARITHMETIC)
def _arithmetic(f: Function, op: Operation, *operands: Id) -> Id:
    return f.exactly(f.emit(_ARITHMETIC[type(op)], ends_of(op)[1], *operands))


@prints_lanes(*_EXTENDED)
def _extended(f: Function, op: Operation, x: Id) -> Id:
    return f.glsl(_EXTENDED[type(op)], ends_of(op)[1], x)


@prints_lanes(math.FmaOp)
def _fma(f: Function, op: Operation, *operands: Id) -> Id:
    return f.exactly(f.glsl(Glsl.Fma, ends_of(op)[1], *operands))


@prints_lanes(math.CopySignOp)
def _copy_sign(f: Function, op: Operation, x: Id, source: Id) -> Id:
    element = ends_of(op)[1]
    register, sign = f.register(element), 1 << f.bits(element) - 1
    parts = (
        f.emit(Op.BitwiseAnd, register, to_bits(f, value, element), f.constant(mask, register))
        for value, mask in ((x, sign - 1), (source, sign))
    )
    return from_bits(f, f.emit(Op.BitwiseOr, register, *parts), element)


@prints_lanes(arith.MinimumFOp, arith.MaximumFOp, arith.MinNumFOp, arith.MaxNumFOp)
def _extremum(f: Function, op: Operation, a: Id, b: Id) -> Id:
    """-0 is below +0, unless one is a constant: then the first is kept."""
    element = ends_of(op)[1]
    if isinstance(op, arith.MaxNumFOp) and op.rough:
        return f.glsl(Glsl.NMax, element, a, b)
    is_maximum = isinstance(op, arith.MaximumFOp | arith.MaxNumFOp)
    takes_b = _comparison(f, "ogt" if is_maximum else "olt", b, a)
    if all(arith.constant_number(operand) is None for operand in op.operands):
        losing_zero = f.constant(is_maximum << f.bits(element) - 1, f.register(element))
        loses_ties = f.emit(Op.IEqual, types.i1, to_bits(f, a, element), losing_zero)
        wins_tie = f.emit(Op.LogicalAnd, types.i1, loses_ties, _comparison(f, "oeq", a, b))
        takes_b = f.emit(Op.LogicalOr, types.i1, takes_b, wins_tie)
    passes_nan_on = isinstance(op, arith.MinimumFOp | arith.MaximumFOp)
    number = arith.constant_number(op.operands[passes_nan_on])
    if isnan(nan if number is None else number):
        is_nan = f.emit(Op.IsNan, types.i1, b if passes_nan_on else a)
        takes_b = f.emit(Op.LogicalOr, types.i1, takes_b, is_nan)
    return f.emit(Op.Select, element, takes_b, b, a)


@prints_lanes(arith.CmpFOp)
def _compare(f: Function, op: arith.CmpFOp, a: Id, b: Id) -> Id:
    if op.predicate in ("oge", "ole") and 0 in map(arith.constant_number, op.operands):
        # NVIDIA's driver takes `abs(x) >= 0` for true, even of a NaN.
        sides = _comparison(f, op.predicate, a, b), _comparison(f, "ord", a, b)
        return f.emit(Op.LogicalAnd, types.i1, *sides)
    return _comparison(f, op.predicate, a, b)


def _comparison(f: Function, predicate: str, a: Id, b: Id) -> Id:
    if predicate in _COMPARISONS:
        return f.emit(_COMPARISONS[predicate], types.i1, a, b)
    if predicate in _OPPOSITES:
        return f.emit(Op.LogicalNot, types.i1, _comparison(f, _OPPOSITES[predicate], a, b))
    if predicate == "uno":
        return f.emit(Op.LogicalOr, types.i1, *(f.emit(Op.IsNan, types.i1, x) for x in (a, b)))
    return f.constant(predicate == "true", types.i1)


@prints_lanes(arith.SIToFPOp, arith.UIToFPOp)
def _from_integer(f: Function, op: Operation, x: Id) -> Id:
    source, target = ends_of(op)
    if isinstance(op, arith.SIToFPOp):
        return f.emit(Op.ConvertSToF, target, f.signed(x, source))
    return f.emit(Op.ConvertUToF, target, f.unsigned(x, source))


@prints_lanes(arith.FPToSIOp, arith.FPToUIOp)
def _to_integer(f: Function, op: Operation, x: Id) -> Id:
    opcode = Op.ConvertFToS if isinstance(op, arith.FPToSIOp) else Op.ConvertFToU
    target = ends_of(op)[1]
    return f.wrapped(f.emit(opcode, f.register(target), x), target)


@prints_lanes(arith.ExtFOp, arith.TruncFOp)
def _convert(f: Function, op: Operation, x: Id) -> Id:
    source, target = ends_of(op)
    if types.f16 not in (source, target):
        return f.emit(Op.FConvert, target, x)
    if source == types.f16:
        pair = f.module.type(Op.TypeVector, f.type(types.f32), 2)
        return f.emit(Op.CompositeExtract, target, f.glsl(Glsl.UnpackHalf2x16, pair, x), 0)
    # `PackHalf2x16` may round as it likes, and on AMD it truncates. This can be told how.
    f.module.capabilities.add(Capability.RoundingModeRTE)
    half = f.module.type(Op.TypeFloat, 16)
    halves = f.emit(Op.FConvert, half, x), f.module.constant(Op.Constant, half, 0)
    both = f.emit(Op.CompositeConstruct, f.module.type(Op.TypeVector, half, 2), *halves)
    return f.emit(Op.Bitcast, target, both)


@prints_lanes(gpu.OpaqueOp)
def _opaque(f: Function, op: Operation, x: Id) -> Id:
    element = ends_of(op)[1]
    return from_bits(f, f.hidden(to_bits(f, x, element), f.register(element)), element)


@prints_lanes(arith.BitcastOp)
def _bitcast(f: Function, op: Operation, x: Id) -> Id:
    source, target = ends_of(op)
    return from_bits(f, to_bits(f, x, source), target)


def to_bits(f: Function, x: Id, element: Type) -> Id:
    return f.emit(Op.Bitcast, f.register(element), x) if element in f.floats else x


def from_bits(f: Function, x: Id, element: Type) -> Id:
    return f.emit(Op.Bitcast, element, x) if element in f.floats else x
