"""Ops that view a buffer, or a part of it, in another way; and the ops that put parts back."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TypeVar

from tensmith.compiler.bufferize import interface, layouts
from tensmith.compiler.bufferize.analysis import Analysis
from tensmith.compiler.bufferize.buffer_types import BufferTypes, type_of
from tensmith.compiler.bufferize.rewriter import Rewriter
from tensmith.compiler.bufferize.windows import Extent, Window, selected_by
from tensmith.compiler.dialects import memref, tensor, tsm
from tensmith.compiler.dialects.slicing import Mixed, SliceOp
from tensmith.compiler.ir import Builder, MemRefType, Operation, Use, Value

SliceT = TypeVar("SliceT", bound=SliceOp)


@interface.models(tensor.DimOp)
class Dim(interface.Model[tensor.DimOp]):
    def reads(self, use: Use) -> bool:
        return False

    def rewrite(self, rewriter: Rewriter) -> Sequence[Value]:
        return [rewriter.builder.emit(memref.DimOp(self.op.source, self.op.axis))]


@interface.models(tensor.RankOp)
class Rank(interface.Model[tensor.RankOp]):
    def reads(self, use: Use) -> bool:
        return False

    def rewrite(self, rewriter: Rewriter) -> Sequence[Value]:
        return [rewriter.builder.emit(memref.RankOp(self.op.source))]


class View(interface.Model[interface.OpT]):
    """The result shows the first operand's elements."""

    def reads(self, use: Use) -> bool:
        return use.index > 0

    def aliases(self, use: Use) -> Sequence[interface.Alias]:
        return [interface.Alias(self.op.result)] if use.index == 0 else []


@interface.models(tensor.CastOp)
class Cast(View[tensor.CastOp]):
    def keeps_indices(self, use: Use, alias: Value) -> bool:
        return True

    def buffer_type(self, value: Value, types: BufferTypes) -> MemRefType:
        return layouts.cast(types.of(self.op.source), value.shaped.shape)

    def rewrite(self, rewriter: Rewriter) -> Sequence[Value]:
        return [rewriter.cast(self.op.source, rewriter.types.of(self.op.result))]


class Reshaping(View[interface.OpT]):
    """A view that only some layouts allow. A buffer of any other is made contiguous first."""

    def view_type(self, source: MemRefType) -> MemRefType | None:
        raise NotImplementedError

    def view(self, source: Value, type: MemRefType) -> Operation:
        raise NotImplementedError

    def keeps_indices(self, use: Use, alias: Value) -> bool:
        return use.value.type == alias.type and alias.shaped.is_static

    def buffer_type(self, value: Value, types: BufferTypes) -> MemRefType:
        source = types.of(self.op.operands[0])
        contiguous = layouts.with_identity_layout(source)
        return self.view_type(source) or contiguous.with_shape(value.shaped.shape)

    def rewrite(self, rewriter: Rewriter) -> Sequence[Value]:
        source = self.op.operands[0]
        if self.view_type(type_of(source)) is None:
            reason = f"{interface.layer_of(self.op)} reshapes a tensor that may not be contiguous"
            source = rewriter.duplicate(source, reason)
        return [rewriter.builder.emit(self.view(source, rewriter.types.of(self.op.result)))]


@interface.models(tsm.ReshapeOp)
class Reshape(Reshaping[tsm.ReshapeOp]):
    def view_type(self, source: MemRefType) -> MemRefType | None:
        return layouts.reshaped(source, self.op.result.shaped.shape)

    def view(self, source: Value, type: MemRefType) -> Operation:
        return tsm.ReshapeOp(source, self.op.sizes, type)


@interface.models(tensor.ReshapeOp)
class ReshapeByTensor(Reshaping[tensor.ReshapeOp]):
    def view_type(self, source: MemRefType) -> MemRefType | None:
        return None if source.layout else source.with_shape(self.op.result.shaped.shape)

    def view(self, source: Value, type: MemRefType) -> Operation:
        return memref.ReshapeOp(source, self.op.shape, type)


@interface.models(tensor.CollapseShapeOp)
class CollapseShape(Reshaping[tensor.CollapseShapeOp]):
    def reads(self, use: Use) -> bool:
        return True  # it may have to copy

    def view_type(self, source: MemRefType) -> MemRefType | None:
        return layouts.collapsed(source, self.op.reassociation, self.op.result.shaped.shape)

    def view(self, source: Value, type: MemRefType) -> Operation:
        return memref.CollapseShapeOp(source, self.op.reassociation, type)


@interface.models(tensor.ExpandShapeOp)
class ExpandShape(Reshaping[tensor.ExpandShapeOp]):
    def view_type(self, source: MemRefType) -> MemRefType:
        return layouts.expanded(source, self.op.reassociation, self.op.result.shaped.shape)

    def view(self, source: Value, type: MemRefType) -> Operation:
        return memref.ExpandShapeOp(source, self.op.reassociation, self.op.sizes, type)


class Slicing(interface.Model[SliceT]):
    @cached_property
    def selected(self) -> Window:
        return selected_by(self.op, self.facts.shapes)


@interface.models(tensor.ExtractSliceOp)
class ExtractSlice(View[tensor.ExtractSliceOp], Slicing[tensor.ExtractSliceOp]):
    def window(self, use: Use) -> Window:
        return self.selected

    def aliases(self, use: Use) -> Sequence[interface.Alias]:
        return [interface.Alias(self.op.result, equivalent=False)]

    def buffer_type(self, value: Value, types: BufferTypes) -> MemRefType:
        return layouts.sliced(types.of(self.op.source), self.op, value.shaped.shape)

    def rewrite(self, rewriter: Rewriter) -> Sequence[Value]:
        op = self.op
        shape = op.result.shaped.shape
        return [subview(rewriter, op.source, op.offsets, op.sizes, op.strides, shape)]


class SliceInsertion(interface.Insertion[SliceOp], Slicing[SliceOp]):
    def is_target(self, value: Value) -> bool:
        model = self.facts.model_of(value)
        return (
            isinstance(model, ExtractSlice)
            and model.op.source is self.dest.value
            and model.selected == self.selected
        )

    def extract_target(self, builder: Builder) -> Value:
        op, type = self.op, self.source.value.type
        return builder.emit(
            tensor.ExtractSliceOp(self.dest.value, op.offsets, op.sizes, op.strides, type)
        )

    def store(self, rewriter: Rewriter) -> None:
        """Copies the source into its part of the destination, unless it was made there."""
        op, source, dest = self.op, self.source.value, self.dest.value
        target = subview(rewriter, dest, op.offsets, op.sizes, op.strides, source.shaped.shape)
        if not rewriter.are_same(source, target):
            rewriter.copy(
                source, target, f"{interface.layer_of(op)} inserts a tensor that was made elsewhere"
            )
        elif target.op:
            target.op.erase()


@interface.models(tensor.InsertSliceOp)
class InsertSlice(SliceInsertion):
    def writes(self, use: Use) -> bool:
        return use is self.dest

    def reads(self, use: Use) -> bool:
        whole = tuple(Extent(0, size) for size in use.value.shaped.shape)
        return use is self.source or self.selected != whole

    def window(self, use: Use) -> Window | None:
        return self.selected if use is self.dest else None

    def aliases(self, use: Use) -> Sequence[interface.Alias]:
        return [interface.Alias(self.op.result)] if use is self.dest else []

    def buffer_type(self, value: Value, types: BufferTypes) -> MemRefType:
        return types.of(self.dest.value)

    def rewrite(self, rewriter: Rewriter) -> Sequence[Value]:
        self.store(rewriter)
        return [self.dest.value]


@interface.models(tensor.ParallelInsertSliceOp)
class ParallelInsertSlice(SliceInsertion):
    """The loop has claimed the shared outputs, and they change only as an iteration ends.

    So the analysis sees no write here, and all that could be lost is the source of an insertion.
    """

    goes_with_parent = True

    def reads(self, use: Use) -> bool:
        return use is self.source

    def forced_copies(self, analysis: Analysis) -> Iterator[interface.ForcedCopy]:
        source, dest = self.source.value, self.dest.value
        is_there = analysis.are_equivalent(source, dest) or self.lies_in_target(source)
        so_far = [op for op in self.op.block if not self.op.is_before(op)]
        written = {op.dest for op in so_far if isinstance(op, tensor.ParallelInsertSliceOp)}
        if is_there:
            written.discard(dest)
        if analysis.alias_set(source) in map(analysis.alias_set, written):
            reason = f"{interface.layer_of(self.op)} inserts what an insertion may overwrite"
            yield interface.ForcedCopy(self.source, reason)

    def is_copied_without_analysis(self, use: Use) -> bool:
        return use is self.source

    def builder_in_front(self) -> Builder:
        terminator = self.op.parent_op
        assert terminator is not None
        return Builder(terminator.block, terminator, self.op.location)

    def rewrite(self, rewriter: Rewriter) -> Sequence[Value]:
        self.store(rewriter)
        return []


def subview(
    rewriter: Rewriter,
    buffer: Value,
    offsets: Sequence[Mixed],
    sizes: Sequence[Mixed],
    strides: Sequence[Mixed],
    shape: Sequence[int],
) -> Value:
    view = memref.SubViewOp(buffer, offsets, sizes, strides, type_of(buffer))
    view.result.type = layouts.sliced(type_of(buffer), view, shape)
    return rewriter.builder.emit(view)
