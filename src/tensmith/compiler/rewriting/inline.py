"""Replaces calls by the bodies of their callees."""

from collections import defaultdict
from dataclasses import dataclass

from tensmith.compiler.dialects import func
from tensmith.compiler.dialects.builtin import symbol_table
from tensmith.compiler.ir import Builder, Operation, Pass, Statistics

_MAX_OPS = 1_000_000  # a few lines of nested calls can stand for any number of ops
_MAX_DEPTH = 100  # of regions, which every pass walks by recursion


@dataclass(frozen=True)
class Inline(Pass, name="inline"):
    """Inlines every call that is not recursive, and drops private functions that nothing calls."""

    def run(self, module: Operation) -> Statistics:
        _erase_unused_functions(module)
        _refuse_depth(_sites(module))
        inlined = _move_functions_called_once(module) + _copy_functions(module)
        _erase_unused_functions(module)
        return Statistics({"num-inlined": inlined})


Sites = dict[func.CallLike, Operation]


def _move_functions_called_once(module: Operation) -> int:
    """Callers go first, so that each op of a long chain of calls moves only once."""
    sites = _sites(module)
    calls: dict[Operation, list[func.CallLike]] = defaultdict(list)
    for called in sites.values():
        for call, callee in called.items():
            calls[callee].append(call)
    single = [f for f in _callees_first(sites) if _is_private(f) and len(calls[f]) == 1]
    movable = list(filter(_has_one_block, reversed(single)))
    for callee in movable:
        [call], (*ops, end) = calls[callee], callee.body.ops
        for parameter, argument in zip(callee.body.arguments, call.arguments, strict=True):
            parameter.replace_with(argument)
        builder = Builder.before(call)
        for op in ops:
            builder.insert(op)
        call.replace_with(end.operands)
        callee.erase()
    return len(movable)


def _copy_functions(module: Operation) -> int:
    sites = _sites(module)
    order = _callees_first(sites)
    inlinable = set(filter(_has_one_block, order))
    order = list(dict.fromkeys([*order, *sites]))
    _refuse_growth(order, sites, inlinable)
    copies = [site for caller in order for site in sites[caller].items() if site[1] in inlinable]
    for call, callee in copies:
        call.replace_with(Builder.before(call).inline(callee.body, call.arguments))
    return len(copies)


def _is_private(op: Operation) -> bool:
    return isinstance(op, func.FunctionLike) and not op.is_public


def _has_one_block(function: Operation) -> bool:
    return len(function.regions[0].blocks) == 1


def _sites(module: Operation) -> dict[Operation, Sites]:
    symbols = symbol_table(module)
    return {caller: _callees(caller, symbols) for caller in module.body if caller.regions}


def _callees(caller: Operation, symbols: dict[str, Operation]) -> Sites:
    calls = [] if caller.holds_symbols else caller.find(func.CallLike)  # a module has its own
    return {call: symbols[call.callee.name] for call in calls}


def _erase_unused_functions(module: Operation) -> None:
    symbols = symbol_table(module)
    unused = set(filter(_is_private, module.body))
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
        callees = [callee for callee in sites[caller].values() if callee in inlinable]
        # The function's own op, its return and the calls that are inlined never reach a caller.
        kept = sum(1 for _ in caller.walk()) - 2 - len(callees)
        added = sum(sizes[callee] for callee in callees)
        sizes[caller], copied = max(kept + added, 1), copied + added
        if copied > _MAX_OPS:
            raise caller.error(f"would bring the inlined code to more than {_MAX_OPS:,} ops")


def _refuse_depth(sites: dict[Operation, Sites]) -> None:
    depths: dict[Operation, int] = {}
    for caller in dict.fromkeys([*_callees_first(sites), *sites]):
        depths[caller] = max(
            (
                sum(1 for _ in call.ancestors()) - 3 + depths.get(callee, 0)
                for call, callee in sites[caller].items()  # less the call, function and module
            ),
            default=0,
        )
        if depths[caller] > _MAX_DEPTH:
            raise caller.error(f"would nest loops and branches over {_MAX_DEPTH} deep once inlined")
