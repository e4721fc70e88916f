"""Control flow beyond `for`, `if` and `while`, and index arithmetic written as affine maps."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import affine, arith, scf, tensor
from tensmith.compiler.dialects.idioms import as_value
from tensmith.compiler.dialects.indices import emit_index
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Block, Builder, TensorType, Type, Value, types
from tensmith.compiler.rewriting.rules import Rules

RULES = Rules()


@RULES.on(affine.MapOp)
def affine_map(op: affine.MapOp, builder: Builder, shapes: Shapes) -> Value:
    lookup = op.variables.__getitem__
    results = [Scalar(builder, emit_index(builder, result, lookup)) for result in op.map.results]
    return reduce(Scalar.maximum if isinstance(op, affine.MaxOp) else Scalar.minimum, results).value


@RULES.on(scf.ExecuteRegionOp)
def plain_region(op: scf.ExecuteRegionOp, builder: Builder, shapes: Shapes) -> list[Value] | None:
    return builder.inline(op.body, ()) if len(op.regions[0].blocks) == 1 else None


@RULES.on(scf.IndexSwitchOp)
def switch(op: scf.IndexSwitchOp, builder: Builder, shapes: Shapes) -> list[Value]:
    """A binary search, so that many cases do not nest deeply."""
    default, *bodies = (region.blocks[0] for region in op.regions)
    selector = Scalar(builder, op.selector)

    def choose(condition: Scalar, *sides: Callable[[], list[Value]]) -> list[Value]:
        return branch(builder, condition.value, [result.type for result in op.results], *sides)

    def search(cases: list[tuple[int, Block]]) -> list[Value]:
        if len(cases) == 1:
            return builder.inline(cases[0][1], ())
        low, high = cases[: len(cases) // 2], cases[len(cases) // 2 :]
        return choose(selector < high[0][0], lambda: search(low), lambda: search(high))

    if not bodies:
        return builder.inline(default, ())
    cases = sorted(zip(op.cases, bodies, strict=True), key=lambda case: case[0])
    is_listed = reduce(Scalar.__or__, map(selector.equals, op.cases))
    return choose(is_listed, lambda: search(cases), lambda: builder.inline(default, ()))


@RULES.on(arith.SelectOp)
def choice_of_tensors(op: arith.SelectOp, builder: Builder, shapes: Shapes) -> list[Value] | None:
    if op.condition.type != types.i1 or not isinstance(op.result.type, TensorType):
        return None
    sides = (lambda: [op.if_true]), (lambda: [op.if_false])
    return branch(builder, op.condition, [op.result.type], *sides)


@RULES.on(scf.ForallOp)
def forall(op: scf.ForallOp, builder: Builder, shapes: Shapes) -> list[Value]:
    """The iterations run in order; each one's kernels are parallel in themselves."""
    bounds = [
        [as_value(builder, n) for n in axis]
        for axis in zip(op.lower, op.upper, op.steps, strict=True)
    ]

    def iteration(point: list[Value], shared: list[Value]) -> list[Value]:
        copies: dict[Any, Any] = dict(zip(op.body.arguments, [*point, *shared], strict=True))
        for nested in op.body.ops[:-1]:
            builder.insert(nested.clone(copies))
        updated = dict(zip(shared, shared, strict=True))
        for original in op.body.terminator.find(tensor.ParallelInsertSliceOp):
            part = original.clone(copies)
            window = part.offsets, part.sizes, part.strides
            insertion = tensor.InsertSliceOp(part.source, updated[part.dest], *window)
            updated[part.dest] = builder.emit(insertion)
            part.erase()
        return list(updated.values())

    return loop_nest(builder, bounds, op.outputs, iteration)


def branch(
    builder: Builder, condition: Value, results: Sequence[Type], *sides: Callable[[], list[Value]]
) -> list[Value]:
    op = builder.insert(scf.IfOp(condition, results))
    for region, side in zip(op.regions, sides, strict=True):
        with builder.inside(region.blocks[0]):
            builder.insert(scf.YieldOp(side()))
    return op.results


def loop_nest(
    builder: Builder,
    bounds: Sequence[Sequence[Value]],
    inits: list[Value],
    iteration: Callable[[list[Value], list[Value]], list[Value]],
    outer: Sequence[Value] = (),
) -> list[Value]:
    """A loop for each lower bound, upper bound and step. `iteration` updates what is carried."""
    if not bounds:
        return iteration(list(outer), inits)
    lower, upper, step = bounds[0]
    loop = builder.insert(scf.ForOp(lower, upper, step, inits))
    with builder.inside(loop.body) as (position, *carried):
        inner = loop_nest(builder, bounds[1:], carried, iteration, [*outer, position])
        builder.insert(scf.YieldOp(inner))
    return loop.results
