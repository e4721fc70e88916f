"""Matrix units: each subgroup multiplies squares of f16 from its workgroup's tiles, into f32."""

from dataclasses import replace

from tensmith.compiler.analysis.access import Position
from tensmith.compiler.codegen.emit.memory import Array
from tensmith.compiler.codegen.schedules.gpu.workgroup import Workgroup
from tensmith.compiler.dialects import gpu
from tensmith.compiler.ir import Value, expr, types


def fits_f16(tensor: Value) -> bool:
    """Whether `precision="f16"` rounds it. The range of bf16 is wider than that of f16."""
    return tensor.shaped.element in (types.f16, types.f32)


def turned(tile: Array) -> Array:
    """The same memory, with rows and columns exchanged."""
    return replace(tile, strides=tile.strides[::-1])


class Matrices:
    """All threads of a subgroup must make the same calls. A position is a square's first one."""

    def __init__(self, group: Workgroup) -> None:
        group.use_subgroups()
        self.group, self.e, self.size = group, group.e, group.card.matrix_size
        assert (self.size, group.card.matrix_element) == (gpu.MATRIX_SIZE, types.f16), "no such op"
        self.subgroup = group.thread // group.device.subgroup

    def zero(self) -> Value:
        return self.e.emit(gpu.MatrixZeroOp())

    def load(self, role: types.OpaqueType, tile: Array, position: Position) -> Value:
        by_columns = tile.strides[-1] != 1
        return self.e.emit(gpu.MatrixLoadOp(role, *self._place(tile, position), by_columns))

    def multiply_add(self, left: Value, right: Value, sums: Value) -> Value:
        return self.e.emit(gpu.MatrixProductOp(left, right, sums, types.f16))

    def store(self, sums: Value, tile: Array, position: Position) -> None:
        self.e.insert(gpu.MatrixStoreOp(sums, *self._place(tile, position)))

    def _place(self, tile: Array, position: Position) -> tuple[Value, Value, int]:
        stride = max(map(expr.estimate, tile.strides[-2:]))
        return tile.buffer, self.e.index(tile.address(position)), stride
