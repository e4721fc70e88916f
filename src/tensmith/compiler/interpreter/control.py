"""The meaning of loops, branches, calls, globals and dispatches."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from tensmith.compiler.dialects import cf, func, scf, tensor, tsm, util
from tensmith.compiler.dialects.composite import CompositeOp
from tensmith.compiler.interpreter.buffers import write
from tensmith.compiler.interpreter.elements import array_of
from tensmith.compiler.interpreter.machine import Array, Buffer, Machine, Meanings, Trap, undefined
from tensmith.compiler.interpreter.tensors import with_slice
from tensmith.compiler.ir import Block, Builder, Operation, Region, types
from tensmith.errors import InputError

MEANINGS = Meanings()


def call(machine: Machine, function: Operation, arguments: Sequence[Any]) -> list[Any]:
    if not function.regions[0].blocks:
        raise Trap("the function has no body")
    with machine.frame():
        return _run_region(machine, function.regions[0], arguments)


def initialize(machine: Machine, module: Operation) -> None:
    """Gives the globals their first values."""
    for op in module.body:
        if isinstance(op, util.GlobalOp) and op.initial_value is not None:
            machine.globals[op.sym_name] = array_of(op.initial_value, op.type)
        elif isinstance(op, util.InitializerOp):
            call(machine, op, ())


def _run_region(machine: Machine, region: Region, arguments: Sequence[Any]) -> list[Any]:
    block = region.blocks[0]
    while True:
        passed = machine.run(block, arguments)
        branch = block.terminator
        if not isinstance(branch, cf.BranchLike):
            return passed
        taken = _successor(branch, passed)
        block = branch.successors[taken]
        arguments = [passed[use.index] for use in branch.successor_uses(taken)]


def _successor(branch: cf.BranchLike, operands: Sequence[Any]) -> int:
    if isinstance(branch, cf.SwitchOp):
        return _case_number(int(operands[0]), branch.cases)
    return int(isinstance(branch, cf.CondBranchOp) and not operands[0])


def _case_number(selector: int, cases: Sequence[int]) -> int:
    """Counts from 1, since the default comes first."""
    return 1 + cases.index(selector) if selector in cases else 0


@MEANINGS.of(CompositeOp)
def _composite(op: CompositeOp, machine: Machine) -> list[Any]:
    scalars = Block(types.element_of(operand.type) for operand in op.operands)
    elements = [types.element_of(result.type) for result in op.results]
    expansion = op.create(scalars.arguments, elements, op.attributes).expand(Builder(scalars))
    scalars.insert(scf.YieldOp(expansion))
    return machine.run(scalars, machine.all(op.operands))


@MEANINGS.of(func.CallLike)
def _call(op: func.CallLike, machine: Machine) -> list[Any]:
    return call(machine, machine.symbols[op.callee.name], machine.all(op.arguments))


@MEANINGS.of(scf.ExecuteRegionOp)
def _execute_region(op: Operation, machine: Machine) -> list[Any]:
    return _run_region(machine, op.regions[0], ())


@MEANINGS.of(scf.ForOp)
def _for(op: scf.ForOp, machine: Machine) -> list[Any]:
    lower, upper, step = machine.integers([op.lower, op.upper, op.step])
    if step <= 0:
        raise Trap(f"the step is {step}")
    carried, dtype = machine.all(op.inits), types.dtype_of(op.induction.type)
    for position in range(lower, upper, step):
        carried = machine.run(op.body, [np.asarray(position, dtype), *carried])
    return carried


@MEANINGS.of(scf.ForallOp)
def _forall(op: scf.ForallOp, machine: Machine) -> list[Array]:
    shared = machine.all(op.outputs)
    for point in product(*map(range, *map(machine.integers, (op.lower, op.upper, op.steps)))):
        machine.run(op.body, [*map(np.int64, point), *shared])
        for part in op.body.terminator.find(tensor.ParallelInsertSliceOp):
            n = op.shared.index(part.dest)
            shared[n] = with_slice(shared[n], machine[part.source], part, machine)
    return shared


@MEANINGS.of(scf.IndexSwitchOp)
def _switch(op: scf.IndexSwitchOp, machine: Machine) -> list[Any]:
    taken = _case_number(int(machine[op.selector]), op.cases)
    return _run_region(machine, op.regions[taken], ())


@MEANINGS.of(scf.IfOp)
def _if(op: scf.IfOp, machine: Machine) -> list[Any]:
    block = op.body if machine[op.condition] else op.else_body
    return machine.run(block) if block else []


@MEANINGS.of(scf.WhileOp)
def _while(op: scf.WhileOp, machine: Machine) -> list[Any]:
    carried = machine.all(op.inits)
    while True:
        goes_on, *forwarded = machine.run(op.before, carried)
        if not goes_on:
            return forwarded
        carried = machine.run(op.after, forwarded)


@MEANINGS.of(cf.AssertOp)
def _assert(op: cf.AssertOp, machine: Machine) -> None:
    if not np.all(machine[op.condition]):
        message = "".join(p if isinstance(p, str) else str(machine[p]) for p in op.pieces)
        raise InputError(message) if op.input_error else Trap(message)


@MEANINGS.of(util.OptimizationBarrierOp)
def _barrier(op: Operation, machine: Machine) -> list[Any]:
    return machine.all(op.operands)


@MEANINGS.of(util.GlobalLoadOp)
def _load_global(op: util.GlobalLoadOp, machine: Machine) -> Any:
    name = op.symbol.name
    if name not in machine.globals:
        raise Trap(f"{name} has no value yet")
    return machine.globals[name]


@MEANINGS.of(util.GlobalStoreOp)
def _store_global(op: util.GlobalStoreOp, machine: Machine) -> None:
    machine.globals[op.symbol.name] = machine[op.value]


@MEANINGS.of(tsm.ProcedureOp)
def _procedure(op: tsm.ProcedureOp, machine: Machine) -> list[Array]:
    inputs, outputs = (
        [machine.array(v).copy() for v in group] for group in (op.inputs, op.outputs)
    )
    for array in inputs:
        array.flags.writeable = False
    buffers = [Buffer.around(array) for array in (*inputs, *outputs)]
    for point in np.ndindex(machine.integers(op.grid)):
        machine.run(op.body, [*map(np.int64, point), *buffers])
    return outputs


@MEANINGS.of(tsm.AlternativeOp)
def _alternative(op: tsm.AlternativeOp, machine: Machine) -> list[Any]:
    return machine.all(op.usual)


@MEANINGS.of(tsm.DispatchOp)
def _dispatch(op: tsm.DispatchOp, machine: Machine) -> list[Any]:
    arguments = [machine.array(value) for value in op.operands]
    targets = machine.all(op.outputs)
    if not op.results:
        _check_overlaps(op, arguments)
    for n, output in enumerate(op.outputs, len(op.inputs)):
        if n not in op.updated:
            arguments[n] = undefined(arguments[n].shape, output.shaped.element)
    contents = call(machine, op, arguments)
    if op.results:
        return contents
    for target, elements in zip(targets, [array.copy() for array in contents], strict=True):
        assert isinstance(target, Buffer)
        write(target, elements)
    return []


def _check_overlaps(op: tsm.DispatchOp, arrays: Sequence[Array]) -> None:
    """A kernel writes while it reads, so only what is read in step may share its output."""
    for written in range(len(op.inputs), len(arrays)):
        for n, array in enumerate(arrays[:written]):
            in_step = n in op.elementwise and array.ctypes.data == arrays[written].ctypes.data
            if not in_step and np.shares_memory(array, arrays[written]):
                raise Trap(f"operand {n} overlaps the output, operand {written}")
