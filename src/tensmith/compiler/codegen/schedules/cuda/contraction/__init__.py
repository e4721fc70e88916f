"""Hopper's schedule for matmuls and convolutions."""

from tensmith.compiler.analysis.contraction import Contraction, match_contraction
from tensmith.compiler.codegen.emit.kernel import Grid, Kernel
from tensmith.compiler.codegen.emit.sums import has_many_products
from tensmith.compiler.codegen.schedules.cuda.contraction.costs import choose_plan
from tensmith.compiler.codegen.schedules.cuda.contraction.product import Product
from tensmith.compiler.codegen.schedules.cuda.contraction.sides import find_sides
from tensmith.compiler.codegen.schedules.gpu.contraction.few_rows import has_few_rows
from tensmith.compiler.codegen.schedules.gpu.workgroup import LONG
from tensmith.compiler.ir import expr, types
from tensmith.compiler.targets.gpu import GpuTarget

_LEAST_COLUMNS, _LEAST_STEPS = 16, 16
_LEAST_STEPS_IN_PARTS = 64


def emit_contraction(kernel: Kernel, device: GpuTarget) -> Grid | None:
    found = (match_contraction(op, kernel.shapes) for op in kernel.dispatch.body)
    contraction = next(filter(None, found), None)
    if device.capability != 90 or not contraction or not _is_large(contraction):
        return None
    sides = find_sides(kernel, contraction, device.rounds_to)
    if not sides or (sides.are_split and not _suits_parts(contraction)):
        return None
    Product(kernel, device, sides, choose_plan(kernel, device, sides)).emit()
    return 1, 1, 1


def _is_large(c: Contraction) -> bool:
    if c.sum_type != types.f32 or 0 in c.extents or has_few_rows(c):
        return False
    return expr.estimate(c.column_count, LONG) >= _LEAST_COLUMNS and _steps(c) >= _LEAST_STEPS


def _suits_parts(c: Contraction) -> bool:
    """A shorter sum of f32 is the more accurate in threads, and so is one that could drift."""
    return _steps(c) >= _LEAST_STEPS_IN_PARTS and not has_many_products(c)


def _steps(contraction: Contraction) -> int:
    return expr.estimate(contraction.step_count, LONG)
