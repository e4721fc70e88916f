"""Run-time checks that keep views and host accesses inside their buffers.

What the shapes prove is not checked. Most of the rest ends up in a memoized region, where it is
checked once for each shape.
"""

from collections.abc import Sequence

from tensmith.compiler.dialects import cf, memref, tsm
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.dialects.slicing import Mixed
from tensmith.compiler.hal.views import Views
from tensmith.compiler.ir import Builder, Index, MemRefType, Operation, Value, expr


class BoundsChecks:
    """Guards one op, in front of it."""

    def __init__(self, op: Operation, views: Views) -> None:
        self._op, self._views, self._builder = op, views, Builder.before(op)

    def insert(self) -> None:
        match op := self._op:
            case memref.AllocLike():
                self._not_negative(self._sizes(op.result))
            case memref.LoadOp() | memref.StoreOp():
                for index, size in zip(op.indices, self._sizes(op.memref), strict=True):
                    if not expr.within(position := self._views.shapes.index(index), size):
                        self._require(self._within(position, size), "an index is out of range")
            case memref.SubViewOp():
                extents = self._sizes(op.source)
                for *entries, extent in zip(op.offsets, op.sizes, op.strides, extents, strict=True):
                    self._slice(entries, extent)
            case memref.CastOp() if isinstance(op.result.type, MemRefType):
                self._equal(self._sizes(op.source), self._sizes(op.result))
            case memref.CopyOp():
                self._equal(self._sizes(op.source), self._sizes(op.target))
            case tsm.ReshapeOp():
                before, after = self._sizes(op.source), self._sizes(op.result)
                self._not_negative(after)
                self._equal([expr.product(before)], [expr.product(after)])

    def _slice(self, entries: Sequence[Mixed], extent: Index) -> None:
        first, count, step = map(self._views.shapes.index, entries)
        last = first + (count - 1) * step
        self._not_negative([count])
        low, high = (first, last) if expr.at_most(0, step) else (last, first)
        known_direction = expr.at_most(0, step) or expr.at_most(step, 0)
        if count == 0 or (
            known_direction and expr.at_most(0, low) and expr.at_most(high + 1, extent)
        ):
            return
        inside = self._within(first, extent) & self._within(last, extent)
        self._require(self._scalar(count).equals(0) | inside, "a slice is out of range")

    def _not_negative(self, sizes: Sequence[Index]) -> None:
        for size in sizes:
            if not expr.at_most(0, size):
                self._require(self._scalar(size) >= 0, "a size is negative")

    def _equal(self, actual: Sequence[Index], expected: Sequence[Index]) -> None:
        for a, b in zip(actual, expected, strict=True):
            if a != b:
                self._require(self._scalar(a).equals(self._scalar(b)), "the sizes do not match")

    def _within(self, index: Index, end: Index) -> Scalar:
        position = self._scalar(index)
        return (position >= 0) & (position < self._scalar(end))

    def _require(self, condition: Scalar, problem: str) -> None:
        self._builder.insert(cf.AssertOp(condition.value, f"{problem} in {self._op.location}"))

    def _scalar(self, index: Index) -> Scalar:
        return Scalar(self._builder, self._views.emit(self._builder, index))

    def _sizes(self, buffer: Value) -> Sequence[Index]:
        return self._views.of(buffer).sizes
