"""The schedule for a `tsm.procedure`: its own scalar code, with a thread for each point."""

from tensmith.compiler.codegen.emit.emitter import ONE
from tensmith.compiler.codegen.emit.kernel import Grid, Kernel
from tensmith.compiler.codegen.schedules.gpu.workgroup import LONG, Workgroup
from tensmith.compiler.dialects import tsm
from tensmith.compiler.ir import expr
from tensmith.compiler.targets.gpu import GpuTarget


def emit_procedure(kernel: Kernel, device: GpuTarget, op: tsm.ProcedureOp) -> Grid:
    extents = [expr.maximum(0, kernel.shapes.index(size)) for size in op.grid]
    card, count = device.card, expr.product(extents)
    # Few points are spread over all cores. Many would end faster than small workgroups can start.
    threads = card.warp if expr.estimate(count, LONG) < card.busy_threads else card.threads // 2
    group = Workgroup(kernel, device, threads)
    grid = expr.ceildiv(count, threads), 1, 1
    with group.if_below(kernel.workgroup(grid)[0] * threads + group.thread, count) as number:
        body = group.elements.body(ONE)
        body.tensors = dict(zip(op.buffers, (*op.inputs, *op.outputs), strict=True))
        body.run(op.body, [*group.places(number, extents), *[None] * len(op.buffers)])
    return grid
