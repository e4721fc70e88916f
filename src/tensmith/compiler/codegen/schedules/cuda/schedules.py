"""Offers a dispatch to CUDA's own schedules, and then to those of all GPUs."""

from collections.abc import Callable

from tensmith.compiler.codegen.emit.kernel import Grid, Kernel
from tensmith.compiler.codegen.schedules.cuda.attention import emit_attention
from tensmith.compiler.codegen.schedules.cuda.contraction import emit_contraction
from tensmith.compiler.codegen.schedules.cuda.few_rows import emit_few_rows
from tensmith.compiler.codegen.schedules.gpu import schedules as shared
from tensmith.compiler.targets.gpu import GpuTarget

Schedule = Callable[[Kernel, GpuTarget], Grid | None]
"""It declines by returning None, before it has emitted anything."""

SCHEDULES: tuple[tuple[str, Schedule], ...] = (
    ("attention", emit_attention),
    ("contraction", emit_few_rows),
    ("contraction", emit_contraction),
)


def emit_kernel(kernel: Kernel, device: GpuTarget) -> tuple[str, Grid]:
    """The grid is the same for every device, unless the kernel's `launch` names one of its own."""
    for name, emit in SCHEDULES:
        if (grid := emit(kernel, device)) is not None:
            return name, grid
    return shared.emit_kernel(kernel, device)
