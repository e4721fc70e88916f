"""Chooses the axes along which lanes run, by what the loads would cost."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tensmith.compiler.codegen.kernel import Kernel
from tensmith.compiler.ir import Index, expr
from tensmith.compiler.optimize import access
from tensmith.compiler.optimize.access import Element, Position
from tensmith.compiler.optimize.shapes import Shape

Reads = Callable[[Sequence[Index]], Sequence[Element]]
"""The elements that are read, or written, at a point of a loop nest."""

_GATHER_COST = 1.5  # of one lane, in plain loads


@dataclass(frozen=True)
class Flattening:
    """A loop nest whose `inner` axes are taken as one, with `width` lanes along it."""

    outer: Shape
    inner: Shape
    width: int
    cost: float = 0
    """About how many instructions each point takes."""

    @property
    def inner_size(self) -> Index:
        return expr.product(self.inner)

    def position(self, outer: Sequence[Index], inner: Index) -> Position:
        return (*outer, *expr.delinearize(inner, self.inner))


def cheapest_flattening(
    kernel: Kernel, extents: Shape, reads: Reads, max_width: int, min_outer: int = 0
) -> Flattening:
    """Joins as many axes as stay contiguous. With no inner axes, there is a single lane."""
    candidates = [Flattening(extents, (), 1)]
    for split in reversed(range(min_outer, len(extents))):
        inner = extents[split:]
        needed = 1 << max(0, expr.estimate(expr.product(inner)) - 1).bit_length()
        if inner[0] != 1 and max_width > 1:
            candidates.append(Flattening(extents[:split], inner, min(max_width, max(4, needed))))
    costs = [_cost(kernel, candidate, reads, max_width) for candidate in candidates]
    best = min(range(len(costs)), key=lambda n: (costs[n], -n))
    return Flattening(
        candidates[best].outer, candidates[best].inner, candidates[best].width, costs[best]
    )


def _cost(kernel: Kernel, candidate: Flattening, reads: Reads, max_width: int) -> float:
    width, size = candidate.width, max(1, expr.estimate(candidate.inner_size))
    lane = expr.counter("lane", width)
    start = expr.counter("vector", candidate.inner_size // width) * width if size >= width else 0
    lane = lane if size >= width else expr.counter("lane", size)
    position = candidate.position(access.counters("outer", candidate.outer), start + lane)
    total = 0.0
    for root in reads(position):
        for element, times in access.trace(root, kernel.shapes):
            total += times * _price(kernel, element, lane, width, min(times, max_width))
    return total * expr.ceildiv(size, width) / size  # type: ignore[operator,return-value]


def _price(kernel: Kernel, element: Element, lane: Index, width: int, steps: int) -> float:
    op = element.tensor.op
    if op is not None and op.name == "tensor.pad":
        moving = [index for index in element.position if expr.depends_on(index, lane)]
        return sum(width / 2 if expr.stride_of(index, lane) is None else 1 for index in moving)
    array = kernel.arrays.get(element.tensor)
    if array is None:
        if op is None or not op.regions or access.is_view(op):
            return 0
        # A gather's own addresses are known only along the last axis, which it tends to follow.
        gathers = any(nested.name == "tensor.extract" for nested in op.walk())
        if gathers and any(expr.depends_on(index, lane) for index in _leading(element.position)):
            return _GATHER_COST * width
        return 1 / (steps if width == 1 else 1)
    address = array.address(element.position)
    stride = expr.stride_of(address, lane)
    if stride not in (0, 1):
        return _GATHER_COST * width * (2 if stride is None else 1)
    # A reduction that gives one element has the lanes to itself.
    variables = (v for v in expr.variables(address) if v.name.startswith("step"))
    steps_are_contiguous = any(
        expr.stride_of(address, expr.var(v.name, v.low, v.end)) == 1 for v in variables
    )
    return 1 / steps if width == 1 and steps_are_contiguous else 1


def _leading(position: Position) -> list[Index]:
    return [index for index in position if index != 0][:-1]
