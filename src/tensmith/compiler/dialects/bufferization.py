"""The seams between tensors and buffers, and the ops that steer bufferization."""

from tensmith.compiler import ir
from tensmith.compiler.dialects.bases import Sized
from tensmith.compiler.dialects.memref import COPY_REASON
from tensmith.compiler.dialects.rules import require_alike
from tensmith.compiler.ir.kinds import ARRAY, INDEX, MEMREF, TENSOR
from tensmith.compiler.ir.text.attribute_printer import as_tag

# Attributes of a function's arguments.
WRITABLE = "bufferization.writable"  # false: the function must leave this buffer as it is
ACCESS = "bufferization.access"  # "none", "read", "write" or "read-write", as callers see it
BUFFER_LAYOUT = "bufferization.buffer_layout"


class _MemorySpace(ir.Property[ir.Attribute]):
    def adopt(self, attribute: ir.Attribute) -> ir.Attribute:
        return (
            attribute
            if isinstance(attribute, ir.AffineMap | ir.StridedLayout)
            else as_tag(attribute)
        )

    def admits(self, attribute: ir.Attribute) -> bool:
        return not isinstance(attribute, ir.AffineMap | ir.StridedLayout)


class AllocTensorOp(Sized, name="bufferization.alloc_tensor"):
    """A tensor that gets a buffer of its own. It holds `copy`, or else undefined contents."""

    dynamic_sizes = ir.Operands(INDEX)
    copy = ir.OptionalOperand(TENSOR)
    size_hint = ir.OptionalOperand(INDEX)
    memory_space = _MemorySpace(default=None)
    shape_only = ir.Flag(
        "tensmith.shape_only"
    )  # it takes sizes and memory space from `copy`, no more
    copy_reason = COPY_REASON
    result_kinds = (TENSOR,)
    syntax = (
        "($dynamic_sizes) {copy($copy)} {size_hint = $size_hint}"
        " prop-dict attr-dict : type(results)"
    )

    def __init__(self, type: ir.Type, copy: ir.Value | None = None) -> None:
        super().__init__([(), copy, None], [type])

    def verify(self) -> None:
        if self.copy is None:
            super().verify()
        else:
            ir.require(not self.dynamic_sizes, "takes its sizes from 'copy', and needs no others")
            ir.require_equal("the type of 'copy'", self.copy.type, self.result.type)


class DeallocTensorOp(ir.Operation, name="bufferization.dealloc_tensor"):
    """Frees the buffer of an `alloc_tensor`."""

    tensor = ir.Operand(TENSOR)
    result_kinds = ()
    syntax = "$tensor attr-dict : type($tensor)"


class ToTensorOp(ir.Operation, name="bufferization.to_tensor"):
    """`restrict` promises that no other tensor is made of the same memory."""

    pure = True
    buffer = ir.Operand(MEMREF)
    restrict = ir.Flag()
    writable = ir.Flag()
    result_kinds = (TENSOR,)
    syntax = (
        "$buffer flag(restrict, $restrict) flag(writable, $writable)"
        " attr-dict : type($buffer) to type(results)"
    )

    def __init__(self, buffer: ir.Value, type: ir.Type, exclusive: bool = False) -> None:
        flag = ir.UNIT if exclusive else None
        super().__init__([buffer], [type], {"restrict": flag, "writable": flag})

    def verify(self) -> None:
        require_alike("its result", self.result, self.buffer)


class ToBufferOp(ir.Operation, name="bufferization.to_buffer"):
    pure = True
    tensor = ir.Operand(TENSOR)
    read_only = ir.Flag()
    result_kinds = (MEMREF,)
    syntax = "$tensor flag(read_only, $read_only) attr-dict : type($tensor) to type(results)"

    def __init__(self, tensor: ir.Value, type: ir.Type) -> None:
        super().__init__([tensor], [type])

    def verify(self) -> None:
        require_alike("its result", self.result, self.tensor)


class MaterializeInDestinationOp(ir.Operation, name="bufferization.materialize_in_destination"):
    """Demands that `source` end up in the buffer of `dest`, which is a tensor or a memref."""

    source = ir.Operand(TENSOR)
    dest = ir.Operand(ARRAY)
    restrict = ir.Flag()
    writable = ir.Flag()
    copy_reason = COPY_REASON
    syntax = (
        "$source in flag(restrict, $restrict) flag(writable, $writable) $dest attr-dict : signature"
    )

    def infer_results(self) -> list[ir.Type]:
        return [self.dest.type] if isinstance(self.dest.type, ir.TensorType) else []

    def verify(self) -> None:
        require_alike("the destination", self.dest, self.source)
        if isinstance(self.dest.type, ir.TensorType):
            ir.require(
                not (self.restrict or self.writable),
                "takes 'restrict' and 'writable' only for a memref",
            )
        else:
            ir.require(self.writable, "needs 'writable' for a memref")
