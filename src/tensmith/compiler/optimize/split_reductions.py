"""Splits a long reduction with few results in two, so that all cores can share the first part."""

from dataclasses import dataclass

from tensmith.compiler.dialects import arith, linalg
from tensmith.compiler.ir import AffineMap, Builder, Operation, Pass, expr
from tensmith.compiler.ir.attributes import dim
from tensmith.compiler.optimize import permuting
from tensmith.compiler.optimize.combiners import Combiner, combiner_of
from tensmith.compiler.optimize.contraction import match_contraction
from tensmith.compiler.optimize.shapes import Shapes

_FEW_RESULTS = 4
_MANY_STEPS = 1 << 15
_LEAST_STEPS_IN_A_PART = 128


@dataclass(frozen=True)
class SplitReductions(Pass, name="split-reductions"):
    def run(self, module: Operation) -> None:
        shapes = Shapes(module)
        for op in module.find(linalg.GenericOp):
            combiner = combiner_of(op) if op.reduction_dims else None
            if combiner and not match_contraction(op, shapes) and (loops := _outer(op, shapes)):
                _split(op, loops, combiner, shapes)


def _outer(op: linalg.GenericOp, shapes: Shapes) -> tuple[int, ...]:
    """The reduction loops that are better run in parallel."""
    extents, loops = shapes.loops(op), op.reduction_dims
    steps = [expr.estimate(expr.product(extents[d] for d in loops[n:])) for n in range(len(loops))]
    if (
        expr.estimate(expr.product(shapes.of(op.result)), 1) > _FEW_RESULTS
        or steps[0] < _MANY_STEPS
    ):
        return ()
    cut = max(n for n, count in enumerate(steps) if count >= _LEAST_STEPS_IN_A_PART)
    return loops[:cut] if steps[cut] < steps[0] else ()


def _split(
    op: linalg.GenericOp, loops: tuple[int, ...], combiner: Combiner, shapes: Shapes
) -> None:
    builder, [initial], kept = Builder.before(op), op.outputs, op.maps[-1]
    shape = (*shapes.of(op.result), *(shapes.loops(op)[loop] for loop in loops))
    neutral = arith.constant(builder, combiner.neutral, combiner.element)
    start = builder.emit(linalg.FillOp(neutral, permuting.empty(builder, shapes, shape, initial)))
    maps = [*op.maps[:-1], AffineMap(kept.dims, (*kept.results, *map(dim, loops)))]
    parts = linalg.GenericOp(op.inputs, [start], maps, op.reduction_dims[len(loops) :])
    with builder.inside(parts.body) as elements:
        builder.insert(linalg.YieldOp(builder.inline(op.body, elements)))
    builder.insert(parts)

    rank = initial.shaped.rank
    whole = linalg.generic(
        builder,
        parts.results,
        [initial],
        [AffineMap.identity(len(shape)), AffineMap.select(len(shape), range(rank))],
        lambda part, total: combiner.combine(builder, total, part),
        range(rank, len(shape)),
    )
    op.replace_with(whole.results)
