"""Turns the decisions into copies on tensors, after which every operand is in place."""

from collections.abc import Iterable

from tensmith.compiler.bufferize.analysis import Analysis
from tensmith.compiler.bufferize.facts import Facts
from tensmith.compiler.bufferize.interface import layer_of
from tensmith.compiler.dialects.bufferization import COPY_REASON, AllocTensorOp
from tensmith.compiler.ir import UNIT, Builder, Use, Value

SHAPE_ONLY = "tensmith.shape_only"
"""Marks an `alloc_tensor` that takes sizes and memory space from its `copy`, but no contents."""


def insert_needed_copies(analysis: Analysis) -> None:
    facts = analysis.facts
    forced = [copy for model in facts.models.values() for copy in model.forced_copies(analysis)]
    reasons = {use: hazard.explain(facts) for use, hazard in analysis.hazards.items()}
    _separate(facts, reasons)
    for use, reason in forced:
        if use not in reasons:
            use.set(_copy(Builder.before(use.op), use.value, reason))


def copy_before_each_write(facts: Facts) -> None:
    writes = (use for use in facts.uses if not facts.models[use.op].must_be_in_place(use))
    reason = "{} writes to this buffer, and the analysis is off"
    _separate(
        facts, {use: reason.format(layer_of(use.op)) for use in writes if use in facts.writes}
    )


def _separate(facts: Facts, reasons: dict[Use, str]) -> None:
    """Gives each of these operands a buffer of its own."""
    uses = [use for use in facts.uses if use in reasons and facts.is_known(use.op)]
    # Asked up front, since the facts know nothing of the copies that are about to appear.
    plans = [
        (use, *facts.models[use.op].uses_to_redirect(use), _keeps_contents(facts, use))
        for use in uses
    ]
    for use, anchor, redirected, keeps_contents in plans:
        reason = reasons[use] if keeps_contents else None
        if view := _only_view(facts, use):  # often much smaller than the operand
            _redirect(list(view.uses), _copy(Builder.after(use.op), view, reason))
        elif redirected:
            _redirect(redirected, _copy(Builder.before(anchor), redirected[0].value, reason))


def _keeps_contents(facts: Facts, use: Use) -> bool:
    _, redirected = facts.models[use.op].uses_to_redirect(use)
    return bool(facts.definitions(use.value)) and any(map(facts.needs_contents, redirected))


def _only_view(facts: Facts, use: Use) -> Value | None:
    """The result of an op that makes one view of one operand."""
    if use in facts.writes or len(facts.aliases[use]) != 1:
        return None
    view = facts.aliases[use][0].value
    return view if view.op is use.op and len(facts.sources(view)) == 1 else None


def _redirect(uses: Iterable[Use], value: Value) -> None:
    for use in uses:
        use.set(value)


def _copy(builder: Builder, tensor: Value, reason: str | None) -> Value:
    """A new buffer like that of `tensor`, with its contents if there is a reason to copy them."""
    op = AllocTensorOp(tensor.type, copy=tensor)
    op.attributes |= {COPY_REASON: reason} if reason else {SHAPE_ONLY: UNIT}
    return builder.emit(op)
