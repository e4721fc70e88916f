"""Emits the loops that compute one element, or one vector of elements, of a reduction."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tensmith.compiler.codegen.emitter import ONE, Emitter, Lanes
from tensmith.compiler.codegen.vectorizing import Flattening, cheapest_flattening
from tensmith.compiler.dialects import arith, linalg, vector
from tensmith.compiler.ir import FloatType, Index, Operation, Type, Value, expr
from tensmith.compiler.optimize import access
from tensmith.compiler.optimize.access import Element

if TYPE_CHECKING:
    from tensmith.compiler.codegen.elements import Elements

_MAX_UNROLLED_STEPS = 25  # a 5x5 window
_PARTIAL_SUMS = 4  # enough to hide the latency of an addition

# MLIR's name for each way to combine that allows any order, and the value that changes nothing.
_COMBINERS: dict[type[Operation], tuple[str, float]] = {
    arith.AddFOp: ("add", -0.0),
    arith.AddIOp: ("add", 0),
    arith.MulFOp: ("mul", 1),
    arith.MulIOp: ("mul", 1),
    arith.MaximumFOp: ("maximumf", -math.inf),
    arith.MinimumFOp: ("minimumf", math.inf),
    arith.MaxNumFOp: ("maxnumf", math.nan),
    arith.MinNumFOp: ("minnumf", math.nan),
    arith.MaxSIOp: ("maxsi", -math.inf),
    arith.MinSIOp: ("minsi", math.inf),
    arith.MaxUIOp: ("maxui", 0),
    arith.MinUIOp: ("minui", -1),
    arith.AndIOp: ("and", -1),
    arith.OrIOp: ("or", 0),
    arith.XOrIOp: ("xor", 0),
}


@dataclass(frozen=True)
class Combiner:
    """How a reduction that may run in any order takes in each term."""

    op: type[Operation]
    element: Type

    @property
    def kind(self) -> str:
        return _COMBINERS[self.op][0]

    def neutral(self, e: Emitter, lanes: Lanes) -> Value:
        number = _COMBINERS[self.op][1]
        if math.isinf(number) and not isinstance(self.element, FloatType):
            limit = 1 << (getattr(self.element, "width", 64) - 1)
            number = limit - 1 if number > 0 else -limit
        return e.constant(number, self.element, lanes)

    def combine(self, e: Emitter, a: Value, b: Value) -> Value:
        return e.emit(self.op.create([a, b], [a.type]))


def combiner_of(op: linalg.GenericOp) -> Combiner | None:
    total, yielded = op.body.arguments[-1], op.body.terminator.operands[-1]
    last = yielded.op
    if len(op.results) != 1 or last is None or type(last) not in _COMBINERS or has_loops(op):
        return None
    is_plain = len(total.uses) == 1 and total.users == [last] and len(yielded.uses) == 1
    return Combiner(type(last), total.type) if is_plain else None


def has_loops(op: Operation) -> bool:
    """Whether a body has control flow of its own, which lanes cannot share."""
    return any(nested.name.startswith("scf.") for nested in op.walk())


def reduce(elements: Elements, op: linalg.GenericOp, element: Element, lanes: Lanes) -> list[Value]:
    e, shapes = elements.kernel.emitter, elements.kernel.shapes
    extents = [shapes.loops(op)[loop] for loop in op.reduction_dims]
    first = access.loops_at(element, [0] * len(extents))
    totals = [
        e.spread(elements.at(use.value, op.maps[use.index](first), lanes), lanes)
        for use in op.output_uses
    ]
    if 0 in extents:
        return totals
    combiner = combiner_of(op)
    if lanes == ONE and combiner and (steps := lanes_for_steps(elements, element)).width > 1:
        return [combiner.combine(e, totals[0], _across_lanes(elements, element, steps, combiner))]
    for step in _steps(e, extents, totals):
        values = elements.step(op, access.loops_at(element, step), lanes, totals)
        totals[:] = [e.spread(value, lanes) for value in values]
    return totals


def lanes_for_steps(elements: Elements, element: Element) -> Flattening:
    """Which of a reduction's last loops its lanes should run along, when it gives one element."""
    op, shapes = element.tensor.op, elements.kernel.shapes
    assert isinstance(op, linalg.GenericOp)

    def reads(step: Sequence[Index]) -> list[Element]:
        loops = access.loops_at(element, step)
        inputs = (use for use in access.tensors_read(op) if use.index < len(op.inputs))
        return [Element(use.value, op.maps[use.index](loops)) for use in inputs]

    extents = tuple(shapes.loops(op)[loop] for loop in op.reduction_dims)
    return cheapest_flattening(elements.kernel, extents, reads, elements.width)


def _steps(e: Emitter, extents: Sequence[Index], totals: list[Value]) -> Iterator[list[Index]]:
    if not extents:
        yield []
        return
    count = expr.product(extents)
    is_short = isinstance(count, int) and count <= _MAX_UNROLLED_STEPS
    for outer in range(expr.estimate(extents[0])) if is_short else e.loop(extents[0], totals):
        for inner in _steps(e, extents[1:], totals):
            yield [outer, *inner]


def _across_lanes(
    elements: Elements, element: Element, steps: Flattening, combiner: Combiner
) -> Value:
    e, op, width = elements.kernel.emitter, element.tensor.op, steps.width
    assert isinstance(op, linalg.GenericOp)
    whole = Lanes(width, width)
    ways = min(_PARTIAL_SUMS, max(1, expr.estimate(steps.inner_size) // width))
    partial = [combiner.neutral(e, whole)] * ways

    def take(way: int, outer: Sequence[Index], start: Index, count: Index) -> None:
        lanes = Lanes(width, count)
        loops = access.loops_at(element, steps.position(outer, start + lanes.lane))
        [value] = elements.step(op, loops, lanes, [partial[way]])
        mask = e.mask(lanes)
        partial[way] = value if mask is None else e.emit(arith.SelectOp(mask, value, partial[way]))

    for outer in e.loops(steps.outer, partial):
        for start, length in e.tiles(steps.inner_size, ways * width, partial):
            if length == ways * width:
                for way in range(ways):
                    take(way, outer, start + way * width, width)
            else:
                for offset, count in e.tiles(length, width, partial):
                    take(0, outer, start + offset, count)
    while len(partial) > 1:
        partial = [*partial[2:], combiner.combine(e, partial[0], partial[1])]
    return e.emit(vector.ReductionOp(combiner.kind, partial[0]))
