"""Ops that cross between tensors and buffers."""

from collections.abc import Sequence

from tensmith.compiler.bufferize import interface
from tensmith.compiler.bufferize.buffer_types import BufferTypes, type_of
from tensmith.compiler.bufferize.rewriter import Rewriter
from tensmith.compiler.dialects.bufferization import (
    MaterializeInDestinationOp,
    ToBufferOp,
    ToTensorOp,
)
from tensmith.compiler.ir import Builder, MemRefType, Operation, Use, Value


@interface.models(ToTensorOp)
class ToTensor(interface.Model[ToTensorOp]):
    def check_analysable(self) -> None:
        if not self.op.restrict and self.op.result.uses:
            raise self.op.error("needs `restrict`, or else its result might alias any tensor")

    def is_writable(self, value: Value) -> bool:
        return self.op.writable

    def buffer_type(self, value: Value, types: BufferTypes) -> MemRefType:
        return type_of(self.op.buffer)

    def seam(self, buffer: Value, tensor: Value) -> Operation:
        return self.op.clone()

    def rewrite(self, rewriter: Rewriter) -> Sequence[Value]:
        return [self.op.buffer]


@interface.models(ToBufferOp)
class ToBuffer(interface.Model[ToBufferOp]):
    """It is never rewritten, but folds away if its operand becomes a `to_tensor`."""

    def writes(self, use: Use) -> bool:
        return not self.op.read_only


@interface.models(MaterializeInDestinationOp)
class MaterializeInDestination(interface.Insertion[MaterializeInDestinationOp]):
    def reads(self, use: Use) -> bool:
        return use is self.source

    def writes(self, use: Use) -> bool:
        return use is self.dest

    def aliases(self, use: Use) -> Sequence[interface.Alias]:
        return [interface.Alias(self.op.result)] if use is self.dest else []

    def must_be_in_place(self, use: Use) -> bool:
        return True

    def is_elementwise(self, read: Use, write: Use) -> bool:
        return True

    def is_target(self, value: Value) -> bool:
        return value is self.op.dest

    def can_extract_target(self) -> bool:
        return interface.is_tensor(self.op.dest) or self.op.restrict

    def extract_target(self, builder: Builder) -> Value:
        if interface.is_tensor(self.op.dest):
            return self.op.dest
        del self.op.attributes["restrict"]  # the promise passes to the new op
        return builder.emit(ToTensorOp(self.op.dest, self.op.source.type, exclusive=True))

    def buffer_type(self, value: Value, types: BufferTypes) -> MemRefType:
        return types.of(self.op.dest)

    def rewrite(self, rewriter: Rewriter) -> Sequence[Value]:
        op = self.op
        if not rewriter.are_same(op.source, op.dest):
            rewriter.copy(
                op.source, op.dest, op.copy_reason or f"{interface.layer_of(op)} asks for a copy"
            )
        return [op.dest] * len(op.results)
