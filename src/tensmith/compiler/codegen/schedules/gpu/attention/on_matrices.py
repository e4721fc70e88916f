"""Attention whose products are taken on matrix units, from tiles of f16.

Which thread holds which element of a matrix is the device's secret, so each product passes through
the workgroup's memory on its way to the teams.
"""

from __future__ import annotations

from collections.abc import Sequence

from tensmith.compiler.codegen.emit.memory import Array
from tensmith.compiler.codegen.schedules.gpu.attention.online import Attention
from tensmith.compiler.codegen.schedules.gpu.matrices import Matrices, fits_f16, turned
from tensmith.compiler.codegen.schedules.gpu.workgroup import QUAD
from tensmith.compiler.dialects import gpu, tsm
from tensmith.compiler.dialects.gpu import MATRIX_SIZE
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Index, expr, types

_MAX_HEAD_SIZE = 128
_SHORT_BLOCK, _LONG_BLOCK = 64, 128


def suits_matrix_units(op: tsm.AttentionOp) -> bool:
    sizes = op.query.shaped.shape[-1], op.value.shaped.shape[-1]
    return fits_f16(op.query) and all(n <= _MAX_HEAD_SIZE and n % MATRIX_SIZE == 0 for n in sizes)


class OnMatrices(Attention):
    def allocate(self) -> None:
        group = self.group
        is_long = self.size <= 64 and expr.estimate(self.keys) > _SHORT_BLOCK
        self.block = _LONG_BLOCK if is_long else _SHORT_BLOCK
        self._matrices = Matrices(group)
        self.query_tile = group.padded_tile(self.height, self.depth, types.f16)
        self.tile = group.padded_tile(self.block, self.size, types.f16)
        self._product = group.padded_tile(self.height, max(self.block, self.features), types.f32)
        with group.briefly():  # The weights take the place of what `all_reduce` needs before.
            self._weights = group.padded_tile(self.height, self.block, types.f16)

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
            halves, position = self.e.scalar(quad).to(types.f16), self.key(n) + QUAD.lane
            self.group.memory.store(halves.value, self._weights, (self.query(row), position), QUAD)

    def add_weighted(self, sums: list[list[Scalar]]) -> list[list[Scalar]]:
        self._multiply(self._weights, self.tile, self.block, self.features)
        rows = zip(sums, self._read_product(self.columns()), strict=True)
        return [[a + b for a, b in zip(*row, strict=True)] for row in rows]

    def _multiply(self, left: Array, right: Array, steps: int, columns: int) -> None:
        """The subgroups share out the squares of the product."""
        group, matrices = self.group, self._matrices
        down, across = self.height // MATRIX_SIZE, columns // MATRIX_SIZE
        for first in range(0, down * across, group.threads // group.device.subgroup):
            for number in group.within(first + matrices.subgroup, down * across):
                row, column = (n * MATRIX_SIZE for n in group.places(number, (down, across)))
                sums = matrices.zero()
                for step in range(0, steps, MATRIX_SIZE):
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
