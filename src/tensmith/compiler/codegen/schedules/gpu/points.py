"""How a thread finds its few neighbouring elements of a result, and stores them."""

from collections.abc import Sequence
from typing import NamedTuple

from tensmith.compiler.analysis.access import Position
from tensmith.compiler.analysis.combiners import has_control_flow
from tensmith.compiler.analysis.shapes import Shape
from tensmith.compiler.codegen.emit.emitter import ONE, Lanes
from tensmith.compiler.codegen.emit.kernel import Kernel
from tensmith.compiler.codegen.emit.rows import results_at
from tensmith.compiler.codegen.schedules.gpu.workgroup import QUAD, WORD_BYTES, Workgroup
from tensmith.compiler.ir import Index, Value, expr, types

_EIGHT = Lanes(8, 8)


class Point(NamedTuple):
    position: Position
    is_own: Value | bool = True
    """Past the end a thread repeats a point, if possible its own, so that loads need no branch."""


def lanes_for(kernel: Kernel, shape: Shape, most: int) -> Lanes:
    """Four if the last axis allows; eight narrow ones if a thread has so many to do."""
    if not shape or has_control_flow(kernel.dispatch):
        return ONE
    choices = (_EIGHT, QUAD) if most >= _EIGHT.width and _is_narrow(kernel) else (QUAD,)
    return next((each for each in choices if shape[last_axis(shape)] % each.width == 0), ONE)


def _is_narrow(kernel: Kernel) -> bool:
    """Whether all the tensors that make up its traffic have elements of less than a word."""
    sizes = {x: expr.estimate(expr.product(kernel.shapes.of(x))) for x in kernel.arrays}
    large = (x for x, size in sizes.items() if _EIGHT.width * size > max(sizes.values()))
    return all(types.byte_width(x.shaped.element) < WORD_BYTES for x in large)


def last_axis(shape: Shape) -> int:
    return max((axis for axis, size in enumerate(shape) if size != 1), default=0)


def points_at(
    group: Workgroup, first: Index, steps: range, shape: Shape, lanes: Lanes
) -> list[Point]:
    """The vectors whose numbers lie these steps after `first`."""
    e, count, points = group.e, expr.product(shape) // lanes.width, []
    for number in (first + step for step in steps):
        is_own, taken = e.is_less(number, count), group.clamped(number, count)
        if isinstance(is_own, Value) and expr.at_most(first + 1, count):
            chosen = e.scalar(is_own).select(e.scalar(e.index(number)), e.scalar(e.index(first)))
            taken = e.variable(chosen.value, 0, count)
        points.append(Point(position_of(group, taken, shape, lanes), is_own))
    return points


def position_of(group: Workgroup, number: Index, shape: Shape, lanes: Lanes) -> Position:
    """Of the vector with this row-major number."""
    if lanes == ONE:
        return tuple(group.places(number, shape))
    last = last_axis(shape)
    place = group.places(number, (*shape[:last], shape[last] // lanes.width))
    return in_lanes(place, shape, lanes)


def in_lanes(place: Sequence[Index], shape: Shape, lanes: Lanes) -> Position:
    """The position for a `place` that ends at the last long axis, and counts vectors along it."""
    *outer, inner = place
    return (*outer, inner * lanes.width + lanes.lane, *[0] * (len(shape) - len(place)))


def store_results(group: Workgroup, points: Sequence[Point], lanes: Lanes) -> None:
    """Bindings may alias, so a load never passes a store. All loads therefore come first."""
    kernel = group.kernel
    stores = [
        [
            (group.elements.at(result.tensor, result.position, lanes), array, result.position)
            for array, result in zip(kernel.outputs, results_at(kernel, position), strict=True)
        ]
        for position, _ in points
    ]
    for results, point in zip(stores, points, strict=True):
        with group.e.when(point.is_own):
            for value, array, position in results:
                kernel.memory.store(value, array, position, lanes)
