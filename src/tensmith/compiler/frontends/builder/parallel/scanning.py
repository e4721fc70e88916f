"""Totals as a tree, in which each level holds the totals of short runs of the one below."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends.builder.nests import compute_many, scalar
from tensmith.compiler.frontends.builder.procedures import Point, fold_range_many
from tensmith.compiler.frontends.builder.tensor import replaced
from tensmith.compiler.ir import Index, expr

Numbers: TypeAlias = Sequence[Scalar]
Lookup: TypeAlias = Callable[[Point], Numbers]
"""In a body: the numbers at a place."""

_RUN = 32
_DYNAMIC_LEVELS = 3  # which leave at most 65,536 totals at the top


@dataclass(frozen=True)
class Terms:
    """They may be combined along the axis in any grouping, but keep their order."""

    shape: Sequence[Index]
    axis: int
    at: Lookup
    combine: Callable[[Numbers, Numbers], Numbers]
    level: int = 0

    def running(self) -> Lookup:
        """Looks up the total of the terms up to and with a place.

        It grows from the lowest level up, as the total of a run did. So however sums round, a term
        of 0 changes nothing, and a positive one lowers nothing.
        """
        levels: list[tuple[Terms, Lookup]] = []
        terms = self
        while not terms._is_top:
            terms = terms._above(levels[-1][1]) if levels else self._totals()
            levels.append((terms, _stored(terms.shape, terms._within_run)))

        def total_at(place: Point) -> Numbers:
            total, n = self._within_run(place), place[self.axis]
            for level, within_run in levels:
                n = n / _RUN
                before = within_run(replaced(place, self.axis, (n - 1).maximum(0)))
                longer, follows = self.combine(before, total), n > level._start_of_run(n)
                total = [follows.select(a, b) for a, b in zip(longer, total, strict=True)]
            return total

        return total_at

    def top(self) -> "Terms":
        """Few terms that have the same total."""
        return self if self._is_top else self._totals().top()

    def extend(self, total: Numbers, place: Point, start: Scalar, stop: Scalar) -> Numbers:
        """In a body: combines a total with a range of the terms in the row of `place`."""

        def step(so_far: Numbers, n: Scalar) -> Numbers:
            return self.combine(so_far, self.at(replaced(place, self.axis, n)))

        return fold_range_many(start, stop, total, step)

    @property
    def _is_top(self) -> bool:
        length = self.shape[self.axis]
        is_last = self.level == _DYNAMIC_LEVELS and not isinstance(length, int)
        return is_last or expr.at_most(length, _RUN)

    def _start_of_run(self, n: Scalar) -> Scalar:
        return scalar(0) if self._is_top else n / _RUN * _RUN

    def _within_run(self, place: Point) -> Numbers:
        first = self._start_of_run(last := place[self.axis])
        return self.extend(self.at(replaced(place, self.axis, first)), place, first + 1, last + 1)

    def _above(self, within_run: Lookup) -> "Terms":
        axis, length = self.axis, self.shape[self.axis]

        def total_of_run(place: Point) -> Numbers:
            end = ((place[axis] + 1) * _RUN).minimum(scalar(length))
            return within_run(replaced(place, axis, end - 1))

        runs = replaced(self.shape, axis, expr.ceildiv(length, _RUN))
        return replace(self, shape=runs, at=total_of_run, level=self.level + 1)

    def _totals(self) -> "Terms":
        above = self._above(self._within_run)
        return replace(above, at=_stored(above.shape, above.at))


def _stored(shape: Sequence[Index], lookup: Lookup) -> Lookup:
    tensors = compute_many(shape, lambda i: lookup(tuple(map(scalar, i))))
    return lambda place: [x.at(*place) for x in tensors]
