"""The formula behind one element of a tensor, read across generics, transposes and reshapes.

Only tensors that are read whole are followed. So where a position holds a plain counter, the axis
is exactly as long as that counter's loop.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from tensmith.compiler.analysis.access import Element, Position, loops_at, source_of
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import arith, linalg, tensor, tsm
from tensmith.compiler.dialects.idioms import is_elementwise, reads_whole, splat_number
from tensmith.compiler.ir import Index, Operation, ShapedType, Value


@dataclass(frozen=True)
class Term:
    """An element of a tensor, or a scalar of a generic's body at one point of its loops."""

    value: Value
    at: Position

    @property
    def op(self) -> Operation | None:
        return self.value.op

    @property
    def is_tensor(self) -> bool:
        return isinstance(self.value.type, ShapedType)

    @property
    def element(self) -> Element:
        return Element(self.value, self.at)

    @property
    def operands(self) -> list[Term]:
        """Of the op that computes a scalar."""
        return [Term(operand, self.at) for operand in self.op.operands] if self.op else []

    def read(self) -> Term | None:
        """For an argument of a body, the element of the input that it is."""
        op = self.value.block.parent_op
        if self.op or not isinstance(op, linalg.GenericOp) or self.value.index >= len(op.inputs):
            return None
        return Term(op.operands[self.value.index], op.maps[self.value.index](self.at))


@dataclass
class Reader:
    """Looks for formulas, and remembers which tensors it went through on the way."""

    shapes: Shapes
    passed: dict[Value, None] = field(default_factory=dict)

    def aliases(self, term: Term) -> Iterator[Term]:
        """`term`, and each earlier term that is the same number."""
        found: Term | None = term
        while found is not None:
            yield found
            found = self._source(found)

    def resolve(self, term: Term) -> Term:
        """Where `term` is computed, in whichever float type."""
        while True:
            *_, last = aliases = list(self.aliases(term))
            self.passed.update((alias.value, None) for alias in aliases if alias.is_tensor)
            if last.is_tensor or not isinstance(last.op, arith.ExtFOp | arith.TruncFOp):
                return last
            [term] = last.operands

    def match(self, term: Term, kind: type[Operation]) -> list[Term] | None:
        """The operands, if `term` is computed by a scalar op of this kind."""
        found = self.resolve(term)
        return found.operands if isinstance(found.op, kind) and not found.is_tensor else None

    def number(self, term: Term) -> float | None:
        *_, last = self.aliases(term)
        return splat_number(last.value)

    def reduction(
        self, term: Term, combiner: type[Operation], start: float, step: Index
    ) -> Term | None:
        """If `term` combines something along one loop, that thing at `step`."""
        found = self.resolve(term)
        op, part = found.op, _folded_term(found.op, combiner)
        if part is None or not isinstance(op, linalg.GenericOp) or len(op.reduction_dims) != 1:
            return None
        if splat_number(op.outputs[0]) != start or not op.maps[-1].is_projected_permutation:
            return None
        return Term(part, loops_at(found.element, [step]))

    def fork(self) -> Reader:
        """A reader for an attempt that may fail, or for what may have other users."""
        return Reader(self.shapes)

    def _source(self, term: Term) -> Term | None:
        op = term.op
        if not term.is_tensor:
            read = term.read()
            return read if read and reads_whole(term.value) else None
        if isinstance(op, tsm.ReshapeOp | tensor.CastOp):
            source = source_of(term.element, self.shapes)
            return Term(source.tensor, source.position)
        if op is not None and is_elementwise(op):
            return Term(op.body.terminator.operands[0], loops_at(term.element))
        return None


def _folded_term(op: Operation | None, combiner: type[Operation]) -> Value | None:
    """The `term` of a reduction whose body yields `combiner(accumulator, term)`."""
    if not isinstance(op, linalg.GenericOp) or len(op.results) != 1 or not op.reduction_dims:
        return None
    accumulator, last = op.body.arguments[-1], op.body.terminator.operands[0].op
    if not isinstance(last, combiner) or accumulator.users != [last]:
        return None
    return next((value for value in last.operands if value is not accumulator), None)
