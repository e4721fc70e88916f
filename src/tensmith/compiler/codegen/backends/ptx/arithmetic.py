"""What a GPU has instructions for. None of them flushes to zero, or rounds otherwise than a CPU."""

from tensmith.compiler.codegen.backends.llvm.terms import Term, spell, splat
from tensmith.compiler.codegen.backends.llvm.vectors import repeat
from tensmith.compiler.codegen.backends.ptx.function import GpuFunction, prints
from tensmith.compiler.codegen.emit.math import ProductErrorOp
from tensmith.compiler.dialects import arith, gpu, math
from tensmith.compiler.ir import IntegerType, Operation, types
from tensmith.compiler.targets.gpu import GpuTarget

_NATIVE = (math.CeilOp, math.FloorOp, math.TruncOp, math.RoundEvenOp, ProductErrorOp)


def is_native(op: Operation, device: GpuTarget) -> bool:
    """Of an op that could also be expanded."""
    if isinstance(op, arith.ExtFOp | arith.TruncFOp):
        ends = tuple(types.element_of(value.type) for value in (op.operand, op.result))
        rounds_to_bf16 = ends == (types.f32, types.bf16) and device.capability >= 80
        return rounds_to_bf16 or set(ends) == {types.f16, types.f32}
    return op.rough if isinstance(op, math.Exp2Op) else isinstance(op, _NATIVE)


@prints(math.Exp2Op)
def _rough_power(f: GpuFunction, op: Operation, x: Term) -> Term:
    return f.pure("float", "call float @llvm.nvvm.ex2.approx.ftz.f({0})", x)


@prints(math.AbsFOp)
def _magnitude(f: GpuFunction, op: Operation, x: Term) -> Term:
    """NVIDIA's compiler takes `abs(x) >= 0` for true even if `x` is NaN, so it must not see one."""
    width = types.bit_width(op.result.type)
    word, bits = IntegerType(width), types.like(op.result.type, IntegerType(width))
    zero = f.cast("zext", Term("i32", "%zero"), spell(word))
    mask = f.binary("xor", zero, splat(2 ** (width - 1) - 1, word))
    mask = mask if bits == word else repeat(f, mask, bits)
    return f.cast("bitcast", f.binary("and", f.cast("bitcast", x, spell(bits)), mask), x.type)


@prints(arith.SIToFPOp, arith.UIToFPOp)
def _to_float(f: GpuFunction, op: Operation, x: Term) -> Term:
    """Converting a byte is 8 times slower than a sum, so it goes into a float's last digits."""
    is_signed, type = isinstance(op, arith.SIToFPOp), op.result.type
    if types.element_of(type) != types.f32 or types.bit_width(op.operands[0].type) > 16:
        return f.cast("sitofp" if is_signed else "uitofp", x, spell(type))
    words, base = types.like(type, types.i32), splat(1.5 * 2**23, type)
    wide = f.cast("sext" if is_signed else "zext", x, spell(words))
    bits = f.binary("add", wide, f.cast("bitcast", base, wide.type))
    return f.binary("fsub", f.cast("bitcast", bits, base.type), base)


@prints(gpu.PackOp)
def _pack(f: GpuFunction, op: Operation, *elements: Term) -> Term:
    return pack(f, spell(op.result.type), elements)


def pack(f: GpuFunction, type: str, elements: tuple[Term, ...] | list[Term]) -> Term:
    vector = Term(type, "poison")
    for n, element in enumerate(elements):
        vector = f.pure(type, f"insertelement {{0}}, {{1}}, i32 {n}", vector, element)
    return vector
