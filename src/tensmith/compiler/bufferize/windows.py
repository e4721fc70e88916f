"""The rectangular parts of a tensor that slices select, in symbolic indices."""

from typing import NamedTuple, TypeAlias

from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects.slicing import SliceOp
from tensmith.compiler.ir import Index, Value, expr


class Extent(NamedTuple):
    offset: Index
    size: Index
    stride: Index = 1

    def ends_before(self, other: "Extent") -> bool:
        if not (expr.at_most(1, self.stride) and expr.at_most(1, other.stride)):
            return False
        return expr.at_most(self.offset + self.size * self.stride, other.offset)


Window: TypeAlias = tuple[Extent, ...]
"""One extent for each axis. Windows that compare equal are equal on every run."""


def selected_by(op: SliceOp, shapes: Shapes) -> Window:
    axes = zip(op.offsets, op.sizes, op.strides, strict=True)
    return tuple(Extent(*map(shapes.index, axis)) for axis in axes)


def are_disjoint(first: Window, second: Window) -> bool:
    """False means "not known"."""
    return any(a.ends_before(b) or b.ends_before(a) for a, b in zip(first, second, strict=True))


class Place(NamedTuple):
    """Where a value lies in the buffer of `root`, if it lies there at all."""

    root: Value
    window: Window | None = None  # None is all of it

    def narrowed(self, part: Window | None) -> "Place":
        """The place of a part of this one, or else this one, which at least contains it."""
        if part is None or (self.window and len(self.window) != len(part)):
            return self
        outer = self.window or [Extent(0, inner.size) for inner in part]
        extents = (
            Extent(o.offset + i.offset * o.stride, i.size, o.stride * i.stride)
            for o, i in zip(outer, part, strict=True)
        )
        return Place(self.root, tuple(extents))

    def avoids(self, other: "Place") -> bool:
        if self.root is not other.root or self.window is None or other.window is None:
            return False
        return are_disjoint(self.window, other.window)
