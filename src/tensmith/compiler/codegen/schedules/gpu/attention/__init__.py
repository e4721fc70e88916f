"""The schedules for attention. Each makes one pass over the keys, with an online softmax in f32."""

from dataclasses import replace

from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.codegen.emit.kernel import Grid, Kernel
from tensmith.compiler.codegen.schedules.gpu.attention.on_matrices import OnMatrices
from tensmith.compiler.codegen.schedules.gpu.attention.on_threads import (
    OnThreads,
    height_on_threads,
)
from tensmith.compiler.codegen.schedules.gpu.attention.queries import grid_of
from tensmith.compiler.codegen.schedules.gpu.matrices import factor_type
from tensmith.compiler.codegen.schedules.gpu.workgroup import LONG, QUAD, power_of_two_above
from tensmith.compiler.dialects import tsm
from tensmith.compiler.ir import FloatType, expr
from tensmith.compiler.targets.gpu import Card, GpuTarget, MatrixAttention

_MAX_HEAD_SIZE = 256
_ENOUGH_WORKGROUPS = 0.7  # for each core


def can_schedule(op: tsm.AttentionOp) -> bool:
    element, sizes = op.query.shaped.element, (op.query.shaped.shape[-1], op.value.shaped.shape[-1])
    is_single = isinstance(element, FloatType) and element.width <= 32
    return is_single and all(0 < n <= _MAX_HEAD_SIZE and n % QUAD.width == 0 for n in sizes)


def emit_attention(kernel: Kernel, device: GpuTarget, op: tsm.AttentionOp) -> Grid:
    """All variants of a kernel share a grid, so the best one decides on a workgroup's queries."""
    element = factor_type(device.rounds_to, op.query, op.key, op.value)
    tiling = choose_tiling(op, kernel.shapes, device.card)
    if element is None or tiling is None or element not in device.best_matrix_elements:
        height = height_on_threads(op, kernel.shapes, device.card)
        return OnThreads(kernel, device, op, height).emit()
    if element in device.matrix_elements:
        return OnMatrices(kernel, device, op, tiling, element).emit()
    return OnThreads(kernel, device, op, tiling.queries).emit()


def choose_tiling(op: tsm.AttentionOp, shapes: Shapes, card: Card) -> MatrixAttention | None:
    """The largest that keeps the cores busy, if matrix units can take the heads at all."""
    sizes = op.query.shaped.shape[-1], op.value.shaped.shape[-1]
    if any(n > card.attention.wide_head or n % card.matrix_size for n in sizes):
        return None
    queries = expr.estimate(shapes.of(op.query)[-2], LONG)

    def suits(tiling: MatrixAttention) -> bool:
        heads = expr.estimate(grid_of(op, shapes, tiling.queries)[1], 1)
        workgroups = heads * -(-queries // tiling.queries)
        return 2 * queries > tiling.queries and workgroups >= _ENOUGH_WORKGROUPS * card.cores

    *larger, smallest = card.attention.for_matrix_units
    if tiling := next(filter(suits, larger), None):
        return tiling
    needed = power_of_two_above(-(-expr.estimate(shapes.of(op.key)[-2], LONG) // smallest.keys))
    room = smallest.slices // (1 if max(sizes) <= card.attention.narrow_head else 2)
    return replace(smallest, slices=min(max(2, needed), room))
