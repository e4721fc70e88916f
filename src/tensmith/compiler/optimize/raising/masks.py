"""What happens to attention scores before the softmax, restated as one scale and one added mask."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tensmith.compiler.dialects import arith, linalg, tsm
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Builder, Type, Value
from tensmith.compiler.optimize.access import Element
from tensmith.compiler.optimize.raising.terms import Term

_ABSORBING = tsm.AttentionOp.ABSORBING
_FAR_BELOW_SCORES = -1e8


@dataclass(frozen=True)
class Scale:
    factor: float


@dataclass(frozen=True)
class Add:
    term: Term
    negated: bool = False


@dataclass(frozen=True)
class Replace:
    """Where the condition is `when`, the score becomes `fill`."""

    term: Term
    when: bool
    fill: float


Step = Scale | Add | Replace


def as_additive(steps: Sequence[Step]) -> list[Step] | None:
    """Steps that make the mask out of zero, if adding that mask has the effect of `steps`.

    Replacing a score is adding a number that absorbs it. A fill such as -1e9 absorbs nothing, but
    where it is the only mask, any lower one gives the same weights.
    """
    masks = [step for step in steps if not isinstance(step, Scale)]
    if not all(_is_copyable(step.term) for step in masks):
        return None
    weak = [step for step in _with_scaled_fills(steps) if not step.fill <= _ABSORBING]
    if not weak:
        return list(steps) if masks else []
    if len(masks) > 1 or not weak[0].fill <= _FAR_BELOW_SCORES:
        return None
    return [replace(weak[0], fill=_ABSORBING)]


def _with_scaled_fills(steps: Sequence[Step]) -> Iterator[Replace]:
    """The replacements, each with the fill that the scales after it leave."""
    for number, step in enumerate(steps):
        if isinstance(step, Replace):
            factors = (later.factor for later in steps[number:] if isinstance(later, Scale))
            yield replace(step, fill=step.fill * math.prod(factors))


def elements_read(steps: Sequence[Step]) -> list[Element]:
    terms = (step.term for step in steps if not isinstance(step, Scale))
    reads = (part.read() for term in terms for part in _parts(term))
    return list(dict.fromkeys(read.element for read in reads if read))


def emit_mask(
    builder: Builder, steps: Sequence[Step], element: Type, lookup: Callable[[Element], Value]
) -> Scalar:
    """One element of the mask. `lookup` gives each of the `elements_read`."""

    def emit(term: Term) -> Scalar:
        copies: dict[Any, Any] = {}
        for part in _parts(term):
            if read := part.read():
                copies[part.value] = lookup(read.element)
            elif part.op is not None and _is_in_body(part.value):
                builder.insert(part.op.clone(copies))
        return Scalar(builder, copies.get(term.value, term.value))

    mask: Scalar | None = None
    for step in steps:
        if isinstance(step, Scale):
            mask = None if mask is None else mask * step.factor
        elif isinstance(step, Add):
            addend = emit(step.term).to(element)
            addend = -addend if step.negated else addend
            mask = addend if mask is None else mask + addend
        else:
            fill = Scalar(builder, arith.constant(builder, step.fill, element))
            kept = 0 if mask is None else mask
            mask = emit(step.term).select(*((fill, kept) if step.when else (kept, fill)))
    assert mask is not None
    return mask


def _is_in_body(value: Value) -> bool:
    return isinstance(value.block.parent_op, linalg.GenericOp)


def _parts(term: Term) -> Iterator[Term]:
    """The scalars of its own body that `term` is computed from, in order, and then itself."""
    if not _is_in_body(term.value):
        return
    block, needed = term.value.block, {term.value}
    for op in reversed(block.ops):
        if not needed.isdisjoint(op.results):
            needed.update(op.operands)
    values = [*block.arguments, *(result for op in block for result in op.results)]
    yield from (Term(value, term.at) for value in values if value in needed)


def _is_copyable(term: Term) -> bool:
    plain = arith.ElementwiseOp | arith.ConstantOp
    return all(isinstance(part.op, plain) or part.read() for part in _parts(term))
