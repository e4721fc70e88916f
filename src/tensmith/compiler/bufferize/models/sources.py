"""Ops whose result has a buffer of its own: allocations, constants, globals, pads and the like."""

from collections.abc import Sequence

import numpy as np

from tensmith.compiler import ir
from tensmith.compiler.bufferize import layouts
from tensmith.compiler.bufferize.buffer_types import BufferTypes, in_space
from tensmith.compiler.bufferize.interface import Model, OpT, layer_of, models
from tensmith.compiler.bufferize.models.views import subview
from tensmith.compiler.bufferize.rewriter import Rewriter
from tensmith.compiler.dialects import arith, bufferization, linalg, memref, tensor, util
from tensmith.compiler.dialects.slicing import Mixed, merge


class Allocating(Model[OpT]):
    def allocate(self, rewriter: Rewriter, dynamic_sizes: Sequence[ir.Value]) -> ir.Value:
        type = rewriter.types.of(self.op.result)
        return rewriter.allocate(type, merge(type.shape, dynamic_sizes))


@models(tensor.EmptyOp)
class Empty(Allocating[tensor.EmptyOp]):
    def defines(self, result: ir.Value) -> bool:
        return False

    def rewrite(self, rewriter: Rewriter) -> Sequence[ir.Value]:
        return [self.allocate(rewriter, self.op.dynamic_sizes)]


@models(bufferization.AllocTensorOp)
class AllocTensor(Allocating[bufferization.AllocTensorOp]):
    def defines(self, result: ir.Value) -> bool:
        return self.op.copy is not None

    def buffer_type(self, value: ir.Value, types: BufferTypes) -> ir.MemRefType:
        if self.op.memory_space is not None:
            return in_space(value, self.op.memory_space or None)
        if self.op.copy is not None:
            return layouts.with_identity_layout(types.of(self.op.copy))
        return types.fresh(value)

    def rewrite(self, rewriter: Rewriter) -> Sequence[ir.Value]:
        op, source = self.op, self.op.copy
        if source is None:
            return [self.allocate(rewriter, op.dynamic_sizes)]
        buffer = rewriter.allocate(rewriter.types.of(op.result), rewriter.sizes(source))
        if not op.shape_only and op.result.uses:
            rewriter.copy(source, buffer, op.copy_reason or f"{layer_of(op)} asks for a copy")
        return [buffer]


@models(bufferization.DeallocTensorOp)
class DeallocTensor(Model[bufferization.DeallocTensorOp]):
    def reads(self, use: ir.Use) -> bool:
        return False

    def rewrite(self, rewriter: Rewriter) -> Sequence[ir.Value]:
        rewriter.builder.insert(memref.DeallocOp(self.op.tensor))
        return []


@models(tensor.FromElementsOp)
class FromElements(Allocating[tensor.FromElementsOp]):
    def rewrite(self, rewriter: Rewriter) -> Sequence[ir.Value]:
        buffer = self.allocate(rewriter, ())
        shape = buffer.shaped.shape
        numbers = [rewriter.value(n) for n in range(max(shape, default=0))]
        for element, place in zip(self.op.elements, np.ndindex(shape), strict=True):
            rewriter.builder.insert(memref.StoreOp(element, buffer, [numbers[n] for n in place]))
        return [buffer]


@models(tensor.SplatOp)
class Splat(Allocating[tensor.SplatOp]):
    def rewrite(self, rewriter: Rewriter) -> Sequence[ir.Value]:
        buffer = self.allocate(rewriter, self.op.dynamic_sizes)
        rewriter.builder.insert(linalg.FillOp(self.op.scalar, buffer))
        return [buffer]


@models(tensor.GenerateOp)
class Generate(Allocating[tensor.GenerateOp]):
    def repeats(self, region: ir.Region) -> bool:
        return True

    def rewrite(self, rewriter: Rewriter) -> Sequence[ir.Value]:
        buffer = self.allocate(rewriter, self.op.dynamic_sizes)
        _fill_by_index(rewriter, buffer, self.op.body)
        return [buffer]


@models(tensor.PadOp)
class Pad(Model[tensor.PadOp]):
    def repeats(self, region: ir.Region) -> bool:
        return True

    def buffer_type(self, value: ir.Value, types: BufferTypes) -> ir.MemRefType:
        return in_space(value, types.of(self.op.source).memory_space)

    def rewrite(self, rewriter: Rewriter) -> Sequence[ir.Value]:
        op, add = self.op, rewriter.add
        sizes = rewriter.sizes(op.source)
        padded = [add(add(a, b), c) for a, b, c in zip(op.low, sizes, op.high, strict=True)]
        buffer = rewriter.allocate(rewriter.types.of(op.result), padded)
        _fill_by_index(rewriter, buffer, op.body)
        _place(rewriter, op, op.source, buffer, op.low, sizes)
        return [buffer]


@models(tensor.ConcatOp)
class Concat(Model[tensor.ConcatOp]):
    def rewrite(self, rewriter: Rewriter) -> Sequence[ir.Value]:
        op = self.op
        shapes = [rewriter.sizes(part) for part in op.inputs]
        starts: list[Mixed] = [0]
        for shape in shapes:
            starts.append(rewriter.add(starts[-1], shape[op.axis]))
        whole = [starts[-1] if axis == op.axis else size for axis, size in enumerate(shapes[0])]
        buffer = rewriter.allocate(rewriter.types.of(op.result), whole)
        for part, shape, start in zip(op.inputs, shapes, starts, strict=False):
            offsets = [start if axis == op.axis else 0 for axis in range(len(shape))]
            _place(rewriter, op, part, buffer, offsets, shape)
        return [buffer]


def _place(
    rewriter: Rewriter,
    op: ir.Operation,
    part: ir.Value,
    whole: ir.Value,
    offsets: Sequence[Mixed],
    sizes: Sequence[Mixed],
) -> None:
    view = subview(rewriter, whole, offsets, sizes, [1] * len(sizes), part.shaped.shape)
    rewriter.copy(part, view, f"{layer_of(op)} puts its operand into a larger tensor")


def _fill_by_index(rewriter: Rewriter, buffer: ir.Value, body: ir.Block) -> None:
    """Stores at each index what `body` yields for it."""
    builder, rank = rewriter.builder, buffer.shaped.rank

    def element(_: ir.Value) -> Sequence[ir.Value]:
        return builder.inline(body, [builder.emit(linalg.IndexOp(axis)) for axis in range(rank)])

    linalg.generic(builder, [], [buffer], [ir.AffineMap.identity(rank)], element)


@models(arith.ConstantOp)
class Constant(Model[arith.ConstantOp]):
    def is_writable(self, value: ir.Value) -> bool:
        return False

    def describe(self, value: ir.Value) -> str:
        return f"a constant of {layer_of(self.op)}"

    def rewrite(self, rewriter: Rewriter) -> Sequence[ir.Value]:
        if not isinstance(self.op.value, ir.DenseElements):
            raise self.op.error("has no dense elements to put into a global")
        type = rewriter.types.of(self.op.result)
        name = self.facts.context.global_for(self.op.value, type)
        return [rewriter.builder.emit(memref.GetGlobalOp(name, type))]


@models(util.GlobalOp)
class Global(Model[util.GlobalOp]):
    """Refers to a buffer of its own. A store of anything but that makes it refer to another."""

    def has_tensors(self) -> bool:
        return isinstance(self.op.type, ir.TensorType)

    def rewrite(self, rewriter: Rewriter) -> None:
        type = self.op.type
        assert isinstance(type, ir.TensorType)
        self.op.type = ir.MemRefType(type.shape, type.element)


@models(util.GlobalLoadOp)
class GlobalLoad(Model[util.GlobalLoadOp]):
    def is_writable(self, value: ir.Value) -> bool:
        return self.op.in_place

    def describe(self, value: ir.Value) -> str:
        return f"the global @{self.op.symbol.name}"

    def buffer_type(self, value: ir.Value, types: BufferTypes) -> ir.MemRefType:
        return in_space(value, None)


@models(util.GlobalStoreOp)
class GlobalStore(Model[util.GlobalStoreOp]):
    def rewrite(self, rewriter: Rewriter) -> Sequence[ir.Value] | None:
        op, source = self.op, self.op.value
        while isinstance(source.op, memref.CastOp):
            source = source.op.source
        load = source.op
        if isinstance(load, util.GlobalLoadOp) and load.symbol == op.symbol and load.in_place:
            return []
        reason = f"the global @{op.symbol.name} keeps what {layer_of(op)} stores in it"
        op.value = rewriter.duplicate(op.value, reason, in_space(op.value, None))
        return None
