"""Which heads of an attention have the same keys and values."""

from tensmith.compiler import ir
from tensmith.compiler.analysis.access import Element, counters, locate
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import tsm


def heads_sharing_keys(op: tsm.AttentionOp, shapes: Shapes, most: int) -> int:
    """How many neighbours along the last axis of the heads do, up to `most`."""
    axis = op.query.shaped.rank - 3
    heads = op.query.shaped.shape[axis] if axis >= 0 else ir.DYNAMIC

    def is_shared(operand: ir.Value, size: int) -> bool:
        position, member = list(counters("axis", shapes.of(operand))), ir.expr.counter("head", size)
        position[axis] = ir.expr.counter("group", heads // size) * size + member
        return (
            ir.expr.as_var(member) not in locate(Element(operand, (*position,)), shapes).variables
        )

    operands = [x for x in (op.key, op.value, op.lengths) if x is not None]
    sizes = (n for n in range(min(heads, most), 1, -1) if heads % n == 0 and heads != ir.DYNAMIC)
    return next((n for n in sizes if all(is_shared(x, n) for x in operands)), 1)
