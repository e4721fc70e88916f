"""ONNX's sequences: lists of tensors, and two kinds whose length only the run can tell."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Shape, Tensor, dtypes, sizes
from tensmith.compiler.frontends.builder.dtypes import DType
from tensmith.compiler.frontends.builder.graph import current
from tensmith.compiler.frontends.refusals import Unsettled
from tensmith.compiler.ir import Index, expr


@dataclass(frozen=True)
class TensorList:
    items: tuple[Tensor, ...]
    dtype: DType
    stacked: Tensor | None = None
    """The items as one tensor, so that a loop that reads them need not stack them on each turn."""

    def with_stack(self) -> TensorList:
        are_alike = len({x.shape for x in self.items}) == 1
        return replace(self, stacked=tb.stack(self.items)) if are_alike else self

    @property
    def length(self) -> Index:
        return len(self.items)

    def at(self, position: Tensor) -> Tensor:
        if position.constant is None:
            stacked = tb.stack(self.items) if self.stacked is None else self.stacked
            return tb.take(stacked, position, 0)
        return self.items[int(position.constant)]

    def joined(self, axis: int, new_axis: bool) -> Tensor:
        return tb.stack(self.items, axis) if new_axis else tb.concatenate(self.items, axis)


class Slices:
    """The parts of a tensor along an axis. Without `lengths`, each is one row."""

    def __init__(self, x: Tensor, axis: int, lengths: Tensor | None, keepdims: bool) -> None:
        self.x, self.axis, self.lengths, self.keepdims = x, axis, lengths, keepdims
        if lengths is not None:  # now, and not on each turn of a loop that reads the parts
            self._starts = tb.cumsum(lengths, 0, exclusive=True)

    @property
    def length(self) -> Index:
        return self.x.shape[self.axis] if self.lengths is None else self.lengths.size

    def at(self, position: Tensor) -> Tensor:
        if self.lengths is None:
            return tb.take(self.x, position[None] if self.keepdims else position, self.axis)
        count = sizes.as_size(tb.take(self.lengths, position, 0).integer(), "the size of a part")
        return tb.take(self.x, tb.take(self._starts, position, 0) + tb.arange(count), self.axis)

    def joined(self, axis: int, new_axis: bool) -> Tensor:
        raise Unsettled("the parts of an axis of open size can only be read one at a time")


@dataclass
class Collected:
    """What a loop appends to: the items' elements end to end, and a 1 and the sizes for each."""

    elements: Tensor
    sizes: Tensor
    shapes: tuple[Shape, ...] = ()
    """Each item has one of these."""
    follows: Collected | None = None
    """Inside a loop this is only what the turn has appended, to that sequence."""

    def __post_init__(self) -> None:
        # Now, and not on each turn of a loop that reads the items.
        if self.follows is None and len(set(map(len, self.shapes))) == 1:
            self._starts = tb.cumsum(tb.prod(self._table(), 1), 0, exclusive=True)

    @classmethod
    def of(cls, sequence: TensorList | Collected) -> Collected:
        if isinstance(sequence, Collected):
            return sequence
        nothing = cls(tb.empty((0,), sequence.dtype), tb.empty((0,), dtypes.int64))
        return nothing.appended(*sequence.items)

    def tail(self) -> Collected:
        return Collected(
            tb.empty((0,), self.elements.dtype), tb.empty((0,), dtypes.int64), (), self
        )

    def appended(self, *items: Tensor) -> Collected:
        if not items:
            return self
        elements = tb.concatenate([tb.flatten(x[None]) for x in items], 0)
        listed = tb.from_known([size for x in items for size in (1, *x.shape)])
        return self.extended(elements, listed, [x.shape for x in items])

    def extended(self, elements: Tensor, listed: Tensor, shapes: Sequence[Shape]) -> Collected:
        return replace(
            self,
            elements=tb.concatenate([self.elements, elements], 0),
            sizes=tb.concatenate([self.sizes, listed], 0),
            shapes=(*self.shapes, *shapes),
        )

    @property
    def length(self) -> Index:
        return self._table().shape[0]

    def at(self, position: Tensor) -> Tensor:
        table = self._table()
        start = tb.take(self._starts, position, 0)
        found = tb.take(table, position, 0).integers()[1:]
        known = map(self._known_size, range(len(found)))
        shape = [
            sizes.as_size(a if b is None else b, "a size")
            for a, b in zip(found, known, strict=True)
        ]
        return tb.take(self.elements, start + tb.arange(expr.product(shape)), 0).reshape(shape)

    def joined(self, axis: int, new_axis: bool) -> Tensor:
        table = self._table()
        axes = range(len(self.shapes[0]))
        if new_axis:
            stacked = self.elements.reshape([self.length, *map(self._shared_size, axes)])
            return tb.moveaxis(stacked, 0, axis)
        axis = axes[axis]
        before, after = (
            [*map(self._shared_size, part)] for part in (axes[:axis], axes[axis + 1 :])
        )
        lengths, outer = table[:, axis + 1], expr.product(before)
        total = sizes.as_size(tb.sum(lengths).integer(), "a size")
        rows = self.elements.reshape((outer * total, expr.product(after)))
        if outer != 1:
            ends, along = tb.cumsum(lengths, 0), tb.arange(total)
            zeros, ones = tb.full((total + 1,), 0, ends.dtype), tb.full(ends.shape, 1, ends.dtype)
            ending = tb.scatter_along_axis(zeros, ends, ones, 0, Scalar.__add__)
            items = tb.cumsum(tb.narrow(ending, 0, 0, total), 0)
            start, length = (tb.take(column, items, 0) for column in (ends - lengths, lengths))
            rows = tb.take(
                rows, start * (outer - 1) + tb.arange(outer)[:, None] * length + along, 0
            )
        return rows.reshape((*before, total, *after))

    def _table(self) -> Tensor:
        if self.follows is not None:
            raise Unsettled("a loop of unknown count can append to a sequence, but not read it")
        if len({len(shape) for shape in self.shapes}) != 1:
            raise Unsettled("a sequence that a loop collects needs items, all of one rank")
        return self.sizes.reshape((-1, 1 + len(self.shapes[0])))

    def _known_size(self, axis: int) -> Index | None:
        size, *others = {shape[axis] for shape in self.shapes}
        return size if not others and current().in_scope(size) else None

    def _shared_size(self, axis: int) -> Index:
        if (known := self._known_size(axis)) is not None:
            return known
        column = self._table()[:, axis + 1]
        size = sizes.as_size(tb.maximum(tb.max(column), 0).integer(), "a size")
        are_equal = sizes.is_equal(tb.sum(column).integer(), size * column.size)
        message = "the items of the sequence differ in size on axis {}, from {} to {}"
        sizes.require(are_equal, message, axis, tb.min(column).integer(), size)
        return size


AnySequence = TensorList | Slices | Collected
