"""GPUs index in 32 bits where they can. No kernel may pass that limit unnoticed."""

import math
from dataclasses import dataclass

from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.codegen.emit.kernel import Kernel
from tensmith.compiler.dialects import arith, cf, linalg, memref, scf, tsm
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Block, Builder, Index, Operation, Pass, Value, expr, types

_MOST_ELEMENTS = 2**31 - 2**20  # which leaves room to round up to whole tiles
_NEVER_GROW = (arith.MinSIOp, arith.MaxSIOp, arith.DivSIOp, arith.FloorDivSIOp)


@dataclass(frozen=True)
class GuardSizes(Pass, name="guard-sizes"):
    """Refuses, at run time, a dynamic shape that is too large for 32-bit indices."""

    def run(self, module: Operation) -> None:
        shapes = Shapes(module)
        checked: set[tuple[Block, Index]] = set()
        for dispatch in module.find(tsm.DispatchOp):
            builder = Builder.before(dispatch)
            for span in _spans(dispatch, shapes):
                if not isinstance(span, int) and (dispatch.block, span) not in checked:
                    checked.add((dispatch.block, span))
                    size = shapes.emit(builder, span)
                    fits = (Scalar(builder, size) <= _MOST_ELEMENTS).value
                    problem = f"a tensor has more than {_MOST_ELEMENTS} elements"
                    builder.insert(cf.assertion(fits, f"{problem} in {dispatch.location}: ", size))


def _spans(dispatch: tsm.DispatchOp, shapes: Shapes) -> list[Index]:
    """How far each operand reaches into its binding."""
    spans = []
    for view in (operand.op for operand in dispatch.operands):
        if isinstance(view, memref.ReinterpretCastOp):
            axes = zip(map(shapes.index, view.sizes), map(shapes.index, view.strides), strict=True)
            last = expr.total((size - 1) * stride for size, stride in axes)
            spans.append(shapes.index(view.offsets[0]) + last + 1)
    return spans


def index_bits(kernel: Kernel) -> int:
    """32 if no tensor is known to be huge, and bodies compute only small indices."""
    dispatch, shapes = kernel.dispatch, kernel.shapes
    sizes = []
    for value in (*kernel.arrays, *(result for op in dispatch.body for result in op.results)):
        if isinstance(value.type, types.TensorType):
            if value.type.element == types.index:
                return 64
            sizes.append(expr.product(shapes.of(value)))
    for tensor, array in kernel.arrays.items():
        ends = {v.name: v.end - 1 for v in expr.variables(array.offset) if v.end is not None}
        sizes.append(expr.substitute(array.address([n - 1 for n in shapes.of(tensor)]), ends))
    bounds: dict[Value, float] = {}
    for op in (nested for outer in dispatch.body for nested in list(outer.walk())[1:]):
        for value in (*op.operands, *op.results):
            if value.type == types.index and value not in bounds:
                bounds[value] = _bound(value, bounds, shapes)
    largest = max([0, *bounds.values(), *(expr.estimate(size, unknown=1) for size in sizes)])
    largest = max([largest, *map(_largest_constant, sizes)])
    return 32 if largest <= _MOST_ELEMENTS else 64


def _largest_constant(index: Index) -> int:
    """Even a small size may be spelled with a large number, as `min(n, 2**32)` is."""
    terms = expr.terms_of(index)
    nested = {atom for monomial in terms for atom in monomial if isinstance(atom, expr.Apply)}
    inner = (_largest_constant(side) for atom in nested for side in (atom.left, atom.right))
    return max([0, *map(abs, terms.values()), *inner])


def _bound(value: Value, bounds: dict[Value, float], shapes: Shapes) -> float:
    """The most that an index in a body can be, in magnitude."""
    op = value.op
    if (number := arith.constant_int(value)) is not None:
        return abs(number)
    if isinstance(op, linalg.IndexOp) and isinstance(op.parent_op, linalg.GenericOp):
        extent = shapes.loops(op.parent_op)[op.dim]
        return extent if isinstance(extent, int) else _MOST_ELEMENTS
    if op is None and not isinstance(
        value.block.parent_op, tsm.DispatchOp | scf.ForOp | scf.WhileOp
    ):
        return _MOST_ELEMENTS  # a position in a pad or in a procedure's grid
    operands = [bounds.get(operand, math.inf) for operand in op.operands] if op else []
    if isinstance(op, arith.AddIOp | arith.SubIOp):
        return sum(operands)
    if isinstance(op, arith.MulIOp) and math.inf not in operands:
        return math.prod(operands)
    if isinstance(op, arith.RemUIOp) and isinstance(op.lhs.op, linalg.IndexOp):
        return operands[1]
    return max(operands) if isinstance(op, _NEVER_GROW) else math.inf
