"""A matrix times a few vectors. Each weight is used at once, so nothing is gained by tiles."""

from tensmith.compiler.analysis.contraction import Contraction
from tensmith.compiler.codegen.emit.emitter import ONE
from tensmith.compiler.codegen.emit.kernel import Grid, Kernel
from tensmith.compiler.codegen.emit.sums import Sums
from tensmith.compiler.codegen.schedules.gpu.contraction.operands import Operands
from tensmith.compiler.codegen.schedules.gpu.contraction.tiled import add_slices
from tensmith.compiler.codegen.schedules.gpu.workgroup import (
    QUAD,
    Workgroup,
    multiply_add,
    power_of_two_above,
)
from tensmith.compiler.ir import expr
from tensmith.compiler.targets.gpu import GpuTarget

_MOST_ROWS = 4
_STEPS_IN_FLIGHT = 8


def has_few_rows(contraction: Contraction) -> bool:
    rows = contraction.row_count
    return isinstance(rows, int) and rows <= _MOST_ROWS


def emit_few_rows(kernel: Kernel, device: GpuTarget, contraction: Contraction) -> Grid:
    rows = expr.estimate(contraction.row_count)
    columns = contraction.column_count
    depth = expr.estimate(contraction.step_count, unknown=512)
    quads = 8 if expr.estimate(columns) >= 32 * device.card.cores else 4
    threads = min(device.card.threads, device.most_threads)
    slices = min(threads // quads, max(8, power_of_two_above(depth // _STEPS_IN_FLIGHT)))
    group = Workgroup(kernel, device, slices * quads)
    e, operands, element = group.e, Operands(group, contraction), contraction.sum_type
    grid = expr.ceildiv(columns, quads * QUAD.width), expr.product(operands.batches), 1
    block, batch, _ = kernel.workgroup(grid)
    operands.batch = tuple(group.places(batch, operands.batches))
    part, quad = group.places(group.thread, (slices, quads))
    column = (block * quads + quad) * QUAD.width

    unrolled = min(_STEPS_IN_FLIGHT, max(1, -(-depth // slices)))
    unrolled = next(n for n in range(unrolled, 0, -1) if -(-depth // slices) % n == 0 or n <= 4)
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
    for mine in group.within(part, rows):
        operands.finish(add_slices(group, partial, slices, mine, quad * QUAD.width), mine, column)
    return grid
