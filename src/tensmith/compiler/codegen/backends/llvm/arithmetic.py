"""Elementwise ops. No instruction carries a fast-math flag, so only `math.fma` is ever fused."""

from math import isnan

from tensmith.compiler.codegen.backends.llvm.function import Function, prints
from tensmith.compiler.codegen.backends.llvm.terms import (
    Term,
    is_index,
    lanes,
    shaped_like,
    spell,
    splat,
)
from tensmith.compiler.codegen.emit.math import ProductErrorOp, ScaleOp
from tensmith.compiler.dialects import arith, math
from tensmith.compiler.ir import DenseElements, Operation, Type, VectorType, types
from tensmith.compiler.targets.llvm import LlvmTarget

_Names = dict[type[Operation], str]

_INDEXING: _Names = {arith.AddIOp: "add", arith.SubIOp: "sub", arith.MulIOp: "mul"}
_BINARY: _Names = {
    **_INDEXING,
    arith.AndIOp: "and",
    arith.OrIOp: "or",
    arith.XOrIOp: "xor",
    arith.ShLIOp: "shl",
    arith.ShRSIOp: "ashr",
    arith.ShRUIOp: "lshr",
    arith.AddFOp: "fadd",
    arith.SubFOp: "fsub",
    arith.MulFOp: "fmul",
    arith.DivFOp: "fdiv",
}
_DIVISIONS = {
    arith.DivSIOp: "sdiv",
    arith.DivUIOp: "udiv",
    arith.RemSIOp: "srem",
    arith.RemUIOp: "urem",
}
_CASTS = {
    arith.ExtSIOp: "sext",
    arith.ExtUIOp: "zext",
    arith.TruncIOp: "trunc",
    arith.SIToFPOp: "sitofp",
    arith.UIToFPOp: "uitofp",
    arith.FPToSIOp: "fptosi",
    arith.FPToUIOp: "fptoui",
    arith.BitcastOp: "bitcast",
}
_ROUNDINGS: _Names = {
    math.CeilOp: "ceil",
    math.FloorOp: "floor",
    math.TruncOp: "trunc",
    math.RoundEvenOp: "roundeven",
}
_INTRINSICS: _Names = {
    **_ROUNDINGS,
    arith.MinSIOp: "smin",
    arith.MaxSIOp: "smax",
    arith.MinUIOp: "umin",
    arith.MaxUIOp: "umax",
    math.AbsFOp: "fabs",
    math.SqrtOp: "sqrt",
    math.CopySignOp: "copysign",
    math.CtPopOp: "ctpop",
}
# These take a flag that would make the lowest integer, or zero, give poison.
_FLAGGED_INTRINSICS: _Names = {math.AbsIOp: "abs", math.CtlzOp: "ctlz", math.CttzOp: "cttz"}
_SCALES: dict[Type, tuple[str, str]] = {
    VectorType((16,), types.f32): ("ps", "i16"),
    VectorType((8,), types.f64): ("pd", "i8"),
}
_ROUNDED: dict[Type, str] = {types.f16: "half", types.bf16: "bfloat", types.f32: "float"}


def is_native(op: Operation, target: LlvmTarget) -> bool:
    """Whether `target` has an instruction for an op that could also be expanded."""
    if type(op) in _ROUNDINGS:
        return target.has_rounding
    if isinstance(op, arith.TruncFOp) and op.rough:
        return target.multiplies_bf16 and op.operand.type == _whole_vector(target)
    if isinstance(op, arith.ExtFOp | arith.TruncFOp):
        ends = {types.element_of(value.type) for value in (op.operand, op.result)}
        return ends == {types.f16, types.f32} and target.has_f16_conversion
    if isinstance(op, ScaleOp):
        return "avx512f" in target.features and op.result.type in _SCALES
    return isinstance(op, ProductErrorOp) and target.has_fma


def _whole_vector(target: LlvmTarget) -> Type:
    return VectorType((target.vector_bytes // types.byte_width(types.f32),), types.f32)


@prints(arith.ConstantOp)
def _constant(f: Function, op: arith.ConstantOp) -> Term:
    value = op.value
    if not isinstance(value, DenseElements):
        return splat(value if isinstance(value, int) else value.value, op.result.type)
    if value.is_splat:
        return splat(value.array.item(0), op.result.type)
    return lanes(value.array, op.result.shaped.element)


@prints(*_BINARY)
def _binary(f: Function, op: arith.BinaryOp, a: Term, b: Term) -> Term:
    flag = " nsw" if type(op) in _INDEXING and is_index(op.result.type) else ""
    return f.binary(_BINARY[type(op)] + flag, a, b)


@prints(*_DIVISIONS)
def _divide(f: Function, op: arith.DivisionOp, a: Term, b: Term) -> Term:
    emit = f.pure if b.number is not None and b.number > 0 else f.pinned
    return emit(a.type, f"{_DIVISIONS[type(op)]} {{0}}, {{1.name}}", a, b)


@prints(arith.NegFOp)
def _negate(f: Function, op: Operation, x: Term) -> Term:
    return f.pure(x.type, "fneg {0}", x)


@prints(*_INTRINSICS)
def _intrinsic(f: Function, op: Operation, *operands: Term) -> Term:
    return f.intrinsic(operands[0].type, _INTRINSICS[type(op)], *operands)


@prints(*_FLAGGED_INTRINSICS)
def _flagged_intrinsic(f: Function, op: Operation, x: Term) -> Term:
    return f.intrinsic(x.type, _FLAGGED_INTRINSICS[type(op)], x, splat(0, types.i1))


@prints(math.FmaOp)
def _fma(f: Function, op: Operation, *operands: Term) -> Term:
    return f.intrinsic(operands[0].type, "fma" if f.target.has_fma else "fmuladd", *operands)


@prints(ProductErrorOp)
def _product_error(f: Function, op: Operation, a: Term, b: Term) -> Term:
    return f.intrinsic(a.type, "fma", a, b, _negate(f, op, f.binary("fmul", a, b)))


@prints(arith.MinimumFOp, arith.MaximumFOp)
def _extremum(f: Function, op: Operation, x: Term, bound: Term) -> Term:
    is_maximum = isinstance(op, arith.MaximumFOp)
    if x.number is not None:
        x, bound = bound, x
    if f.target.has_nan_maximum or bound.number is None or isnan(bound.number):
        return f.intrinsic(x.type, "maximum" if is_maximum else "minimum", x, bound)
    # This is one instruction, and passes a NaN on. Between two zeros it keeps the sign of `x`.
    if "simd128" in f.target.features and op.result.type == _whole_vector(f.target):
        return f.intrinsic(x.type, "wasm.pmax" if is_maximum else "wasm.pmin", x, bound)
    return f.select(_compare_floats(f, op, "ogt" if is_maximum else "olt", bound, x), bound, x)


@prints(arith.MinNumFOp, arith.MaxNumFOp)
def _extreme_number(f: Function, op: Operation, a: Term, b: Term) -> Term:
    is_maximum = isinstance(op, arith.MaxNumFOp)
    if not f.target.blurs_extrema:
        return f.intrinsic(a.type, "maximumnum" if is_maximum else "minimumnum", a, b)
    numbers = (f.select(_compare_floats(f, op, "uno", x, x), y, x) for x, y in ((a, b), (b, a)))
    return f.intrinsic(a.type, "maximum" if is_maximum else "minimum", *numbers)


@prints(ScaleOp)
def _scale(f: Function, op: ScaleOp, x: Term, exponent: Term) -> Term:
    suffix, mask = _SCALES[op.result.type]
    all_lanes, current_rounding = Term(mask, "-1"), splat(4, types.i32)
    name = f"x86.avx512.mask.scalef.{suffix}.512"
    return f.intrinsic(x.type, name, x, exponent, x, all_lanes, current_rounding)


@prints(arith.CmpIOp, arith.CmpFOp)
def _compare(f: Function, op: arith.CompareOp, a: Term, b: Term) -> Term:
    if isinstance(op, arith.CmpFOp):
        return _compare_floats(f, op, op.predicate, a, b)
    return f.pure(spell(op.result.type), f"icmp {op.predicate} {{0}}, {{1.name}}", a, b)


def _compare_floats(f: Function, op: Operation, predicate: str, a: Term, b: Term) -> Term:
    if f.target.blurs_extrema:  # Then LLVM must not see that a select chooses between these two.
        b = f.intrinsic(b.type, "arithmetic.fence", b)
    return f.pure(shaped_like(op.result.type, "i1"), f"fcmp {predicate} {{0}}, {{1.name}}", a, b)


@prints(arith.SelectOp)
def _select(f: Function, op: Operation, *operands: Term) -> Term:
    return f.select(*operands)


@prints(*_CASTS)
def _cast(f: Function, op: arith.CastOp, x: Term) -> Term:
    return f.cast(_CASTS[type(op)], x, spell(op.result.type))


@prints(arith.IndexCastOp, arith.IndexCastUIOp)
def _index_cast(f: Function, op: arith.CastOp, x: Term) -> Term:
    extension = "sext" if isinstance(op, arith.IndexCastOp) else "zext"
    widens = types.bit_width(op.result.type) > types.bit_width(op.operand.type)
    return f.cast(extension if widens else "trunc", x, spell(op.result.type))


@prints(arith.ExtFOp)
def _extend_float(f: Function, op: arith.CastOp, x: Term) -> Term:
    if types.element_of(op.operand.type) == types.f16:
        x = f.cast("bitcast", x, shaped_like(op.operand.type, "half"))
    return f.cast("fpext", x, spell(op.result.type))


@prints(arith.TruncFOp)
def _truncate_float(f: Function, op: arith.CastOp, x: Term) -> Term:
    type = op.result.type
    rounded = shaped_like(type, _ROUNDED[types.element_of(type)])
    return f.cast("bitcast", f.cast("fptrunc", x, rounded), spell(type))
