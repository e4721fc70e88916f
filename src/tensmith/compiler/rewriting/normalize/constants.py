"""Constants that are hidden from the optimizer, or kept in globals."""

from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import flow, util
from tensmith.compiler.dialects.idioms import cast_to, constant_of
from tensmith.compiler.interpreter.elements import array_of
from tensmith.compiler.ir import Builder, DenseElements, FloatAttr, IntegerAttr, Operation, Value
from tensmith.compiler.rewriting.rules import Rules

RULES = Rules()

_NUMBERS = DenseElements | FloatAttr | IntegerAttr | int


def inline_constant_globals(module: Operation) -> None:
    """Weights must be constants to be packed."""
    stored = {store.symbol.name for store in module.find(util.GlobalStoreOp)}
    fixed = {
        op.sym_name: op
        for op in module.find(util.GlobalOp)
        if isinstance(op.initial_value, _NUMBERS) and op.sym_name not in stored
        if not op.is_shared
    }
    for load in module.find(util.GlobalLoadOp):
        if declared := fixed.get(load.symbol.name):
            load.replace_with(
                [_constant(Builder.before(load), declared.initial_value, load.result)]
            )
    for declared in fixed.values():
        declared.erase()


def _constant(builder: Builder, attribute: object, result: Value) -> Value:
    type = getattr(attribute, "type", result.type)
    return cast_to(builder, constant_of(builder, array_of(attribute, type), type), result.type)


@RULES.on(util.UnfoldableConstantOp, flow.DynamicConstantOp)
def hidden_constant(op: util.UnfoldableConstantOp, builder: Builder, shapes: Shapes) -> Value:
    return builder.emit(util.OptimizationBarrierOp([_constant(builder, op.value, op.result)]))
