"""Keeps a device's compiler from algebra that is wrong for NaN, infinities and the sign of zero.

Every module asks for these to be preserved, yet some drivers still turn `x * 0`, `0 / x` and
`x - x` into 0. They cannot, if they do not know what an operand is.
"""

from math import copysign, inf

from tensmith.compiler.codegen.emit.math.lanes import splat_number
from tensmith.compiler.dialects import arith, gpu, math, memref, vector
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Builder, Operation, Use, Value

_LOADS = (memref.LoadOp, vector.LoadOp, gpu.OpaqueOp, gpu.MatrixSplitOp)
_PRODUCTS = (arith.MulFOp, arith.DivFOp, math.FmaOp)
_SUMS = (arith.AddFOp, arith.SubFOp)
_CANCELLING = (arith.SubFOp, arith.DivFOp)
_SHIFTS = (arith.ShLIOp, arith.ShRSIOp, arith.ShRUIOp)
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
        if _is_unknown(op, unknown):
            unknown.update(op.results)


def _is_unknown(op: Operation, unknown: set[Value]) -> bool:
    if isinstance(op, _MOVES):
        return unknown.issuperset(op.operands[isinstance(op, arith.SelectOp) :])
    if isinstance(op, arith.IntegerBinaryOp):  # as when weights are decoded
        return op.lhs in unknown and (isinstance(op, _SHIFTS) or bool(_number(op.uses[1])))
    is_computed = isinstance(op, arith.ElementwiseOp) and not isinstance(op, arith.CompareOp)
    return isinstance(op, _LOADS) or (is_computed and not unknown.isdisjoint(op.operands))


def _invites_folding(use: Use, unknown: set[Value]) -> bool:
    op, number = use.op, _number(use)
    if number is not None:
        is_neutral = isinstance(op, arith.AddFOp) and number == 0 and copysign(1, number) < 0
        return not (0 < abs(number) < inf or is_neutral)
    may_cancel = isinstance(op, _CANCELLING) and use.index == 1
    return may_cancel or (isinstance(op, _PRODUCTS) and use.value not in unknown)


def _number(use: Use) -> float | None:
    return splat_number(Scalar(Builder.before(use.op), use.value))
