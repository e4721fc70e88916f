"""The seams between tensors and buffers, and the ops that steer bufferization."""

from collections.abc import Sequence

from tensmith.compiler.ir import (
    UNIT,
    Attribute,
    Operand,
    Operands,
    Operation,
    OptionalOperand,
    Property,
    Type,
    Value,
)

# Attributes of a function's arguments.
WRITABLE = "bufferization.writable"  # false: the function must leave this buffer as it is
ACCESS = "bufferization.access"  # "none", "read", "write" or "read-write", as callers see it
BUFFER_LAYOUT = "bufferization.buffer_layout"

# On each memref.copy that bufferization makes: a sentence that says why, in terms of layers.
COPY_REASON = "tensmith.copy_reason"


class AllocTensorOp(Operation, name="bufferization.alloc_tensor"):
    """A tensor that gets a buffer of its own. It holds `copy`, or else undefined contents."""

    dynamic_sizes = Operands()
    copy = OptionalOperand()
    size_hint = OptionalOperand()
    memory_space = Property[Attribute](default=None)

    def __init__(
        self, type: Type, dynamic_sizes: Sequence[Value] = (), copy: Value | None = None
    ) -> None:
        super().__init__([dynamic_sizes, copy, None], [type])


class ToTensorOp(Operation, name="bufferization.to_tensor"):
    """`restrict` promises that no other tensor is made of the same memory."""

    pure = True
    buffer = Operand()
    restrict = Property[object](default=None)
    writable = Property[object](default=None)

    def __init__(self, buffer: Value, type: Type, exclusive: bool = False) -> None:
        flag = UNIT if exclusive else None
        super().__init__([buffer], [type], {"restrict": flag, "writable": flag})


class ToBufferOp(Operation, name="bufferization.to_buffer"):
    pure = True
    tensor = Operand()
    read_only = Property[object](default=None)

    def __init__(self, tensor: Value, type: Type) -> None:
        super().__init__([tensor], [type])


class MaterializeInDestinationOp(Operation, name="bufferization.materialize_in_destination"):
    """Demands that `source` end up in the buffer of `dest`, which is a tensor or a memref."""

    source = Operand()
    dest = Operand()
    restrict = Property[object](default=None)
    writable = Property[object](default=None)
