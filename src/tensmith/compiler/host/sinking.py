"""Moves shape arithmetic into memoized regions, where it runs once for each shape."""

from dataclasses import dataclass

from tensmith.compiler.analysis.flow import Receiver
from tensmith.compiler.dialects import arith, cf, hal, hal_commands
from tensmith.compiler.ir import Builder, Operation, Pass, Value


@dataclass(frozen=True)
class SinkIntoMemoizeRegions(Pass, name="hal-sink-into-memoize-regions"):
    """Takes in the arithmetic that a region needs, and all else that follows from the same values.

    That includes assertions, and the sizes of the arena and the outputs, which the region returns.
    """

    def run(self, module: Operation) -> None:
        for memoize in module.find(hal.MemoizeOp):
            if len(memoize.regions[0].blocks) == 1:
                _sink(memoize)


def _sink(memoize: hal.MemoizeOp) -> None:
    movable = _movable_before(memoize)
    known, needed = set(memoize.captures()), set()
    for op in reversed(movable):
        if _is_arithmetic(op) and not known.isdisjoint(op.results):
            needed.add(op)
            known.update(op.operands)
    inside, after = Builder.at_start(memoize.body), Builder.after(memoize)
    sunk, takes_assertions = [], True
    for op in movable:
        varying = [value for value in op.operands if not isinstance(value.op, arith.ConstantOp)]
        # Without a varying operand it would run, and perhaps fail, at load.
        follows = varying and known.issuperset(varying)
        is_assertion = isinstance(op, cf.AssertOp)
        if op in needed or (follows and (takes_assertions if is_assertion else _is_arithmetic(op))):
            sunk.append(inside.insert(op))
            known.update(op.results)
        else:
            after.insert(op)
            takes_assertions &= not is_assertion  # The first one to fail says what is wrong.
    for value in (result for op in sunk for result in op.results):
        _export(memoize, value)


def _movable_before(memoize: hal.MemoizeOp) -> list[Operation]:
    """The ops since the last submission that can be delayed until `memoize`, in order."""
    movable: list[Operation] = []
    pinned = {*memoize.operands, *(v for v in memoize.captures() if v.type == hal.BUFFER)}
    guards_something = False
    op = memoize.previous
    while op and not op.regions and not isinstance(op, hal_commands.ExecuteOp):
        is_free_assertion = isinstance(op, cf.AssertOp) and not guards_something
        can_wait = _is_arithmetic(op) or isinstance(op, hal_commands.AllocateLike)
        if is_free_assertion or (can_wait and pinned.isdisjoint(op.results)):
            movable.append(op)
        else:
            pinned.update(op.operands)
            guards_something |= not op.pure or isinstance(op, arith.DivisionOp)
        op = op.previous
    return movable[::-1]


def _is_arithmetic(op: Operation) -> bool:
    return isinstance(op, arith.ElementwiseOp) and op.result.type != hal.BUFFER


def _export(memoize: hal.MemoizeOp, value: Value) -> None:
    outside = [use for use in value.uses if memoize not in use.op.ancestors()]
    if outside:
        end = memoize.body.terminator
        end.set_operands([*end.operands, value])
        result = Receiver(memoize).append(value.type)
        for use in outside:
            use.set(result)
