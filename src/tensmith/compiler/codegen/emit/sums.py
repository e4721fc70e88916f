"""Loops in which long sums of floats do not drift.

A running sum loses more of each term as it grows. Here it stays small: after a run of terms it is
moved into a total, and the next run starts from what that addition rounded away. The error is then
that of one run, however many there are.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tensmith.compiler.analysis.combiners import is_wide_float
from tensmith.compiler.analysis.contraction import Contraction
from tensmith.compiler.codegen.emit.emitter import Emitter
from tensmith.compiler.ir import Index, Value, expr

_RUN = 32
# Sums of products keep the arithmetic units busy, so they can afford to be moved less often.
_RUN_OF_PRODUCTS, _RUN_OF_MANY_PRODUCTS = 1024, 128
_MANY_PRODUCTS = 1 << 14


@dataclass(frozen=True)
class Sums:
    """`values` are what loops carry, and those at `places` are sums of floats.

    A loop's body adds to them as to any running sum.
    """

    e: Emitter
    values: list[Value]
    places: Sequence[int]
    run: int = _RUN

    @classmethod
    def of_products(
        cls, e: Emitter, values: list[Value], count: int, contraction: Contraction
    ) -> Sums:
        """The first `count` of `values` are sums of the contraction."""
        places = range(count if is_wide_float(contraction.sum_type) else 0)
        run = _RUN_OF_MANY_PRODUCTS if has_many_products(contraction) else _RUN_OF_PRODUCTS
        return cls(e, values, places, run)

    def is_short(self, terms: Index) -> bool:
        """Whether so many terms may simply be added in turn."""
        return not self.places or expr.at_most(terms, 2 * self.run)

    def loop(self, end: Index, terms: Index = 1) -> Iterator[Index]:
        """Counts up to `end`. Each trip adds `terms` to each sum."""
        e, values, count = self.e, self.values, len(self.values)
        if self.is_short(end * terms) or expr.at_most(end, 1):
            yield from e.loop(end, values)
            return
        trips = max(1, self.run // terms) if isinstance(terms, int) else 1
        totals = [values[n] for n in self.places]
        for n in self.places:
            values[n] = e.scalar(values[n]).like(-0.0).value
        carried = [*values, *totals]
        for number in e.loop(expr.ceildiv(end, trips), carried):
            values[:], totals = carried[:count], carried[count:]
            length = trips if end % trips == 0 else expr.minimum(trips, end - number * trips)
            for trip in e.loop(length, values):
                yield e.named(number * trips + trip, end)
            for k, n in enumerate(self.places):
                total, lost = e.scalar(totals[k]).add_with_loss(e.scalar(values[n]))
                totals[k], values[n] = total.value, lost.value
            carried[:] = [*values, *totals]
        values[:] = carried[:count]
        for n, sum_ in zip(self.places, carried[count:], strict=True):
            values[n] = sum_

    def loops(self, extents: Sequence[Index], terms: Index = 1) -> Iterator[list[Index]]:
        """A nest of loops, the last one innermost."""
        if not extents:
            yield []
            return
        for outer in self.loop(extents[0], expr.product([*extents[1:], terms])):
            for inner in self.loops(extents[1:], terms):
                yield [outer, *inner]

    def tiles(self, extent: Index, size: int, terms: int = 1) -> Iterator[tuple[Index, Index]]:
        """As `Emitter.tiles`. Each tile adds `terms` to each sum."""
        for number in self.loop(extent // size, terms):
            yield number * size, size
        yield from self.e.last_tile(extent, size, self.values)


def has_many_products(contraction: Contraction) -> bool:
    """Whether each result may be a sum of so many floats that it would drift visibly."""
    depth = contraction.step_count
    return is_wide_float(contraction.sum_type) and not expr.at_most(depth, _MANY_PRODUCTS)
