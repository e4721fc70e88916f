"""The schedule for a `tsm.procedure`: its own scalar code, with a thread for each point."""

from tensmith.compiler.codegen.emit.emitter import ONE
from tensmith.compiler.codegen.emit.kernel import Grid, Kernel
from tensmith.compiler.codegen.schedules.gpu.workgroup import Workgroup
from tensmith.compiler.dialects import tsm
from tensmith.compiler.ir import expr
from tensmith.compiler.targets.gpu import GpuTarget

_THREADS = 32  # few, since the points take different branches


def emit_procedure(kernel: Kernel, device: GpuTarget, op: tsm.ProcedureOp) -> Grid:
    extents = [expr.maximum(0, kernel.shapes.index(size)) for size in op.grid]
    count, group = expr.product(extents), Workgroup(kernel, device, _THREADS)
    grid = expr.ceildiv(count, _THREADS), 1, 1
    for number in group.within(kernel.workgroup(grid)[0] * _THREADS + group.thread, count):
        body = group.elements.body(ONE)
        body.tensors = dict(zip(op.buffers, (*op.inputs, *op.outputs), strict=True))
        body.run(op.body, [*group.places(number, extents), *[None] * len(op.buffers)])
    return grid
