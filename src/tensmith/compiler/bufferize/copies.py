"""Turns the decisions into copies on tensors, after which every operand is in place."""

from collections.abc import Iterable
from typing import NamedTuple

from tensmith.compiler.bufferize.analysis import Analysis
from tensmith.compiler.bufferize.facts import Facts
from tensmith.compiler.bufferize.interface import layer_of, owner_of
from tensmith.compiler.dialects.bufferization import (
    AllocTensorOp,
    MaterializeInDestinationOp,
)
from tensmith.compiler.ir import Builder, Use, Value
from tensmith.compiler.ir.types import is_unranked


class _Copy(NamedTuple):
    use: Use
    reason: str | None  # None where nobody would read the contents
    view: Value | None = None  # a result to copy instead of the operand
    into: Value | None = None  # a free buffer to use instead of a new one


def insert_needed_copies(analysis: Analysis) -> None:
    facts = analysis.facts
    copies = {
        use: _separate(facts, use, hazard.explain(facts))
        for use, hazard in analysis.hazards.items()
        if facts.is_known(use.op)
    }
    for model in facts.models.values():
        for use, reason, into in model.forced_copies(analysis):
            targets = facts.models[use.op].targets(use)
            is_read = not targets or any(map(facts.is_read, targets))
            matters = is_read and facts.definitions(use.value)
            copies[use] = _Copy(use, reason if matters else None, into=into)
    _insert(facts, [copies[use] for use in facts.uses if use in copies])


def copy_before_each_write(facts: Facts) -> None:
    copies = [
        _separate(facts, use, f"the analysis is off, so {layer_of(use.op)} works on a copy")
        for use in facts.uses
        if facts.is_known(use.op) and facts.models[use.op].is_copied_without_analysis(use)
    ]
    _insert(facts, copies)


def _separate(facts: Facts, use: Use, reason: str) -> _Copy:
    """How to keep the op, and all that comes of it, off the operand's buffer."""
    if view := _only_view(facts, use):  # often much smaller than the operand
        return _Copy(use, reason if facts.definitions(view) and facts.is_read(view) else None, view)
    matters = facts.definitions(use.value) and facts.needs_contents(use)
    return _Copy(use, reason if matters else None)


def _only_view(facts: Facts, use: Use) -> Value | None:
    """The result of an op that makes one view of one operand."""
    if use in facts.writes or len(facts.aliases[use]) != 1:
        return None
    view = facts.aliases[use][0].value
    return view if view.op is use.op and len(facts.sources(view)) == 1 else None


def _insert(facts: Facts, copies: Iterable[_Copy]) -> None:
    for use, reason, view, into in copies:
        if view:
            users = list(view.uses)
            copy = _make(Builder.after(use.op), view, reason, into)
        else:
            users = [use]
            copy = _make(facts.models[use.op].builder_in_front(), use.value, reason, into)
        for user in users:
            user.set(copy)


def _make(builder: Builder, tensor: Value, reason: str | None, into: Value | None) -> Value:
    if is_unranked(tensor.type):
        raise owner_of(tensor).error("gives a tensor that must be copied, but has no known rank")
    if into is None:
        allocation = builder.insert(AllocTensorOp(tensor.type, copy=tensor))
        allocation.copy_reason, allocation.shape_only = reason, not reason
        return allocation.result
    if reason is None:
        return into
    copy = MaterializeInDestinationOp([tensor, into], [into.type])
    copy.copy_reason = reason
    return builder.emit(copy)
