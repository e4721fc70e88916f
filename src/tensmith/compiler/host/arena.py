"""Packs buffers with known lifetimes and symbolic sizes into one arena.

Buffers whose sizes are multiples of one expression, such as `batch * seq`, form a *group* for as
long as their lifetimes chain. Inside a group, offsets are plain multiples of that unit, so they
are packed as tightly as static ones, and stay right for every shape. Groups that are never live
together share a *lane*, and the arena is its lanes one after another.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensmith.compiler.ir import Index, expr

ALIGNMENT = 64

_SPAN = 256
"""Buffers are filed by spans of this many steps, so that each meets only its neighbours."""


class Lifetime(NamedTuple):
    """A buffer of `size` bytes that is in use from step `first` to step `last`, both included."""

    size: Index
    first: int
    last: int


class Placement(NamedTuple):
    offset: Index
    reuses: int | None
    """The last step at which some of this memory may belong to an earlier buffer."""


class Plan(NamedTuple):
    size: Index
    placements: list[Placement]


@dataclass
class _Group:
    unit: Index
    first: int
    last: int
    members: dict[int, Lifetime] = field(default_factory=dict)
    """By their number among all buffers, with sizes that count units."""


def plan_arena(buffers: Sequence[Lifetime]) -> Plan:
    placements: dict[int, Placement] = {}
    start: Index = 0
    for lane in _lanes(sorted(_groups(buffers), key=lambda group: group.first)):
        sizes: dict[Index, int] = defaultdict(int)
        previous_last = -1
        for group in lane:
            packing = _Packing(list(group.members.values()))
            for member, number in enumerate(group.members):
                reuses = max(previous_last, packing.last_reuse(member))
                offset = start + int(packing.offsets[member]) * group.unit
                placements[number] = Placement(offset, None if reuses < 0 else reuses)
            sizes[group.unit] = max(sizes[group.unit], packing.top)
            previous_last = group.last
        start = start + _largest([unit * count for unit, count in sizes.items()])
    return Plan(start, [placements[number] for number in range(len(buffers))])


def _largest(sizes: list[Index]) -> Index:
    """Pairs them off, which keeps the expression shallow."""
    while len(sizes) > 1:
        sizes = [reduce(expr.maximum, sizes[n : n + 2]) for n in range(0, len(sizes), 2)]
    return sizes[0]


def _in_units(size: Index) -> tuple[Index, int]:
    """An aligned unit, and how many of it hold `size`."""
    if isinstance(size, int):
        return ALIGNMENT, -(-size // ALIGNMENT)
    count, remainder = divmod(math.gcd(*size.terms.values()), ALIGNMENT)
    if remainder:
        return expr.ceildiv(size, ALIGNMENT) * ALIGNMENT, 1
    return expr.from_terms({monomial: c // count for monomial, c in size.terms.items()}), count


def _groups(buffers: Sequence[Lifetime]) -> Iterator[_Group]:
    latest: dict[Index, _Group] = {}
    for number, (size, first, last) in sorted(enumerate(buffers), key=lambda pair: pair[1].first):
        unit, count = _in_units(size)
        if unit in latest and latest[unit].last < first and not isinstance(unit, int):
            yield latest.pop(unit)
        group = latest.setdefault(unit, _Group(unit, first, last))
        group.last = max(group.last, last)
        group.members[number] = Lifetime(count, first, last)
    yield from latest.values()


def _lanes(groups: Sequence[_Group]) -> list[list[_Group]]:
    """A group takes a free lane that has held its unit, or else the one that was freed last."""
    lanes: list[list[_Group]] = []
    units: list[set[Index]] = []
    for group in groups:
        free = [n for n, lane in enumerate(lanes) if lane[-1].last < group.first]
        if free:
            best = max(free, key=lambda n: (group.unit in units[n], lanes[n][-1].last))
            lanes[best].append(group)
            units[best].add(group.unit)
        else:
            lanes.append([group])
            units.append({group.unit})
    return lanes


class _Packing:
    """Offsets for buffers of static size. The largest are placed first, since they fit worst."""

    def __init__(self, buffers: Sequence[Lifetime]) -> None:
        self._sizes, self._firsts, self._lasts = np.array(buffers, np.int64).T
        self.offsets = np.zeros(len(buffers), np.int64)
        self._ends = np.full(len(buffers), -1, np.int64)  # negative until placed
        self.top = 0
        spans = defaultdict(list)
        for number, (_, first, last) in enumerate(buffers):
            for span in range(first // _SPAN, last // _SPAN + 1):
                spans[span].append(number)
        self._spans = {span: np.array(numbers) for span, numbers in spans.items()}
        for buffer in np.argsort(-self._sizes, kind="stable").tolist():
            self.offsets[buffer] = offset = self._choose(buffer)
            self._ends[buffer] = end = offset + int(self._sizes[buffer])
            self.top = max(self.top, end)

    def last_reuse(self, buffer: int) -> int:
        near = self._near(buffer)
        start, end = self.offsets[buffer], self._ends[buffer]
        shared = (self.offsets[near] < end) & (self._ends[near] > start)
        earlier = near[shared & (self._lasts[near] < self._firsts[buffer])]
        out_of_sight = (self._firsts[buffer] // _SPAN - 1) * _SPAN - 1
        return int(self._lasts[earlier].max(initial=max(out_of_sight, -1)))

    def _near(self, buffer: int) -> NDArray[np.int64]:
        """The placed buffers that live at the same time or shortly before, and some others."""
        spans = range(self._firsts[buffer] // _SPAN - 1, self._lasts[buffer] // _SPAN + 1)
        near = np.concatenate([self._spans[span] for span in spans if span in self._spans])
        return np.compress(self._ends[near] >= 0, near)

    def _choose(self, buffer: int) -> int:
        """The start of a gap that fits: the one freed last, whose memory is likely in cache."""
        near = self._near(buffer)
        has_ended = self._lasts[near] < self._firsts[buffer]
        live = near[~has_ended & (self._firsts[near] <= self._lasts[buffer])]
        starts = self._gaps(live, self._sizes[buffer])
        starts = starts[(starts + self._sizes[buffer] <= self.top) | (starts == starts[0])]
        ended = near[has_ended]
        gaps = np.searchsorted(starts, self.offsets[ended])
        warm = gaps < np.searchsorted(starts, self._ends[ended])
        if not warm.any():
            return int(starts[0])
        freed_last = self._lasts[ended][warm].argmax()
        return int(starts[gaps[warm][freed_last]])

    def _gaps(self, obstacles: NDArray[np.int64], size: int) -> NDArray[np.int64]:
        """Where the gaps begin that hold `size`, in order. The last one is open above."""
        obstacles = obstacles[np.argsort(self.offsets[obstacles])]
        starts = np.maximum.accumulate(np.append(0, self._ends[obstacles]))
        return np.compress(np.append(self.offsets[obstacles] - starts[:-1] >= size, True), starts)
