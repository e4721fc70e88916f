"""Reductions of a vector of floats, as a tree of shuffles."""

from functools import reduce

from tensmith.compiler.codegen.emit.math.tables import Rewrites
from tensmith.compiler.dialects import arith, vector
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Builder

_COMBINERS: dict[str | None, type[arith.FloatBinaryOp]] = {
    "add": arith.AddFOp,
    "mul": arith.MulFOp,
    "minimumf": arith.MinimumFOp,
    "maximumf": arith.MaximumFOp,
    "minnumf": arith.MinNumFOp,
    "maxnumf": arith.MaxNumFOp,
}


def _reduce(op: vector.ReductionOp, builder: Builder) -> Scalar | None:
    if not Scalar(builder, op.source).is_float:
        return None
    combiner, lanes, left_over = _COMBINERS[op.kind.body], op.source, []
    while True:
        half, is_odd = divmod(lanes.shaped.size, 2)
        if is_odd:
            left_over.append(builder.emit(vector.ExtractOp(lanes, 2 * half)))
        if not half:
            return Scalar(builder, reduce(lambda a, b: builder.emit(combiner(a, b)), left_over))
        low, high = (vector.ShuffleOp(lanes, lanes, range(n, n + half)) for n in (0, half))
        lanes = builder.emit(combiner(builder.emit(low), builder.emit(high)))


EXPANSIONS: Rewrites = {vector.ReductionOp: _reduce}
