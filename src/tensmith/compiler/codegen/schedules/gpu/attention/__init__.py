"""The schedules for attention."""

from tensmith.compiler.codegen.emit.kernel import Grid, Kernel
from tensmith.compiler.codegen.schedules.gpu.attention.on_matrices import (
    OnMatrices,
    suits_matrix_units,
)
from tensmith.compiler.codegen.schedules.gpu.attention.on_threads import OnThreads
from tensmith.compiler.codegen.schedules.gpu.workgroup import QUAD
from tensmith.compiler.dialects import tsm
from tensmith.compiler.ir import FloatType
from tensmith.compiler.targets.gpu import GpuTarget

_MAX_HEAD_SIZE = 256


def can_schedule(op: tsm.AttentionOp) -> bool:
    """A single query would leave most threads idle; as three kernels, its keys are shared out."""
    if op.query.shaped.shape[-2] == 1:
        return False
    element, sizes = op.query.shaped.element, (op.query.shaped.shape[-1], op.value.shaped.shape[-1])
    is_single = isinstance(element, FloatType) and element.width <= 32
    return is_single and all(0 < n <= _MAX_HEAD_SIZE and n % QUAD.width == 0 for n in sizes)


def emit_attention(kernel: Kernel, device: GpuTarget, op: tsm.AttentionOp) -> Grid:
    schedule = OnMatrices if suits_matrix_units(op, device) else OnThreads
    return schedule(kernel, device, op).emit()
