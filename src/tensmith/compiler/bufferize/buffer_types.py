"""The memref type that each tensor of a function will have."""

from collections import defaultdict

from tensmith.compiler.bufferize import layouts
from tensmith.compiler.bufferize.facts import Facts
from tensmith.compiler.bufferize.interface import owner_of
from tensmith.compiler.bufferize.options import IDENTITY_LAYOUT
from tensmith.compiler.dialects.bufferization import ToTensorOp
from tensmith.compiler.ir import Attribute, MemRefType, TensorType, Value


class BufferTypes:
    """A value that a loop carries starts with the layout that enters the loop. If another comes
    round, its layout becomes dynamic, and all that follows from it is inferred again.
    """

    def __init__(self, facts: Facts) -> None:
        self.options = facts.options
        self._incoming: dict[Value, list[Value]] = defaultdict(list)
        for use in facts.uses:
            for target in facts.models[use.op].targets(use):
                self._incoming[target].append(use.value)
        self._types: dict[Value, MemRefType] = {}
        known = [value for value in facts.order.tensors if facts.is_known(owner_of(value))]
        self._foreign = set(facts.order.tensors) - set(known)
        settled = False
        while not settled:
            before = dict(self._types)
            for value in known:
                self._types[value] = facts.model_of(value).buffer_type(value, self)
            settled = not self._incoming or self._types == before

    def of(self, tensor: Value) -> MemRefType:
        return self._types.get(tensor) or self.unknown(tensor)

    def fresh(self, tensor: Value) -> MemRefType:
        """The type of a new allocation."""
        assert isinstance(tensor.type, TensorType)
        return in_space(tensor, self.options.memory_space(tensor.type, owner_of(tensor)))

    def unknown(self, tensor: Value) -> MemRefType:
        """The type of a buffer that comes from an op that stays on tensors."""
        if isinstance(tensor.op, ToTensorOp):
            return type_of(tensor.op.buffer)
        type = self.fresh(tensor)
        if self.options.unknown_type_conversion == IDENTITY_LAYOUT:
            return type
        return layouts.with_dynamic_layout(type)

    def joined(self, value: Value) -> MemRefType | None:
        """A type for all that control flow passes to `value`; None if it is passed nothing."""
        passed = [
            v for v in self._incoming.get(value, ()) if v in self._types or v in self._foreign
        ]
        if not passed:
            return None
        if value.op is None and value in self._types:
            passed.append(value)  # never to narrow again makes the inference end
        first, *others = map(self.of, passed)
        if any(other.memory_space != first.memory_space for other in others):
            raise owner_of(value).error("joins buffers of inconsistent memory spaces")
        if any(other.layout != first.layout for other in others):
            first = layouts.with_dynamic_layout(first)
        return first.with_shape(value.shaped.shape)


def in_space(tensor: Value, memory_space: Attribute) -> MemRefType:
    return MemRefType(tensor.shaped.shape, tensor.shaped.element, None, memory_space)


def type_of(buffer: Value) -> MemRefType:
    assert isinstance(buffer.type, MemRefType), buffer.type
    return buffer.type
