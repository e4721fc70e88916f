"""How a contraction is cut up among workgroups, and among the threads of each."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tensmith.compiler.codegen.gpu.workgroup import BUSY_WORKGROUPS, Gpu
from tensmith.compiler.dialects.gpu import MATRIX_SIZE
from tensmith.compiler.ir import expr
from tensmith.compiler.optimize.contraction import Contraction

PADDING_BYTES = 16
"""At the end of each row of a tile, so that rows start in different banks."""


@dataclass(frozen=True)
class Tiling:
    """A workgroup computes a block of the result, in stages that each take `depth` steps of the sum.

    A *worker* (a thread, or a subgroup with matrix units) keeps `share` of the block in registers.
    If there are more workers than shares, *slices* of them split each stage, and add up at the end.
    That is how a small result with a long sum still fills the device.
    """

    rows: int
    columns: int
    depth: int
    share: tuple[int, int]
    slices: int = 1
    buffers: int = 1
    """With two, a stage is written while the last is still being read, which saves a barrier."""
    turns_left: bool = False
    """Whether the left operand's tile has its rows innermost, which needs fewer registers."""

    @property
    def workers(self) -> tuple[int, int, int]:
        return self.slices, self.rows // self.share[0], self.columns // self.share[1]

    def fitted(self, steps: int, item: int, least_steps: int, device: Gpu) -> Tiling:
        """With shorter stages, if the sum is short or the device has too little memory."""
        padding, half = PADDING_BYTES // item, self.depth // 2
        tiles = self.rows * (self.depth + padding) + self.depth * (self.columns + padding)
        is_too_large = self.buffers * tiles * item > device.memory_bytes
        if not is_too_large and (half < steps or half < least_steps):
            return self
        if half < least_steps * self.slices:
            smaller = replace(self, depth=half, slices=max(1, self.slices // 2))
            return smaller.fitted(steps, item, least_steps, device)
        return replace(self, depth=half).fitted(steps, item, least_steps, device)


# Both lists have the same blocks, largest first.
FOR_THREADS = (
    Tiling(128, 128, 8, (8, 8), buffers=2, turns_left=True),
    Tiling(64, 64, 32, (4, 4)),
    Tiling(32, 32, 128, (4, 4), slices=4),
    Tiling(16, 16, 256, (4, 4), slices=16),
)
FOR_MATRIX_UNITS = (
    Tiling(128, 128, 32, (64, 32), buffers=2),
    Tiling(64, 64, 128, (32, 32), slices=2),
    Tiling(32, 32, 256, (32, 32), slices=8),
    Tiling(16, 16, 256, (16, 16), slices=8),
)


def choose_tiling(contraction: Contraction, uses_matrices: bool, device: Gpu) -> Tiling:
    """The block depends on the shapes alone, since all variants of a kernel share a grid."""
    batches, rows, columns, steps = (
        expr.estimate(expr.product(contraction.sizes(loops)), unknown)
        for loops, unknown in (
            (contraction.batch, 4),
            (contraction.rows, 128),
            ((contraction.column,), 512),
            (contraction.depth, 512),
        )
    )

    def is_worthwhile(tiling: Tiling) -> bool:
        blocks = -(-rows // tiling.rows) * -(-columns // tiling.columns)
        is_mostly_used = 4 * rows * columns >= 3 * blocks * tiling.rows * tiling.columns
        return is_mostly_used and 4 * batches * blocks >= 3 * BUSY_WORKGROUPS

    tilings = FOR_MATRIX_UNITS if uses_matrices else FOR_THREADS
    tiling = next(filter(is_worthwhile, tilings), tilings[-1])
    return tiling.fitted(steps, *((2, MATRIX_SIZE) if uses_matrices else (4, 4)), device)
