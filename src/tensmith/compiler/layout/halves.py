"""Makes one elementwise op of a concatenation of slices, such as a rotary embedding's halves.

Otherwise each part takes a kernel of its own, and the op that reads them all another.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tensmith.compiler import ir
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import arith, linalg, tensor, tsm
from tensmith.compiler.dialects.idioms import (
    Access,
    cast_to,
    computed,
    empty,
    is_elementwise,
    is_plain,
    loop_position,
)
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir.rewrite import erase_dead_ops

_DEEPEST = 3  # of the ops that make a part, which both halves then compute
_CHEAP = arith.AddFOp | arith.SubFOp | arith.MulFOp | arith.NegFOp | arith.CastOp

Formula = Callable[[Sequence[Scalar]], ir.Value]


@dataclass(frozen=True)
class SelectHalves(ir.Pass, name="select-halves"):
    lanes: int = 1
    """A vector of so many must not lie across the two halves."""

    def run(self, module: ir.Operation) -> None:
        shapes = Shapes(module)
        for op in module.find(tensor.ConcatOp):
            is_last = op.axis == op.result.shaped.rank - 1 and op.result.shaped.shape[-1] > 0
            are_halves = len(op.inputs) == 2 and op.inputs[0].type == op.inputs[1].type
            if is_last and are_halves and op.inputs[0].shaped.shape[-1] % self.lanes == 0:
                _select(op, shapes)
        erase_dead_ops(module)


def _select(op: tensor.ConcatOp, shapes: Shapes) -> None:
    builder, rank, reads = ir.Builder.before(op), op.result.shaped.rank, list[Access]()
    by_half = ir.AffineMap.select(rank + 1, [*range(op.axis), rank])
    halves = [_formula((part, by_half), op, reads, _DEEPEST) for part in op.inputs]
    has_slices = any(isinstance(value.op, tensor.ExtractSliceOp) for value, _ in reads)
    if not has_slices and op.inputs[0] is not op.inputs[1]:
        return

    def either(*elements: Scalar) -> Scalar:
        is_first = loop_position(builder, rank)[-1].equals(0)
        return is_first.select(*(Scalar(builder, half(elements)) for half in halves))

    *outer, width = shapes.sizes(builder, op.inputs[0])
    pairs = computed(
        builder, empty(builder, [*outer, 2, width], op.result.shaped.element), reads, either
    )
    joined = builder.emit(tsm.ReshapeOp(pairs, [*outer, op.result.shaped.shape[-1]]))
    op.replace_with([cast_to(builder, joined, op.result.type)])


def _formula(read: Access, reader: ir.Operation, reads: list[Access], depth: int) -> Formula:
    """Gives an element from those of `reads`, to which it adds what it needs."""
    (value, indexing), op = read, read[0].op
    if not (depth and _is_cheap(op) and set(value.users) == {reader}):
        number = len(reads)
        reads.append(read)
        return lambda elements: elements[number].value
    assert isinstance(op, linalg.GenericOp)
    maps = (ir.AffineMap(indexing.dims, each(indexing.results)) for each in op.maps)
    inputs = [_formula(pair, op, reads, depth - 1) for pair in zip(op.inputs, maps, strict=False)]

    def formula(elements: Sequence[Scalar]) -> ir.Value:
        arguments = [each(elements) for each in inputs]
        return elements[0].builder.inline(op.body, [*arguments, arguments[0]])[0]

    return formula


def _is_cheap(op: ir.Operation | None) -> bool:
    return (
        isinstance(op, linalg.GenericOp)
        and is_elementwise(op)
        and op.maps[-1].is_identity
        and all(map(is_plain, op.maps))
        and {type(x.type) for x in op.inputs} == {ir.TensorType}
        and not op.reads(op.uses[-1])
        and all(isinstance(nested, _CHEAP) for nested in op.body.ops[:-1])
    )
