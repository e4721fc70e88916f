"""Computes a tensor that is bound for a part of another right there, and so saves the copy.

    %e = tensor.empty()                     %e = extract_slice %t[%i][4][1]
    %f = fill outs(%e)                 =>   %f = fill outs(%e)
    insert_slice %f into %t[%i][4][1]       insert_slice %f into %t[%i][4][1]

The contents of an empty tensor are undefined, so any tensor of its shape may stand in for it.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

from tensmith.compiler.bufferize.analysis import Analysis
from tensmith.compiler.bufferize.context import Context
from tensmith.compiler.bufferize.facts import Facts
from tensmith.compiler.bufferize.interface import Insertion, is_tensor, model_for
from tensmith.compiler.bufferize.options import Options
from tensmith.compiler.bufferize.order import block_in
from tensmith.compiler.dialects import tensor
from tensmith.compiler.dialects.builtin import ModuleOp
from tensmith.compiler.ir import Block, Builder, Operation, Pass, Use, Value

_OPTIONS = Options(bufferize_function_boundaries=True, allow_return_allocs_from_loops=True)


@dataclass(frozen=True)
class EliminateEmptyTensors(Pass, name="eliminate-empty-tensors"):
    """Replaces each `tensor.empty` that ends up inserted into a tensor by that part of it."""

    def run(self, module: Operation) -> None:
        if not any(issubclass(model_for(op), Insertion) for op in module.walk()):
            return
        for each in module.find(ModuleOp):
            context = Context(each, _OPTIONS)
            for analysis in [Analysis(Facts(scope, context)) for scope in context.scopes]:
                _Eliminator(analysis).run()


class _Eliminator:
    def __init__(self, analysis: Analysis) -> None:
        self.analysis = analysis
        self.facts = analysis.facts
        # Fractions, so that an op that moves or is new finds a number between its neighbours'.
        self.places: dict[Operation | Block, int | Fraction] = dict(self.facts.order.start)
        # For the destination of an insertion, the slices that were cut from it here.
        self.companions: dict[Use, list[Use]] = defaultdict(list)

    def run(self) -> None:
        for model in self.facts.models.values():
            if isinstance(model, Insertion):
                for use in list(self._empty_origins(model.source)):
                    self._replace(use, model)

    def _empty_origins(self, source: Use) -> Iterator[Use]:
        """The uses of empty tensors whose whole buffer would become `source`."""
        seen, pending = {source}, [source]
        while pending:
            use = pending.pop()
            value = use.value
            if isinstance(value.op, tensor.EmptyOp) and use is not source:
                yield use
            sources = self.facts.sources(value)
            # A branch that is not taken may hold a tensor of another size.
            if value.op is None or (len(sources) > 1 and not value.shaped.is_static):
                continue
            for earlier, alias in sources:
                if (
                    earlier not in seen
                    and self.facts.model_of(value).is_equivalent(value, alias, self.analysis)
                    and self.facts.models[earlier.op].keeps_indices(earlier, value)
                ):
                    seen.add(earlier)
                    pending.append(earlier)

    def _replace(self, use: Use, insertion: Insertion[Operation]) -> None:
        empty = use.value
        uses = [use, *self.companions.pop(use, ())]
        anchor = min((each.op for each in uses), key=self.places.__getitem__)
        if any(block_in(anchor.block.parent, each.op.block) is not anchor.block for each in uses):
            return
        needed = insertion.op.operands[1:]
        if not insertion.can_extract_target() or not self._make_available(needed, anchor):
            return
        builder = Builder(anchor.block, anchor, insertion.op.location)
        target = insertion.extract_target(builder)
        if target.op and target is not insertion.dest.value:
            self._number(target.op)
            self.companions[insertion.dest].append(target.op.uses[0])
        if target.type != empty.type:
            target = builder.emit(cast := tensor.CastOp(target, empty.type))
            self._number(cast)
        for each in uses:
            each.set(target)
        if empty.op and not empty.uses:
            empty.op.erase()

    def _make_available(self, needed: list[Value], anchor: Operation) -> bool:
        """Moves up the ops that make these values, if all that come after `anchor` can move."""
        moves: dict[Operation, Operation] = {}  # each op, and the op that it has to precede
        pending = list(needed)
        while pending:
            value = pending.pop()
            around = next((op for op in anchor.ancestors() if op.parent is value.block), None)
            if around is None:
                block = block_in(value.block.parent, anchor.block)
                if block is None or not self.facts.order.dominates(value.block, block):
                    return False
            elif (
                value.op and value.op not in moves and self.places[value.op] >= self.places[around]
            ):
                if value.op is around or not self._may_move(value.op):
                    return False
                moves[value.op] = around
                pending += value.op.operands
        for op in sorted(moves, key=self.places.__getitem__):
            self._number(op.block.insert(op, moves[op]))
        return True

    def _may_move(self, op: Operation) -> bool:
        """Sizes and views may move, and insertions whose destination nothing else needs."""
        if not op.pure or op.regions:
            return False
        model = self.facts.models.get(op)
        if isinstance(model, Insertion):
            ours = {model.dest, *self.companions.get(model.dest, ())}
            others = (use for use in model.dest.value.uses if use not in ours)
            return all(isinstance(use.op, tensor.DimOp) for use in others)
        return not any(use in self.facts.writes for use in op.uses if is_tensor(use.value))

    def _number(self, op: Operation) -> None:
        assert op.next is not None
        self.places[op] = Fraction(self.places[op.previous or op.block] + self.places[op.next], 2)
