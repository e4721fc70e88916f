"""Decides, for each tensor operand of a function, whether its op may use its buffer in place."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from operator import attrgetter

from tensmith.compiler.bufferize import hazards
from tensmith.compiler.bufferize.alias_set import AliasSet, Span, Write
from tensmith.compiler.bufferize.conflicts import Suspect
from tensmith.compiler.bufferize.facts import Facts
from tensmith.compiler.bufferize.heuristics import decision_order
from tensmith.compiler.bufferize.interface import tensor_uses
from tensmith.compiler.ir import Use, Value


class Analysis:
    """Whether a read and a write conflict does not depend on other decisions. So no alias set ever
    holds a conflict, and a decision has to look only at the pairs that it newly brings together.
    """

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.in_place: dict[Use, None] = {}  # in the order of the decisions
        self.hazards: dict[Use, hazards.Hazard] = {}  # for each of the other operands
        self._sets = {value: self._singleton(value) for value in facts.order.tensors}
        self._leaders: dict[Value, Value] = {}  # of the equivalence classes

        for model in facts.models.values():
            model.check_analysable()
        for value in facts.order.tensors:
            for companion in facts.model_of(value).companions(value):
                self._merge(self._sets_of([value, companion]))
        for use in facts.uses:
            if facts.models[use.op].must_be_in_place(use):
                self._require(use)
        for op in decision_order(facts):
            for use in tensor_uses(op):
                if use not in self.in_place:
                    self._decide(use)
        self._find_equivalences()
        for model in facts.models.values():
            model.check_decisions(self)
        self.summary = facts.models[facts.scope].summarize(self)
        if self.summary and facts.scope not in facts.context.recursive:
            facts.context.summaries[facts.scope] = self.summary

    def alias_set(self, value: Value) -> AliasSet:
        """The values that may share a buffer with `value`."""
        return self._sets[value]

    def are_equivalent(self, first: Value, second: Value) -> bool:
        """Whether the two are sure to be the same whole buffer."""
        return self._leaders.get(first, first) is self._leaders.get(second, second)

    def _require(self, use: Use) -> None:
        self._decide(use)
        if hazard := self.hazards.get(use):
            problem = hazard.explain(self.facts)
            raise use.op.error(f"is not bufferizable under the given constraints: {problem}")

    def _decide(self, use: Use) -> None:
        values = (use.value, *(alias.value for alias in self.facts.aliases[use]))
        write = [self._write_alone(use)] if use in self.facts.writes else []
        sets = self._sets_of(values, *write)
        if len(sets) > 1 and (hazard := next(self._hazards_of_merging(sets), None)):
            self.hazards[use] = hazard
        else:
            self.in_place[use] = None
            self._merge(sets)

    def _sets_of(self, values: Iterable[Value], *others: AliasSet) -> list[AliasSet]:
        """The distinct sets, smallest first."""
        sets = dict.fromkeys(self._sets[value] for value in values)
        return sorted([*sets, *others], key=attrgetter("size"))

    def _merge(self, sets: Sequence[AliasSet]) -> None:
        *smaller_sets, largest = sets
        for smaller in smaller_sets:
            largest.absorb(smaller)
            self._sets |= dict.fromkeys(smaller.values, largest)

    def _hazards_of_merging(self, sets: Sequence[AliasSet]) -> Iterator[hazards.Hazard]:
        write = next((each.writes[0].use for each in sets if each.writes), None)
        if write is None:
            return
        for each in sets:
            if each.read_only:
                yield hazards.ReadOnly(each.read_only, write)
            if each.shared_write and any(other.reads for other in sets):
                yield hazards.SharedByIterations(each.shared_write)
        for smaller, larger in combinations(sets, 2):
            for span, (_, write) in smaller.meetings(larger):
                if span.definition is None:
                    yield hazards.OverlappingWrites(span.use, write)
                elif Suspect(self.facts, span.definition, write, span.use).is_conflict():
                    yield hazards.ReadAfterWrite(span.definition, write, span.use)

    def _singleton(self, value: Value) -> AliasSet:
        alone = AliasSet()
        alone.values.append(value)
        alone.read_only = None if self.facts.model_of(value).is_writable(value) else value
        for use in filter(self.facts.needs_contents, value.uses):
            alone.reads = True
            for definition in self.facts.definitions(value):
                alone.add_span(self._span_of_read(use, definition))
        return alone

    def _span_of_read(self, read: Use, definition: Value) -> Span:
        """Covers every write that can run between `definition` and `read`."""
        order = self.facts.order
        last = order.end[self.facts.loop_between(definition, read.op) or read.op]
        for op in read.op.ancestors():
            if op is order.scope or op.block is definition.block:
                break
            last = max(last, order.last_way_back(op.block) or last)
        return Span(order.defined_at(definition), last, read, definition)

    def _write_alone(self, use: Use) -> AliasSet:
        """What putting a written operand in place adds to its alias set."""
        facts, op = self.facts, use.op
        alone = AliasSet()
        alone.writes.append(Write(facts.order.start[op], use))
        if facts.is_known(op):
            alone.add_span(Span(facts.order.start[op], facts.order.end[op], use, None))
        if facts.options.check_parallel_regions and self._is_shared_by_iterations(use):
            alone.shared_write = use
        return alone

    def _is_shared_by_iterations(self, write: Use) -> bool:
        """Whether the operand may come from outside the parallel region that writes to it."""
        facts = self.facts
        region = facts.parallel_region(write.op.block)
        if region is None:
            return False
        seen, pending = {write.value}, [write.value]
        while pending:
            value = pending.pop()
            if facts.parallel_region(value.block) is not region:
                return True
            if value.op and not facts.model_of(value).defines(value):
                earlier = {use.value for use, _ in facts.sources(value)} - seen
                seen |= earlier
                pending += earlier
        return False

    def _find_equivalences(self) -> None:
        """A result is equivalent to its sources, if it is one of them whole and they all are."""
        for value in self.facts.order.tensors:
            sources = self.facts.sources(value)
            if value.op is None or not sources:
                continue
            first = sources[0][0].value
            if all(
                use in self.in_place
                and self.are_equivalent(use.value, first)
                and self.facts.model_of(value).is_equivalent(value, alias, self)
                for use, alias in sources
            ):
                self._leaders[value] = self._leaders.get(first, first)
