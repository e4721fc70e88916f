"""The meaning of the ops that make, slice and reshape tensors. Results are views where possible."""

import math
from collections.abc import Sequence

import numpy as np

from tensmith.compiler.dialects import flow, linalg, memref, tensor, tsm
from tensmith.compiler.dialects.slicing import SliceOp, merge
from tensmith.compiler.interpreter.machine import (
    Array,
    Buffer,
    Machine,
    Meanings,
    Trap,
    check_range,
    checked,
    fits,
    row_major,
    undefined,
    view_of,
)
from tensmith.compiler.ir import Operation, types

MEANINGS = Meanings()


def sliced(array: Array, op: SliceOp, machine: Machine) -> Array:
    """The part of `array` that `op` describes, with no axis dropped."""
    lists = map(machine.integers, (op.offsets, op.sizes, op.strides))
    window = []
    for offset, size, stride, extent in zip(*lists, array.shape, strict=True):
        if size < 0:
            raise Trap(f"a slice has the negative size {size}")
        if size:
            check_range(offset, [(size - 1) * stride], extent)
        stop = offset + size * stride
        window.append(slice(offset, stop if stop >= 0 else None, stride or 1) if size else slice(0))
    return view_of(array, window)


def with_slice(dest: Array, source: Array, op: SliceOp, machine: Machine) -> Array:
    result = dest.copy()
    part = sliced(result, op, machine)
    part[...] = reshaped(source, part.shape)
    return result


def reshaped(source: Array | Buffer, shape: Sequence[int]) -> Array | Buffer:
    array = source.array if isinstance(source, Buffer) else source
    if math.prod(shape) != array.size or min(shape, default=0) < 0:
        raise Trap(f"the shape {array.shape} cannot become {tuple(shape)}")
    if not isinstance(source, Buffer):
        return np.reshape(array, shape)
    try:
        view = np.reshape(array, shape, copy=False)
    except ValueError:
        raise Trap("the axes to merge are not contiguous") from None
    steps = tuple(stride // view.itemsize for stride in view.strides)
    strides = row_major(shape) if view.flags.c_contiguous else steps
    return Buffer(source.memory, source.offset, tuple(shape), strides)


@MEANINGS.of(tensor.EmptyOp)
def _empty(op: tensor.EmptyOp, machine: Machine) -> Array:
    return undefined(machine.integers(op.sizes), op.result.shaped.element)


@MEANINGS.of(tensor.DimOp, memref.DimOp)
def _dim(op: tensor.DimOp, machine: Machine) -> Array:
    shape = machine.array(op.source).shape
    [axis] = checked([int(machine[op.axis])], [len(shape)])
    return np.asarray(shape[axis], np.int64)


@MEANINGS.of(tensor.CastOp, flow.TieShapeOp)
def _cast(op: tensor.CastOp, machine: Machine) -> Array:
    array = machine.array(op.source)
    if not fits(array.shape, op.result.shaped.shape):
        raise Trap(f"the shape {array.shape} is not that of {op.result.type}")
    return array


@MEANINGS.of(tensor.ExtractOp, memref.LoadOp)
def _extract(op: Operation, machine: Machine) -> Array:
    source, *indices = map(machine.array, op.operands)
    return np.array(source[checked(indices, source.shape)])


@MEANINGS.of(tensor.InsertOp)
def _insert(op: tensor.InsertOp, machine: Machine) -> Array:
    result = machine.array(op.dest).copy()
    result[checked(machine.integers(op.indices), result.shape)] = machine[op.scalar]
    return result


@MEANINGS.of(tensor.FromElementsOp)
def _from_elements(op: tensor.FromElementsOp, machine: Machine) -> Array:
    type = op.result.shaped
    dtype = types.dtype_of(type.element)
    return np.array(machine.all(op.elements), dtype).reshape(type.shape)


@MEANINGS.of(tensor.ExtractSliceOp)
def _extract_slice(op: tensor.ExtractSliceOp, machine: Machine) -> Array:
    part = sliced(machine.array(op.source), op, machine)
    return part.reshape([part.shape[axis] for axis in op.kept_axes(op.result.shaped.shape)])


@MEANINGS.of(tensor.InsertSliceOp)
def _insert_slice(op: tensor.InsertSliceOp, machine: Machine) -> Array:
    return with_slice(machine.array(op.dest), machine.array(op.source), op, machine)


@MEANINGS.of(tsm.ReshapeOp, tensor.ExpandShapeOp, memref.ExpandShapeOp)
def _reshape(op: tsm.ReshapeOp, machine: Machine) -> Array | Buffer:
    source = machine[op.source]
    must_be_dense = isinstance(op, tsm.ReshapeOp) and isinstance(source, Buffer)
    if must_be_dense and not source.array.flags.c_contiguous:
        raise Trap("the buffer is not contiguous")
    return reshaped(source, machine.integers(op.sizes))


@MEANINGS.of(tensor.CollapseShapeOp, memref.CollapseShapeOp)
def _collapse(op: tensor.CollapseShapeOp, machine: Machine) -> Array | Buffer:
    shape = machine.array(op.source).shape
    sizes = [math.prod(shape[axis] for axis in group) for group in op.reassociation]
    return reshaped(machine[op.source], sizes)


@MEANINGS.of(tensor.ConcatOp)
def _concat(op: tensor.ConcatOp, machine: Machine) -> Array:
    parts = machine.all(op.inputs)
    if len({part.shape[: op.axis] + part.shape[op.axis + 1 :] for part in parts}) > 1:
        raise Trap(f"the shapes {[part.shape for part in parts]} cannot be joined")
    return np.concatenate(parts, op.axis)


@MEANINGS.of(tensor.PadOp)
def _pad(op: tensor.PadOp, machine: Machine) -> Array:
    source, low, high = machine.array(op.source), *map(machine.integers, (op.low, op.high))
    if min((*low, *high), default=0) < 0:
        raise Trap("the padding is negative")
    result = np.empty(list(map(sum, zip(low, source.shape, high, strict=True))), source.dtype)
    [result[...]] = machine.run(op.body, np.indices(result.shape, sparse=True))
    result[tuple(map(slice, low, np.add(low, source.shape)))] = source
    return result


@MEANINGS.of(tensor.GenerateOp, tensor.SplatOp)
def _generate(op: tensor.GenerateOp | tensor.SplatOp, machine: Machine) -> Array:
    shape = machine.integers(op.sizes)
    if isinstance(op, tensor.SplatOp):
        return np.broadcast_to(machine[op.scalar], shape)
    result = undefined(shape, op.result.shaped.element).copy()
    for point in np.ndindex(shape):
        [result[point]] = machine.run(op.body, list(map(np.int64, point)))
    return result


@MEANINGS.of(tensor.RankOp, memref.RankOp)
def _rank(op: Operation, machine: Machine) -> Array:
    return np.asarray(op.operands[0].shaped.rank, np.int64)


@MEANINGS.of(tensor.ReshapeOp, memref.ReshapeOp)
def _reshape_by_tensor(op: tensor.ReshapeOp, machine: Machine) -> Array | Buffer:
    return reshaped(machine[op.source], machine.array(op.shape).tolist())


@MEANINGS.of(flow.RetypeOp)
def _retype(op: flow.RetypeOp, machine: Machine) -> Array | Buffer:
    type = op.result.shaped
    elements = machine.array(op.source).ravel().view(types.dtype_of(type.element))
    return reshaped(elements, machine.integers(merge(type.shape, op.result_sizes)))


@MEANINGS.of(linalg.RelayoutOp)
def _relayout(op: linalg.RelayoutOp, machine: Machine) -> Array | None:
    elements = _laid_out(op, machine)
    if op.results:
        return elements
    machine[op.dest].writable[...] = elements
    return None


def _laid_out(op: linalg.RelayoutOp, machine: Machine) -> Array:
    source, dest = machine.array(op.source), machine.array(op.dest).copy()
    plain, packed = (source, dest) if isinstance(op, linalg.PackOp) else (dest, source)
    outer, inner = list(np.indices(plain.shape)), []
    for axis, tile in zip(op.inner_dims_pos, machine.integers(op.tiles), strict=True):
        outer[axis], place_in_tile = np.divmod(outer[axis], tile)
        inner.append(place_in_tile)
    permuted = [outer[axis] for axis in op.outer_dims_perm] or outer
    places = checked([*permuted, *inner], packed.shape)
    if not isinstance(op, linalg.PackOp):
        return np.asarray(packed[places])
    if op.padding_value is not None:
        packed[...] = machine[op.padding_value]
    packed[places] = plain
    return packed
