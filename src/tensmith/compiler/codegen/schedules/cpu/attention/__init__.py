"""The schedule for attention: one pass over the keys, with an online softmax.

A workgroup takes a few queries of one head. It goes through the keys and values a few hundred at a
time, so memory does not grow with the length of the sequence. If the keys go in parts, it takes as
many of those as there are heads that share them; or, for few queries, one for all those heads.
"""

from collections.abc import Sequence

from tensmith.compiler.analysis.access import Position
from tensmith.compiler.analysis.heads import heads_sharing_keys
from tensmith.compiler.codegen.emit.emitter import Emitter
from tensmith.compiler.codegen.emit.kernel import Grid, Kernel
from tensmith.compiler.codegen.schedules.cpu.attention.block import Block
from tensmith.compiler.codegen.schedules.cpu.attention.few_queries import FewQueries
from tensmith.compiler.codegen.schedules.cpu.attention.head import QUERIES, Head, parts_of
from tensmith.compiler.codegen.schedules.cpu.attention.many_queries import ManyQueries
from tensmith.compiler.codegen.schedules.cpu.machine import Machine
from tensmith.compiler.dialects import tsm
from tensmith.compiler.ir import FloatType, Index, expr

_MAX_HEAD_SIZE = 1024
FEW_QUERIES = 4  # which would not fill the lanes
LARGEST_GROUP = 8  # of heads that are computed together


def can_schedule(op: tsm.AttentionOp) -> bool:
    element, sizes = op.query.shaped.element, (op.query.shaped.shape[-1], op.value.shaped.shape[-1])
    is_single = isinstance(element, FloatType) and element.width <= 32
    return is_single and all(0 < size <= _MAX_HEAD_SIZE for size in sizes)


def emit_attention(kernel: Kernel, machine: Machine, op: tsm.AttentionOp) -> Grid:
    e, (*heads, queries, _) = kernel.emitter, kernel.shapes.of(op.query)
    group, parts = heads_sharing_keys(op, kernel.shapes, LARGEST_GROUP), parts_of(kernel, op)
    # Rows of the state that a call leaves out are spare workgroups, which should not lie together.
    inner = 1 if heads and kernel.changes(heads[0]) else 0
    rounds, blocks = expr.ceildiv(parts, group), expr.ceildiv(queries, QUERIES)
    grid = expr.product(heads[:inner]), rounds * blocks, expr.product(heads[inner:])
    row, piece, number = kernel.workgroup(grid)
    numbers = (row,) * inner + expr.delinearize(number, heads[inner:])
    position = tuple(map(e.named, numbers, heads))
    round, block = map(e.named, expr.delinearize(piece, [rounds, blocks]), [rounds, blocks])
    part = round * group

    first, count = block * QUERIES, expr.minimum(QUERIES, queries - block * QUERIES)
    may_be_few = not isinstance(queries, int) or 0 < queries % QUERIES <= FEW_QUERIES
    if are_few := may_be_few and e.is_less(count, FEW_QUERIES + 1):
        leader, member = _in_group(e, position, heads, group)
        with e.when(are_few), e.when(e.is_less(part + member, parts)):
            few = FewQueries(Head(kernel, machine, op, leader, part + member), group)
            for query in e.loop(count):
                few.emit(first + query)
    if are_many := e.is_less(FEW_QUERIES, count):
        bounded = count if isinstance(count, int) else e.variable(e.index(count), 1, QUERIES + 1)
        with e.when(are_many):
            for member in e.loop(expr.minimum(group, parts - part)):
                head = Head(kernel, machine, op, position, part + member)
                ManyQueries(Block(head, first, bounded), machine).emit()
    return grid


def _in_group(
    e: Emitter, head: Position, heads: Sequence[Index], group: int
) -> tuple[Position, Index]:
    """The first head of its group, and how far it is from that."""
    if group == 1:
        return head, 0
    *outer, number = head
    return (*outer, e.named(number // group, heads[-1] // group) * group), number % group
