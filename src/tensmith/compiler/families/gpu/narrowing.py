"""Stores in f16 each activation that only matrix units read, since they round it anyway."""

from dataclasses import dataclass

from tensmith.compiler import ir
from tensmith.compiler.analysis import access
from tensmith.compiler.analysis.contraction import match_contraction
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.codegen.schedules.gpu.contraction.few_rows import has_few_rows
from tensmith.compiler.codegen.schedules.gpu.matrices import fits_f16
from tensmith.compiler.dialects import arith, linalg, tensor, tsm
from tensmith.compiler.dialects.idioms import computed, empty
from tensmith.compiler.dialects.scalar import Scalar


@dataclass(frozen=True)
class NarrowActivations(ir.Pass, name="narrow-activations"):
    def run(self, module: ir.Operation) -> ir.Statistics:
        shapes, count = Shapes(module), 0
        for op in filter(_computes_f32, list(module.walk())):
            moves, reads = _follow(op.result)
            if reads and all(_is_rounded(use, shapes) for use in reads):
                _narrow(op.result, moves, reads, shapes)
                count += 1
        return ir.Statistics({"num-narrowed": count})


def _computes_f32(op: ir.Operation) -> bool:
    """Whether a kernel computes the result, so that rounding it costs no further one."""
    return (
        isinstance(op, linalg.GenericOp | tsm.AttentionOp)
        and len(op.results) == 1
        and op.result.shaped.element == ir.types.f32
        and not access.is_copy(op)
        and not access.is_constant(op.result)
    )


def _follow(value: ir.Value) -> tuple[list[ir.Operation], list[ir.Use]]:
    """The ops that only move the elements of `value`, and the uses that read them in the end."""
    moves, reads, pending = [], [], list(value.uses)
    while pending:
        op = (use := pending.pop()).op
        is_move = access.is_view(op) or access.is_copy(op) or isinstance(op, tensor.PadOp)
        if is_move and use.index == 0:
            moves.append(op)
            pending += op.result.uses
        elif not isinstance(op, tensor.DimOp):
            reads.append(use)
    return moves, reads


def _is_rounded(use: ir.Use, shapes: Shapes) -> bool:
    product = match_contraction(use.op, shapes)
    if product is None or product.left is not use or product.sum_type != ir.types.f32:
        return False
    weights = product.right.value
    return fits_f16(weights) and access.is_constant(weights) and not has_few_rows(product)


def _narrow(
    value: ir.Value, moves: list[ir.Operation], reads: list[ir.Use], shapes: Shapes
) -> None:
    assert value.op is not None
    builder, uses = ir.Builder.after(value.op), list(value.uses)
    whole = value, ir.AffineMap.identity(value.shaped.rank)
    narrow = computed(
        builder, _empty_f16(builder, value, shapes), [whole], lambda x: x.to(ir.types.f16)
    )
    for use in uses:
        use.set(narrow)
    for op in moves:
        _move_f16(op, shapes)
    for use in reads:
        factor = use.op.body.arguments[use.index]
        [product] = factor.uses
        factor.type = ir.types.f16
        product.set(ir.Builder.at_start(use.op.body).emit(arith.ExtFOp(factor, ir.types.f32)))


def _move_f16(op: ir.Operation, shapes: Shapes) -> None:
    op.result.type = op.result.shaped.with_element(ir.types.f16)
    if isinstance(op, tensor.PadOp):
        [fill] = op.body.terminator.uses
        fill.set(Scalar(ir.Builder.before(fill.op), fill.value).to(ir.types.f16).value)
    elif isinstance(op, linalg.GenericOp):
        [destination] = op.output_uses
        destination.set(_empty_f16(ir.Builder.before(op), destination.value, shapes))
        for element in op.body.arguments:
            element.type = ir.types.f16


def _empty_f16(builder: ir.Builder, like: ir.Value, shapes: Shapes) -> ir.Value:
    """It does not ask `like` for its sizes, which would keep that from fusing away."""
    return empty(builder, shapes.sizes(builder, like), ir.types.f16)
