"""Keeps a device's compiler from algebra that is wrong for NaN, infinities and the sign of zero.

Every module asks for these to be preserved, yet some drivers still turn `x * 0`, `0 / x` and
`x - x` into 0. They cannot, if they do not know what an operand is.
"""

from math import copysign, inf

from tensmith.compiler.codegen.math.lanes import splat_number
from tensmith.compiler.dialects import arith, gpu, math, memref, vector
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Builder, FloatType, Operation, Use, Value, types

_LOADS = (memref.LoadOp, vector.LoadOp, gpu.OpaqueOp)
_PRODUCTS = (arith.MulFOp, arith.DivFOp, math.FmaOp)
_SUMS = (arith.AddFOp, arith.SubFOp)
_CANCELLING = (arith.SubFOp, arith.DivFOp)
_MOVES = (arith.SelectOp, gpu.PackOp, vector.BroadcastOp, vector.ExtractOp, vector.ShuffleOp)


def hide_operands(kernel: Operation) -> None:
    """Each costs one instruction on integers. The factors of a matmul, being loaded, need none."""
    unknown: set[Value] = set()  # No folding or unrolling can make a constant of these.
    for op in list(kernel.walk()):
        if isinstance(op, (*_PRODUCTS, *_SUMS)):
            for use in op.uses[:2]:
                if _invites_folding(use, unknown):
                    use.set(Builder.before(op).emit(gpu.OpaqueOp(use.value)))
                    unknown.add(use.value)
        floats = [x in unknown for x in op.operands if _is_float(x)]
        is_computed = isinstance(op, arith.ElementwiseOp) and any(floats)
        if all(floats) if isinstance(op, _MOVES) else is_computed or isinstance(op, _LOADS):
            unknown.update(filter(_is_float, op.results))


def _invites_folding(use: Use, unknown: set[Value]) -> bool:
    op, number = use.op, splat_number(Scalar(Builder.before(use.op), use.value))
    if number is not None:
        is_neutral = isinstance(op, arith.AddFOp) and number == 0 and copysign(1, number) < 0
        return not (0 < abs(number) < inf or is_neutral)
    may_cancel = isinstance(op, _CANCELLING) and use.index == 1
    return may_cancel or (isinstance(op, _PRODUCTS) and use.value not in unknown)


def _is_float(value: Value) -> bool:
    return isinstance(types.element_of(value.type), FloatType)
