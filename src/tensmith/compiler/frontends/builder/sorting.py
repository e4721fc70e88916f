"""Sorting and selection. Both order positions, so any tensors can be compared, and follow."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends.builder import dtypes, sizes
from tensmith.compiler.frontends.builder.indexing import Point, take_along_axis
from tensmith.compiler.frontends.builder.nests import empty, scalar
from tensmith.compiler.frontends.builder.procedures import (
    Buffer,
    as_index,
    each,
    fold_range,
    procedure,
    repeat_while,
    when,
)
from tensmith.compiler.frontends.builder.tensor import Tensor, replaced
from tensmith.compiler.ir import Index

Precedes = Callable[[Scalar, Scalar], Scalar]
"""In a body: whether the element at one position comes strictly before that at another."""


@dataclass(frozen=True)
class Slots:
    """In a body: the positions that a buffer holds along one axis."""

    buffer: Buffer
    row: Point
    axis: int

    def __getitem__(self, slot: Scalar) -> Scalar:
        return as_index(self.buffer[_place(self.row, self.axis, slot)])

    def __setitem__(self, slot: Scalar, position: Scalar) -> None:
        self.buffer[_place(self.row, self.axis, slot)] = position


@dataclass(frozen=True)
class Heap:
    """In a body: positions, with the one that is `above` all others in the first slot."""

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

    def replace_top(self, position: Scalar, size: Scalar) -> None:
        self._sink(position, scalar(0), size)

    def pop(self, size: Scalar) -> Scalar:
        top = self.top
        self.replace_top(self.slots[size - 1], size - 1)
        return top

    def _sink(self, position: Scalar, slot: Scalar, size: Scalar) -> None:
        slots = self.slots

        def step(hole: Scalar) -> Scalar:
            left = 2 * hole + 1
            right = (left + 1).minimum(size - 1)
            child = self.above(slots[right], slots[left]).select(right, left)
            sinks = self.above(slots[child], position)
            with when(sinks):
                slots[hole], slots[child] = slots[child], position
            return sinks.select(child, size)

        slots[slot] = position
        repeat_while(slot, lambda hole: 2 * hole + 1 < size, step)


def _place(row: Point, axis: int, n: Scalar) -> Point:
    return (*row[:axis], n, *row[axis:])


def ranking(
    shape: Sequence[Index], axis: int, count: Index, precedes: Callable[[Point, Point], Scalar]
) -> Tensor:
    """The positions along `axis` of the first `count` elements in some order, stably.

    `precedes` compares the elements at two places of `shape`.
    """
    is_whole = count == shape[axis]

    def code(row: Point, *buffers: Buffer) -> None:
        def in_row(a: Scalar, b: Scalar) -> Scalar:
            return precedes(_place(row, axis, a), _place(row, axis, b))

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
        heap.replace_top(n, count)
    with each(1, count) as n:
        slots[count - n] = heap.pop(count - n + 1)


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

    return ranking(x.shape, axis, count, precedes)


def top_k(x: Tensor, count: Index, axis: int, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The best elements along an axis, best first, and their positions."""
    positions = argsort(x, axis, largest, count)
    return take_along_axis(x, positions, axis), positions
