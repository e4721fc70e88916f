"""Rules for branches, loops and assertions."""

from collections.abc import Sequence

from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import arith, cf, scf
from tensmith.compiler.ir import Block, Builder, Operation, Value
from tensmith.compiler.rewriting.rules import Rules

RULES = Rules()


def _drop_yielded(block: Block, gone: Sequence[int]) -> None:
    yielded = block.terminator.operands
    block.terminator.set_operands([value for n, value in enumerate(yielded) if n not in gone])


def _without_results(
    op: Operation, builder: Builder, operands: Sequence[Value], stand_ins: dict[int, Value]
) -> list[Value]:
    """Remakes `op` with fewer results, and gives what stands for each of the old ones."""
    kept = [result.type for result in op.results if result.index not in stand_ins]
    regions = [region.take() for region in op.regions]
    results = iter(builder.insert(op.create(operands, kept, op.attributes, regions)).results)
    return [stand_ins.get(n) or next(results) for n in range(len(op.results))]


@RULES.on(cf.AssertOp)
def holds(op: cf.AssertOp, builder: Builder, shapes: Shapes) -> list[Value] | None:
    return [] if arith.constant_int(op.condition) else None


@RULES.on(scf.IfOp)
def known_branch(op: scf.IfOp, builder: Builder, shapes: Shapes) -> list[Value] | None:
    condition = arith.constant_int(op.condition)
    if condition is None:
        return None
    block = op.body if condition else op.else_body
    return builder.inline(block, ()) if block else []


@RULES.on(scf.IfOp)
def needless_results(op: scf.IfOp, builder: Builder, shapes: Shapes) -> list[Value] | None:
    """Drops the results that are unused, or the same on both sides."""
    if op.else_body is None:
        return None
    sides = zip(
        op.results, op.body.terminator.operands, op.else_body.terminator.operands, strict=True
    )
    stand_ins = {result.index: a for result, a, b in sides if a is b or not result.uses}
    if not stand_ins:
        return None
    for block in (op.body, op.else_body):
        _drop_yielded(block, list(stand_ins))
    return _without_results(op, builder, op.operands, stand_ins)


@RULES.on(scf.ForOp)
def short_loop(op: scf.ForOp, builder: Builder, shapes: Shapes) -> list[Value] | None:
    lower, upper, step = map(arith.constant_int, (op.lower, op.upper, op.step))
    if lower is None or upper is None or step is None or step <= 0 or upper - lower > step:
        return None
    return op.inits if upper <= lower else builder.inline(op.body, [op.lower, *op.inits])


@RULES.on(scf.ForOp)
def needless_carry(op: scf.ForOp, builder: Builder, shapes: Shapes) -> list[Value] | None:
    """Stops carrying what never changes, and what nothing looks at."""
    slots = zip(op.inits, op.carried, op.body.terminator.operands, op.results, strict=True)
    stand_ins = {
        result.index: init
        for init, carried, yielded, result in slots
        if yielded in (init, carried) or not (carried.uses or result.uses)
    }
    if not stand_ins:
        return None
    _drop_yielded(op.body, list(stand_ins))
    for n in sorted(stand_ins, reverse=True):
        op.carried[n].replace_with(stand_ins[n])
        op.body.erase_argument(op.carried[n])
    inits = [init for n, init in enumerate(op.inits) if n not in stand_ins]
    return _without_results(op, builder, [op.lower, op.upper, op.step, *inits], stand_ins)
