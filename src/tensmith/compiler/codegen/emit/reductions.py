"""Emits the loops that compute one element, or one vector of elements, of a reduction."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from tensmith.compiler.analysis import access
from tensmith.compiler.analysis.access import Element
from tensmith.compiler.analysis.combiners import Combiner, combiner_of, float_sums
from tensmith.compiler.codegen.emit.emitter import ONE, Lanes
from tensmith.compiler.codegen.emit.sums import Sums
from tensmith.compiler.codegen.emit.vectorizing import Flattening, cheapest_flattening
from tensmith.compiler.dialects import arith, linalg, vector
from tensmith.compiler.ir import Index, Value, expr

if TYPE_CHECKING:
    from tensmith.compiler.codegen.emit.elements import Elements

_MAX_UNROLLED_STEPS = 9  # a 3x3 window, or one row of a larger one


def reduce(
    elements: Elements, op: linalg.GenericOp, wanted: Sequence[Element], lanes: Lanes
) -> list[list[Value]]:
    """The results at each wanted place. One loop serves them all, so they can share their loads."""
    e, shapes, count = elements.kernel.emitter, elements.kernel.shapes, len(op.results)
    extents = [shapes.loops(op)[loop] for loop in op.reduction_dims]
    for element in wanted:
        _compute_inner_reductions(elements, element, lanes)
    firsts = [access.loops_at(element, [0] * len(extents)) for element in wanted]
    totals = [
        e.spread(elements.at(use.value, op.maps[use.index](first), lanes), lanes)
        for first in firsts
        for use in op.output_uses
    ]
    parts = [slice(n * count, (n + 1) * count) for n in range(len(wanted))]
    combiner = combiner_of(op) if lanes == ONE and 0 not in extents else None
    if combiner and (steps := _lanes_for_steps(elements, wanted[0])).width > 1:
        terms = [_across_lanes(elements, element, steps, combiner) for element in wanted]
        return [[combiner.combine(e, *pair)] for pair in zip(totals, terms, strict=True)]
    places = [part.start + n for part in parts for n in float_sums(op)]
    for step in _steps(Sums(e, totals, places), extents):
        for element, part in zip(wanted, parts, strict=True):
            values = elements.step(op, access.loops_at(element, step), lanes, totals[part])
            totals[part] = [e.spread(value, lanes) for value in values]
    return [totals[part] for part in parts]


def _compute_inner_reductions(elements: Elements, element: Element, lanes: Lanes) -> None:
    """Those that all steps share, such as a variance's mean, come before the loop."""
    if sum(map(access.is_reduction, elements.kernel.dispatch.body)) > 1:
        _, *traced = access.trace(element, elements.kernel.shapes)
        for inner, _ in reversed(traced):
            if access.is_reduction(inner.tensor.op) and not inner.follows_steps:
                elements.at(inner.tensor, inner.position, lanes)


def _lanes_for_steps(elements: Elements, element: Element) -> Flattening:
    """Which of a reduction's last loops its lanes should run along, when it gives one element."""
    op, shapes = element.tensor.op, elements.kernel.shapes
    assert isinstance(op, linalg.GenericOp)

    def reads(step: Sequence[Index]) -> list[Element]:
        loops = access.loops_at(element, step)
        inputs = (use for use in access.tensors_read(op) if use.index < len(op.inputs))
        return [Element(use.value, op.maps[use.index](loops)) for use in inputs]

    extents = tuple(shapes.loops(op)[loop] for loop in op.reduction_dims)
    return cheapest_flattening(elements.kernel, extents, reads, elements.width)


def _steps(sums: Sums, extents: Sequence[Index]) -> Iterator[list[Index]]:
    if not extents:
        yield []
        return
    count = expr.product(extents)
    is_short = isinstance(count, int) and 0 < count <= _MAX_UNROLLED_STEPS
    terms = expr.product(extents[1:])
    for outer in range(expr.estimate(extents[0])) if is_short else sums.loop(extents[0], terms):
        for inner in _steps(sums, extents[1:]):
            yield [outer, *inner]


def _across_lanes(
    elements: Elements, element: Element, steps: Flattening, combiner: Combiner
) -> Value:
    e, op, width = elements.kernel.emitter, element.tensor.op, steps.width
    assert isinstance(op, linalg.GenericOp)
    whole = Lanes(width, width)
    ways = min(elements.kernel.core.fma_latency, max(1, expr.estimate(steps.inner_size) // width))
    partial = [e.constant(combiner.neutral, combiner.element, whole)] * ways

    def take(way: int, outer: Sequence[Index], start: Index, count: Index) -> None:
        lanes = Lanes(width, count)
        loops = access.loops_at(element, steps.position(outer, start + lanes.lane))
        [value] = elements.step(op, loops, lanes, [partial[way]])
        mask = e.mask(lanes)
        partial[way] = value if mask is None else e.emit(arith.SelectOp(mask, value, partial[way]))

    sums = Sums(e, partial, range(ways) if float_sums(op) else ())
    terms_in_a_row = expr.ceildiv(steps.inner_size, ways * width)
    for outer in sums.loops(steps.outer, terms_in_a_row):
        for start, length in sums.tiles(steps.inner_size, ways * width):
            if length == ways * width:
                for way in range(ways):
                    take(way, outer, start + way * width, width)
            else:
                for offset, count in e.tiles(length, width, partial):
                    take(0, outer, start + offset, count)
    while len(partial) > 1:
        partial = [*partial[2:], combiner.combine(e, partial[0], partial[1])]
    return e.emit(vector.ReductionOp(combiner.kind, partial[0]))
