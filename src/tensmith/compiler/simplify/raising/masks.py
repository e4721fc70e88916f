"""What happens to attention scores before the softmax, restated as a scale, a choice and a sum."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from tensmith.compiler.analysis.access import Element
from tensmith.compiler.dialects import arith, linalg
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Builder, Type, Value
from tensmith.compiler.simplify.raising.terms import Term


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
Lookup = Callable[[Element], Value]
"""Gives each of the `elements_read`."""


@dataclass(frozen=True)
class Masks:
    """A score becomes `fill` where one of `replaced` applies, and then `added` is added to it."""

    replaced: list[Replace]
    fill: float
    added: list[Step]
    """The steps that make the addend out of zero."""


def restate(steps: Sequence[Step]) -> Masks | None:
    """Masks that do to the scaled scores what `steps` do, also to a NaN or an infinity."""
    masks = [step for step in steps if not isinstance(step, Scale)]
    if not all(_is_copyable(step.term) for step in masks):
        return None
    replaced = [step for step in masks if isinstance(step, Replace)]
    if not replaced or replaced != masks[:1]:
        return Masks(replaced, 0, list(steps) if masks else [])
    # A lone replacement that comes first needs no tensor to hold its fill.
    later = list(steps[steps.index(replaced[0]) + 1 :])
    fill = replaced[0].fill * math.prod(step.factor for step in later if isinstance(step, Scale))
    return Masks(replaced, fill, later if masks[1:] else [])


def elements_read(steps: Sequence[Step]) -> list[Element]:
    terms = (step.term for step in steps if not isinstance(step, Scale))
    reads = (part.read() for term in terms for part in _parts(term))
    return list(dict.fromkeys(read.element for read in reads if read))


def emit_keep(builder: Builder, replaced: Sequence[Replace], lookup: Lookup) -> Scalar:
    """Whether one score is left as it is."""
    conditions = ((_emit(builder, step.term, lookup), step.when) for step in replaced)
    return reduce(Scalar.__and__, (~holds if when else holds for holds, when in conditions))


def emit_mask(builder: Builder, steps: Sequence[Step], element: Type, lookup: Lookup) -> Scalar:
    """What is added to one score."""
    mask: Scalar | None = None
    for step in steps:
        if isinstance(step, Scale):
            mask = None if mask is None else mask * step.factor
        elif isinstance(step, Add):
            addend = _emit(builder, step.term, lookup).to(element)
            addend = -addend if step.negated else addend
            mask = addend if mask is None else mask + addend
        else:
            fill = Scalar(builder, arith.constant(builder, step.fill, element))
            kept = 0 if mask is None else mask
            condition = _emit(builder, step.term, lookup)
            mask = condition.select(*((fill, kept) if step.when else (kept, fill)))
    assert mask is not None
    return mask


def _emit(builder: Builder, term: Term, lookup: Lookup) -> Scalar:
    copies: dict[Any, Any] = {}
    for part in _parts(term):
        if read := part.read():
            copies[part.value] = lookup(read.element)
        elif part.op is not None and _is_in_body(part.value):
            builder.insert(part.op.clone(copies))
    return Scalar(builder, copies.get(term.value, term.value))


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
