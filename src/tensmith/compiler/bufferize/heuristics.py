"""The orders in which ops get to claim their operands' buffers. The first to ask wins."""

import random

from tensmith.compiler.bufferize.facts import Facts
from tensmith.compiler.bufferize.interface import tensor_uses
from tensmith.compiler.bufferize.order import block_in
from tensmith.compiler.ir import Operation


def decision_order(facts: Facts) -> list[Operation]:
    ops = list(facts.order.as_written(facts.scope))
    match facts.options.analysis_heuristic:
        case "bottom-up":
            ops.reverse()
        case "bottom-up-from-terminators":
            ops = _from_terminators(facts, ops)
        case "fuzzer":
            random.Random(facts.options.analysis_fuzzer_seed).shuffle(ops)
    return ops


def _from_terminators(facts: Facts, ops: list[Operation]) -> list[Operation]:
    """First the chains of ops that lead to what each region yields, then the rest bottom-up."""
    chosen: dict[Operation, None] = {}
    for end in ops:
        if not end.terminator or end.successors or end in chosen:
            continue
        chosen[end] = None
        pending = [use.value for use in tensor_uses(end)]
        while pending:
            value = pending.pop()
            if value.op is None or value.op in chosen:
                continue
            chosen[value.op] = None
            if block_in(end.block.parent, value.block):
                pending += (use.value for use, _ in facts.sources(value))
    return [*chosen, *(op for op in _last_first(facts, facts.scope) if op not in chosen)]


def _last_first(facts: Facts, op: Operation) -> list[Operation]:
    """Bottom-up, but with nested ops before their parents."""
    blocks = [block for region in facts.order.regions(op) for block in region.blocks]
    nested = reversed([nested for block in blocks for nested in block.ops])
    return [*(found for child in nested for found in _last_first(facts, child)), op]
