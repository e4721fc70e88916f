"""Picks the schedule for a dispatch, by the most demanding op in it."""

from tensmith.compiler.analysis.contraction import match_contraction
from tensmith.compiler.codegen.emit.kernel import Grid, Kernel
from tensmith.compiler.codegen.schedules.gpu.attention import emit_attention
from tensmith.compiler.codegen.schedules.gpu.contraction import can_schedule, emit_contraction
from tensmith.compiler.codegen.schedules.gpu.loops import emit_loops
from tensmith.compiler.codegen.schedules.gpu.procedure import emit_procedure
from tensmith.compiler.codegen.schedules.gpu.side_by_side import (
    emit_side_by_side,
    has_separate_results,
)
from tensmith.compiler.dialects import tsm
from tensmith.compiler.targets.gpu import GpuTarget


def emit_kernel(kernel: Kernel, device: GpuTarget) -> tuple[str, Grid]:
    """Returns the schedule's name, and a grid that is the same for every device."""
    if has_separate_results(kernel):
        return "loops", emit_side_by_side(kernel, device)
    for op in kernel.dispatch.body:
        if isinstance(op, tsm.ProcedureOp):
            return "procedure", emit_procedure(kernel, device, op)
        if isinstance(op, tsm.AttentionOp):
            return "attention", emit_attention(kernel, device, op)
        if (contraction := match_contraction(op, kernel.shapes)) and can_schedule(contraction):
            return "contraction", emit_contraction(kernel, device, contraction)
    return "loops", emit_loops(kernel, device)
