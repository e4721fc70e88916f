"""The meaning of memref programs, and of the ops that cross between tensors and buffers."""

from typing import Any

import numpy as np

from tensmith.compiler.dialects import bufferization, memref
from tensmith.compiler.interpreter.machine import (
    Array,
    Buffer,
    Machine,
    Meanings,
    Trap,
    checked,
    fits,
    row_major,
    undefined,
)
from tensmith.compiler.interpreter.tensors import sliced
from tensmith.compiler.ir import DYNAMIC, DenseElements, MemRefType, Operation, Type, types

MEANINGS = Meanings()


def write(target: Buffer, elements: Array) -> None:
    if elements.shape != target.sizes:
        raise Trap(f"the shapes {elements.shape} and {target.sizes} differ")
    target.writable[...] = elements


def _as_typed(buffer: Buffer, type: Type) -> Buffer:
    """Traps if `type` says something untrue about where the elements are."""
    assert isinstance(type, MemRefType)
    layout = type.layout
    offset, strides = (layout.offset, layout.strides) if layout else (0, row_major(buffer.sizes))
    axes = zip(buffer.sizes, buffer.strides, strides, strict=True)
    in_place = all(size == 1 or said in (actual, DYNAMIC) for size, actual, said in axes)
    in_place = 0 in buffer.sizes or (in_place and offset in (buffer.offset, DYNAMIC))
    if not (in_place and fits(buffer.sizes, type.shape)):
        place = f"sizes {buffer.sizes}, strides {buffer.strides} and offset {buffer.offset}"
        raise Trap(f"a buffer with {place} is no {type}")
    return buffer


@MEANINGS.of(memref.AllocLike)
def _alloc(op: memref.AllocLike, machine: Machine) -> Buffer:
    return Buffer.around(undefined(machine.integers(op.sizes), op.result.shaped.element).copy())


@MEANINGS.of(bufferization.DeallocTensorOp, memref.DeallocOp, memref.PrefetchOp)
def _no_effect(op: Operation, machine: Machine) -> None:
    pass


@MEANINGS.of(memref.GetGlobalOp)
def _get_global(op: memref.GetGlobalOp, machine: Machine) -> Any:
    name = op.symbol.name
    if name not in machine.globals:
        declared = machine.symbols[name]
        assert isinstance(declared, memref.GlobalOp)
        if isinstance(declared.initial_value, DenseElements):
            array = declared.initial_value.array
        else:
            array = undefined(declared.type.shape, declared.type.element)
        array = np.asarray(array, order="C").view() if declared.constant else array.copy()
        array.flags.writeable = not declared.constant
        machine.globals[name] = Buffer.around(array)
    return machine.globals[name]


@MEANINGS.of(memref.CastOp, memref.MemorySpaceCastOp)
def _cast(op: memref.CastOp, machine: Machine) -> Buffer:
    return _as_typed(machine[op.source], op.result.type)


@MEANINGS.of(memref.StoreOp)
def _store(op: memref.StoreOp, machine: Machine) -> None:
    array = machine[op.memref].writable
    array[checked(machine.integers(op.indices), array.shape)] = machine[op.value]


@MEANINGS.of(memref.CopyOp)
def _copy(op: memref.CopyOp, machine: Machine) -> None:
    write(machine[op.target], machine.array(op.source))


@MEANINGS.of(memref.SubViewOp)
def _subview(op: memref.SubViewOp, machine: Machine) -> Buffer:
    source: Buffer = machine[op.source]
    sizes = sliced(source.array, op, machine).shape
    offset = source.offset + int(np.dot(machine.integers(op.offsets), source.strides))
    steps = machine.integers(op.strides)
    kept = op.kept_axes(op.result.shaped.shape)
    strides = tuple(source.strides[axis] * steps[axis] for axis in kept)
    view = Buffer(source.memory, offset, tuple(sizes[axis] for axis in kept), strides)
    return _as_typed(view, op.result.type)


@MEANINGS.of(memref.ReinterpretCastOp)
def _reinterpret(op: memref.ReinterpretCastOp, machine: Machine) -> Buffer:
    [offset], sizes, strides = map(machine.integers, (op.offsets, op.sizes, op.strides))
    memory = machine[op.source].memory.view(types.dtype_of(op.result.shaped.element))
    return Buffer(memory, offset, sizes, strides)


@MEANINGS.of(bufferization.ToTensorOp)
def _to_tensor(op: Operation, machine: Machine) -> Array:
    return machine.array(op.operands[0]).copy()


@MEANINGS.of(bufferization.ToBufferOp)
def _to_buffer(op: Operation, machine: Machine) -> Buffer:
    array = machine.array(op.operands[0]).copy()
    array.flags.writeable = "read_only" not in op.attributes
    return Buffer.around(array)


@MEANINGS.of(bufferization.AllocTensorOp)
def _alloc_tensor(op: bufferization.AllocTensorOp, machine: Machine) -> Array:
    if op.copy is not None:
        return machine.array(op.copy)
    return undefined(machine.integers(op.sizes), op.result.shaped.element)


@MEANINGS.of(bufferization.MaterializeInDestinationOp)
def _materialize(op: bufferization.MaterializeInDestinationOp, machine: Machine) -> Array | None:
    if op.results:
        return machine.array(op.source)
    write(machine[op.dest], machine.array(op.source))
    return None
