"""The seams between tensors and buffers, and the ops that steer bufferization."""

from tensmith.compiler.dialects.bases import Sized
from tensmith.compiler.dialects.memref import COPY_REASON
from tensmith.compiler.dialects.rules import require_alike
from tensmith.compiler.ir import (
    UNIT,
    AffineMap,
    Attribute,
    Flag,
    Operand,
    Operands,
    Operation,
    OptionalOperand,
    Property,
    StridedLayout,
    TensorType,
    Type,
    Value,
    require,
    require_equal,
)
from tensmith.compiler.ir.kinds import ARRAY, INDEX, MEMREF, TENSOR
from tensmith.compiler.ir.text.attribute_printer import as_tag

# Attributes of a function's arguments.
WRITABLE = "bufferization.writable"  # false: the function must leave this buffer as it is
ACCESS = "bufferization.access"  # "none", "read", "write" or "read-write", as callers see it
BUFFER_LAYOUT = "bufferization.buffer_layout"


class _MemorySpace(Property[Attribute]):
    def adopt(self, attribute: Attribute) -> Attribute:
        return attribute if isinstance(attribute, AffineMap | StridedLayout) else as_tag(attribute)

    def admits(self, attribute: Attribute) -> bool:
        return not isinstance(attribute, AffineMap | StridedLayout)


class AllocTensorOp(Sized, name="bufferization.alloc_tensor"):
    """A tensor that gets a buffer of its own. It holds `copy`, or else undefined contents."""

    dynamic_sizes = Operands(INDEX)
    copy = OptionalOperand(TENSOR)
    size_hint = OptionalOperand(INDEX)
    memory_space = _MemorySpace(default=None)
    shape_only = Flag("tensmith.shape_only")  # it takes sizes and memory space from `copy`, no more
    copy_reason = COPY_REASON
    result_kinds = (TENSOR,)
    syntax = (
        "($dynamic_sizes) {copy($copy)} {size_hint = $size_hint}"
        " prop-dict attr-dict : type(results)"
    )

    def __init__(self, type: Type, copy: Value | None = None) -> None:
        super().__init__([(), copy, None], [type])

    def verify(self) -> None:
        if self.copy is None:
            super().verify()
        else:
            require(not self.dynamic_sizes, "takes its sizes from 'copy', and needs no others")
            require_equal("the type of 'copy'", self.copy.type, self.result.type)


class DeallocTensorOp(Operation, name="bufferization.dealloc_tensor"):
    """Frees the buffer of an `alloc_tensor`."""

    tensor = Operand(TENSOR)
    result_kinds = ()
    syntax = "$tensor attr-dict : type($tensor)"


class ToTensorOp(Operation, name="bufferization.to_tensor"):
    """`restrict` promises that no other tensor is made of the same memory."""

    pure = True
    buffer = Operand(MEMREF)
    restrict = Flag()
    writable = Flag()
    result_kinds = (TENSOR,)
    syntax = (
        "$buffer flag(restrict, $restrict) flag(writable, $writable)"
        " attr-dict : type($buffer) to type(results)"
    )

    def __init__(self, buffer: Value, type: Type, exclusive: bool = False) -> None:
        flag = UNIT if exclusive else None
        super().__init__([buffer], [type], {"restrict": flag, "writable": flag})

    def verify(self) -> None:
        require_alike("its result", self.result, self.buffer)


class ToBufferOp(Operation, name="bufferization.to_buffer"):
    pure = True
    tensor = Operand(TENSOR)
    read_only = Flag()
    result_kinds = (MEMREF,)
    syntax = "$tensor flag(read_only, $read_only) attr-dict : type($tensor) to type(results)"

    def __init__(self, tensor: Value, type: Type) -> None:
        super().__init__([tensor], [type])

    def verify(self) -> None:
        require_alike("its result", self.result, self.tensor)


class MaterializeInDestinationOp(Operation, name="bufferization.materialize_in_destination"):
    """Demands that `source` end up in the buffer of `dest`, which is a tensor or a memref."""

    source = Operand(TENSOR)
    dest = Operand(ARRAY)
    restrict = Flag()
    writable = Flag()
    copy_reason = COPY_REASON
    syntax = (
        "$source in flag(restrict, $restrict) flag(writable, $writable) $dest attr-dict : signature"
    )

    def infer_results(self) -> list[Type]:
        return [self.dest.type] if isinstance(self.dest.type, TensorType) else []

    def verify(self) -> None:
        require_alike("the destination", self.dest, self.source)
        if isinstance(self.dest.type, TensorType):
            require(
                not (self.restrict or self.writable),
                "takes 'restrict' and 'writable' only for a memref",
            )
        else:
            require(self.writable, "needs 'writable' for a memref")
