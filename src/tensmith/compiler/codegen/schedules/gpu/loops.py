"""The schedule that takes any dispatch: each thread computes an element, or four neighbours.

Where reductions are long, or serve a whole row as a normalisation's do, a team of threads takes
each row: it works through the reductions together, and then shares out the row's elements. Where an
input is read transposed, a workgroup takes a patch of the result, not a run of it.
"""

from collections.abc import Iterator, Sequence
from functools import partial

from tensmith.compiler.analysis import access
from tensmith.compiler.analysis.access import Element, Position
from tensmith.compiler.analysis.combiners import Combiner, combiner_of, float_sums, has_control_flow
from tensmith.compiler.analysis.shapes import Shape
from tensmith.compiler.codegen.emit.emitter import ONE, Lanes
from tensmith.compiler.codegen.emit.kernel import Grid, Kernel
from tensmith.compiler.codegen.emit.rows import depth_of, reductions_at, results_at, row_values
from tensmith.compiler.codegen.emit.sums import Sums
from tensmith.compiler.codegen.schedules.gpu.workgroup import (
    LONG,
    QUAD,
    Workgroup,
    power_of_two_above,
)
from tensmith.compiler.dialects import linalg
from tensmith.compiler.ir import Index, expr
from tensmith.compiler.targets.gpu import GpuTarget

_SHORT = 32  # steps of a reduction that one thread does best alone
_LARGE_SHARE = 16  # elements of a row for each member of a team, if there is work to spare
_NEAR_ACROSS = 4  # how many of a warp's threads lie side by side in a patch


def emit_loops(kernel: Kernel, device: GpuTarget) -> Grid:
    shape = kernel.shapes.of(kernel.results[0])
    position = access.counters("axis", shape)
    reductions = reductions_at(kernel, position)
    depths = [depth_of(element, position) for element in reductions]
    if rows := [depth for depth in depths if expr.product(shape[depth:]) != 1]:
        return _emit_rows(kernel, device, max(rows), reductions)
    if any(_needs_team(kernel, device, element, shape) for element in reductions):
        return _emit_rows(kernel, device, len(shape), reductions)
    return _emit_points(kernel, device, shape, bool(reductions))


def _emit_points(kernel: Kernel, device: GpuTarget, shape: Shape, reduces: bool) -> Grid:
    least_share = QUAD.width if reduces else 1
    is_large = expr.estimate(expr.product(shape)) >= least_share * device.card.busy_threads
    lanes = _lanes_for(shape) if is_large and not has_control_flow(kernel.dispatch) else ONE
    if is_large and (down := _axis_read_along(kernel, device, shape)) is not None:
        return _emit_patches(kernel, device, shape, lanes, down)
    group = Workgroup(kernel, device, device.card.threads // 2)
    count = expr.product(shape) // lanes.width
    grid = expr.ceildiv(count, group.threads), 1, 1
    first = kernel.workgroup(grid)[0] * group.threads
    with group.if_below(first + group.thread, count) as number:
        _store_results(group, [_position(group, number, shape, lanes)], lanes)
    return grid


def _emit_patches(kernel: Kernel, device: GpuTarget, shape: Shape, lanes: Lanes, down: int) -> Grid:
    """Neighbouring threads take a patch, so that both loads and stores use whole cache lines."""
    across, height = _last_axis(shape), device.card.warp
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
                _store_results(group, [_in_lanes([*place[:across], column], shape, lanes)], lanes)
    return grid


def _axis_read_along(kernel: Kernel, device: GpuTarget, shape: Shape) -> int | None:
    """The axis on which an input's elements lie together, if they lie apart on the last."""
    position, across = access.counters("axis", shape), _last_axis(shape)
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


def _emit_rows(kernel: Kernel, device: GpuTarget, axes: int, reductions: Sequence[Element]) -> Grid:
    shape = kernel.shapes.of(kernel.results[0])
    rows = expr.product(shape[:axes])
    work = max(expr.estimate(expr.product(shape[axes:])), *(_length(kernel, r) for r in reductions))
    team = _team_size(device, expr.estimate(rows), work)
    group = Workgroup(kernel, device, max(team, device.card.least_threads))
    teams = group.threads // team
    grid = expr.ceildiv(rows, teams) * expr.minimum(1, expr.product(shape[axes:])), 1, 1

    which, member = group.places(group.thread, (teams, team))
    number = kernel.workgroup(grid)[0] * teams + which
    row = tuple(group.places(group.clamped(number, rows), shape[:axes]))
    for element in row_values(kernel, row):
        if access.is_reduction(element.tensor.op):
            _reduce_together(group, element, member, team)
        group.elements.at(element.tensor, element.position)
    with group.if_below(number, rows):
        for rests, lanes in _shares(group, shape[axes:], member, team, Sums(group.e, [], ())):
            _store_results(group, [(*row, *rest) for rest in rests], lanes)
    return grid


def _team_size(device: GpuTarget, rows: int, work: int) -> int:
    has_work_to_spare = rows * work >= _LARGE_SHARE * QUAD.width * device.card.busy_threads
    share = _LARGE_SHARE if has_work_to_spare else QUAD.width
    return min(power_of_two_above(work // share), device.card.threads, device.most_threads)


def _needs_team(kernel: Kernel, device: GpuTarget, element: Element, shape: Shape) -> bool:
    op = element.tensor.op
    assert isinstance(op, linalg.GenericOp)
    if _length(kernel, element) <= _SHORT or not _team_combiner(op):
        return False
    has_few_results = expr.estimate(expr.product(shape)) < device.card.busy_threads // 2
    return has_few_results or (not access.is_windowed(op) and _walks_rows(op))


def _team_combiner(op: linalg.GenericOp) -> Combiner | None:
    combiner = combiner_of(op)
    return None if combiner and combiner.depends_on_order else combiner


def _walks_rows(op: linalg.GenericOp) -> bool:
    """Whether the last axis of some input is reduced, so that a team's loads would be adjacent."""
    return any(indexing.positions[-1:] == op.reduction_dims[-1:] for indexing in op.maps)


def _steps(kernel: Kernel, element: Element) -> Shape:
    op = element.tensor.op
    assert isinstance(op, linalg.GenericOp)
    return tuple(kernel.shapes.loops(op)[loop] for loop in op.reduction_dims)


def _length(kernel: Kernel, element: Element) -> int:
    return expr.estimate(expr.product(_steps(kernel, element)), LONG)


def _reduce_together(group: Workgroup, element: Element, member: Index, team: int) -> None:
    """Reductions whose steps must be taken in order are left to each thread."""
    e, elements, op = group.e, group.elements, element.tensor.op
    assert isinstance(op, linalg.GenericOp)
    if (combiner := _team_combiner(op)) is None or (element, ONE) in e.known:
        return
    neutral = e.constant(combiner.neutral, combiner.element)
    totals = [neutral]
    sums = Sums(e, totals, float_sums(op))
    for steps, lanes in _shares(group, _steps(group.kernel, element), member, team, sums):
        for step in steps:
            [terms] = elements.step(op, access.loops_at(element, step), lanes, [neutral])
            for term in group.lanes_of(terms, lanes):
                totals[0] = combiner.combine(e, totals[0], term)
    total = group.all_reduce(totals[0], partial(combiner.combine, e), team)
    initial = elements.at(op.outputs[0], element.position)
    e.known[element, ONE] = combiner.combine(e, initial, total)


def _shares(
    group: Workgroup, shape: Shape, member: Index, team: int, sums: Sums
) -> Iterator[tuple[list[Position], Lanes]]:
    """The points of `shape` that one member of a team takes, a few at a time."""
    size = expr.product(shape)
    is_ample = expr.estimate(size) >= 2 * team and not has_control_flow(group.kernel.dispatch)
    lanes = _lanes_for(shape) if is_ample else ONE
    count, unrolled = size // lanes.width, group.card.loads_in_flight
    done: Index = 0
    if expr.estimate(count) >= 2 * unrolled * team:  # Loads cannot pass a bounds check.
        batch = unrolled * team
        for turn in sums.loop(count // batch, unrolled * lanes.width):
            numbers = (turn * batch + first + member for first in range(0, batch, team))
            yield [_position(group, number, shape, lanes) for number in numbers], lanes
        done = count // batch * batch
    turns = expr.ceildiv(count - done, team)
    is_short = isinstance(turns, int) and turns * lanes.width <= unrolled
    for turn in range(expr.estimate(turns)) if is_short else sums.loop(turns, lanes.width):
        with group.if_below(done + turn * team + member, count, sums.values) as number:
            yield [_position(group, number, shape, lanes)], lanes


def _lanes_for(shape: Shape) -> Lanes:
    return QUAD if shape and shape[_last_axis(shape)] % QUAD.width == 0 else ONE


def _last_axis(shape: Shape) -> int:
    return max((axis for axis, size in enumerate(shape) if size != 1), default=0)


def _position(group: Workgroup, number: Index, shape: Shape, lanes: Lanes) -> Position:
    if lanes == ONE:
        return tuple(group.places(number, shape))
    last = _last_axis(shape)
    place = group.places(number, (*shape[:last], shape[last] // lanes.width))
    return _in_lanes(place, shape, lanes)


def _in_lanes(place: Sequence[Index], shape: Shape, lanes: Lanes) -> Position:
    """The position for a `place` that ends at the last long axis, and counts vectors along it."""
    *outer, inner = place
    return (*outer, inner * lanes.width + lanes.lane, *[0] * (len(shape) - len(place)))


def _store_results(group: Workgroup, positions: Sequence[Position], lanes: Lanes) -> None:
    """Bindings may alias, so a load never passes a store. All loads therefore come first."""
    kernel = group.kernel
    stores = [
        (group.elements.at(result.tensor, result.position, lanes), array, result.position)
        for position in positions
        for array, result in zip(kernel.outputs, results_at(kernel, position), strict=True)
    ]
    for value, array, position in stores:
        kernel.memory.store(value, array, position, lanes)
