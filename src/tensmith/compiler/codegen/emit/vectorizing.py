"""Chooses the axes along which lanes run, by what the loads would cost."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tensmith.compiler.analysis import access
from tensmith.compiler.analysis.access import Element, Position
from tensmith.compiler.analysis.shapes import Shape
from tensmith.compiler.codegen.emit.kernel import Kernel
from tensmith.compiler.codegen.emit.memory import nearby_places
from tensmith.compiler.dialects import linalg, tensor
from tensmith.compiler.ir import Index, expr

Reads = Callable[[Sequence[Index]], Sequence[Element]]
"""The elements that are read, or written, at a point of a loop nest."""

_LEAST_LANES = 4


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
        needed = 1 << (max(_LEAST_LANES, expr.estimate(expr.product(inner))) - 1).bit_length()
        if inner[0] != 1 and max_width > 1:
            candidates.append(Flattening(extents[:split], inner, min(max_width, needed)))
    costs = [_cost(kernel, candidate, reads, max_width, min_outer) for candidate in candidates]
    best = min(range(len(costs)), key=lambda n: (costs[n], -n))
    return replace(candidates[best], cost=costs[best])


def _cost(kernel: Kernel, candidate: Flattening, reads: Reads, max_width: int, fixed: int) -> float:
    width, size = candidate.width, max(1, expr.estimate(candidate.inner_size))
    lane = expr.counter("lane", min(width, size))
    vector = expr.counter("vector", candidate.inner_size // width) if size >= width else 0
    position = candidate.position(access.counters("outer", candidate.outer), vector * width + lane)
    moving = {variable for index in position[fixed:] for variable in expr.variables(index)}
    total, motion = 0.0, _Motion(vector, lane, width, kernel.core.division_cost)
    for root in reads(position):
        for element, times in access.trace(root, kernel.shapes):
            if moving and not moving & element.variables:
                continue  # it is computed once for a whole row
            # A reduction that gives one element has the lanes to itself.
            shared = min(max(times, 1), max_width) if width == 1 else 1
            total += times * _price(kernel, element, motion, shared)
    return total * -(-size // width) / size


@dataclass(frozen=True)
class _Motion:
    """The variables that count the vectors, and the lanes in each."""

    vector: Index
    lane: Index
    width: int
    division_cost: int

    def overhead(self, index: Index) -> float:
        """What it costs to keep up with an index that does not move in equal steps."""
        if expr.stride_of(index, self.lane) is None:
            return self.width
        return self.division_cost if expr.stride_of(index, self.vector) is None else 0


def _price(kernel: Kernel, element: Element, motion: _Motion, shared: int) -> float:
    op, array = element.tensor.op, kernel.arrays.get(element.tensor)
    if array is not None:
        address = array.address(element.position)
        if expr.stride_of(address, motion.lane) not in (0, 1):
            offsets = address - expr.substitute(address, {"lane": 0})
            if kernel.counts_on_masks and nearby_places(offsets, motion.lane):
                return kernel.core.shuffle_cost
            return kernel.core.gather_cost * motion.width + motion.overhead(address)
        return 1 / min(shared, _run_of(address)) + motion.overhead(address)
    if isinstance(op, tensor.PadOp):
        return sum(map(motion.overhead, element.position))
    if not isinstance(op, linalg.GenericOp) or access.is_view(op):
        return 0
    # A gather's addresses are not known, but tend to follow its last axis.
    leading = [index for index in element.position if index != 0][:-1]
    if op.find(tensor.ExtractOp) and any(expr.depends_on(index, motion.lane) for index in leading):
        return kernel.core.gather_cost * motion.width
    return 1 / shared


def _run_of(address: Index) -> int:
    """About how many neighbours in memory a reduction's steps walk through without a gap."""
    steps = filter(access.is_step, expr.variables(address))
    lengths = {expr.stride_of(address, expr.var(v.name, v.low, v.end)): v.end for v in steps}
    run = 1
    while (length := lengths.pop(run, None)) is not None:
        run *= max(1, expr.estimate(length))
    return run
