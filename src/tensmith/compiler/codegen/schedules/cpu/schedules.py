"""Picks the schedule for a dispatch, by the most demanding op in it."""

from tensmith.compiler.analysis.access import is_one_number
from tensmith.compiler.analysis.contraction import match_contraction
from tensmith.compiler.codegen.emit.elements import Elements
from tensmith.compiler.codegen.emit.kernel import Grid, Kernel
from tensmith.compiler.codegen.schedules.cpu.attention import emit_attention
from tensmith.compiler.codegen.schedules.cpu.contraction import emit_contraction
from tensmith.compiler.codegen.schedules.cpu.loops import emit_loops
from tensmith.compiler.codegen.schedules.cpu.machine import Machine
from tensmith.compiler.codegen.schedules.cpu.procedure import emit_procedure
from tensmith.compiler.dialects import tsm


def emit_kernel(kernel: Kernel, machine: Machine) -> tuple[str, Grid]:
    """Returns the schedule's name, and the grid of workgroups that it needs."""
    kernel.core, kernel.counts_on_masks = machine.leader.core, machine.leader.has_masks
    _compute_single_numbers(kernel, machine)
    for op in kernel.dispatch.body:
        if isinstance(op, tsm.ProcedureOp):
            return "procedure", emit_procedure(kernel, machine, op)
        if isinstance(op, tsm.AttentionOp):
            return "attention", emit_attention(kernel, machine, op)
        if contraction := match_contraction(op, kernel.shapes):
            return "contraction", emit_contraction(kernel, machine, contraction)
    return "loops", emit_loops(kernel, machine)


def _compute_single_numbers(kernel: Kernel, machine: Machine) -> None:
    """They come before all loops, which could not be sure that their inputs stay the same."""
    if any(size != 1 for size in kernel.results[0].shaped.shape):
        for op in filter(is_one_number, kernel.dispatch.body):
            Elements(kernel, machine.lanes()).at(op.result, [0] * op.result.shaped.rank)
