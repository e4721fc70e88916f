"""Moves a group of ops into a `tsm.dispatch`, and says how that uses its operands."""

from collections.abc import Sequence
from typing import Any

from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import arith, tensor, tsm
from tensmith.compiler.ir import Builder, DenseElements, Operation, Value


def empty_like(builder: Builder, shapes: Shapes, value: Value) -> Value:
    """A new `tensor.empty` of exactly the type of `value`."""
    return builder.emit(tensor.EmptyOp(shapes.sizes(builder, value), value.shaped.element))


def outline(ops: Sequence[Operation], read_in_place: set[Value], shapes: Shapes) -> None:
    """Replaces the last of `ops` by a dispatch that holds copies of all of them."""
    root = ops[-1]
    builder = Builder.before(root)
    is_procedure = isinstance(root, tsm.ProcedureOp)
    if isinstance(root, tsm.ProcedureOp):
        outputs = root.outputs
    else:
        outputs = [empty_like(builder, shapes, result) for result in root.results]
    if all(0 in result.shaped.shape for result in root.results):
        root.replace_with(outputs)
        return

    ops, inputs = _close_over(ops, len(outputs) if is_procedure else 0)
    dispatch = builder.insert(tsm.DispatchOp(inputs, outputs))
    arguments = dispatch.body.arguments
    mapping: dict[Any, Any] = dict(zip(inputs, arguments, strict=False))
    with builder.inside(dispatch.body):
        copy = [builder.insert(op.clone(mapping)) for op in ops][-1]
        builder.insert(tsm.YieldOp(copy.results))
    if is_procedure:
        dispatch.updated = tuple(range(len(inputs), len(arguments)))
        for use, argument in zip(copy.uses[-len(outputs) :], arguments[len(inputs) :], strict=True):
            use.set(argument)
    elif in_place := tuple(n for n, value in enumerate(inputs) if value in read_in_place):
        dispatch.elementwise = (*in_place, len(inputs))
    root.replace_with(dispatch.results)


def _close_over(ops: Sequence[Operation], skipped: int) -> tuple[list[Operation], list[Value]]:
    """Adds the constants that need no memory, and finds the values that must be passed in.

    The last `skipped` operands of the last op are not counted.
    """
    members = dict.fromkeys(ops)
    trivial: dict[Operation, None] = {}
    inputs: dict[Value, None] = {}

    def need(value: Value) -> None:
        if value.op in members or value.op in trivial:
            return
        if value.op is not None and _needs_no_memory(value.op):
            for operand in value.op.operands:
                need(operand)
            trivial[value.op] = None
        else:
            inputs[value] = None

    for op in ops:
        counted = len(op.uses) - (skipped if op is ops[-1] else 0)
        for value in (*op.operands[:counted], *op.captures()):
            need(value)
    return [*trivial, *ops], list(inputs)


def _needs_no_memory(op: Operation) -> bool:
    if isinstance(op, arith.ConstantOp):
        return not isinstance(op.value, DenseElements) or op.value.is_splat
    return isinstance(op, tensor.EmptyOp)


def overwrite_dead_input(dispatch: tsm.DispatchOp) -> None:
    """Makes an input that dies here the destination, since its memory is already in the cache."""
    candidates = [dispatch.uses[number] for number in dispatch.elementwise[:-1]]
    dying = next((use for use in candidates if _dies_at(use.value, dispatch)), None)
    if dying is None or any(isinstance(op, tensor.InsertSliceOp) for op in dispatch.result.users):
        return
    inputs = [use.value for use in dispatch.uses[:-1] if use is not dying]
    updating = Builder.before(dispatch).insert(tsm.DispatchOp(inputs, [dying.value]))
    updating.updated = updating.elementwise = (len(inputs),)
    arguments = updating.body.arguments
    old = dispatch.body.arguments
    order = [*(n for n in range(len(inputs) + 1) if n != dying.index), dying.index]
    for number, argument in zip(order, arguments, strict=True):
        old[number].replace_with(argument)
    for op in dispatch.body:
        updating.body.insert(op)
    dispatch.replace_with(updating.results)


def _dies_at(value: Value, dispatch: tsm.DispatchOp) -> bool:
    def is_done(op: Operation | None) -> bool:
        is_near = isinstance(op, tsm.DispatchOp) and op.parent is dispatch.parent
        return op is not None and is_near and not dispatch.is_before(op)

    return is_done(value.op) and all(map(is_done, value.users))
