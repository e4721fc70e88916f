"""Picks the schedule for a dispatch, by the most demanding op in it."""

from tensmith.compiler.codegen.cpu.attention import emit_attention
from tensmith.compiler.codegen.cpu.contraction import ContractionSchedule
from tensmith.compiler.codegen.cpu.loops import emit_loops
from tensmith.compiler.codegen.cpu.machine import Machine
from tensmith.compiler.codegen.cpu.procedure import emit_procedure
from tensmith.compiler.codegen.kernel import Grid, Kernel
from tensmith.compiler.dialects import tsm
from tensmith.compiler.optimize.contraction import match_contraction


def emit_kernel(kernel: Kernel, machine: Machine) -> tuple[str, Grid]:
    """Returns the schedule's name, and the grid of workgroups that it needs."""
    for op in kernel.dispatch.body:
        if isinstance(op, tsm.ProcedureOp):
            return "procedure", emit_procedure(kernel, op)
        if isinstance(op, tsm.AttentionOp):
            return "attention", emit_attention(kernel, machine, op)
        if contraction := match_contraction(op, kernel.shapes):
            return "contraction", ContractionSchedule(kernel, machine, contraction).emit()
    return "loops", emit_loops(kernel, machine)
