"""Dot products of bytes, with the best instruction that cannot saturate."""

from __future__ import annotations

from typing import NamedTuple

from tensmith.compiler.codegen.backends.llvm.function import Function, prints
from tensmith.compiler.codegen.backends.llvm.terms import Term, spell, splat
from tensmith.compiler.codegen.backends.llvm.vectors import repeat
from tensmith.compiler.dialects.quantized import DotOp
from tensmith.compiler.ir import ShapedType, VectorType, types

_PMADDWD = {128: "sse2.pmadd.wd", 256: "avx2.pmadd.wd", 512: "avx512.pmaddw.d.512"}
# By how many operands are unsigned: the instruction, and the feature that it needs.
_ARM_DOTS = (("sdot", "dotprod"), ("usdot", "i8mm"), ("udot", "dotprod"))


class _Bytes(NamedTuple):
    term: Term
    unsigned: bool


@prints(DotOp)
def _dot(f: Function, op: DotOp, total: Term, left: Term, right: Term) -> Term:
    sums = op.result.shaped
    repeated = f.cast("bitcast", repeat(f, f.cast("bitcast", left, "i32"), sums), right.type)
    a, b = _Bytes(repeated, bool(op.left_unsigned)), _Bytes(right, bool(op.right_unsigned))
    if b.unsigned:  # Instructions for mixed signs take the unsigned operand first.
        a, b = b, a
    bits, target = 32 * sums.size, f.target
    if bits in _PMADDWD and bits <= 8 * target.vector_bytes:
        if target.architecture == "x86_64":
            return _on_x86(f, total, a, b, bits)
        name, feature = _ARM_DOTS[a.unsigned + b.unsigned]
        if feature in target.features:
            return f.intrinsic(total.type, f"aarch64.neon.{name}", total, a.term, b.term)
    for x, y in zip(*(_spread(f, each, sums) for each in (a, b)), strict=True):
        total = f.binary("add", total, f.binary("mul", x, y))
    return total


def _on_x86(f: Function, total: Term, a: _Bytes, b: _Bytes, bits: int) -> Term:
    """Never pmaddubsw, which saturates."""
    has_vnni = "avx512vnni" in f.target.features or ("avxvnni" in f.target.features and bits < 512)
    if has_vnni and a.unsigned != b.unsigned:
        return f.intrinsic(total.type, f"x86.avx512.vpdpbusd.{bits}", total, a.term, b.term)
    words = VectorType((bits // 16,), types.i16)
    for x, y in zip(_spread(f, a, words), _spread(f, b, words), strict=True):
        if has_vnni:
            total = f.intrinsic(total.type, f"x86.avx512.vpdpwssd.{bits}", total, x, y)
        else:
            total = f.binary("add", total, f.intrinsic(total.type, f"x86.{_PMADDWD[bits]}", x, y))
    return total


def _spread(f: Function, source: _Bytes, type: ShapedType) -> list[Term]:
    """Views the bytes as wider lanes, and extends each lane's first byte, its second, and so on."""
    lanes = f.cast("bitcast", source.term, spell(type))
    top = 8 * (types.dtype_of(type.element).itemsize - 1)
    raised = (f.binary("shl", lanes, splat(shift, type)) for shift in range(top, -1, -8))
    return [f.binary("lshr" if source.unsigned else "ashr", x, splat(top, type)) for x in raised]
