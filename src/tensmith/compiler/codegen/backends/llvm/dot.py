"""Dot products of narrow numbers, with the best of the target's matrix instructions."""

from typing import NamedTuple

import numpy as np
from ml_dtypes import bfloat16

from tensmith.compiler.codegen.backends.llvm.function import Function, prints
from tensmith.compiler.codegen.backends.llvm.terms import Term, spell, splat
from tensmith.compiler.codegen.backends.llvm.vectors import repeat
from tensmith.compiler.dialects.quantized import DotOp
from tensmith.compiler.ir import ShapedType, Type, VectorType, types
from tensmith.compiler.targets.instructions import MatrixInstruction

_KINDS: dict[Type, tuple[type[np.generic], ...]] = {
    types.i8: (np.int8, np.uint8),
    types.i16: (np.int16, np.uint16),
}


class _Factors(NamedTuple):
    term: Term
    dtype: type[np.generic]


@prints(DotOp)
def _dot(f: Function, op: DotOp, total: Term, left: Term, right: Term) -> Term:
    sums, narrow = op.result.shaped, op.right.shaped.element
    words = VectorType((sums.size * types.byte_width(sums.element) // 4,), types.i32)
    shape = op.rows, words.size // op.rows
    fitting = [each for each in f.target.instructions if (each.rows, each.lanes) == shape]
    if op.rows == 1:
        left = f.cast("bitcast", repeat(f, f.cast("bitcast", left, "i32"), words), right.type)
    if sums.element == types.f32:
        return _of_bf16(f, fitting, total, left, right, sums)
    a = _Factors(left, _KINDS[narrow][bool(op.left_unsigned)])
    b = _Factors(right, _KINDS[narrow][bool(op.right_unsigned)])
    if sums.element == types.i16:
        pairing = next((each.pairing for each in fitting if each.pairing), None)
        if pairing and op.right_is_small and not op.left_unsigned:
            return _add_in_turn(f, total, f.intrinsic(total.type, pairing, right, left), words.size)
        return _add_products(f, total, a, b, sums)
    if op.right_is_small and any(each.left == each.right == a.dtype for each in fitting):
        b = _Factors(right, a.dtype)
    if a.dtype == np.int8 and b.dtype == np.uint8:  # Instructions take the unsigned one first.
        a, b = b, a
    for instruction in fitting:
        if (instruction.left, instruction.right) == (a.dtype, b.dtype):
            return _apply(f, instruction, total, a.term, b.term)
        if instruction.left == instruction.right == np.int16 and narrow == types.i8:
            halves = VectorType((2 * sums.size,), types.i16)
            for x, y in zip(_spread(f, a, halves), _spread(f, b, halves), strict=True):
                total = _apply(f, instruction, total, x, y)
            return total
    return _add_products(f, total, a, b, sums)


def _add_products(f: Function, total: Term, a: _Factors, b: _Factors, sums: ShapedType) -> Term:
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
    products = f.intrinsic(total.type, instruction.intrinsic, a, b)
    return _add_in_turn(f, total, products, instruction.lanes)


def _add_in_turn(f: Function, total: Term, products: Term, words: int) -> Term:
    """LLVM would turn a chain of sums into a tree, for which a tile leaves no registers."""
    floats = f.cast("bitcast", f.binary("add", total, products), f"<{words} x float>")
    return f.cast("bitcast", f.intrinsic(floats.type, "arithmetic.fence", floats), total.type)


def _spread(f: Function, source: _Factors, type: ShapedType) -> list[Term]:
    """Views the factors as wider lanes, and extends each lane's first, its second, and so on."""
    lanes, bits = f.cast("bitcast", source.term, spell(type)), 8 * np.dtype(source.dtype).itemsize
    top = 8 * types.byte_width(type.element) - bits
    raised = (f.binary("shl", lanes, splat(shift, type)) for shift in range(top, -1, -bits))
    lowering = "lshr" if np.issubdtype(source.dtype, np.unsignedinteger) else "ashr"
    return [f.binary(lowering, x, splat(top, type)) for x in raised]
