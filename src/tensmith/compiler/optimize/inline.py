"""Replaces calls by the bodies of their callees."""

from dataclasses import dataclass

from tensmith.compiler.dialects import func
from tensmith.compiler.dialects.builtin import symbol_table
from tensmith.compiler.ir import Builder, Operation, Pass, Statistics

_MAX_OPS = 1_000_000  # a few lines of nested calls can stand for any number of ops


@dataclass(frozen=True)
class Inline(Pass, name="inline"):
    """Inlines every call that is not recursive, and drops private functions that nothing calls."""

    def run(self, module: Operation) -> Statistics:
        symbols = symbol_table(module)
        sites = {caller: _callees(caller, symbols) for caller in module.body if caller.regions}
        order = _callees_first(sites)
        inlinable = {op for op in order if len(op.regions[0].blocks) == 1}
        order = list(dict.fromkeys([*order, *sites]))
        _refuse_growth(order, sites, inlinable)
        inlined = 0
        for call, callee in (site for caller in order for site in sites[caller].items()):
            if callee in inlinable:
                call.replace_with(Builder.before(call).inline(callee.body, call.arguments))
                inlined += 1
        _erase_unused_functions(module)
        return Statistics({"num-inlined": inlined})


Sites = dict[func.CallLike, Operation]


def _callees(caller: Operation, symbols: dict[str, Operation]) -> Sites:
    return {call: symbols[call.callee.name] for call in caller.find(func.CallLike)}


def _erase_unused_functions(module: Operation) -> None:
    symbols = symbol_table(module)
    private = [op for op in module.body if isinstance(op, func.FunctionLike) and not op.is_public]
    unused = set(private)
    pending = [op for op in module.body if op not in unused]
    while pending:
        reached = unused.intersection(_callees(pending.pop(), symbols).values())
        unused -= reached
        pending += reached
    for function in unused:
        function.erase()


def _callees_first(sites: dict[Operation, Sites]) -> list[Operation]:
    """The functions from which no cycle of calls can be reached."""
    waiting = {caller: set(called.values()) for caller, called in sites.items()}
    callers: dict[Operation, list[Operation]] = {function: [] for function in sites}
    for caller, called in waiting.items():
        for callee in called:
            callers[callee].append(caller)
    order = [function for function, called in waiting.items() if not called]
    for callee in order:
        for caller in callers[callee]:
            waiting[caller].remove(callee)
            if not waiting[caller]:
                order.append(caller)
    return order


def _refuse_growth(
    order: list[Operation], sites: dict[Operation, Sites], inlinable: set[Operation]
) -> None:
    sizes: dict[Operation, int] = {}
    copied = 0
    for caller in order:
        added = sum(sizes[callee] for callee in sites[caller].values() if callee in inlinable)
        sizes[caller], copied = sum(1 for _ in caller.walk()) + added, copied + added
        if copied > _MAX_OPS:
            raise caller.error(f"would bring the inlined code to more than {_MAX_OPS:,} ops")
