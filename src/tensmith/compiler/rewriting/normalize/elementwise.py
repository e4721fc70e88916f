"""Arithmetic on whole tensors, and the scalar arithmetic that the host leaves to the device."""

from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import arith, cf, tensor
from tensmith.compiler.dialects.composite import CompositeOp
from tensmith.compiler.dialects.idioms import computed, empty_like, runs_on_host
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import AffineMap, Builder, FloatType, Operation, TensorType, Value, types
from tensmith.compiler.rewriting.rules import Rules

RULES = Rules()


def _as_generic(
    result: Value, builder: Builder, sources: dict[Value, Value], output: Value
) -> Value:
    """`sources` gives the tensor for an operand of the op. The other operands are captured."""
    op, same = result.op, AffineMap.identity(output.shaped.rank)

    def formula(*scalars: Scalar) -> Scalar:
        assert op is not None
        elements = {operand: x.value for operand, x in zip(sources, scalars, strict=True)}
        operands = [elements.get(operand, operand) for operand in op.operands]
        element_types = [types.element_of(each.type) for each in op.results]
        scalar_op = builder.insert(op.create(operands, element_types, op.attributes))
        return Scalar(builder, scalar_op.results[result.index])

    return computed(builder, output, [(source, same) for source in sources.values()], formula)


@RULES.on(arith.ElementwiseOp, CompositeOp)
def on_tensors(op: Operation, builder: Builder, shapes: Shapes) -> list[Value] | None:
    if not all(isinstance(value.type, TensorType) for value in op.operands):
        return None
    sources = {operand: operand for operand in op.operands}
    outputs = (empty_like(builder, op.operands[0], result.type) for result in op.results)
    return [_as_generic(r, builder, sources, o) for r, o in zip(op.results, outputs, strict=True)]


@RULES.on(CompositeOp, cf.SwitchOp)
def shorthand(op: CompositeOp | cf.SwitchOp, builder: Builder, shapes: Shapes) -> list[Value]:
    return op.expand(builder)


@RULES.on(arith.ElementwiseOp)
def off_the_host(op: Operation, builder: Builder, shapes: Shapes) -> Value | None:
    """The host computes with integers only, so that floats round the same everywhere."""
    has_floats = any(isinstance(value.type, FloatType) for value in (*op.operands, *op.results))
    is_for_device = op.name.startswith("math.") or (
        has_floats and not isinstance(op, arith.SelectOp)
    )
    if not is_for_device or not runs_on_host(op):
        return None
    sources = {
        operand: operand.op.tensor
        for operand in op.operands
        if isinstance(operand.op, tensor.ExtractOp) and not operand.op.indices
    }
    output = builder.emit(tensor.EmptyOp((), types.element_of(op.result.type)))
    return builder.emit(tensor.ExtractOp(_as_generic(op.result, builder, sources, output), ()))
