"""Lets One-Shot Bufferize compute a global's new value in the memory of its old one."""

from dataclasses import dataclass
from itertools import takewhile
from typing import cast

from tensmith.compiler.analysis import flow
from tensmith.compiler.dialects import arith, cf, func, tensor, tsm, util
from tensmith.compiler.ir import Builder, Operation, Pass, TensorType, Value

_Access = util.GlobalLoadOp | util.GlobalStoreOp
_SCALAR = arith.ElementwiseOp | arith.ConstantOp | tensor.DimOp


@dataclass(frozen=True)
class UpdateStateInPlace(Pass, name="update-state-in-place"):
    """An entry point loads each mutable global once at its start, and stores it once at its end.

    The old value is then the function's to overwrite. A global that a loop, a branch or a callee
    uses is left as it is: each store gives it a new buffer.
    """

    def run(self, module: Operation) -> None:
        mutable = {op.sym_name for op in module.find(util.GlobalOp) if op.is_mutable}
        if not mutable:
            return
        called = flow.calls_by_callee(module)
        for function in filter(flow.is_entry_point, module.body):
            is_straight = len(function.regions[0].blocks) == 1 and not function.find(func.CallLike)
            if is_straight and function.sym_name not in called:
                _gather_accesses(function, mutable)
                _refuse_inputs_first(function)
                _store_first(function)


def _gather_accesses(function: Operation, mutable: set[str]) -> None:
    accesses: dict[str, list[_Access]] = {}
    stored_early = set()
    for op in function.walk():
        if isinstance(op, util.GlobalStoreOp) and op.before_work:
            stored_early.add(op.symbol.name)
        elif isinstance(op, _Access) and op.symbol.name in mutable:
            accesses.setdefault(op.symbol.name, []).append(op)
    stores = []
    for name, ops in accesses.items():
        if all(op.block is function.body for op in ops):
            old, new = _forward(name, ops, Builder.at_start(function.body, ops[0].location))
            if new is not old or name in stored_early:
                stores.append(util.GlobalStoreOp(_written_over(old, new, function), name))
                stores[-1].location = ops[-1].location
    for store in stores:
        Builder.before(function.body.terminator).insert(store)


def _forward(name: str, ops: list[_Access], top: Builder) -> tuple[Value, Value]:
    """Replaces the accesses by one load. Returns the first and the last value."""
    first = ops[0]
    if isinstance(first, util.GlobalLoadOp):
        old = new = top.emit(first.clone())
    else:
        old = new = top.emit(util.GlobalLoadOp(name, first.value.type))
    for op in ops:
        if isinstance(op, util.GlobalStoreOp):
            new = op.value
        op.replace_with([new] * len(op.results))
    return old, new


def _written_over(old: Value, new: Value, function: Operation) -> Value:
    """`new`, with `old` as its destination."""
    if not isinstance(old.type, TensorType) or not old.type.is_static or old.op is None:
        return new
    cast(util.GlobalLoadOp, old.op).in_place = True
    if _first_destination(new) is old:
        return new
    if isinstance(new.op, tsm.DispatchOp) and new.op.block is function.body:
        destination = new.op.uses[len(new.op.inputs) + new.index]
        if isinstance(destination.value.op, tensor.EmptyOp):
            destination.set(old)
            return new
    rank, builder = old.type.rank, Builder.before(function.body.terminator)
    builder.location = old.op.location
    return builder.emit(tensor.InsertSliceOp(new, old, [0] * rank, old.type.shape, [1] * rank))


def _first_destination(value: Value) -> Value:
    while True:
        match op := value.op:
            case tensor.InsertSliceOp() | tensor.InsertOp():
                value = op.dest
            case tsm.DispatchOp():
                value = op.outputs[value.index]
            case _:
                return value


def _refuse_inputs_first(function: Operation) -> None:
    """Moves the checks of the inputs' shapes ahead of all work, which might change the state."""
    _hoist(function, {op for op in function.body if isinstance(op, cf.AssertOp) and op.input_error})


def _store_first(function: func.FunctionLike) -> None:
    """If one of the stores has to wait for a kernel, the function cannot promise to only append."""
    distinct: dict[tuple[str, Value], Operation] = {}
    for store in function.find(util.GlobalStoreOp):
        is_early, store.before_work = store.before_work, False
        if is_early and distinct.setdefault((store.symbol.name, store.value), store) is not store:
            store.erase()
    if distinct and _hoist(function, set(distinct.values())):
        function.appends = ()


def _hoist(function: Operation, wanted: set[Operation]) -> set[Operation]:
    """Moves ops to just after the loads, with the scalars that they need. Returns those left."""
    loads = list(takewhile(lambda op: isinstance(op, util.GlobalLoadOp), function.body))
    if not loads:
        return wanted
    early = {*function.body.arguments, *(load.result for load in loads)}
    movable = []
    for op in function.body:
        if (op in wanted or _is_plain_scalar(op)) and early.issuperset(op.operands):
            early.update(op.results)
            movable.append(op)
    needed: set[Operation | None] = {op for op in movable if op in wanted}
    for op in reversed(movable):
        if op in needed:
            needed.update(value.op for value in op.operands)
    for op in filter(needed.__contains__, reversed(movable)):
        if loads[-1].next is not op:
            function.body.insert(op, loads[-1].next)
    return wanted - needed


def _is_plain_scalar(op: Operation) -> bool:
    if isinstance(op, tensor.ExtractOp):  # of an input that is one number
        return all(size == 1 for size in op.operands[0].shaped.shape)
    return isinstance(op, _SCALAR)
