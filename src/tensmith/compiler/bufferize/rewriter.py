"""Replaces tensors by buffers, once every operand may be used in place."""

from collections.abc import Sequence
from typing import Any

from tensmith.compiler.bufferize import layouts
from tensmith.compiler.bufferize.buffer_types import BufferTypes, type_of
from tensmith.compiler.bufferize.facts import Facts
from tensmith.compiler.bufferize.interface import Model, is_tensor, layer_of, tensor_uses
from tensmith.compiler.bufferize.windows import selected_by
from tensmith.compiler.dialects import arith, memref
from tensmith.compiler.dialects.bufferization import ToBufferOp, ToTensorOp
from tensmith.compiler.dialects.slicing import Mixed, merge
from tensmith.compiler.ir import DYNAMIC, Block, Builder, MemRefType, Operation, Type, Value
from tensmith.compiler.ir.rewrite import is_dead
from tensmith.compiler.ir.types import is_unranked


class Rewriter:
    """Goes top to bottom, nested ops first, so that an op finds its operands already buffers.

    Only where an op that stays on tensors meets one that does not is there a `to_tensor` or a
    `to_buffer`.
    """

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.options = facts.options
        self.types = BufferTypes(facts)
        self.builder = Builder(Block())  # until there is an op to rewrite
        self.allocations: list[Operation] = []
        self._op = facts.scope
        self._buffers: dict[Value, Value] = {}  # of the tensors that stay
        self._origins: dict[Value, Value] = {}

    def run(self) -> None:
        facts = self.facts
        pending = [
            m for op, m in facts.models.items() if self._takes_buffers(op) and m.has_tensors()
        ]
        for value in facts.order.tensors:
            if value.op is None and facts.is_known(facts.model_of(value).op):
                self._retype(value, Builder.at_start(value.block))
        for model in pending:
            self._rewrite(model)
        self._fold_seams()
        self._erase_unused_allocations()
        self._check_leftovers()

    def _rewrite(self, model: Model[Any]) -> None:
        op = model.op
        self.move_to(op)
        for use in tensor_uses(op):
            use.set(self._buffer_of(use.value))
        for use in op.uses:
            if use in self.facts.aliases and (targets := model.targets(use)):
                use.set(self.convert(use.value, self.types.of(targets[0])))
        replacements = model.rewrite(self)
        if replacements is None:
            for result in filter(is_tensor, op.results):
                self._retype(result, Builder.after(op))
            return
        for result, replacement in zip(op.results, replacements, strict=True):
            if is_tensor(result):
                self._keep_tensor_for_others(result, replacement, self.builder)
        op.replace_with(replacements)

    def _takes_buffers(self, op: Operation) -> bool:
        return self.facts.is_known(op) and not isinstance(op, ToBufferOp)

    def _buffer_of(self, tensor: Value) -> Value:
        if isinstance(tensor.op, ToTensorOp):
            return tensor.op.buffer
        if tensor not in self._buffers:
            builder = Builder.after(tensor.op) if tensor.op else Builder.at_start(tensor.block)
            self._buffers[tensor] = builder.emit(ToBufferOp(tensor, self.types.of(tensor)))
        return self._buffers[tensor]

    def _retype(self, value: Value, builder: Builder) -> None:
        self._keep_tensor_for_others(value, value, builder)
        value.type = self.types.of(value)

    def _keep_tensor_for_others(self, tensor: Value, buffer: Value, builder: Builder) -> None:
        if others := [use for use in tensor.uses if not self._takes_buffers(use.op)]:
            seam = builder.emit(self.facts.model_of(tensor).seam(buffer, tensor))
            for use in others:
                use.set(seam)

    def _fold_seams(self) -> None:
        ops = list(self.facts.order.as_written(self.facts.scope))
        for op in ops:
            if isinstance(op, ToBufferOp) and isinstance(op.tensor.op, ToTensorOp):
                self._op, self.builder = op, Builder.before(op)
                op.replace_with([self.convert(op.tensor.op.buffer, type_of(op.result))])
        for op in ops:
            if isinstance(op, ToTensorOp) and not op.result.uses:
                op.erase()

    def _erase_unused_allocations(self) -> None:
        for allocation in self.allocations:
            if not allocation.result.uses:
                allocation.erase()
        self.allocations = [op for op in self.allocations if op.parent]

    def _check_leftovers(self) -> None:
        if self.options.allow_unknown_ops:
            return
        for op in self.facts.order.ops:
            if op.parent is None or self.facts.is_known(op) or self.facts.is_filtered_out(op):
                continue
            if self.facts.models[op].has_tensors() and not is_dead(op):
                raise op.error("was not bufferized; 'allow-unknown-ops' leaves it on tensors")

    # What the models build with

    def move_to(self, op: Operation) -> None:
        """Builds in front of `op`, and on its account, from now on."""
        self._op, self.builder = op, self.facts.models[op].builder_in_front()

    def size(self, buffer: Value, axis: int) -> Mixed:
        if buffer.shaped.shape[axis] != DYNAMIC:
            return buffer.shaped.shape[axis]
        if isinstance(buffer.op, memref.AllocOp):  # which may then turn out to be unused
            return merge(buffer.shaped.shape, buffer.op.dynamic_sizes)[axis]
        return self.builder.emit(memref.DimOp(buffer, self.value(axis)))

    def sizes(self, buffer: Value) -> list[Mixed]:
        if is_unranked(buffer.type):
            raise self._op.error("needs a copy of a tensor whose rank is unknown")
        return [self.size(buffer, axis) for axis in range(buffer.shaped.rank)]

    def value(self, size: Mixed) -> Value:
        return size if isinstance(size, Value) else arith.constant(self.builder, size)

    def add(self, a: Mixed, b: Mixed) -> Mixed:
        if isinstance(a, int) and isinstance(b, int):
            return a + b
        if a == 0 or b == 0:
            return b if a == 0 else a
        return self.builder.emit(arith.AddIOp(self.value(a), self.value(b)))

    def allocate(self, type: MemRefType, sizes: Sequence[Mixed]) -> Value:
        """`sizes` has an entry for each axis, static or not."""
        pairs = zip(sizes, type.shape, strict=True)
        dynamic = [self.value(size) for size, static in pairs if static == DYNAMIC]
        allocation = memref.AllocOp(type, dynamic, self.options.buffer_alignment or None)
        self.allocations.append(self.builder.insert(allocation))
        return allocation.result

    def copy(self, source: Value, target: Value, reason: str) -> None:
        self.builder.insert(memref.CopyOp(source, target)).copy_reason = reason

    def duplicate(self, buffer: Value, reason: str, type: MemRefType | None = None) -> Value:
        """A new buffer with the same contents, which is contiguous unless `type` says otherwise."""
        type = type or layouts.with_identity_layout(type_of(buffer))
        copy = self.allocate(type, self.sizes(buffer))
        self.copy(buffer, copy, reason)
        return copy

    def cast(self, buffer: Value, type: Type) -> Value:
        if buffer.type == type:
            return buffer
        cast = self.builder.emit(memref.CastOp(buffer, type))
        self.note_same(cast, buffer)
        return cast

    def convert(self, buffer: Value, type: MemRefType) -> Value:
        """Casts a buffer that is sure to have the layout of `type`, and copies any other."""
        if layouts.can_cast(type_of(buffer), type):
            return self.cast(buffer, type)
        reason = f"{layer_of(self._op)} needs its operand in another layout"
        contiguous = layouts.with_identity_layout(type)
        if layouts.can_cast(contiguous, type):
            return self.cast(self.duplicate(buffer, reason, contiguous), type)
        layout = layouts.layout_of(type)
        if DYNAMIC in (layout.offset, *layout.strides):
            raise self._op.error(f"needs {type}, which cannot be allocated")
        return self.duplicate(buffer, reason, type)

    def note_same(self, buffer: Value, earlier: Value) -> None:
        self._origins[buffer] = self._origins.get(earlier, earlier)

    def are_same(self, first: Value, second: Value) -> bool:
        """Whether the two are known to be the very same view of one buffer."""
        first, second = (self._origins.get(buffer, buffer) for buffer in (first, second))
        a, b = first.op, second.op
        if a is b or not (isinstance(a, memref.SubViewOp) and isinstance(b, memref.SubViewOp)):
            return first is second
        shapes = self.facts.shapes
        select_alike = selected_by(a, shapes) == selected_by(b, shapes)
        return select_alike and self.are_same(a.source, b.source)
