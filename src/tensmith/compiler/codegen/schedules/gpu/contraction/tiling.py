"""How a contraction is cut up among workgroups, and among the threads of each."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from tensmith.compiler.analysis.contraction import Contraction
from tensmith.compiler.codegen.emit.sums import has_many_products
from tensmith.compiler.codegen.schedules.gpu.workgroup import CORES, PADDING_BYTES, Gpu
from tensmith.compiler.dialects.gpu import MATRIX_SIZE
from tensmith.compiler.ir import expr


@dataclass(frozen=True)
class Tiling:
    """A workgroup computes a block of the result, in stages of `depth` steps of the sum.

    A *worker* (a thread, or a subgroup with matrix units) keeps `share` of the block in registers.
    If there are more workers than shares, *slices* of them split each stage, and add up at the end.
    That is how a small result with a long sum still fills the device.
    """

    rows: int
    columns: int
    depth: int
    share: tuple[int, int]
    slices: int = 1
    turns_left: bool = False
    """Whether the left operand's tile has its rows innermost, which needs fewer registers."""
    spare_bytes: int = 0
    """Of a thread's registers, for loading several stages ahead. Only matrix units outrun one."""
    speed: float = 1
    """TFLOP/s of one core of an H100. Only the ratios matter."""

    @property
    def workers(self) -> tuple[int, int, int]:
        return self.slices, self.rows // self.share[0], self.columns // self.share[1]

    def fitted(self, steps: int, uses_matrices: bool, device: Gpu) -> Tiling:
        """With fewer slices or shorter stages, if the sum is short or the device is small."""
        item, least_steps, size = (2, MATRIX_SIZE, device.subgroup) if uses_matrices else (4, 4, 1)
        if math.prod(self.workers) * size > device.most_threads:
            return replace(self, slices=self.slices // 2).fitted(steps, uses_matrices, device)
        padding, half = PADDING_BYTES // item, self.depth // 2
        tiles = self.rows * (self.depth + padding) + self.depth * (self.columns + padding)
        if tiles * item <= device.memory_bytes and half < max(steps, least_steps):
            return self
        shorter = replace(self, depth=half, slices=min(self.slices, half // least_steps))
        return shorter.fitted(steps, uses_matrices, device)


# Both lists have the same blocks.
FOR_THREADS = (
    Tiling(128, 128, 16, (16, 8), turns_left=True, speed=0.32),
    Tiling(64, 64, 32, (8, 4), speed=0.24),
    Tiling(32, 64, 64, (8, 4), slices=8, speed=0.22),
    Tiling(32, 32, 128, (4, 4), slices=8, speed=0.2),
    Tiling(16, 32, 128, (4, 4), slices=16, speed=0.16),
    Tiling(16, 16, 256, (4, 4), slices=32, speed=0.11),
)
FOR_MATRIX_UNITS = (
    Tiling(128, 128, 32, (64, 64), speed=1.2),
    Tiling(64, 64, 128, (32, 32), slices=2, spare_bytes=384, speed=0.8),
    Tiling(32, 64, 128, (16, 32), slices=2, spare_bytes=384, speed=0.57),
    Tiling(32, 32, 256, (16, 16), slices=4, spare_bytes=384, speed=0.43),
    Tiling(16, 32, 256, (16, 16), slices=8, spare_bytes=384, speed=0.28),
    Tiling(16, 16, 256, (16, 16), slices=8, spare_bytes=384, speed=0.15),
)


def choose_tiling(contraction: Contraction, suits_matrices: bool, device: Gpu) -> Tiling:
    """Takes the block with which the busiest core is done first."""

    def size(loops: tuple[int, ...], unknown: int) -> int:
        return expr.estimate(expr.product(contraction.sizes(loops)), unknown)

    batches, rows = size(contraction.batch, 4), size(contraction.rows, 64)
    columns, steps = size((contraction.column,), 512), size(contraction.depth, 512)

    def duration(tiling: Tiling) -> float:
        blocks = batches * math.ceil(rows / tiling.rows) * math.ceil(columns / tiling.columns)
        return math.ceil(blocks / CORES) * tiling.rows * tiling.columns / tiling.speed

    def spills(tiling: Tiling) -> bool:  # A long sum needs registers for its totals too.
        return tiling.turns_left and has_many_products(contraction)

    # All variants of a kernel share a grid, so the best one decides on the block.
    leading = FOR_MATRIX_UNITS if suits_matrices and device.is_f16 else FOR_THREADS
    uses_matrices = suits_matrices and device.has_matrices
    tilings = FOR_MATRIX_UNITS if uses_matrices else FOR_THREADS
    best = min(leading, key=lambda tiling: (spills(tiling), duration(tiling)))
    return tilings[leading.index(best)].fitted(steps, uses_matrices, device)
