"""Ops that move values between lanes."""

from tensmith.compiler.codegen.backends.llvm.function import Function, prints
from tensmith.compiler.codegen.backends.llvm.terms import Term, shaped_like, spell, splat
from tensmith.compiler.dialects import vector
from tensmith.compiler.ir import Type, VectorType

# Reductions of floats have been expanded into shuffles.
_REDUCTIONS = {
    **{kind: kind for kind in ("add", "mul", "and", "or", "xor")},
    "minsi": "smin",
    "maxsi": "smax",
    "minui": "umin",
    "maxui": "umax",
}


@prints(vector.BroadcastOp)
def _broadcast(f: Function, op: vector.BroadcastOp, x: Term) -> Term:
    type = op.result.shaped
    if x.number is not None:
        return splat(x.number, type)
    if op.source.type == type:
        return x
    if isinstance(op.source.type, VectorType):
        x = f.pure(spell(type.element), "extractelement {0}, i64 0", x)
    return repeat(f, x, type)


def repeat(f: Function, scalar: Term, type: Type) -> Term:
    x = f.pure(spell(type), f"insertelement {spell(type)} poison, {{0}}, i64 0", scalar)
    zeros = Term(shaped_like(type, "i32"), "zeroinitializer")
    return f.pure(spell(type), "shufflevector {0}, {0.type} poison, {1}", x, zeros)


@prints(vector.BitCastOp)
def _bitcast(f: Function, op: vector.BitCastOp, x: Term) -> Term:
    return f.cast("bitcast", x, spell(op.result.type))


@prints(vector.ExtractOp)
def _extract(f: Function, op: vector.ExtractOp, x: Term) -> Term:
    [lane] = op.static_position
    return f.pure(spell(op.result.type), f"extractelement {{0}}, i64 {lane}", x)


@prints(vector.ShuffleOp)
def _shuffle(f: Function, op: vector.ShuffleOp, first: Term, second: Term) -> Term:
    element, sizes = op.result.shaped.element, [value.shaped.size for value in op.operands]
    size = max(sizes)
    if sizes[0] != sizes[1]:  # LLVM wants operands of one type
        first, second = (
            _pick(f, x, x, [lane % length for lane in range(size)], element)
            for x, length in zip((first, second), sizes, strict=True)
        )
    mask = [lane if lane < sizes[0] else lane - sizes[0] + size for lane in op.mask]
    return _pick(f, first, second, mask, element)


def _pick(f: Function, first: Term, second: Term, mask: list[int], element: Type) -> Term:
    picks = f"<{len(mask)} x i32> <{', '.join(f'i32 {lane}' for lane in mask)}>"
    type = spell(VectorType((len(mask),), element))
    return f.pure(type, f"shufflevector {{0}}, {{1}}, {picks}", first, second)


@prints(vector.ReductionOp)
def _reduce(f: Function, op: vector.ReductionOp, x: Term) -> Term:
    return f.intrinsic(spell(op.result.type), f"vector.reduce.{_REDUCTIONS[str(op.kind.body)]}", x)
