"""How a contraction is cut up among workgroups, and among the threads of each."""

import math
from dataclasses import replace

from tensmith.compiler.analysis.contraction import Contraction
from tensmith.compiler.codegen.emit.sums import has_many_products
from tensmith.compiler.codegen.schedules.gpu.matrices import factor_type
from tensmith.compiler.codegen.schedules.gpu.workgroup import LONG, QUAD, WORD_BYTES
from tensmith.compiler.ir import expr, types
from tensmith.compiler.targets.gpu import GpuTarget, Tiling

_USUAL_BATCHES, _USUAL_ROWS = 4, 64  # where they are not known


def choose_tiling(contraction: Contraction, device: GpuTarget) -> Tiling:
    """Takes the block with which the busiest core is done first."""

    def size(loops: tuple[int, ...], unknown: int) -> int:
        return expr.estimate(expr.product(contraction.sizes(loops)), unknown)

    card = device.card
    batches, rows = size(contraction.batch, _USUAL_BATCHES), size(contraction.rows, _USUAL_ROWS)
    columns, steps = size((contraction.column,), LONG), size(contraction.depth, LONG)

    def duration(tiling: Tiling) -> float:
        blocks = batches * math.ceil(rows / tiling.rows) * math.ceil(columns / tiling.columns)
        return math.ceil(blocks / card.cores) * tiling.rows * tiling.columns / tiling.speed

    def spills(tiling: Tiling) -> bool:  # A long sum needs registers for its totals too.
        return tiling.turns_left and has_many_products(contraction)

    # All variants of a kernel share a grid, so the best one decides on the block.
    element = factor_type(device.rounds_to, contraction.left.value, contraction.right.value)
    leading = card.for_matrix_units if element in device.best_matrix_elements else card.for_threads
    uses_matrices = element in device.matrix_elements
    tilings = card.for_matrix_units if uses_matrices else card.for_threads
    best = min(leading, key=lambda tiling: (spills(tiling), duration(tiling)))
    return _fitted(tilings[leading.index(best)], steps, uses_matrices, device)


def _fitted(tiling: Tiling, steps: int, uses_matrices: bool, device: GpuTarget) -> Tiling:
    """With fewer slices or shorter stages, if the sum is short or the device is small."""
    card, item, least_steps, threads = device.card, WORD_BYTES, QUAD.width, 1
    if uses_matrices:
        item = types.byte_width(types.f16)
        least_steps, threads = card.matrix_size, device.subgroup
    while math.prod(tiling.workers) * threads > device.most_threads:
        tiling = replace(tiling, slices=tiling.slices // 2)
    padding, half = card.padding_bytes // item, tiling.depth // 2
    tiles = tiling.rows * (tiling.depth + padding) + tiling.depth * (tiling.columns + padding)
    if tiles * item <= device.memory_bytes and half < max(steps, least_steps):
        return tiling
    shorter = replace(tiling, depth=half, slices=min(tiling.slices, half // least_steps))
    return _fitted(shorter, steps, uses_matrices, device)
