"""What a kernel must be told about its dispatch, so that equal dispatches share one kernel."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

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
    weights: list[int]
    """The tensors that no kernel ever writes."""

    @property
    def key(self) -> Hashable:
        """Leaves out what only the host needs."""
        return tuple(self.tensors.items()), tuple(self.indices.items()), tuple(self.weights)

    @property
    def key_without_offsets(self) -> Hashable:
        tensors = {number: _starting_at(tensor, 0) for number, tensor in self.tensors.items()}
        return replace(self, tensors=tensors).key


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
            view = _view(operand)
            sizes, strides = tuple(map(local, view.sizes)), tuple(map(local, view.strides))
            signature.tensors[number] = Strided(local(view.offsets[0]), sizes, strides)
            if isinstance(view.source.op, memref.GetGlobalOp):
                signature.weights.append(number)
        elif operand.type == types.index:
            signature.indices[number] = local(operand)
        else:
            signature.scalars.append(number)
    return signature


def with_offsets_passed(signatures: Sequence[Signature]) -> list[Signature]:
    """Makes signatures that differ only in their offsets equal, by a variable for each of those."""
    for number in signatures[0].tensors:
        starts = [_start(signature.tensors[number]) for signature in signatures]
        if (first := min(starts)) != max(starts):
            step = math.gcd(*(start - first for start in starts))  # keeps the alignment known
            name = f"c{len(signatures[0].variables)}"
            passed = first + step * expr.var(name, 0, (max(starts) - first) // step + 1)
            signatures = [
                replace(
                    signature,
                    tensors=signature.tensors
                    | {number: _starting_at(signature.tensors[number], passed)},
                    variables=signature.variables | {name: (start - first) // step},
                )
                for signature, start in zip(signatures, starts, strict=True)
            ]
    return list(signatures)


def _start(tensor: Strided) -> int:
    """The constant part of its offset."""
    return expr.terms_of(tensor.offset).get((), 0)


def _starting_at(tensor: Strided, start: Index) -> Strided:
    return replace(tensor, offset=tensor.offset - _start(tensor) + start)


def buffers_of(dispatch: tsm.DispatchOp, signature: Signature) -> list[Value]:
    operands = dispatch.operands
    return [_view(operands[number]).source for number in signature.tensors]


def _view(operand: Value) -> memref.ReinterpretCastOp:
    assert isinstance(operand.op, memref.ReinterpretCastOp), "buffers are flattened by now"
    return operand.op
