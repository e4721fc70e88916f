"""Bytecode for the host's integer arithmetic.

A register holds an integer sign-extended, an i1 as 0 or 1, and a float as its sign-extended bits.
Index arithmetic is exact, so a size that is too large is refused and never wraps round.
"""

import numpy as np

from tensmith.compiler import ir
from tensmith.compiler.dialects import arith, math
from tensmith.compiler.host.assembler import Assembler
from tensmith.formats.bytecode import Opcode

_WRAPPING = {
    arith.AddIOp: Opcode.ADD,
    arith.SubIOp: Opcode.SUBTRACT,
    arith.MulIOp: Opcode.MULTIPLY,
    arith.ShLIOp: Opcode.SHIFT_LEFT,
}
_BITWISE = {arith.AndIOp: Opcode.AND, arith.OrIOp: Opcode.OR, arith.XOrIOp: Opcode.XOR}
_SIGNED = {
    arith.MinSIOp: Opcode.MINIMUM,
    arith.MaxSIOp: Opcode.MAXIMUM,
    arith.ShRSIOp: Opcode.SHIFT_RIGHT,
    arith.DivSIOp: Opcode.DIVIDE,
    arith.RemSIOp: Opcode.REMAINDER,
    arith.FloorDivSIOp: Opcode.FLOOR_DIVIDE,
    arith.CeilDivSIOp: Opcode.CEIL_DIVIDE,
}
_UNSIGNED = {
    arith.MinUIOp: Opcode.MINIMUM,
    arith.MaxUIOp: Opcode.MAXIMUM,
    arith.ShRUIOp: Opcode.SHIFT_RIGHT,
    arith.DivUIOp: Opcode.DIVIDE,
    arith.RemUIOp: Opcode.REMAINDER,
    arith.CeilDivUIOp: Opcode.CEIL_DIVIDE,
}
_RELATIONS = {
    "eq": Opcode.EQUAL,
    "ne": Opcode.NOT_EQUAL,
    "lt": Opcode.LESS,
    "le": Opcode.LESS_EQUAL,
}
_MIRRORED = {"gt": "lt", "ge": "le"}


def register_value(attribute: ir.Attribute, type: ir.Type) -> int:
    """What a register holds for a scalar constant."""
    if isinstance(attribute, ir.FloatAttr):
        with np.errstate(over="ignore"):
            bits = np.array(attribute.value).astype(ir.types.dtype_of(type)).tobytes()
        return int.from_bytes(bits, "little", signed=True)
    number = int(attribute if isinstance(attribute, int) else attribute.value)
    half = 1 << ir.types.bit_width(type) - 1
    return number & 1 if type == ir.types.i1 else (number + half) % (2 * half) - half


def emit_scalar(code: Assembler, op: ir.Operation) -> int | None:
    """The register with the result of `op`; None if the host cannot compute it."""
    match op:
        case arith.IntegerBinaryOp():
            return _binary(code, op)
        case arith.CmpIOp():
            return _compare(code, op)
        case arith.SelectOp():
            return code.compute(Opcode.SELECT, *code.all(op.operands))
        case arith.BitcastOp():
            return code[op.operand]
        case arith.ExtSIOp() | arith.TruncIOp() | arith.IndexCastOp():
            return _narrowed(code, _signed(code, op.operand), op)
        case arith.ExtUIOp() | arith.IndexCastUIOp():
            return _wrapped(code, _unsigned(code, op.operand), op.result.type)
        case math.AbsIOp():
            negated = code.compute(Opcode.SUBTRACT, code.constant(0), code[op.operand])
            largest = code.compute(Opcode.MAXIMUM, code[op.operand], negated)
            return _wrapped(code, largest, op.result.type)
    return None


def _binary(code: Assembler, op: arith.IntegerBinaryOp) -> int | None:
    kind, result = type(op), op.result.type
    if isinstance(op, arith.DivisionOp):
        _guard_division(code, op)
    if kind in _BITWISE:
        return code.compute(_BITWISE[kind], code[op.lhs], code[op.rhs])
    if kind in _WRAPPING:
        exact = code.compute(_WRAPPING[kind], code[op.lhs], code[op.rhs])
        is_exact = result == ir.types.index and kind is not arith.ShLIOp
        return exact if is_exact else _wrapped(code, exact, result)
    if kind in _SIGNED:
        exact = code.compute(_SIGNED[kind], _signed(code, op.lhs), _signed(code, op.rhs))
        return _wrapped(code, exact, result) if result == ir.types.i1 else exact
    if kind in _UNSIGNED:
        exact = code.compute(_UNSIGNED[kind], _unsigned(code, op.lhs), _unsigned(code, op.rhs))
        return _wrapped(code, exact, result)
    return None


def _guard_division(code: Assembler, op: arith.DivisionOp) -> None:
    divisor = arith.constant_int(op.rhs)
    if not divisor:
        code.require(code[op.rhs], f"integer division by zero in {op.location}")
    if type(op) in _SIGNED and (divisor is None or divisor < 0):
        lowest = code.constant(-(1 << ir.types.bit_width(op.result.type) - 1))
        not_lowest = code.compute(Opcode.NOT_EQUAL, code[op.lhs], lowest)
        not_minus_one = code.compute(Opcode.NOT_EQUAL, code[op.rhs], code.constant(-1))
        fits = code.compute(Opcode.OR, not_lowest, not_minus_one)
        code.require(fits, f"integer division overflows in {op.location}")


def _compare(code: Assembler, op: arith.CmpIOp) -> int:
    sign, relation = op.predicate[:-2], op.predicate[-2:]
    read = {"": Assembler.__getitem__, "s": _signed, "u": _unsigned}[sign]
    lhs, rhs = read(code, op.lhs), read(code, op.rhs)
    if relation in _MIRRORED:
        relation, lhs, rhs = _MIRRORED[relation], rhs, lhs
    return code.compute(_RELATIONS[relation], lhs, rhs)


def _signed(code: Assembler, value: ir.Value) -> int:
    if value.type != ir.types.i1:
        return code[value]
    return code.compute(Opcode.SUBTRACT, code.constant(0), code[value])


def _unsigned(code: Assembler, value: ir.Value) -> int:
    width = ir.types.bit_width(value.type)
    if (number := arith.constant_int(value)) is not None:
        return code.constant(number % (1 << width))
    if value.type == ir.types.i1:
        return code[value]
    return code.compute(Opcode.UNSIGNED, code[value], code.constant(width))


def _narrowed(code: Assembler, register: int, cast: arith.CastOp) -> int:
    source, result = cast.operand.type, cast.result.type
    fits = source != ir.types.index and ir.types.bit_width(source) <= ir.types.bit_width(result)
    return register if fits else _wrapped(code, register, result)


def _wrapped(code: Assembler, register: int, type: ir.Type) -> int:
    opcode = Opcode.UNSIGNED if type == ir.types.i1 else Opcode.SIGNED
    return code.compute(opcode, register, code.constant(ir.types.bit_width(type)))
