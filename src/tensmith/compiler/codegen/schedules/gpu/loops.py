"""The schedule that takes any dispatch: each thread computes an element, or a few neighbours.

Where reductions are long, or serve a whole row as a normalisation's do, a team of threads takes
each row. Where an input is read transposed, a workgroup takes a patch of the result, not a run.
"""

from tensmith.compiler.analysis import access
from tensmith.compiler.analysis.combiners import has_control_flow
from tensmith.compiler.analysis.shapes import Shape
from tensmith.compiler.codegen.emit.emitter import ONE, Lanes
from tensmith.compiler.codegen.emit.kernel import Grid, Kernel
from tensmith.compiler.codegen.emit.rows import depth_of, reductions_at, results_at
from tensmith.compiler.codegen.schedules.gpu.points import (
    Point,
    in_lanes,
    lanes_for,
    last_axis,
    points_at,
    store_results,
)
from tensmith.compiler.codegen.schedules.gpu.rows import emit_rows, needs_team
from tensmith.compiler.codegen.schedules.gpu.workgroup import QUAD, Workgroup
from tensmith.compiler.dialects import linalg
from tensmith.compiler.ir import Index, expr
from tensmith.compiler.targets.gpu import GpuTarget

_AMPLE = 16  # points for each busy thread, which is more than a GPU holds at once
_MOST_RESULTS = 32  # of a thread
_NEAR_ACROSS = 4  # how many of a warp's threads lie side by side in a patch


def emit_loops(kernel: Kernel, device: GpuTarget) -> Grid:
    shape = kernel.shapes.of(kernel.results[0])
    position = access.counters("axis", shape)
    reductions = reductions_at(kernel, position)
    depths = [depth_of(element, position) for element in reductions]
    if rows := [depth for depth in depths if expr.product(shape[depth:]) != 1]:
        return emit_rows(kernel, device, max(rows), reductions)
    if any(needs_team(kernel, device, element, shape) for element in reductions):
        return emit_rows(kernel, device, len(shape), reductions)
    return _emit_points(kernel, device, shape, bool(reductions))


def _emit_points(kernel: Kernel, device: GpuTarget, shape: Shape, reduces: bool) -> Grid:
    share = expr.estimate(expr.product(shape)) // device.card.busy_threads
    is_large = share >= (QUAD.width if reduces else 1)
    lanes = lanes_for(kernel, shape, share // QUAD.width) if is_large else ONE
    if is_large and (down := _axis_read_along(kernel, device, shape)) is not None:
        return _emit_patches(kernel, device, shape, lanes, down)
    group = Workgroup(kernel, device, device.card.threads // 2)
    if (run := _windows_together(kernel, device, shape, lanes)) > 1:
        return _emit_windows(group, shape, lanes, run)
    count = expr.product(shape) // lanes.width
    turns = 1 if reduces else _turns(kernel, count, lanes, device)
    grid = expr.ceildiv(count, turns * group.threads), 1, 1
    first = kernel.workgroup(grid)[0] * turns * group.threads
    with group.if_below(first + group.thread, count) as number:
        steps = range(0, turns * group.threads, group.threads)
        store_results(group, points_at(group, number, steps, shape, lanes), lanes)
    return grid


def _turns(kernel: Kernel, count: Index, lanes: Lanes, device: GpuTarget) -> int:
    """Workgroups that move only a few kilobytes would end faster than a GPU can start them."""
    is_ample = expr.estimate(count) >= _AMPLE * device.card.busy_threads
    if not is_ample or has_control_flow(kernel.dispatch):
        return 1
    return QUAD.width if lanes == ONE else 2


def _windows_together(kernel: Kernel, device: GpuTarget, shape: Shape, lanes: Lanes) -> int:
    """How many neighbouring pixels of a channels-last pool or depthwise sum a thread takes."""
    slides = any(
        op.reduction_dims and access.is_windowed(op)
        for op in kernel.dispatch.find(linalg.GenericOp)
    )
    if not slides or lanes == ONE or last_axis(shape) == 0:
        return 1
    spare = expr.estimate(expr.product(shape)) // (_AMPLE * device.card.busy_threads)
    runs = range(1, min(_MOST_RESULTS, spare * QUAD.width) // lanes.width + 1)
    return max((run for run in runs if shape[last_axis(shape) - 1] % run == 0), default=1)


def _emit_windows(group: Workgroup, shape: Shape, lanes: Lanes, run: int) -> Grid:
    """Windows that overlap then share their loads."""
    *outer, width, channels = shape[: last_axis(shape) + 1]
    extents = *outer, width // run, channels // lanes.width
    grid = expr.ceildiv(expr.product(extents), group.threads), 1, 1
    first = group.kernel.workgroup(grid)[0] * group.threads
    with group.if_below(first + group.thread, expr.product(extents)) as number:
        *place, x, channel = group.places(number, extents)
        positions = (in_lanes([*place, x * run + n, channel], shape, lanes) for n in range(run))
        store_results(group, [*map(Point, positions)], lanes)
    return grid


def _emit_patches(kernel: Kernel, device: GpuTarget, shape: Shape, lanes: Lanes, down: int) -> Grid:
    """Neighbouring threads take a patch, so that both loads and stores use whole cache lines."""
    across, height = last_axis(shape), device.card.warp
    width, near_down = device.card.threads // height, height // _NEAR_ACROSS
    warps = height // near_down, width // _NEAR_ACROSS
    group = Workgroup(kernel, device, min(height * width, device.most_threads))
    extents = [*shape[:across], shape[across] // lanes.width]
    patches = list(extents)
    patches[down] = expr.ceildiv(extents[down], height)
    patches[across] = expr.ceildiv(extents[across], width)
    grid = expr.product(patches), 1, 1
    place = group.places(kernel.workgroup(grid)[0], patches)
    top, left = place[down] * height, place[across] * width
    for turn in group.e.loop(height * width // group.threads):
        cell = turn * group.threads + group.thread
        far_y, far_x, y, x = group.places(cell, (*warps, near_down, _NEAR_ACROSS))
        with group.if_below(top + far_y * near_down + y, extents[down]) as row:
            place[down] = row
            with group.if_below(left + far_x * _NEAR_ACROSS + x, extents[across]) as column:
                position = in_lanes([*place[:across], column], shape, lanes)
                store_results(group, [Point(position)], lanes)
    return grid


def _axis_read_along(kernel: Kernel, device: GpuTarget, shape: Shape) -> int | None:
    """The axis on which an input's elements lie together, if they lie apart on the last."""
    position, across = access.counters("axis", shape), last_axis(shape)
    half_a_patch = device.card.warp // 2
    if expr.estimate(shape[across]) < half_a_patch:
        return None
    for element, _ in access.trace(results_at(kernel, position)[0], kernel.shapes):
        if array := kernel.arrays.get(element.tensor):
            address = array.address(element.position)
            strides = [expr.stride_of(address, index) for index in position]
            if strides[across] not in (None, -1, 0, 1) and 1 in strides:
                down = strides.index(1)
                return down if expr.estimate(shape[down]) >= half_a_patch else None
    return None
