"""Finds everything in a StableHLO module that has no meaning here."""

from collections.abc import Iterator

from tensmith.compiler.dialects import func
from tensmith.compiler.dialects.builtin import ModuleOp
from tensmith.compiler.dialects.stablehlo.base import HloOp
from tensmith.compiler.dialects.stablehlo.calls import CommunicationOp, CustomCallOp
from tensmith.compiler.frontends.refusals import refuse_unsupported
from tensmith.compiler.frontends.stablehlo.code import is_scalar_code, runs_on_scalars
from tensmith.compiler.frontends.stablehlo.parts import (
    acts_on_each_part,
    has_complex,
    is_product,
    takes_complex,
)
from tensmith.compiler.frontends.stablehlo.registry import RULES, key_of, pointwise_of
from tensmith.compiler.frontends.stablehlo.values import holds_hlo, is_complex, part_of
from tensmith.compiler.ir import IntegerType, Operation, TensorType, Type, UnregisteredOp, types

_FLOATS = {types.f16, types.bf16, types.f32, types.f64}


def refuse_unsupported_ops(module: ModuleOp) -> None:
    faults = ((fault, str(op.location)) for op in module.walk() for fault in _faults(op))
    refuse_unsupported(faults)


def _faults(op: Operation) -> Iterator[str]:
    name = f"{op.name} {key_of(op)}" if isinstance(op, CustomCallOp) else op.name
    parent = op.parent_op
    if isinstance(op, CommunicationOp):
        yield f"{name}, which communicates with other devices or the host"
    elif has_complex(op) and not op.terminator:
        if parent and is_scalar_code(parent):
            is_taken = acts_on_each_part(op) or is_product(parent)
        else:
            is_taken = takes_complex(op)
        if not is_taken:
            yield f"{name} on complex numbers"
    elif (
        isinstance(op, HloOp | UnregisteredOp) and key_of(op) not in RULES and not pointwise_of(op)
    ):
        yield name
    elif isinstance(op, func.CallLike):
        yield f"a call of @{op.callee.name}, which is recursive or has no body"
    elif parent and is_scalar_code(parent) and not (op.terminator or runs_on_scalars(op)):
        yield f"{name} inside {parent.name}"
    values = [] if op.terminator else [*op.operands, *op.results]
    if isinstance(op, func.FunctionLike) and holds_hlo(op):
        values = op.body.arguments
        odd = (value.type for value in values if not isinstance(value.type, TensorType))
        yield from (f"an input of the type {type}" for type in odd)
        if any(map(is_complex, op.function_type.inputs)):
            yield "a complex input; pass its real and imaginary parts"
    takes_sizes = not isinstance(op, HloOp) or "dynamic" in op.name
    faults = (_type_fault(value.type, takes_sizes) for value in values)
    yield from (f"{name} on {fault}" for fault in faults if fault)


def _type_fault(type: Type, allow_index: bool) -> str | None:
    if not isinstance(type, TensorType):
        return None
    element = types.element_of(part_of(type))
    is_integer = isinstance(element, IntegerType) and element.width in (1, 8, 16, 32, 64)
    if is_integer or element in _FLOATS or (allow_index and element == types.index):
        return None
    return "quantised tensors" if str(element).startswith("!quant") else f"the type {element}"
