"""Makes one dispatch of small neighbours that do not depend on each other.

A launch takes longer than their work, such as a decode step's rotations and its append to a cache.
"""

import math
from dataclasses import dataclass
from typing import Any

from tensmith.compiler import ir
from tensmith.compiler.analysis import access
from tensmith.compiler.analysis.combiners import has_control_flow
from tensmith.compiler.dialects import cf, linalg, memref, tensor, tsm
from tensmith.compiler.host.hazards import Accesses
from tensmith.compiler.host.views import base_of

_MOST_ELEMENTS = 1 << 14
_MOST_OPERANDS = 16
_PLAIN = linalg.GenericOp | linalg.FillOp | tensor.EmptyOp | tsm.YieldOp
_HARMLESS = cf.AssertOp | memref.AllocLike | memref.GetGlobalOp


@dataclass(frozen=True)
class BundleDispatches(ir.Pass, name="bundle-dispatches"):
    needs = ("hal-flatten-buffers",)

    def run(self, module: ir.Operation) -> ir.Statistics:
        count = 0
        for op in filter(_is_small, module.find(tsm.DispatchOp)):
            before = op.previous
            while before and not before.regions and (before.pure or isinstance(before, _HARMLESS)):
                before = before.previous
            if isinstance(before, tsm.DispatchOp) and _is_small(before) and _can_share(before, op):
                _bundle(before, op)
                count += 1
        return ir.Statistics({"num-bundled": count})


def _is_small(dispatch: tsm.DispatchOp) -> bool:
    """One that could fail stays alone, so that the host can look before the state is written."""
    results = dispatch.body.terminator.operands
    shapes = [result.shaped.shape for result in results]
    if any(ir.DYNAMIC in shape or math.prod(shape) > _MOST_ELEMENTS for shape in shapes):
        return False
    may_fail = (isinstance(op, tensor.ExtractOp | cf.AssertOp) for op in dispatch.walk())
    if has_control_flow(dispatch) or any(may_fail):
        return False
    return all(map(_works_by_elements, dispatch.body))


def _works_by_elements(op: ir.Operation) -> bool:
    if len(op.results) > 1 or access.is_reduction(op) or access.unrolling(op):
        return False
    return isinstance(op, _PLAIN) or access.is_view(op) or not op.operands


def _can_share(first: tsm.DispatchOp, second: tsm.DispatchOp) -> bool:
    def touched(op: tsm.DispatchOp) -> list[tuple[ir.Value, bool]]:
        buffers = (use for use in op.uses if isinstance(use.value.type, ir.MemRefType))
        return [(base_of(use.value), use.index >= len(op.inputs)) for use in buffers]

    accesses = Accesses()
    for buffer, writes in touched(first):
        accesses.note(buffer, writes)
    is_short = len(first.uses) + len(second.uses) <= _MOST_OPERANDS
    return is_short and not any(accesses.conflict_with(*each) for each in touched(second))


def _bundle(*pair: tsm.DispatchOp) -> None:
    inputs = [use for op in pair for use in op.uses[: len(op.inputs)]]
    outputs = [use for op in pair for use in op.uses[len(op.inputs) :]]
    builder, uses = ir.Builder.before(pair[-1]), [*inputs, *outputs]
    both = builder.insert(tsm.DispatchOp([x.value for x in inputs], [x.value for x in outputs]))
    copies: dict[Any, Any] = {}
    for use, argument in zip(uses, both.body.arguments, strict=True):
        old = use.op.body.arguments[use.index]
        copies[old], argument.type = argument, old.type
    updated = {op.uses[number] for op in pair for number in op.updated}
    both.updated = tuple(n for n, use in enumerate(uses) if use in updated)
    with builder.inside(both.body):
        for op in (op for dispatch in pair for op in dispatch.body.ops[:-1]):
            builder.insert(op.clone(copies))
        builder.insert(tsm.YieldOp([copies[x] for op in pair for x in op.body.terminator.operands]))
    for dispatch in pair:
        dispatch.erase()
