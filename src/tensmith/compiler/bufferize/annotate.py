"""Writes the analysis into the IR, under the attribute names that MLIR uses."""

from collections import Counter
from collections.abc import Callable

from tensmith.compiler.bufferize.analysis import Analysis
from tensmith.compiler.bufferize.context import Summary
from tensmith.compiler.bufferize.hazards import ReadAfterWrite, ReadOnly
from tensmith.compiler.bufferize.interface import is_tensor, owner_of, tensor_uses
from tensmith.compiler.dialects.bufferization import ACCESS
from tensmith.compiler.dialects.func import FunctionLike
from tensmith.compiler.ir import UNIT, TensorType, Value

IN_PLACE = "__inplace_operands_attr__"


def annotate_decisions(analysis: Analysis) -> None:
    facts = analysis.facts
    for op in dict.fromkeys(use.op for use in facts.uses):
        answers = {use: str(use in analysis.in_place).lower() for use in tensor_uses(op)}
        op.attributes[IN_PLACE] = tuple(answers.get(use, "none") for use in op.uses)
    summary = facts.context.summaries.get(facts.scope)
    if summary and isinstance(facts.scope, FunctionLike):
        _annotate_summary(facts.scope, summary)


def _annotate_summary(function: FunctionLike, summary: Summary) -> None:
    attributes = []
    for n, type in enumerate(function.function_type.inputs):
        access = ["read"] * (n in summary.read) + ["write"] * (n in summary.written)
        stated = {ACCESS: "-".join(access) or "none"} if isinstance(type, TensorType) else {}
        attributes.append(function.argument_attributes(n) | stated)
    if any(attributes):
        function.arg_attrs = tuple(attributes)
    arguments = {result: argument for argument, result in summary.equivalent}
    if arguments and function.returns:
        end = function.returns[0]
        positions = tuple(arguments.get(n, -1) for n in range(len(end.uses)))
        end.attributes["__equivalent_func_args__"] = positions


def annotate_conflicts(analysis: Analysis, counts: Counter[str]) -> None:
    """Marks the parties to each hazard. `counts` numbers the hazards of each kind across calls."""

    def next_label(kind: str) -> str:
        counts[kind] += 1
        return f"{kind}_{counts[kind] - 1}"

    for hazard in analysis.hazards.values():
        if isinstance(hazard, ReadAfterWrite):
            label = next_label("C")
            hazard.write.op.attributes[f"{label}[CONFL-WRITE: {hazard.write.index}]"] = UNIT
            hazard.read.op.attributes[f"{label}[READ: {hazard.read.index}]"] = UNIT
            _mark(hazard.definition, label, "DEF")
        elif isinstance(hazard, ReadOnly):
            _mark(hazard.value, next_label("W"), "NOT-WRITABLE")


def _mark(value: Value, label: str, role: str) -> None:
    kind = "result" if value.op else "bbArg"
    owner_of(value).attributes[f"{label}[{role}: {kind} {value.index}]"] = UNIT


def annotate_alias_sets(analysis: Analysis, name_of: Callable[[Value], str]) -> None:
    def sets_of(values: list[Value]) -> tuple[tuple[str, ...], ...]:
        return tuple(tuple(map(name_of, members[value])) for value in values if is_tensor(value))

    members = _members_in_order(analysis)
    order = analysis.facts.order
    for op in order.ops:
        if of_results := sets_of(op.results):
            op.attributes["__opresult_alias_set_attr__"] = of_results
        of_regions = tuple(
            tuple(sets_of(block.arguments) for block in region.blocks)
            for region in order.regions(op)
        )
        if any(map(any, of_regions)):
            op.attributes["__bbarg_alias_set_attr__"] = of_regions


def _members_in_order(analysis: Analysis) -> dict[Value, list[Value]]:
    """Each value's alias set as MLIR lists it: every decision appends the operand's set."""
    facts = analysis.facts
    links = [(v, other) for v in facts.order.tensors for other in facts.model_of(v).companions(v)]
    links += ((alias.value, use.value) for use in analysis.in_place for alias in facts.aliases[use])
    members = {value: [value] for value in facts.order.tensors}
    for first, second in links:
        if members[first] is not members[second]:
            members[first] += members[second]
            members |= dict.fromkeys(members[second], members[first])
    return members
