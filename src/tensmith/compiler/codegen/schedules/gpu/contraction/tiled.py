"""The product of two matrices, through tiles in the workgroup's memory.

While one stage is multiplied, the next few are already on their way into registers.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tensmith.compiler.analysis.contraction import Contraction
from tensmith.compiler.codegen.emit.emitter import Lanes
from tensmith.compiler.codegen.emit.kernel import Grid, Kernel
from tensmith.compiler.codegen.emit.memory import Array
from tensmith.compiler.codegen.emit.sums import Sums, has_many_products
from tensmith.compiler.codegen.schedules.gpu.contraction.operands import Operands
from tensmith.compiler.codegen.schedules.gpu.contraction.tiling import choose_tiling
from tensmith.compiler.codegen.schedules.gpu.contraction.workers import (
    MatrixUnits,
    Threads,
    Workers,
)
from tensmith.compiler.codegen.schedules.gpu.matrices import matrix_element, turned
from tensmith.compiler.codegen.schedules.gpu.workgroup import (
    QUAD,
    QUAD_BYTES,
    WORD_BYTES,
    Workgroup,
)
from tensmith.compiler.ir import Index, Value, expr, types
from tensmith.compiler.targets.gpu import GpuTarget

_MOST_STAGES_AHEAD = 4
_ROW_BLOCKS_TOGETHER = 8  # so that the workgroups that run at once read few distinct tiles


class _Part(NamedTuple):
    """A chunk that this thread moves in every stage."""

    is_left: bool
    row: Index
    column: Index
    is_needed: Value | bool


class TiledProduct:
    def __init__(self, kernel: Kernel, device: GpuTarget, contraction: Contraction) -> None:
        narrow = matrix_element(device, contraction.left.value, contraction.right.value)
        uses_matrices = narrow is not None
        self.tiling = tiling = choose_tiling(contraction, device)
        threads = math.prod(tiling.workers) * (device.subgroup if uses_matrices else 1)
        self.group = group = Workgroup(kernel, device, threads)
        self.e, self.operands = group.e, Operands(group, contraction)
        self.workers: Workers = (
            MatrixUnits(group, tiling, narrow)
            if narrow
            else Threads(group, tiling, contraction.sum_type)
        )
        sums_in_runs = has_many_products(contraction) and not uses_matrices
        self.long_sums = len(self.workers.sums) if sums_in_runs else 0
        """How many are added up in runs, which takes twice the registers."""
        width = QUAD_BYTES // types.byte_width(self.workers.element)
        self.lanes = Lanes(width, width)

    def emit(self) -> Grid:
        operands, tiling = self.operands, self.tiling
        down = expr.ceildiv(operands.rows, tiling.rows)
        across = expr.ceildiv(operands.columns, tiling.columns)
        together = math.gcd(down, _ROW_BLOCKS_TOGETHER) if isinstance(down, int) else 1
        grid = together * across, down // together, expr.product(operands.batches)
        x, y, z = self.group.kernel.workgroup(grid)
        right, below = self.group.places(x, (across, together))
        operands.batch = tuple(self.group.places(z, operands.batches))
        self.top, self.first = (y * together + below) * tiling.rows, right * tiling.columns

        stages = expr.ceildiv(operands.depth, tiling.depth)
        with self.e.when(self.e.is_less(0, stages), self.workers.sums):
            self._sum(stages)
        self._finish()
        return grid

    def _sum(self, stages: Index) -> None:
        group, tiling, sums = self.group, self.tiling, self.workers.sums
        left, right = self._left_tile(), self._padded(tiling.depth, tiling.columns)
        parts = [
            *self._parts(True, tiling.rows, tiling.depth),
            *self._parts(False, tiling.depth, tiling.columns),
        ]
        loaded = [self._load(part, 0) for part in parts]
        ahead = self._stages_ahead(stages, loaded)
        loaded += [self._load(part, n) for n in range(1, ahead) for part in parts]
        carried = [*sums, *loaded]
        running = Sums.of_products(self.e, carried, self.long_sums, self.operands.contraction)
        for turn in running.loop(stages // ahead, ahead * tiling.depth // tiling.slices):
            sums[:], loaded = carried[: len(sums)], carried[len(sums) :]
            for stage in (turn * ahead + n for n in range(ahead)):
                for part in parts:
                    self._store(loaded.pop(0), part, stage, left if part.is_left else right)
                group.barrier()
                if stages != ahead:
                    later = group.clamped(stage + ahead, stages)
                    loaded += [self._load(part, later) for part in parts]
                self.workers.multiply(left, right, sums)
                group.barrier()
            carried[:] = [*sums, *loaded]
        sums[:] = carried[: len(sums)]

    def _stages_ahead(self, stages: Index, one_stage: list[Value]) -> int:
        size = sum(x.shaped.size * types.byte_width(x.shaped.element) for x in one_stage)
        most = min(_MOST_STAGES_AHEAD, self.tiling.spare_bytes // size)
        return next((n for n in range(most, 1, -1) if stages % n == 0), 1)

    def _left_tile(self) -> Array:
        if self.tiling.turns_left:
            return turned(self._padded(self.tiling.depth, self.tiling.rows))
        return self._padded(self.tiling.rows, self.tiling.depth)

    def _padded(self, rows: int, columns: int) -> Array:
        return self.group.padded_tile(rows, columns, self.workers.element)

    def _parts(self, is_left: bool, rows: int, columns: int) -> Iterator[_Part]:
        group, chunks = self.group, columns // self.lanes.width
        for first in range(0, rows * chunks, group.threads):
            number = first + group.thread
            row, chunk = expr.delinearize(group.clamped(number, rows * chunks), (rows, chunks))
            is_needed = self.e.is_less(number, rows * chunks)
            yield _Part(is_left, row, chunk * self.lanes.width, is_needed)

    def _load(self, part: _Part, stage: Index) -> Value:
        start = stage * self.tiling.depth
        if part.is_left:
            return self.operands.left(self.top + part.row, start + part.column, self.lanes)
        return self.operands.right(start + part.row, self.first + part.column, self.lanes)

    def _store(self, value: Value, part: _Part, stage: Index, tile: Array) -> None:
        step = stage * self.tiling.depth + (part.column if part.is_left else part.row)
        value = self.operands.factor(value, part.is_left, step, self.lanes, self.workers.element)
        with self.e.when(part.is_needed):
            position = part.row, part.column + self.lanes.lane
            self.group.memory.store(value, tile, position, self.lanes)

    def _finish(self) -> None:
        """Sums pass through memory: there slices meet, and one copy of the epilogue serves all."""
        e, group, tiling, workers = self.e, self.group, self.tiling, self.workers
        band, width = tiling.rows // workers.bands, tiling.columns + workers.padding
        at_once = self._bands_that_fit(WORD_BYTES * tiling.slices * band * width)
        group.used_bytes, rounds = 0, workers.bands // at_once
        shape = tiling.slices, at_once * band, width
        sums = group.tile(shape, self.operands.contraction.sum_type)
        places = [replace(sums, offset=n * band * width) for n in range(at_once)]
        for number in e.loop(rounds):
            for case in range(rounds):  # A branch for each round, since registers have no index.
                with e.when(rounds == 1 or e.less(number - case, 1, unsigned=True)):
                    for n, place in enumerate(places):
                        workers.store_band(case * at_once + n, place)
            group.barrier()
            self._store_rows(sums, self.top + number * at_once * band, at_once * band)
            if rounds > 1:
                group.barrier()

    def _bands_that_fit(self, band_bytes: int) -> int:
        """A power of two that divides them evenly."""
        free = max(self.group.used_bytes, self.group.card.spare_memory_bytes)
        room = max(1, min(free, self.group.device.memory_bytes) // band_bytes)
        return math.gcd(self.workers.bands, 1 << (room.bit_length() - 1))

    def _store_rows(self, sums: Array, top: Index, height: int) -> None:
        group, quads = self.group, self.tiling.columns // QUAD.width
        for turn in self.e.loop(math.ceil(height * quads / group.threads)):
            with group.if_below(turn * group.threads + group.thread, height * quads) as cell:
                row, quad = expr.delinearize(cell, (height, quads))
                total = add_slices(group, sums, self.tiling.slices, row, quad * QUAD.width)
                self.operands.finish(total, top + row, self.first + quad * QUAD.width)


def add_slices(group: Workgroup, sums: Array, slices: int, row: Index, column: Index) -> Value:
    total, *others = (
        group.e.scalar(group.memory.load(sums, (n, row, column + QUAD.lane), QUAD))
        for n in range(slices)
    )
    return sum(others, total).value
