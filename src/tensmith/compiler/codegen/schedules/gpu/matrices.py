"""Matrix units: each subgroup multiplies squares of 16-bit floats from tiles, into f32."""

from dataclasses import replace

from tensmith.compiler.analysis.access import Position
from tensmith.compiler.codegen.emit.memory import Array
from tensmith.compiler.codegen.schedules.gpu.workgroup import Workgroup
from tensmith.compiler.dialects import gpu
from tensmith.compiler.ir import Type, Value, expr, types
from tensmith.compiler.targets.gpu import GpuTarget


def factor_type(rounds_to: Type | None, *factors: Value) -> Type | None:
    """The one type that a product's tensors have, or that the precision rounds them to."""
    elements = {factor.shaped.element for factor in factors}
    narrow = {rounds_to if element == types.f32 else element for element in elements}
    return narrow.pop() if len(narrow) == 1 else None


def matrix_element(device: GpuTarget, *factors: Value) -> Type | None:
    """What the device's matrix units take these tensors as, if they do."""
    element = factor_type(device.rounds_to, *factors)
    return element if element in device.matrix_elements else None


def turned(tile: Array) -> Array:
    """The same memory, with rows and columns exchanged."""
    return replace(tile, strides=tile.strides[::-1])


class Matrices:
    """All threads of a subgroup must make the same calls. A position is a square's first one."""

    def __init__(self, group: Workgroup, element: Type) -> None:
        group.use_subgroups()
        self.group, self.e, self.size = group, group.e, group.card.matrix_size
        assert self.size == gpu.MATRIX_SIZE, "no such op"
        self.element, self.subgroup = element, group.thread // group.device.subgroup

    def zero(self) -> Value:
        return self.e.emit(gpu.MatrixZeroOp())

    def load(self, role: types.OpaqueType, tile: Array, position: Position) -> Value:
        by_columns = tile.strides[-1] != 1
        return self.e.emit(gpu.MatrixLoadOp(role, *self._place(tile, position), by_columns))

    def multiply_add(self, left: Value, right: Value, sums: Value) -> Value:
        return self.e.emit(gpu.MatrixProductOp(left, right, sums, self.element))

    def store(self, sums: Value, tile: Array, position: Position) -> None:
        self.e.insert(gpu.MatrixStoreOp(sums, *self._place(tile, position)))

    def _place(self, tile: Array, position: Position) -> tuple[Value, Value, int]:
        stride = max(map(expr.estimate, tile.strides[-2:]))
        return tile.buffer, self.e.index(tile.address(position)), stride
