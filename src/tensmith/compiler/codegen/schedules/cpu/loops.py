"""The schedule that takes any dispatch: loops over the result, with lanes along its last axes.

Elementwise ops, gathers, copies, pooling and depthwise convolutions all go this way. So do
normalisations: what is the same along a whole row is computed once, before the loop over that row.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tensmith.compiler.analysis import access
from tensmith.compiler.analysis.access import Element, Position
from tensmith.compiler.analysis.combiners import has_control_flow
from tensmith.compiler.codegen.emit.elements import Elements
from tensmith.compiler.codegen.emit.emitter import Emitter, Lanes
from tensmith.compiler.codegen.emit.kernel import Grid, Kernel
from tensmith.compiler.codegen.emit.rows import depth_of, reductions_at, results_at, row_values
from tensmith.compiler.codegen.emit.vectorizing import Flattening, cheapest_flattening
from tensmith.compiler.codegen.schedules.cpu.machine import Machine, lanes_of
from tensmith.compiler.codegen.schedules.cpu.turning import address_of, crosswise_reads, load_turned
from tensmith.compiler.dialects import linalg
from tensmith.compiler.ir import Index, expr, types
from tensmith.compiler.targets.cpu import Sharing

_CHUNK = 4096  # elements of a long row that are one piece of work
_WINDOWS_AT_ONCE = (7, 8, 6, 5, 4, 3)  # which share their loads; the first that divides is taken
_USUAL_WINDOWS = 4  # where none does
_FEW_ROWS, _FINE_VECTORS = 8, 4


@dataclass(frozen=True)
class LoopSchedule:
    nest: Flattening
    row_axes: int
    """The leading axes that are shared out among workgroups."""
    unrolled: tuple[int, ...]
    """For each of those, how many neighbours are computed together."""
    chunk: int | None
    """The length of the pieces into which the lanes' axis is cut, to be shared out too."""

    @property
    def pieces(self) -> list[Index]:
        rows = zip(self.nest.outer, self.unrolled, strict=False)
        chunks = expr.ceildiv(self.nest.inner_size, self.chunk) if self.chunk else 1
        return [*(expr.ceildiv(extent, size) for extent, size in rows), chunks]

    def pieces_per_workgroup(self, sharing: Sharing) -> Index:
        """Equal shares let each core keep to the rows that it has in the layers around."""
        points = expr.estimate(expr.product([*self.nest.outer, *self.nest.inner]))
        cost = self.nest.cost * points / max(1, expr.estimate(expr.product(self.pieces)))
        most = max(1, int(sharing.least_instructions / max(1.0, cost)))
        count, cores = expr.product(self.pieces), sharing.least_cores
        if not isinstance(count, int) or count <= most // cores:
            return most
        return expr.ceildiv(count, expr.ceildiv(count, most * cores) * cores)


def emit_loops(kernel: Kernel, machine: Machine) -> Grid:
    schedule = _choose(kernel, lanes_of(machine.leader, types.f32))
    e, nest, pieces = kernel.emitter, schedule.nest, schedule.pieces
    elements = Elements(kernel, machine.lanes())
    share = schedule.pieces_per_workgroup(machine.leader.sharing)
    is_needed = expr.minimum(1, expr.product([*nest.outer[schedule.row_axes :], *nest.inner]))
    grid = expr.ceildiv(expr.product(pieces), share) * is_needed, 1, 1
    for *numbers, chunk in pieces_of(e, kernel.workgroup(grid)[0], share, pieces):
        for rows in _neighbours(e, numbers, nest.outer, schedule.unrolled):
            _emit_rows(elements, schedule, rows, chunk)
    return grid


def pieces_of(e: Emitter, group: Index, share: Index, extents: list[Index]) -> Iterator[Position]:
    """A loop over the `share` of the points in `extents` that one workgroup takes."""
    count = expr.product(extents)
    for step in e.loop(expr.minimum(share, count - group * share)):
        piece = expr.delinearize(e.named(group * share + step, count), extents)
        yield tuple(map(e.named, piece, extents))


def _emit_rows(elements: Elements, plan: LoopSchedule, rows: list[Position], chunk: Index) -> None:
    e, nest = elements.kernel.emitter, plan.nest
    for row in rows:
        for element in row_values(elements.kernel, row):
            elements.at(element.tensor, element.position)
    for middle in e.loops(nest.outer[plan.row_axes :]):
        for start, lanes in _vectors(e, plan, chunk, min(nest.width, elements.width)):
            points = [nest.position([*row, *middle], start + lanes.lane) for row in rows]
            _store_results(elements, points, lanes)


def _choose(kernel: Kernel, width: int) -> LoopSchedule:
    shape = kernel.shapes.of(kernel.results[0])
    position = access.counters("axis", shape)
    reductions = reductions_at(kernel, position)
    depths = [depth_of(element, position) for element in reductions]
    rows = [depth for depth in depths if expr.product(shape[depth:]) != 1]
    unrolled = _unrolling_asked_for(kernel, position)
    fixed = max([*rows, *(axis + 1 for axis in unrolled)], default=0)
    max_width = 1 if has_control_flow(kernel.dispatch) else width
    nest = cheapest_flattening(kernel, shape, partial(_accessed_at, kernel), max_width, fixed)
    if rows:
        nest = replace(nest, cost=nest.cost * (1 + len(rows)))
        return LoopSchedule(nest, max(rows), (1,) * max(rows), None)
    sizes = [unrolled.get(axis, 1) for axis in range(len(nest.outer))]
    if len(reductions) == 1 and nest.width > 1 and not unrolled:
        _unroll_windows(reductions[0], nest, sizes)
    elif not unrolled and (axis := _crosswise_axis(kernel, nest)) is not None:
        sizes[axis] = nest.width
    return LoopSchedule(nest, len(nest.outer), tuple(sizes), _chunk(nest, bool(reductions)))


def _accessed_at(kernel: Kernel, point: Sequence[Index]) -> list[Element]:
    """The element that is computed at a point, and those that are written."""
    results = results_at(kernel, tuple(point))
    outputs = kernel.dispatch.body.arguments[len(kernel.dispatch.inputs) :]
    written = [Element(out, r.position) for out, r in zip(outputs, results, strict=True)]
    return [results[0], *written]


def _chunk(nest: Flattening, reduces: bool) -> int | None:
    """A few rows of reductions are cut finely, or most cores would have no work."""
    if reduces and nest.width > 1 and expr.estimate(expr.product(nest.outer)) < _FEW_ROWS:
        return _FINE_VECTORS * nest.width
    is_long = not isinstance(nest.inner_size, int) or nest.inner_size > _CHUNK
    return _CHUNK if is_long else None


def _crosswise_axis(kernel: Kernel, nest: Flattening) -> int | None:
    """The axis along which an operand is contiguous, if it is not so along the lanes."""
    outer, lane = access.counters("axis", nest.outer), expr.counter("lane", nest.inner_size)
    result = results_at(kernel, nest.position(outer, lane))[0]
    for element in crosswise_reads(kernel, result, lane):
        strides = [expr.stride_of(address_of(kernel, element), index) for index in outer]
        if 1 in strides:
            return strides.index(1)
    return None


def _unroll_windows(reduction: Element, nest: Flattening, sizes: list[int]) -> None:
    op = reduction.tensor.op
    assert isinstance(op, linalg.GenericOp)
    axes = [axis for axis, extent in enumerate(nest.outer) if extent != 1]
    if access.is_windowed(op) and axes:
        extent = nest.outer[axes[-1]]
        dividing = (size for size in _WINDOWS_AT_ONCE if extent % size == 0)
        sizes[axes[-1]] = next(dividing, _USUAL_WINDOWS)


def _unrolling_asked_for(kernel: Kernel, position: Position) -> dict[int, int]:
    sizes = {}
    for element, _ in access.trace(results_at(kernel, position)[0], kernel.shapes):
        asked = access.unrolling(element.tensor.op)
        for index, size in zip(element.position, asked, strict=False):
            if size > 1 and index in position and index != 0:
                sizes[position.index(index)] = size
    return sizes


def _neighbours(
    e: Emitter, numbers: Sequence[Index], extents: Sequence[Index], sizes: Sequence[int]
) -> Iterator[list[Position]]:
    """The rows of one piece, once for each way in which it may be cut short."""
    if not numbers:
        yield [()]
        return
    for start, length in e.tile(numbers[0], extents[0], sizes[0]):
        # Rows of a known number are computed together, and any others one by one, in a loop.
        for run in [range(length)] if isinstance(length, int) else ([n] for n in e.loop(length)):
            for inner in _neighbours(e, numbers[1:], extents[1:], sizes[1:]):
                yield [(start + n, *rest) for n, rest in itertools.product(run, inner)]


def _vectors(
    e: Emitter, schedule: LoopSchedule, chunk: Index, width: int
) -> Iterator[tuple[Index, Lanes]]:
    size, first = schedule.nest.inner_size, chunk * (schedule.chunk or 0)
    if schedule.chunk and size % width == 0:
        vectors = expr.minimum(schedule.chunk // width, (size - first) // width)
        for number in e.loop(vectors):
            yield e.named(first // width + number, size // width) * width, Lanes(width, width)
        return
    length = expr.minimum(schedule.chunk, size - first) if schedule.chunk else size
    for start, count in e.tiles(length, width):
        yield first + start, Lanes(width, count)


def _share_work(elements: Elements, points: Sequence[Position], lanes: Lanes) -> None:
    kernel = elements.kernel
    if any(access.unrolling(op) for op in kernel.dispatch.body):
        return
    reads = (crosswise_reads(kernel, results_at(kernel, point)[0], lanes.lane) for point in points)
    for neighbours in zip(*reads, strict=False):
        for start in range(0, len(neighbours), lanes.width):
            load_turned(kernel, neighbours[start : start + lanes.width], lanes)
    for neighbours in zip(*(reductions_at(kernel, point) for point in points), strict=True):
        if any(map(kernel.emitter.varies, neighbours[0].position)):
            elements.reduce_together(neighbours, lanes)


def _store_results(elements: Elements, points: Sequence[Position], lanes: Lanes) -> None:
    kernel = elements.kernel
    if len(points) > 1:
        _share_work(elements, points, lanes)
    stores = [
        (elements.at(result.tensor, result.position, lanes), array, result.position)
        for point in points
        for result, array in zip(results_at(kernel, point), kernel.outputs, strict=True)
    ]
    for value, array, position in stores:
        kernel.memory.store(value, array, position, lanes)
