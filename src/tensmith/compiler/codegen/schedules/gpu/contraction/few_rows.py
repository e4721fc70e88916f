"""A matrix times a few vectors. Each weight is used at once, so nothing is gained by tiles."""

import math

from tensmith.compiler.analysis.contraction import Contraction
from tensmith.compiler.codegen.emit.emitter import ONE
from tensmith.compiler.codegen.emit.kernel import Grid, Kernel
from tensmith.compiler.codegen.emit.sums import Sums
from tensmith.compiler.codegen.schedules.gpu.contraction.operands import Operands
from tensmith.compiler.codegen.schedules.gpu.contraction.tiled import add_slices
from tensmith.compiler.codegen.schedules.gpu.workgroup import (
    LONG,
    QUAD,
    QUAD_BYTES,
    Workgroup,
    multiply_add,
    power_of_two_above,
)
from tensmith.compiler.ir import expr
from tensmith.compiler.targets.gpu import GpuTarget

_MOST_ROWS = 4
_LEAST_SLICES = 8
_FREELY_UNROLLED = 4  # steps, which need not divide the sum evenly


def has_few_rows(contraction: Contraction) -> bool:
    rows = contraction.row_count
    return isinstance(rows, int) and rows <= _MOST_ROWS


def emit_few_rows(kernel: Kernel, device: GpuTarget, contraction: Contraction) -> Grid:
    rows = expr.estimate(contraction.row_count)
    columns = contraction.column_count
    quads, slices, unrolled = _plan(device, contraction)
    group = Workgroup(kernel, device, slices * quads)
    e, operands, element = group.e, Operands(group, contraction), contraction.sum_type
    grid = expr.ceildiv(columns, quads * QUAD.width), expr.product(operands.batches), 1
    block, batch, _ = kernel.workgroup(grid)
    operands.batch = tuple(group.places(batch, operands.batches))
    part, quad = group.places(group.thread, (slices, quads))
    column = (block * quads + quad) * QUAD.width

    sums = [e.constant(0, element, QUAD)] * rows
    running = Sums.of_products(e, sums, rows, contraction)
    for turn in running.loop(expr.ceildiv(operands.depth, slices * unrolled), unrolled):
        for step in ((turn * unrolled + n) * slices + part for n in range(unrolled)):
            right = operands.factor(operands.right(step, column, QUAD), False, step, QUAD, element)
            for row in range(rows):
                left = operands.factor(operands.left(row, step, ONE), True, step, ONE, element)
                sums[row] = multiply_add(e, left, right, sums[row])

    partial = group.tile((slices, rows, quads * QUAD.width), element)
    for row, total in enumerate(sums):
        group.memory.store(total, partial, (part, row, quad * QUAD.width + QUAD.lane), QUAD)
    group.barrier()
    with group.if_below(part, rows) as mine:
        operands.finish(add_slices(group, partial, slices, mine, quad * QUAD.width), mine, column)
    return grid


def _plan(device: GpuTarget, contraction: Contraction) -> tuple[int, int, int]:
    """A workgroup's quads of columns, its slices of the sum, and the steps that each unrolls."""
    card, depth = device.card, expr.estimate(contraction.step_count, LONG)
    quads = card.cache_line_bytes // QUAD_BYTES
    if expr.estimate(contraction.column_count) < quads * QUAD.width * card.cores:
        quads //= 2
    wanted = max(_LEAST_SLICES, power_of_two_above(depth // card.loads_in_flight))
    slices = min(wanted, min(card.threads, device.most_threads) // quads)
    steps = max(1, math.ceil(depth / slices))
    choices = range(1, min(card.loads_in_flight, steps) + 1)
    return quads, slices, max(n for n in choices if steps % n == 0 or n <= _FREELY_UNROLLED)
