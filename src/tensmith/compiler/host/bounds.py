"""Run-time checks that keep views and host accesses inside their tensors.

What the shapes prove is not checked. Most of the rest ends up in a memoized region, where it is
checked once for each shape.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from tensmith.compiler.analysis import flow
from tensmith.compiler.dialects import arith, cf, memref, tensor, tsm
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.dialects.slicing import SliceOp
from tensmith.compiler.host.views import Views
from tensmith.compiler.ir import Builder, Index, Operation, Pass, TensorType, Value, expr, types


@dataclass(frozen=True)
class GuardViews(Pass, name="guard-views"):
    """Checks slices, reshapes and casts of tensors, before fusion makes them a kernel's indices."""

    def run(self, module: Operation) -> None:
        checks = BoundsChecks(Views(module))
        for function in flow.host_functions(module):
            for op in flow.host_ops(function):
                checks.guard(op)


class BoundsChecks:
    """Takes ops from the top down, and checks each claim only once in a block."""

    def __init__(self, views: Views) -> None:
        self._views = views
        self._checked: set[Hashable] = set()

    def guard(self, op: Operation) -> None:
        self._builder = Builder.before(op)
        match op:
            case cf.AssertOp():
                self._learn(op.condition.op)
            case memref.AllocLike():
                self._not_negative(self._sizes(op.result))
            case memref.LoadOp() | memref.StoreOp():
                for index, size in zip(op.indices, self._sizes(op.memref), strict=True):
                    self._slice(self._views.shapes.index(index), 1, 1, size, "an index")
            case memref.SubViewOp() | tensor.ExtractSliceOp():
                self._slices(op, self._sizes(op.source))
            case memref.CastOp() | tensor.CastOp():
                self._equal(self._sizes(op.source), self._sizes(op.result))
            case memref.CopyOp():
                self._equal(self._sizes(op.source), self._sizes(op.target))
            case tsm.ReshapeOp():
                before, after = self._sizes(op.source), self._sizes(op.result)
                self._not_negative(after)
                self._equal([expr.product(before)], [expr.product(after)])

    def _learn(self, test: Operation | None) -> None:
        """What the program has asserted itself need not be checked again."""
        if not isinstance(test, arith.CmpIOp):
            return
        if test.predicate == "sle" and test.lhs.type == types.index:
            low, high = map(self._views.shapes.index, test.operands)
            self._is_new("not negative", high - low)

    def _at_most(self, a: Index, b: Index) -> bool:
        return (self._builder.block, "not negative", b - a) in self._checked or expr.at_most(a, b)

    def _slices(self, op: SliceOp, extents: Sequence[Index]) -> None:
        for *entries, extent in zip(op.offsets, op.sizes, op.strides, extents, strict=True):
            first, count, step = map(self._views.shapes.index, entries)
            self._not_negative([count])
            self._slice(first, count, step, extent, "a slice")

    def _slice(self, first: Index, count: Index, step: Index, extent: Index, what: str) -> None:
        last = first + (count - 1) * step
        is_inside = any(
            expr.at_most(0, rise) and expr.at_most(0, low) and self._at_most(high + 1, extent)
            for rise, low, high in ((step, first, last), (-step, last, first))
        )
        if count != 0 and not is_inside and self._is_new("within", first, count, step, extent):
            if last == first or (isinstance(count, int) and expr.at_most(0, step)):
                holds = self._within(first, last, extent)
            else:
                ends = self._within(first, first, extent) & self._within(last, last, extent)
                holds = self._scalar(count).equals(0) | ends
            place = (first,) if last == first else (first, " to ", last)
            self._require(holds, f"{what} is out of range", *place, " in a size of ", extent)

    def _not_negative(self, sizes: Sequence[Index]) -> None:
        for size in sizes:
            if not expr.at_most(0, size) and self._is_new("not negative", size):
                self._require(self._scalar(size) >= 0, "a size is negative", size)

    def _equal(self, actual: Sequence[Index], expected: Sequence[Index]) -> None:
        for a, b in zip(actual, expected, strict=True):
            if a != b and self._is_new("equal", a, b):
                holds = self._scalar(a).equals(self._scalar(b))
                self._require(holds, "the sizes do not match", a, " and ", b)

    def _is_new(self, *claim: Hashable) -> bool:
        count = len(self._checked)
        self._checked.add((self._builder.block, *claim))
        return len(self._checked) > count

    def _within(self, low: Index, high: Index, end: Index) -> Scalar:
        return (self._scalar(low) >= 0) & (self._scalar(high) < self._scalar(end))

    def _require(self, condition: Scalar, problem: str, *details: str | Index) -> None:
        builder = self._builder
        shown = (d if isinstance(d, str | int) else self._views.emit(builder, d) for d in details)
        builder.insert(cf.assertion(condition.value, f"{problem} in {builder.location}: ", *shown))

    def _scalar(self, index: Index) -> Scalar:
        return Scalar(self._builder, self._views.emit(self._builder, index))

    def _sizes(self, value: Value) -> Sequence[Index]:
        is_tensor = isinstance(value.type, TensorType)
        return self._views.shapes.of(value) if is_tensor else self._views.of(value).sizes
