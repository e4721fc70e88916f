"""The schedule for attention: one pass over the keys, with an online softmax.

A workgroup takes a few queries of one head. It goes through the keys and values a few hundred at a
time, so memory does not grow with the length of the sequence.
"""

from tensmith.compiler.codegen.emit.kernel import Grid, Kernel
from tensmith.compiler.codegen.schedules.cpu.attention.block import Block
from tensmith.compiler.codegen.schedules.cpu.attention.head import QUERIES, Head
from tensmith.compiler.codegen.schedules.cpu.attention.many_queries import ManyQueries
from tensmith.compiler.codegen.schedules.cpu.attention.one_query import attend_one_query
from tensmith.compiler.codegen.schedules.cpu.machine import Machine
from tensmith.compiler.dialects import tsm
from tensmith.compiler.ir import FloatType, expr

_MAX_HEAD_SIZE = 1024
_ENOUGH_TO_FILL_LANES = 5  # queries


def can_schedule(op: tsm.AttentionOp) -> bool:
    element, sizes = op.query.shaped.element, (op.query.shaped.shape[-1], op.value.shaped.shape[-1])
    is_single = isinstance(element, FloatType) and element.width <= 32
    return is_single and all(0 < size <= _MAX_HEAD_SIZE for size in sizes)


def emit_attention(kernel: Kernel, machine: Machine, op: tsm.AttentionOp) -> Grid:
    e, (*heads, queries, _) = kernel.emitter, kernel.shapes.of(op.query)
    grid = expr.ceildiv(queries, QUERIES), expr.product(heads), 1
    block, number, _ = kernel.workgroup(grid)
    head = Head(kernel, machine, op, tuple(map(e.named, expr.delinearize(number, heads), heads)))

    first, count = block * QUERIES, expr.minimum(QUERIES, queries - block * QUERIES)
    may_be_few = not isinstance(queries, int) or 0 < queries % QUERIES < _ENOUGH_TO_FILL_LANES
    if are_few := may_be_few and e.is_less(count, _ENOUGH_TO_FILL_LANES):
        with e.when(are_few):
            for query in e.loop(count):
                attend_one_query(head, first + query)
    if are_many := e.is_less(_ENOUGH_TO_FILL_LANES - 1, count):
        bounded = count if isinstance(count, int) else e.variable(e.index(count), 1, QUERIES + 1)
        with e.when(are_many):
            ManyQueries(Block(head, first, bounded), machine).emit()
    return grid
