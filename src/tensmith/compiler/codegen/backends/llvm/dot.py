"""Dot products of narrow numbers, with the best of the target's matrix instructions."""

from typing import NamedTuple

import numpy as np
from ml_dtypes import bfloat16

from tensmith.compiler.codegen.backends.llvm.function import Function, prints
from tensmith.compiler.codegen.backends.llvm.terms import Term, spell, splat
from tensmith.compiler.codegen.backends.llvm.vectors import repeat
from tensmith.compiler.dialects.quantized import DotOp
from tensmith.compiler.ir import ShapedType, VectorType, types
from tensmith.compiler.targets.instructions import MatrixInstruction


class _Bytes(NamedTuple):
    term: Term
    dtype: type[np.generic]


@prints(DotOp)
def _dot(f: Function, op: DotOp, total: Term, left: Term, right: Term) -> Term:
    sums = op.result.shaped
    shape = op.rows, sums.size // op.rows
    fitting = [each for each in f.target.instructions if (each.rows, each.lanes) == shape]
    if op.rows == 1:
        words = VectorType((sums.size,), types.i32)
        left = f.cast("bitcast", repeat(f, f.cast("bitcast", left, "i32"), words), right.type)
    if sums.element == types.f32:
        return _of_bf16(f, fitting, total, left, right, sums)
    a = _Bytes(left, np.uint8 if op.left_unsigned else np.int8)
    b = _Bytes(right, np.uint8 if op.right_unsigned else np.int8)
    if op.right_is_small and any(each.left == each.right == a.dtype for each in fitting):
        b = _Bytes(right, a.dtype)
    if a.dtype == np.int8 and b.dtype == np.uint8:  # Instructions take the unsigned one first.
        a, b = b, a
    for instruction in fitting:
        if (instruction.left, instruction.right) == (a.dtype, b.dtype):
            return _apply(f, instruction, total, a.term, b.term)
        if instruction.left == instruction.right == np.int16:
            halves = VectorType((2 * sums.size,), types.i16)
            if op.right_is_small and instruction.pairing and a.dtype != b.dtype:
                pairs = f.intrinsic(spell(halves), instruction.pairing, a.term, b.term)
                return _apply(f, instruction, total, pairs, splat(1, halves))
            for x, y in zip(_spread(f, a, halves), _spread(f, b, halves), strict=True):
                total = _apply(f, instruction, total, x, y)
            return total
    for x, y in zip(_spread(f, a, sums), _spread(f, b, sums), strict=True):
        total = f.binary("add", total, f.binary("mul", x, y))
    return total


def _of_bf16(
    f: Function, fitting: list[MatrixInstruction], total: Term, a: Term, b: Term, sums: ShapedType
) -> Term:
    for instruction in fitting:
        if instruction.left == bfloat16:
            pairs = (f.cast("bitcast", x, f"<{2 * sums.size} x bfloat>") for x in (a, b))
            return _apply(f, instruction, total, *pairs)
    words = VectorType((sums.size,), types.i32)
    a, b = (f.cast("bitcast", x, spell(words)) for x in (a, b))
    for opcode, number in (("shl", 16), ("and", -1 << 16)):  # a bf16 is the top half of an f32
        halves = (f.binary(opcode, x, splat(number, words)) for x in (a, b))
        factors = (f.cast("bitcast", half, total.type) for half in halves)
        total = f.intrinsic(total.type, "fmuladd", *factors, total)
    return total


def _apply(f: Function, instruction: MatrixInstruction, total: Term, a: Term, b: Term) -> Term:
    if instruction.accumulates:
        return f.intrinsic(total.type, instruction.intrinsic, total, a, b)
    return f.binary("add", total, f.intrinsic(total.type, instruction.intrinsic, a, b))


def _spread(f: Function, source: _Bytes, type: ShapedType) -> list[Term]:
    """Views the bytes as wider lanes, and extends each lane's first byte, its second, and so on."""
    lanes = f.cast("bitcast", source.term, spell(type))
    top = 8 * (types.dtype_of(type.element).itemsize - 1)
    raised = (f.binary("shl", lanes, splat(shift, type)) for shift in range(top, -1, -8))
    lowering = "lshr" if source.dtype == np.uint8 else "ashr"
    return [f.binary(lowering, x, splat(top, type)) for x in raised]
