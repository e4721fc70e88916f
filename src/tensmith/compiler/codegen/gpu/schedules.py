"""Picks the schedule for a dispatch, by the most demanding op in it."""

from tensmith.compiler.codegen.gpu.loops import emit_loops
from tensmith.compiler.codegen.gpu.procedure import emit_procedure
from tensmith.compiler.codegen.gpu.workgroup import Gpu
from tensmith.compiler.codegen.kernel import Grid, Kernel
from tensmith.compiler.dialects import tsm


def emit_kernel(kernel: Kernel, device: Gpu, leader: Gpu) -> tuple[str, Grid]:
    """Returns the schedule's name, and the grid, which depends only on the best variant's device."""
    for op in kernel.dispatch.body:
        if isinstance(op, tsm.ProcedureOp):
            return "procedure", emit_procedure(kernel, device, op)
    return "loops", emit_loops(kernel, device)
