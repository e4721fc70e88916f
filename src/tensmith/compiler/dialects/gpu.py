"""What a GPU kernel needs beyond a CPU's: threads, the memory that they share, and matrix units."""

from collections.abc import Sequence

from tensmith.compiler import ir
from tensmith.compiler.ir.kinds import INDEX, MEMREF, VECTOR
from tensmith.compiler.ir.types import OpaqueType

MATRIX_SIZE = 16
LEFT, RIGHT, SUMS = MATRICES = tuple(
    OpaqueType(f"!gpu.matrix<{MATRIX_SIZE}x{MATRIX_SIZE}, {role}>")
    for role in ("left", "right", "sums")
)
"""Square matrices, each spread over the registers of one subgroup. Factors have 16 bits."""


class ThreadIdOp(ir.Operation, name="gpu.thread_id"):
    """If the kernel uses subgroups, each has consecutive ids."""

    pure = True

    def __init__(self) -> None:
        super().__init__((), [ir.types.index])


class BarrierOp(ir.Operation, name="gpu.barrier"):
    """Waits for the workgroup's other threads, and their writes to its memory."""

    within_subgroup = ir.Flag()
    threads = ir.Property[int](default=0)  # On CUDA, how many take part, if not all do.
    result_kinds = ()


class TileMemoryOp(ir.Operation, name="gpu.tile_memory"):
    """A view of the workgroup's pool, from the byte `offset`. It is accessed by whole words."""

    pure = True
    offset = ir.Property[int]()
    result_kinds = (MEMREF,)

    def __init__(self, type: ir.MemRefType, offset: int) -> None:
        super().__init__((), [type], {"offset": offset})

    @property
    def end(self) -> int:
        view = self.result.shaped
        return self.offset + view.size * ir.types.dtype_of(view.element).itemsize


class ShuffleXorOp(ir.Operation, name="gpu.shuffle_xor"):
    """The `value` of the thread in this subgroup whose id differs by the bits of `mask`."""

    value = ir.Operand()
    mask = ir.Property[int]()

    def __init__(self, value: ir.Value, mask: int) -> None:
        super().__init__([value], [value.type], {"mask": mask})


class OpaqueOp(ir.Operation, name="gpu.opaque"):
    """`value`, of which the device's compiler then knows nothing."""

    pure = True
    value = ir.Operand()

    def __init__(self, value: ir.Value) -> None:
        super().__init__([value], [value.type])


class PackOp(ir.Operation, name="gpu.pack"):
    """A vector of these scalars."""

    pure = True
    elements = ir.Operands()
    result_kinds = (VECTOR,)

    def __init__(self, elements: Sequence[ir.Value]) -> None:
        super().__init__([elements], [ir.VectorType((len(elements),), elements[0].type)])


class MatrixZeroOp(ir.Operation, name="gpu.matrix_zero"):
    pure = True

    def __init__(self) -> None:
        super().__init__((), [SUMS])


class MatrixLoadOp(ir.Operation, name="gpu.matrix_load"):
    """Reads rows that lie `stride` elements apart in tile memory, each on a 16-byte boundary.

    With `by_columns`, those become the columns of the matrix.
    """

    memory = ir.Operand(MEMREF)
    start = ir.Operand(INDEX)
    stride = ir.Property[int]()
    by_columns = ir.Flag()
    is_right = ir.Flag()

    def __init__(
        self, type: OpaqueType, memory: ir.Value, start: ir.Value, stride: int, by_columns: bool
    ) -> None:
        super().__init__([memory, start], [type], {"stride": stride})
        self.by_columns, self.is_right = by_columns, type == RIGHT


class MatrixStoreOp(ir.Operation, name="gpu.matrix_store"):
    matrix = ir.Operand()
    memory = ir.Operand(MEMREF)
    start = ir.Operand(INDEX)
    stride = ir.Property[int]()
    result_kinds = ()

    def __init__(self, matrix: ir.Value, memory: ir.Value, start: ir.Value, stride: int) -> None:
        super().__init__([matrix, memory, start], (), {"stride": stride})


class MatrixJoinOp(ir.Operation, name="gpu.matrix_join"):
    """The matrix of which this thread holds these `cells`, in the device's order."""

    pure = True
    cells = ir.Operand(VECTOR)

    def __init__(self, type: OpaqueType, cells: ir.Value) -> None:
        super().__init__([cells], [type])


class MatrixSplitOp(ir.Operation, name="gpu.matrix_split"):
    """This thread's sums, in the device's order. A subgroup must have 32 threads."""

    pure = True
    sums = ir.Operand()

    def __init__(self, sums: ir.Value) -> None:
        super().__init__([sums], [ir.types.f32] * (MATRIX_SIZE**2 // 32))


class MatrixProductOp(ir.Operation, name="gpu.matrix_product"):
    """`left @ right + sums`"""

    left = ir.Operand()
    right = ir.Operand()
    sums = ir.Operand()
    element = ir.Property[ir.Type]()
    """Of the factors."""

    def __init__(self, left: ir.Value, right: ir.Value, sums: ir.Value, element: ir.Type) -> None:
        super().__init__([left, right, sums], [SUMS], {"element": element})
