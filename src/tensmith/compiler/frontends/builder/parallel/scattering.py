"""A scatter whose updates are sorted by their targets, so that one thread writes each target.

The sort is stable, so a target gets its updates in their order, and the same on every run.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends.builder import dtypes
from tensmith.compiler.frontends.builder.nests import Coordinate, compute, convert, scalar
from tensmith.compiler.frontends.builder.parallel.merging import largest_keys
from tensmith.compiler.frontends.builder.parallel.offers import pays
from tensmith.compiler.frontends.builder.parallel.scanning import Numbers, Terms
from tensmith.compiler.frontends.builder.procedures import (
    Buffer,
    Point,
    as_index,
    fold_range_many,
    is_inside,
    procedure,
    repeat_while,
    when,
)
from tensmith.compiler.frontends.builder.tensor import Tensor, replaced
from tensmith.compiler.ir import expr


@dataclass
class Queues:
    """The updates, with all axes on which they may meet joined into one, and sorted along it."""

    xs: Sequence[Tensor]
    updates: Sequence[Tensor]
    target: Callable[[Point], Sequence[Coordinate]]
    independent: Collection[int]
    sliced: Collection[int]
    skip_outside: bool

    def __post_init__(self) -> None:
        sizes = self.updates[0].shape
        self._joined = [n for n in range(len(sizes)) if n not in self.independent]
        self._axis = min(self._joined, default=0)
        self._axes = sorted({*self.independent, *self._joined[:1]})
        self._length = expr.product(sizes[n] for n in self._joined)
        self._shape = [self._length if n == self._axis else sizes[n] for n in self._axes]

    @property
    def pay(self) -> bool:
        neighbours = expr.product(self._shape[self._axis + 1 :])
        return pays(self._length, neighbours) and expr.estimate(self.xs[0].size, 1) < 2**31

    def last(self) -> list[Tensor]:
        """Each target gets its last update."""
        keys = self._sorted()
        return self._finish(keys, lambda point, _: self._updates_at(keys, point))

    def totals(self, combine: Callable[[Scalar, Scalar], Scalar]) -> list[Tensor]:
        """For what may be grouped in any way, so that even a target's own updates are shared."""
        keys, wide = self._sorted(), dtypes.widened(self.xs[0].dtype)

        def terms(point: Point) -> Numbers:
            return self._queue(keys, point), convert(self._updates_at(keys, point)[0], wide)

        def extended(a: Numbers, b: Numbers) -> Numbers:
            return b[0], a[0].equals(b[0]).select(combine(a[1], b[1]), b[1])

        total_at = Terms(self._shape, self._axis, terms, extended).running()
        return self._finish(keys, lambda at, old: [combine(convert(old[0], wide), total_at(at)[1])])

    def in_turn(self, combine: Callable[..., Numbers]) -> list[Tensor]:
        """`combine` gets the old elements, and then the new."""
        keys, axis = self._sorted(), self._axis

        def folded(point: Point, olds: Numbers) -> Numbers:
            def is_inner(n: Scalar) -> Scalar:
                earlier = replaced(point, axis, (n - 1).maximum(0))
                return (n > 0) & self._queue(keys, earlier).equals(self._queue(keys, point))

            def step(so_far: Numbers, n: Scalar) -> Numbers:
                return combine(*so_far, *self._updates_at(keys, replaced(point, axis, n)))

            first = repeat_while(point[axis], is_inner, lambda n: n - 1)
            return fold_range_many(first, point[axis] + 1, olds, step)

        return self._finish(keys, folded)

    def _sorted(self) -> Tensor:
        """A key holds a target's number above the complement of an update's."""

        def key(point: Point) -> Scalar:
            place, number = self._place(self._source(point, point[self._axis])), scalar(0)
            for n, size in zip(place, self.xs[0].shape, strict=True):
                number = number * scalar(size) + n
            number = convert(is_inside(place, self.xs[0]).select(number, -1), dtypes.int64)
            return number << 32 | convert(~convert(point[self._axis], dtypes.uint32), dtypes.int64)

        axes = zip(self._axes, self._shape, strict=True)
        shape = [expr.minimum(size, 1) if n in self.sliced else size for n, size in axes]
        keys = compute(shape, lambda i: key(tuple(map(scalar, i))))
        return largest_keys(keys, self._axis, self._length)

    def _finish(self, keys: Tensor, new: Callable[[Point, Numbers], Numbers]) -> list[Tensor]:
        """The thread of each target's last update writes `new(point, old elements)`."""
        axis = self._axis

        def code(point: Point, *results: Buffer) -> None:
            last = scalar(self._length - 1)
            following = self._queue(keys, replaced(point, axis, (point[axis] + 1).minimum(last)))
            with when(point[axis].equals(last) | following.differs(self._queue(keys, point))):
                place = self._place(self._sorted_source(keys, point))
                with when(is_inside(place, self.xs[0])) if self.skip_outside else nullcontext():
                    elements = new(point, [result[place] for result in results])
                    for result, element in zip(results, elements, strict=True):
                        result[place] = element

        return procedure(self._shape, self.xs, code)

    def _key(self, keys: Tensor, point: Point) -> Scalar:
        axes = zip(self._axes, point, strict=True)
        return keys.at(*(0 if axis in self.sliced else n for axis, n in axes))

    def _queue(self, keys: Tensor, point: Point) -> Scalar:
        return convert(self._key(keys, point) >> 32, dtypes.int32)

    def _updates_at(self, keys: Tensor, point: Point) -> Numbers:
        source = self._sorted_source(keys, point)
        return [x.at(*source) for x in self.updates]

    def _sorted_source(self, keys: Tensor, point: Point) -> Point:
        return self._source(point, ~convert(self._key(keys, point), dtypes.uint32))

    def _source(self, point: Point, number: Scalar) -> Point:
        """Where an update lies that has this row-major number on the joined axes."""
        source = dict(zip(self._axes, point, strict=True))
        for axis in reversed(self._joined[1:]):
            size = scalar(self.updates[0].shape[axis]).to(number.element, number.unsigned)
            number, source[axis] = number / size, number.remainder(size)
        source[self._axis] = number
        return tuple(as_index(source[axis]) for axis in sorted(source))

    def _place(self, source: Point) -> Point:
        return tuple(map(as_index, self.target(source)))
