"""Elementwise ops on integers and truths."""

from math import gcd

from tensmith.compiler.codegen.backends.spirv.function import Function, prints_lanes
from tensmith.compiler.codegen.backends.spirv.module import Id
from tensmith.compiler.codegen.backends.spirv.opcodes import Glsl, Op
from tensmith.compiler.dialects import arith, math
from tensmith.compiler.ir import Operation, Type, types

_Opcodes = dict[type[Operation], Op | Glsl]

_LOGICAL: dict[type[Operation], Op] = {
    arith.AndIOp: Op.LogicalAnd,
    arith.OrIOp: Op.LogicalOr,
    arith.XOrIOp: Op.LogicalNotEqual,
}
_UNSIGNED: _Opcodes = {
    arith.AddIOp: Op.IAdd,
    arith.SubIOp: Op.ISub,
    arith.MulIOp: Op.IMul,
    arith.AndIOp: Op.BitwiseAnd,
    arith.OrIOp: Op.BitwiseOr,
    arith.XOrIOp: Op.BitwiseXor,
    arith.ShLIOp: Op.ShiftLeftLogical,
    arith.ShRUIOp: Op.ShiftRightLogical,
    arith.DivUIOp: Op.UDiv,
    arith.RemUIOp: Op.UMod,
    arith.MinUIOp: Glsl.UMin,
    arith.MaxUIOp: Glsl.UMax,
}
_SIGNED: _Opcodes = {
    arith.ShRSIOp: Op.ShiftRightArithmetic,
    arith.DivSIOp: Op.SDiv,
    arith.MinSIOp: Glsl.SMin,
    arith.MaxSIOp: Glsl.SMax,
    math.AbsIOp: Glsl.SAbs,
}
_COMPARISONS = {
    "eq": Op.IEqual,
    "ne": Op.INotEqual,
    "slt": Op.SLessThan,
    "sle": Op.SLessThanEqual,
    "sgt": Op.SGreaterThan,
    "sge": Op.SGreaterThanEqual,
    "ult": Op.ULessThan,
    "ule": Op.ULessThanEqual,
    "ugt": Op.UGreaterThan,
    "uge": Op.UGreaterThanEqual,
}


def ends_of(op: Operation) -> tuple[Type, Type]:
    """The element types of an op's first operand and of its result."""
    return types.element_of(op.uses[0].value.type), types.element_of(op.result.type)


@prints_lanes(*_UNSIGNED, *_SIGNED)
def _arithmetic(f: Function, op: Operation, *operands: Id) -> Id:
    kind, element = type(op), types.element_of(op.result.type)
    if element == types.i1 and kind in _LOGICAL:
        return f.emit(_LOGICAL[kind], element, *operands)
    opcode, extend = (_SIGNED[kind], f.signed) if kind in _SIGNED else (_UNSIGNED[kind], f.unsigned)
    extended, register = [extend(x, element) for x in operands], f.register(element)
    if isinstance(opcode, Glsl):
        return f.wrapped(f.glsl(opcode, register, *extended), element)
    if opcode in (Op.UDiv, Op.SDiv):
        return f.wrapped(_quotient(f, opcode, register, *extended), element)
    result = f.wrapped(f.emit(opcode, register, *extended), element)
    if element == types.index and opcode in (Op.IAdd, Op.ISub, Op.IMul):
        a, b = (f.factors.get(x, 1) for x in operands)
        f.factors[result] = a * b if opcode == Op.IMul else gcd(a, b)
    return result


def _quotient(f: Function, opcode: Op, register: Type, a: Id, b: Id) -> Id:
    """NVIDIA's driver miscompiles 64-bit indices such as `n / 5 - n / 30 * 6`. So each quotient is
    hidden from its algebra."""
    quotient = f.emit(opcode, register, a, b)
    return quotient if register == types.i32 else f.hidden(quotient, register)


@prints_lanes(arith.RemSIOp)
def _remainder(f: Function, op: Operation, a: Id, b: Id) -> Id:
    """Vulkan leaves its own instruction undefined for negative operands."""
    element = types.element_of(op.result.type)
    a, b, register = f.signed(a, element), f.signed(b, element), f.register(element)
    multiple = f.emit(Op.IMul, register, _quotient(f, Op.SDiv, register, a, b), b)
    return f.wrapped(f.emit(Op.ISub, register, a, multiple), element)


@prints_lanes(arith.CmpIOp)
def _compare(f: Function, op: arith.CmpIOp, *sides: Id) -> Id:
    element, extend = ends_of(op)[0], f.signed if op.predicate[0] == "s" else f.unsigned
    return f.emit(_COMPARISONS[op.predicate], types.i1, *(extend(x, element) for x in sides))


@prints_lanes(arith.ExtUIOp, arith.TruncIOp, arith.IndexCastUIOp)
def _zero_extend(f: Function, op: Operation, x: Id) -> Id:
    source, target = ends_of(op)
    return f.wrapped(f.resized(f.unsigned(x, source), source, target), target)


@prints_lanes(arith.ExtSIOp, arith.IndexCastOp)
def _sign_extend(f: Function, op: Operation, x: Id) -> Id:
    source, target = ends_of(op)
    x = f.signed(x, source)
    if f.register_bits(source) >= f.register_bits(target):
        return f.wrapped(f.resized(x, source, target), target)
    # Lavapipe miscompiles some comparisons with the result of OpSConvert.
    sign = f.emit(Op.ShiftRightArithmetic, types.i32, x, f.constant(31))
    return f.wrapped(from_words(f, [x, sign]), target)


@prints_lanes(math.CtPopOp, math.CtlzOp, math.CttzOp)
def _count_bits(f: Function, op: Operation, x: Id) -> Id:
    """Zeros at either end are counted by turning just those into ones."""
    element = types.element_of(op.result.type)
    x, register = f.unsigned(x, element), f.register(element)
    ones = f.constant(2 ** f.bits(element) - 1, register)
    if isinstance(op, math.CtlzOp):
        for power in range(register.width.bit_length() - 1):
            below = f.emit(Op.ShiftRightLogical, register, x, f.constant(1 << power))
            x = f.emit(Op.BitwiseOr, register, x, below)
        x = f.emit(Op.BitwiseXor, register, x, ones)
    elif isinstance(op, math.CttzOp):
        less = f.emit(Op.ISub, register, x, f.constant(1, register))
        x = f.emit(Op.BitwiseAnd, register, f.emit(Op.BitwiseXor, register, x, ones), less)
    counts = [f.emit(Op.BitCount, types.i32, word) for word in to_words(f, x, register)]
    count = counts[0] if len(counts) == 1 else f.emit(Op.IAdd, types.i32, *counts)
    return f.wrapped(f.resized(count, types.i32, element), element)


def to_words(f: Function, x: Id, register: Type) -> list[Id]:
    """The 32-bit words of an integer register, lowest first."""
    if register == types.i32:
        return [x]
    both = f.emit(Op.Bitcast, f.module.words(2), x)
    return [f.emit(Op.CompositeExtract, types.i32, both, half) for half in range(2)]


def from_words(f: Function, words: list[Id]) -> Id:
    if len(words) == 1:
        return words[0]
    return f.emit(Op.Bitcast, types.i64, f.emit(Op.CompositeConstruct, f.module.words(2), *words))
