"""A team of threads takes each row: it works through the reductions, and shares out the elements.

A row that fits the team's registers is read only once.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from tensmith.compiler.analysis import access
from tensmith.compiler.analysis.access import Element, Position
from tensmith.compiler.analysis.combiners import Combiner, combiner_of, float_sums
from tensmith.compiler.analysis.shapes import Shape
from tensmith.compiler.codegen.emit.emitter import ONE, Lanes
from tensmith.compiler.codegen.emit.kernel import Grid, Kernel
from tensmith.compiler.codegen.emit.rows import results_at, row_values
from tensmith.compiler.codegen.emit.sums import Sums
from tensmith.compiler.codegen.schedules.gpu.points import (
    Point,
    lanes_for,
    points_at,
    position_of,
    store_results,
)
from tensmith.compiler.codegen.schedules.gpu.workgroup import (
    LONG,
    QUAD,
    WORD_BYTES,
    Workgroup,
    power_of_two_above,
)
from tensmith.compiler.dialects import linalg
from tensmith.compiler.ir import Index, expr
from tensmith.compiler.targets.gpu import GpuTarget

_SHORT = 32  # steps of a reduction that one thread does best alone
_BUSY_SHARE = 64  # elements for each thread that keeps a core busy, to have work to spare
_MOST_LOADED_AHEAD = 8  # elements of each input


class _Share(NamedTuple):
    """Some of a member's points."""

    points: list[Point]
    lanes: Lanes


def needs_team(kernel: Kernel, device: GpuTarget, element: Element, shape: Shape) -> bool:
    op = element.tensor.op
    assert isinstance(op, linalg.GenericOp)
    if _length(kernel, element) <= _SHORT or not _team_combiner(op):
        return False
    has_few_results = expr.estimate(expr.product(shape)) < device.card.busy_threads // 2
    return has_few_results or (not access.is_windowed(op) and _walks_rows(op))


def emit_rows(kernel: Kernel, device: GpuTarget, axes: int, reductions: Sequence[Element]) -> Grid:
    shape = kernel.shapes.of(kernel.results[0])
    rows, rest = expr.product(shape[:axes]), shape[axes:]
    passes = [rest, *(_steps(kernel, element) for element in reductions)]
    size = max(_team_size(kernel, device, expr.estimate(rows), each) for each in passes)
    group = Workgroup(kernel, device, max(size, device.card.least_threads))
    teams = group.threads // size
    grid = expr.ceildiv(rows, teams) * expr.minimum(1, expr.product(rest)), 1, 1

    which, member = group.places(group.thread, (teams, size))
    number, team = kernel.workgroup(grid)[0] * teams + which, Team(group, size, member)
    row = tuple(group.places(group.clamped(number, rows), shape[:axes]))
    if share := team.whole_share(rest):
        _load_ahead(group, row, share)
    for element in row_values(kernel, row):
        if access.is_reduction(element.tensor.op):
            team.reduce(element)
        group.elements.at(element.tensor, element.position)
    with group.if_below(number, rows):
        for points, lanes in team.shares(rest, Sums(group.e, [], ())):
            store_results(group, [Point((*row, *rest), is_own) for rest, is_own in points], lanes)
    return grid


def _team_size(kernel: Kernel, device: GpuTarget, rows: int, shape: Shape) -> int:
    """With work to spare, each member makes several loads, and the team still reads whole lines."""
    card, work = device.card, expr.estimate(expr.product(shape), LONG)
    size = work // QUAD.width
    if rows * work >= _BUSY_SHARE * card.busy_threads:
        width = lanes_for(kernel, shape, QUAD.width).width
        line = card.cache_line_bytes // (width * WORD_BYTES)
        size = min(size, max(line, -(-work // (width * card.loads_in_flight))))
    return min(power_of_two_above(size), card.threads, device.most_threads)


def _load_ahead(group: Workgroup, row: Position, share: _Share) -> None:
    """With few rows a kernel only waits for memory, so it should wait once."""
    if len(share.points) * share.lanes.width <= _MOST_LOADED_AHEAD:
        for rest, _ in share.points:
            group.load_ahead(results_at(group.kernel, (*row, *rest))[0], share.lanes)


class Team:
    def __init__(self, group: Workgroup, size: int, member: Index) -> None:
        self.group, self.size, self.member = group, size, member
        self._whole_shares: dict[Shape, _Share] = {}

    def reduce(self, element: Element) -> None:
        """Reductions whose steps must be taken in order are left to each thread."""
        group, op = self.group, element.tensor.op
        e, elements = group.e, group.elements
        assert isinstance(op, linalg.GenericOp)
        if (combiner := _team_combiner(op)) is None or (element, ONE) in e.known:
            return
        neutral = e.constant(combiner.neutral, combiner.element)
        totals = [neutral]
        sums = Sums(e, totals, float_sums(op))
        for steps, lanes in self.shares(_steps(group.kernel, element), sums):
            for step, is_own in steps:
                [terms] = elements.step(op, access.loops_at(element, step), lanes, [neutral])
                with e.when(is_own, totals):
                    for term in group.lanes_of(terms, lanes):
                        totals[0] = combiner.combine(e, totals[0], term)
        total = group.all_reduce(totals[0], partial(combiner.combine, e), self.size)
        initial = elements.at(op.outputs[0], element.position)
        e.known[element, ONE] = combiner.combine(e, initial, total)

    def whole_share(self, shape: Shape) -> _Share | None:
        """All of a member's points, if they are few. They are the same in every pass."""
        group, lanes = self.group, self._lanes(shape)
        count, most = expr.product(shape) // lanes.width, group.card.loads_in_flight
        if not isinstance(count, int) or not 0 < count <= most * self.size:
            return None
        if shape not in self._whole_shares:
            points = points_at(group, self.member, range(0, count, self.size), shape, lanes)
            self._whole_shares[shape] = _Share(points, lanes)
        return self._whole_shares[shape]

    def shares(self, shape: Shape, sums: Sums) -> Iterator[_Share]:
        """The points of `shape` that one member takes, a few at a time."""
        if whole := self.whole_share(shape):
            yield whole
            return
        group, lanes = self.group, self._lanes(shape)
        count, unrolled = expr.product(shape) // lanes.width, group.card.loads_in_flight
        batch = unrolled * self.size
        done: Index = 0
        if expr.estimate(count) >= 2 * batch:  # Loads cannot pass a bounds check.
            for turn in sums.loop(count // batch, unrolled * lanes.width):
                numbers = (turn * batch + n + self.member for n in range(0, batch, self.size))
                yield _Share([Point(position_of(group, n, shape, lanes)) for n in numbers], lanes)
            done = count // batch * batch
        for turn in sums.loop(expr.ceildiv(count - done, self.size), lanes.width):
            with group.if_below(done + turn * self.size + self.member, count, sums.values) as n:
                yield _Share([Point(position_of(group, n, shape, lanes))], lanes)

    def _lanes(self, shape: Shape) -> Lanes:
        each = expr.estimate(expr.product(shape)) // self.size
        return lanes_for(self.group.kernel, shape, each) if each > 1 else ONE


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
