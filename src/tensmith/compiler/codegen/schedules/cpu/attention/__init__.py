"""The schedule for attention: one pass over the keys, with an online softmax.

A workgroup takes a few queries of one head. It goes through the keys and values a few hundred at a
time, so memory does not grow with the length of the sequence.
"""

from tensmith.compiler.analysis.access import Position
from tensmith.compiler.analysis.heads import heads_sharing_keys
from tensmith.compiler.codegen.emit.kernel import Grid, Kernel
from tensmith.compiler.codegen.schedules.cpu.attention.block import Block
from tensmith.compiler.codegen.schedules.cpu.attention.few_queries import FewQueries
from tensmith.compiler.codegen.schedules.cpu.attention.head import QUERIES, Head
from tensmith.compiler.codegen.schedules.cpu.attention.many_queries import ManyQueries
from tensmith.compiler.codegen.schedules.cpu.machine import Machine
from tensmith.compiler.dialects import tsm
from tensmith.compiler.ir import FloatType, Index, Value, expr

_MAX_HEAD_SIZE = 1024
_ENOUGH_TO_FILL_LANES = 5  # queries
_LARGEST_GROUP = 8  # of heads that are computed together


def can_schedule(op: tsm.AttentionOp) -> bool:
    element, sizes = op.query.shaped.element, (op.query.shaped.shape[-1], op.value.shaped.shape[-1])
    is_single = isinstance(element, FloatType) and element.width <= 32
    return is_single and all(0 < size <= _MAX_HEAD_SIZE for size in sizes)


def emit_attention(kernel: Kernel, machine: Machine, op: tsm.AttentionOp) -> Grid:
    e, (*heads, queries, _) = kernel.emitter, kernel.shapes.of(op.query)
    # Rows of the state that a call leaves out are spare workgroups, which should not lie together.
    inner = 1 if heads and kernel.changes(heads[0]) else 0
    blocks = expr.ceildiv(queries, QUERIES)
    grid = expr.product(heads[:inner]), blocks, expr.product(heads[inner:])
    row, block, number = kernel.workgroup(grid)
    numbers = (row,) * inner + expr.delinearize(number, heads[inner:])
    position = tuple(map(e.named, numbers, heads))

    first, count = block * QUERIES, expr.minimum(QUERIES, queries - block * QUERIES)
    may_be_few = not isinstance(queries, int) or 0 < queries % QUERIES < _ENOUGH_TO_FILL_LANES
    if are_few := may_be_few and e.is_less(count, _ENOUGH_TO_FILL_LANES):
        with e.when(are_few):
            _attend_one_by_one(kernel, machine, op, position, first, count)
    if are_many := e.is_less(_ENOUGH_TO_FILL_LANES - 1, count):
        bounded = count if isinstance(count, int) else e.variable(e.index(count), 1, QUERIES + 1)
        with e.when(are_many):
            ManyQueries(Block(Head(kernel, machine, op, position), first, bounded), machine).emit()
    return grid


def _attend_one_by_one(
    kernel: Kernel,
    machine: Machine,
    op: tsm.AttentionOp,
    position: Position,
    first: Index,
    count: Index,
) -> None:
    """Of the heads that share their keys, the first one's workgroup does the work of all."""
    e, group = kernel.emitter, heads_sharing_keys(op, kernel.shapes, _LARGEST_GROUP)
    is_first: Value | bool = True
    if group > 1:
        *outer, number = position
        is_first = e.is_less(number % group, 1)
        position = *outer, e.named(number // group, op.query.shaped.shape[-3] // group) * group
    with e.when(is_first):
        few = FewQueries(Head(kernel, machine, op, position), group)
        for query in e.loop(count):
            few.emit(first + query)
