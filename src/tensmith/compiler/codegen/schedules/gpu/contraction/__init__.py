"""The schedules for matmuls and convolutions."""

from tensmith.compiler.analysis.contraction import Contraction
from tensmith.compiler.codegen.emit.kernel import Grid, Kernel
from tensmith.compiler.codegen.schedules.gpu.contraction.few_rows import (
    FewRows,
    choose_plan,
    has_few_rows,
)
from tensmith.compiler.codegen.schedules.gpu.contraction.tiled import TiledProduct
from tensmith.compiler.ir import types
from tensmith.compiler.targets.gpu import GpuTarget


def can_schedule(contraction: Contraction) -> bool:
    return contraction.sum_type in (types.f32, types.i32) and 0 not in contraction.extents


def emit_contraction(kernel: Kernel, device: GpuTarget, contraction: Contraction) -> Grid:
    if has_few_rows(contraction):
        return FewRows(kernel, device, contraction, choose_plan(kernel, device, contraction)).emit()
    return TiledProduct(kernel, device, contraction).emit()
