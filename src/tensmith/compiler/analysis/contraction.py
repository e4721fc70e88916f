"""Recognises sums of products, which covers matmuls, convolutions and einsums alike."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tensmith.compiler import ir
from tensmith.compiler.analysis.access import Position, is_constant
from tensmith.compiler.analysis.shapes import Shape, Shapes
from tensmith.compiler.dialects import arith, linalg
from tensmith.compiler.dialects.idioms import splat_number

_WIDENINGS = (arith.ExtFOp, arith.ExtSIOp, arith.ExtUIOp)


@dataclass(frozen=True)
class Contraction:
    """`result[batch, rows, column] += left[batch, rows, depth] * right[batch, depth, column]`

    The names stand for loops of `op`. The left operand may be indexed in any way, as an image is by
    a convolution. The right one is indexed by plain loops, and is the constant one if either is.
    """

    op: linalg.GenericOp
    left: ir.Use
    right: ir.Use
    extents: Shape
    batch: tuple[int, ...]
    rows: tuple[int, ...]
    column: int

    @property
    def depth(self) -> tuple[int, ...]:
        return self.op.reduction_dims

    @property
    def sum_type(self) -> ir.Type:
        return self.op.result.shaped.element

    @property
    def row_count(self) -> ir.Index:
        return ir.expr.product(self.sizes(self.rows))

    @property
    def column_count(self) -> ir.Index:
        return self.extents[self.column]

    @property
    def step_count(self) -> ir.Index:
        return ir.expr.product(self.sizes(self.depth))

    def sizes(self, loops: tuple[int, ...]) -> Shape:
        return tuple(self.extents[loop] for loop in loops)

    def point(self, batch: Position, row: Position, column: ir.Index, step: Position) -> Position:
        """The point of the loop nest, from its parts."""
        loops = (*self.batch, *self.rows, self.column, *self.depth)
        indices = dict(zip(loops, (*batch, *row, column, *step), strict=True))
        return tuple(indices[loop] for loop in sorted(indices))

    def dtype_of(self, operand: ir.Use) -> np.dtype[Any]:
        """With the sign that its products give it."""
        dtype = ir.types.dtype_of(operand.value.shaped.element)
        return np.dtype(f"u{dtype.itemsize}") if self.is_unsigned(operand) else dtype

    def is_unsigned(self, operand: ir.Use) -> bool:
        """Whether the operand is widened with zeros."""
        users = self.op.body.arguments[operand.index].users
        return any(isinstance(user, arith.ExtUIOp) for user in users)


def match_contraction(op: ir.Operation | None, shapes: Shapes) -> Contraction | None:
    if not isinstance(op, linalg.GenericOp) or op.dot_products or not sums_products(op):
        return None
    (a, b, _), extents, parallel = op.uses, shapes.loops(op), op.maps[-1].used_dims
    return max(
        filter(None, [_with_sides(op, a, b, extents), _with_sides(op, b, a, extents)]),
        key=lambda found: (is_constant(found.right.value), parallel.index(found.column)),
        default=None,
    )


def _with_sides(
    op: linalg.GenericOp, left: ir.Use, right: ir.Use, extents: Shape
) -> Contraction | None:
    """None unless `right` is indexed by plain loops, of which one is its own."""
    parallel, right_map = op.maps[-1].used_dims, op.maps[right.index]
    only_right = set(right_map.used_dims) - set(op.maps[left.index].used_dims)
    own = [loop for loop in parallel if loop in only_right and extents[loop] != 1]
    varying = [result for result in right_map.results if not isinstance(result, int)]
    if not own or len(set(right_map.positions) - {None}) != len(varying):
        return None
    rows = tuple(loop for loop in parallel if loop not in right_map.used_dims)
    batch = tuple(loop for loop in parallel if loop not in (*rows, own[-1]))
    return Contraction(op, left, right, extents, batch, rows, own[-1])


def as_float_product(op: ir.Operation | None) -> linalg.GenericOp | None:
    """`op`, if it sums products of floats and starts from zero, however its loops run."""
    if not isinstance(op, linalg.GenericOp) or not sums_products(op):
        return None
    is_float = isinstance(op.result.shaped.element, ir.FloatType)
    return op if is_float and splat_number(op.outputs[0]) == 0 else None


def sums_products(op: linalg.GenericOp) -> bool:
    tensors = all(isinstance(operand.type, ir.TensorType) for operand in op.operands)
    if len(op.uses) != 3 or len(op.results) != 1 or not op.reduction_dims or not tensors:
        return False
    left, right, total = op.body.arguments
    add = op.body.terminator.operands[0].op
    if not isinstance(add, arith.AddFOp | arith.AddIOp) or total not in add.operands:
        return False
    multiply = (add.rhs if add.lhs is total else add.lhs).op
    if not isinstance(multiply, arith.MulFOp | arith.MulIOp) or total.type == ir.types.i1:
        return False
    widenings = sum(isinstance(factor.op, _WIDENINGS) for factor in multiply.operands)
    factors = {_before_widening(factor) for factor in multiply.operands}
    return factors == {left, right} and len(op.body.ops) == 3 + widenings


def _before_widening(value: ir.Value) -> ir.Value:
    op = value.op
    if isinstance(op, arith.ExtSIOp) and op.operand.type == ir.types.i1:
        return value  # this makes -1 of true, of which schedules make 1
    return op.operand if isinstance(op, _WIDENINGS) else value
