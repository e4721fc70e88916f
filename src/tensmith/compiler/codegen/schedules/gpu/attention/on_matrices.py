"""Attention whose products are taken on matrix units, from tiles of 16-bit floats.

Which thread holds which element of a matrix is the device's secret, so each product passes through
the workgroup's memory on its way to the teams.
"""

from collections.abc import Sequence

from tensmith.compiler.codegen.emit.memory import Array
from tensmith.compiler.codegen.schedules.gpu.attention.online import Attention
from tensmith.compiler.codegen.schedules.gpu.matrices import Matrices, matrix_element, turned
from tensmith.compiler.codegen.schedules.gpu.workgroup import QUAD
from tensmith.compiler.dialects import gpu, tsm
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Index, expr, types
from tensmith.compiler.targets.gpu import GpuTarget


def suits_matrix_units(op: tsm.AttentionOp, device: GpuTarget) -> bool:
    card, sizes = device.card, (op.query.shaped.shape[-1], op.value.shaped.shape[-1])
    fit = all(n <= card.attention.wide_head and n % card.matrix_size == 0 for n in sizes)
    return fit and matrix_element(device, op.query) is not None


class OnMatrices(Attention):
    def allocate(self) -> None:
        group, (short, long) = self.group, self.tiling.matrix_blocks
        is_long = self.size <= self.tiling.narrow_head and expr.estimate(self.keys) > short
        element = matrix_element(group.device, self.op.query)
        assert element is not None
        self.block, self._element = long if is_long else short, element
        self._matrices = Matrices(group, element)
        self.query_tile = group.padded_tile(self.height, self.depth, self._element)
        self.tile = group.padded_tile(self.block, self.size, self._element)
        self._product = group.padded_tile(self.height, max(self.block, self.features), types.f32)
        with group.briefly():  # The weights take the place of what `all_reduce` needs before.
            self._weights = group.padded_tile(self.height, self.block, self._element)

    def key(self, n: int) -> Index:
        return (n // QUAD.width * self.members + self.member) * QUAD.width + n % QUAD.width

    def dots(self) -> list[list[Scalar]]:
        self._multiply(self.query_tile, turned(self.tile), self.depth, self.block)
        keys = [self.key(n) for n in range(0, self.block // self.members, QUAD.width)]
        return [
            [self.e.scalar(x) for quad in quads for x in self.group.lanes_of(quad.value)]
            for quads in self._read_product(keys)
        ]

    def put_weights(self, row: int, weights: Sequence[Scalar]) -> None:
        for n in range(0, len(weights), QUAD.width):
            quad = self.e.emit(gpu.PackOp([x.value for x in weights[n : n + QUAD.width]]))
            halves, position = self.e.scalar(quad).to(self._element), self.key(n) + QUAD.lane
            self.group.memory.store(halves.value, self._weights, (self.query(row), position), QUAD)

    def add_weighted(self, sums: list[list[Scalar]]) -> list[list[Scalar]]:
        self._multiply(self._weights, self.tile, self.block, self.features)
        rows = zip(sums, self._read_product(self.columns()), strict=True)
        return [[a + b for a, b in zip(*row, strict=True)] for row in rows]

    def _multiply(self, left: Array, right: Array, steps: int, columns: int) -> None:
        """The subgroups share out the squares of the product."""
        group, matrices = self.group, self._matrices
        down, across = self.height // matrices.size, columns // matrices.size
        for first in range(0, down * across, group.threads // group.device.subgroup):
            with group.if_below(first + matrices.subgroup, down * across) as number:
                row, column = (n * matrices.size for n in group.places(number, (down, across)))
                sums = matrices.zero()
                for step in range(0, steps, matrices.size):
                    a = matrices.load(gpu.LEFT, left, (row, step))
                    b = matrices.load(gpu.RIGHT, right, (step, column))
                    sums = matrices.multiply_add(a, b, sums)
                matrices.store(sums, self._product, (row, column))
        group.barrier()

    def _read_product(self, columns: Sequence[Index]) -> list[list[Scalar]]:
        """For each of this thread's queries, the quads that start at `columns`."""
        return [
            [self.e.scalar(self.read(self._product, self.query(row), column)) for column in columns]
            for row in range(self.rows)
        ]
