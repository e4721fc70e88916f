"""What a kernel must be told about its dispatch, so that equal dispatches share one kernel."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from tensmith.compiler.analysis.shapes import Shape, Shapes
from tensmith.compiler.dialects import memref, tsm
from tensmith.compiler.ir import Index, MemRefType, Operation, Value, expr, types


@dataclass(frozen=True)
class Strided:
    """How a tensor lies in its binding."""

    offset: Index
    shape: Shape
    strides: Shape


@dataclass(frozen=True)
class Signature:
    """A dispatch's operands, in terms of variables `c0`, `c1`, ... that become push constants."""

    tensors: dict[int, Strided]
    indices: dict[int, Index]
    variables: dict[str, Index]
    """What each of the kernel's variables is on the host."""
    buffers: list[Value]
    scalars: list[int]
    """The operands that are passed as they are."""


def signature_of(dispatch: tsm.DispatchOp, shapes: Shapes) -> Signature:
    renamed: dict[str, Index] = {}
    signature = Signature({}, {}, {}, [], [])

    def local(value: int | Value) -> Index:
        index = shapes.index(value)
        for variable in expr.variables(index):
            if variable.name not in renamed:
                name = f"c{len(renamed)}"
                renamed[variable.name] = expr.var(name, variable.low)
                signature.variables[name] = expr.from_terms({(variable,): 1})
        return expr.substitute(index, renamed)

    for number, operand in enumerate(dispatch.operands):
        if isinstance(operand.type, MemRefType):
            view = operand.op
            assert isinstance(view, memref.ReinterpretCastOp), "buffers are flattened by now"
            sizes, strides = tuple(map(local, view.sizes)), tuple(map(local, view.strides))
            signature.tensors[number] = Strided(local(view.offsets[0]), sizes, strides)
            signature.buffers.append(view.source)
        elif operand.type == types.index:
            signature.indices[number] = local(operand)
        else:
            signature.scalars.append(number)
    return signature


def kernel_key(dispatch: tsm.DispatchOp, signature: Signature) -> Hashable:
    """Equal for dispatches that differ only in their buffers, their constants and their layers."""
    layouts = tuple(signature.tensors.items()), tuple(signature.indices.items())
    return *layouts, len(dispatch.outputs), *_structure(dispatch, {})


def _structure(parent: Operation, numbers: dict[Value, int]) -> Iterator[Hashable]:
    for region in parent.regions:
        for block in region.blocks:
            numbers |= {argument: len(numbers) + argument.index for argument in block.arguments}
            yield tuple(argument.type for argument in block.arguments)
            for op in block:
                operands = tuple(numbers[operand] for operand in op.operands)
                results = tuple(result.type for result in op.results)
                yield op.name, operands, results, tuple(op.attributes.items())
                yield from _structure(op, numbers)
                numbers |= {result: len(numbers) + result.index for result in op.results}
        yield None
