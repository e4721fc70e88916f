"""Sorting and selection. Both order positions, so any tensors can be compared, and follow."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends.builder import bits, dtypes, sizes
from tensmith.compiler.frontends.builder.broadcasting import elementwise
from tensmith.compiler.frontends.builder.indexing import take_along_axis
from tensmith.compiler.frontends.builder.nests import (
    Position,
    accumulate,
    compute,
    convert,
    dtype_of,
    empty,
    filled,
    scalar,
)
from tensmith.compiler.frontends.builder.parallel.merging import first_positions, largest_keys
from tensmith.compiler.frontends.builder.parallel.offers import offer, pays
from tensmith.compiler.frontends.builder.procedures import (
    Buffer,
    Point,
    as_index,
    each,
    fold_range,
    procedure,
    repeat_while,
    when,
)
from tensmith.compiler.frontends.builder.tensor import Tensor, replaced
from tensmith.compiler.ir import Index, expr

NO_KEY = -(2**63)
"""Below all that `key_of` gives."""
_GROUP = 16
_LAST_POSITION = 2**32 - 1

Precedes = Callable[[Scalar, Scalar], Scalar]
"""In a body: whether the element at one position comes strictly before that at another."""


@dataclass(frozen=True)
class Slots:
    """In a body: the positions, or the keys, that a buffer holds along one axis."""

    buffer: Buffer
    row: Point
    axis: int

    def __getitem__(self, slot: Scalar) -> Scalar:
        return self.buffer[_place(self.row, self.axis, slot)]

    def __setitem__(self, slot: Scalar, entry: Scalar) -> None:
        self.buffer[_place(self.row, self.axis, slot)] = entry


@dataclass(frozen=True)
class Heap:
    """In a body: entries, with the one that is `above` all others in the first slot."""

    slots: Slots
    above: Precedes

    @property
    def top(self) -> Scalar:
        return self.slots[scalar(0)]

    def arrange(self, size: Scalar) -> None:
        """Makes a heap of what the first `size` slots hold."""
        with each(0, size / 2) as n:
            slot = size / 2 - 1 - n
            self._sink(self.slots[slot], slot, size)

    def replace_top(self, entry: Scalar, size: Scalar) -> None:
        self._sink(entry, scalar(0), size)

    def pop(self, size: Scalar) -> Scalar:
        top = self.top
        self.replace_top(self.slots[size - 1], size - 1)
        return top

    def sort(self, size: Scalar) -> None:
        """Leaves the top in the last slot."""
        with each(1, size) as n:
            self.slots[size - n] = self.pop(size - n + 1)

    def _sink(self, entry: Scalar, slot: Scalar, size: Scalar) -> None:
        slots = self.slots

        def step(hole: Scalar) -> Scalar:
            left = 2 * hole + 1
            right = (left + 1).minimum(size - 1)
            a, b = slots[left], slots[right]
            takes_right = self.above(b, a)
            child, rising = takes_right.select(right, left), takes_right.select(b, a)
            with when(sinks := self.above(rising, entry)):
                slots[hole], slots[child] = rising, entry
            return sinks.select(child, size)

        slots[slot] = entry
        repeat_while(slot, lambda hole: 2 * hole + 1 < size, step)


def _place(row: Point, axis: int, n: Scalar) -> Point:
    return (*row[:axis], n, *row[axis:])


def ranking(
    shape: Sequence[Index], axis: int, count: Index, precedes: Callable[[Point, Point], Scalar]
) -> Tensor:
    """The positions along `axis` of the first `count` elements in some order, stably.

    `precedes` compares the elements at two places of `shape`.
    """
    positions = _rank(shape, axis, count, precedes)
    if not pays(shape[axis]):
        return positions
    return offer([positions], lambda: [first_positions(shape, axis, count, precedes)])[0]


def _rank(
    shape: Sequence[Index], axis: int, count: Index, precedes: Callable[[Point, Point], Scalar]
) -> Tensor:
    is_whole = count == shape[axis]

    def code(row: Point, *buffers: Buffer) -> None:
        def in_row(a: Scalar, b: Scalar) -> Scalar:
            return precedes(_place(row, axis, as_index(a)), _place(row, axis, as_index(b)))

        slots = [Slots(buffer, row, axis) for buffer in buffers]
        with each(0, count) as n:
            slots[0][n] = n
        if is_whole:
            _merge_sort(slots[0], slots[1], scalar(count), in_row)
        else:
            _select(slots[0], scalar(count), scalar(shape[axis]), in_row)

    outputs = [empty(replaced(shape, axis, count), dtypes.int64) for _ in range(1 + is_whole)]
    return procedure(replaced(shape, axis), outputs, code)[0]


def _merge_sort(slots: Slots, spare: Slots, size: Scalar, precedes: Precedes) -> None:
    def merge(source: Slots, target: Slots, run: Scalar) -> None:
        with each(0, (size + 2 * run - 1) / (2 * run)) as pair:
            start = 2 * run * pair
            middle, end = (start + run).minimum(size), (start + 2 * run).minimum(size)

            def step(left: Scalar, slot: Scalar) -> Scalar:
                right = middle + slot - left
                a, b = source[left], source[right.minimum(end - 1)]
                takes_left = (left < middle) & ((right >= end) | ~precedes(b, a))
                target[slot] = takes_left.select(a, b)
                return takes_left.select(left + 1, left)

            fold_range(start, end, start, step)

    def there_and_back(run: Scalar) -> Scalar:
        merge(slots, spare, run)
        merge(spare, slots, 2 * run)
        return 4 * run

    repeat_while(scalar(1), lambda run: run < size, there_and_back)


def _select(slots: Slots, count: Scalar, size: Scalar, precedes: Precedes) -> None:
    """A heap holds the best so far under the worst of them, which takes `size log count` steps."""
    heap = Heap(slots, lambda a, b: precedes(b, a) | (~precedes(a, b) & (a > b)))
    heap.arrange(count)
    with when(count > 0), each(count, size) as n, when(precedes(n, heap.top)):
        heap.replace_top(convert(n, dtypes.int64), count)
    heap.sort(count)


def key_of(x: Scalar, position: Scalar, descending: bool = True) -> Scalar:
    """In a body: one integer for a number of up to 32 bits and for where it is.

    What a stable sort would put first has the largest key, so one instruction compares two.
    """
    if x.is_float:
        top = dtypes.limits(dtypes.int32)[1]
        x = convert(x, dtypes.float32)
        x = x.equals(x).select(bits.total_order(x.equals(0).select(0, x)), top)
    rank = convert(x, dtypes.int32) if dtype_of(x) != dtypes.uint32 else bits.as_signed(x ^ 1 << 31)
    high = convert(rank if descending else ~rank, dtypes.int64) << 32
    return high | _LAST_POSITION - convert(position, dtypes.int64)


def position_in(key: Scalar) -> Scalar:
    return _LAST_POSITION - (key & _LAST_POSITION)


def _select_by_keys(x: Tensor, axis: int, count: Index, descending: bool) -> Tensor:
    """Vector code finds the best of each group. Few groups then need a look at their others."""
    size = x.shape[axis]
    groups = size // _GROUP
    sizes.require(sizes.is_less(size, _LAST_POSITION), "axis {} of {} is too long", axis, x)

    def better(so_far: Scalar, i: Position, r: Position) -> Scalar:
        n = r[0] * groups + i[axis]
        return so_far.maximum(key_of(x.at(*replaced(i, axis, n)), scalar(n), descending))

    bests = accumulate(
        filled(replaced(x.shape, axis, groups), NO_KEY, dtypes.int64), [_GROUP], better
    )

    def code(row: Point, buffer: Buffer) -> None:
        heap, room = Heap(Slots(buffer, row, axis), operator.lt), scalar(count)

        def key_at(n: Scalar) -> Scalar:
            return key_of(x.at(*_place(row, axis, n)), n, descending)

        def enter(key: Scalar) -> None:
            with when(key > heap.top):
                heap.replace_top(key, room)

        with when(room > 0):
            with each(0, groups) as group:
                enter(bests.at(*_place(row, axis, group)))
            with each(groups * _GROUP, size) as n:
                enter(key_at(n))
            with each(0, groups) as group:
                best = bests.at(*_place(row, axis, group))
                with when(best >= heap.top), each(0, _GROUP) as member:
                    key = key_at(member * scalar(groups) + group)
                    enter(key.equals(best).select(NO_KEY, key))
        heap.sort(room)

    nothing = filled(replaced(x.shape, axis, count), NO_KEY, dtypes.int64)
    return elementwise(position_in, procedure(replaced(x.shape, axis), [nothing], code)[0])


def sorts_below(a: Scalar, b: Scalar) -> Scalar:
    """In a body: `a < b`, with NaN above every number."""
    return ~(a >= b) & a.equals(a) if a.is_float else a < b


def argsort(x: Tensor, axis: int, descending: bool = False, count: Index | None = None) -> Tensor:
    """Stable. With a `count`, only that many positions are found."""
    axis = x.axis(axis)
    count = x.shape[axis] if count is None else sizes.as_size(count, "k")
    message = "k is {}, which is more than axis {} of {} holds"
    sizes.require(sizes.is_less(count, x.shape[axis] + 1), message, count, axis, x)

    def precedes(a: Point, b: Point) -> Scalar:
        first, second = x.at(*a), x.at(*b)
        return sorts_below(second, first) if descending else sorts_below(first, second)

    def by_keys() -> list[Tensor]:
        keys = compute(x.shape, lambda i: key_of(x.at(*i), scalar(i[axis]), descending))
        return [elementwise(position_in, largest_keys(keys, axis, count))]

    if x.dtype.itemsize > 4:
        return ranking(x.shape, axis, count, precedes)
    if count == x.shape[axis] or expr.at_most(x.shape[axis], _GROUP**2):
        positions = _rank(x.shape, axis, count, precedes)
    else:
        positions = _select_by_keys(x, axis, count, descending)
    return offer([positions], by_keys)[0] if pays(x.shape[axis]) else positions


def top_k(x: Tensor, count: Index, axis: int, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The best elements along an axis, best first, and their positions."""
    positions = argsort(x, axis, largest, count)
    return take_along_axis(x, positions, axis), positions
