"""Finds the scale that a group of quantised weights shares, so that it can multiply their sum."""

from tensmith.compiler.analysis import access
from tensmith.compiler.analysis.access import Element
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import arith, linalg

STEPS_IN_A_GROUP = 32


def scale_of(weight: Element, shapes: Shapes) -> Element | None:
    """The element that `weight` is proportional to, if its decoding ends in such a product."""
    weight = access.locate(weight, shapes)
    op = weight.tensor.op
    product = op.body.terminator.operands[0].op if isinstance(op, linalg.GenericOp) else None
    if not isinstance(op, linalg.GenericOp) or not isinstance(product, arith.MulFOp):
        return None
    factor = product.rhs
    source = factor.op.operand if isinstance(factor.op, arith.ExtFOp) else factor
    if source.owner is not op.body or len(source.uses) != 1 or len(factor.uses) != 1:
        return None
    position = op.maps[source.index](access.loops_at(weight))
    scale = access.locate(Element(op.operands[source.index], position), shapes)
    reads = [element.tensor for element, _ in access.trace(weight, shapes)]
    return scale if reads.count(scale.tensor) == 1 and scale.tensor.op is None else None
