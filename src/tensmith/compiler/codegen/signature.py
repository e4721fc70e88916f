"""What a kernel must be told about its dispatch, so that equal dispatches share one kernel."""

from collections.abc import Hashable
from dataclasses import dataclass

from tensmith.compiler.analysis.shapes import Shape, Shapes
from tensmith.compiler.dialects import memref, tsm
from tensmith.compiler.ir import Index, MemRefType, Value, expr, types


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
    scalars: list[int]
    """The operands that are passed as they are."""

    @property
    def key(self) -> Hashable:
        """Leaves out what only the host needs."""
        return tuple(self.tensors.items()), tuple(self.indices.items())


def signature_of(dispatch: tsm.DispatchOp, shapes: Shapes) -> Signature:
    renamed: dict[str, Index] = {}
    signature = Signature({}, {}, {}, [])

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
            view = _view(operand)
            sizes, strides = tuple(map(local, view.sizes)), tuple(map(local, view.strides))
            signature.tensors[number] = Strided(local(view.offsets[0]), sizes, strides)
        elif operand.type == types.index:
            signature.indices[number] = local(operand)
        else:
            signature.scalars.append(number)
    return signature


def buffers_of(dispatch: tsm.DispatchOp, signature: Signature) -> list[Value]:
    operands = dispatch.operands
    return [_view(operands[number]).source for number in signature.tensors]


def _view(operand: Value) -> memref.ReinterpretCastOp:
    assert isinstance(operand.op, memref.ReinterpretCastOp), "buffers are flattened by now"
    return operand.op
