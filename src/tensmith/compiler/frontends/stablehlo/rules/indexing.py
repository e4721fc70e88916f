"""Gathers, scatters and slices at positions that are data. None of them can fail at run time."""

from collections.abc import Sequence
from dataclasses import dataclass

from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.dialects.stablehlo.base import Axes
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import dtypes, sizes
from tensmith.compiler.frontends.builder.indexing import scatter_many
from tensmith.compiler.frontends.builder.nests import Coordinate, dtype_of
from tensmith.compiler.frontends.builder.procedures import Point, as_index
from tensmith.compiler.frontends.stablehlo.code import Code
from tensmith.compiler.frontends.stablehlo.registry import rule
from tensmith.compiler.frontends.stablehlo.rules.shapes import checked_axes
from tensmith.compiler.ir import Index
from tensmith.errors import CompileError


def _position(index: Scalar) -> Scalar:
    dtype = dtype_of(index)
    if dtype.kind not in "iu":
        raise CompileError(f"indices must be integers, but are {dtype}")
    return as_index(index.minimum(2**62) if dtype == dtypes.uint64 else index)


def _clamped(index: Scalar, last: Index) -> Scalar:
    return _position(index).minimum(tb.scalar(last)).maximum(0)


def _room(x: tb.Tensor, window: Sequence[Index]) -> list[Index]:
    """The last place on each axis at which a window can start."""
    message = "the slice is larger than {}: its shape is [{}]", x, window
    pairs = zip(x.shape, window, strict=True)
    return [sizes.nonnegative(n - sizes.as_size(size, "a size"), *message) for n, size in pairs]


def _known_starts(starts: Sequence[tb.Tensor], room: Sequence[Index]) -> list[Index] | None:
    pairs = list(zip(starts, room, strict=True))
    if any(start.known is None and last != 0 for start, last in pairs):
        return None
    return [
        0 if last == 0 else sizes.minimum(sizes.maximum(start.integer(), 0), last)
        for start, last in pairs
    ]


def _shifted(
    i: Sequence[Coordinate], starts: Sequence[tb.Tensor], room: Sequence[Index]
) -> list[Coordinate]:
    axes = zip(i, starts, room, strict=True)
    return [n if last == 0 else _clamped(s.at(), last) + tb.scalar(n) for n, s, last in axes]


@rule("stablehlo.dynamic_slice")
def dynamic_slice(x: tb.Tensor, *starts: tb.Tensor, slice_sizes: Axes) -> tb.Tensor:
    room = _room(x, slice_sizes)
    if (known := _known_starts(starts, room)) is not None:
        return tb.extract_slice(x, known, slice_sizes)
    return tb.compute(slice_sizes, lambda i: x.at(*_shifted(i, starts, room)))


@rule("stablehlo.dynamic_update_slice")
def dynamic_update_slice(x: tb.Tensor, update: tb.Tensor, *starts: tb.Tensor) -> tb.Tensor:
    room = _room(x, update.shape)
    if (known := _known_starts(starts, room)) is not None:
        return tb.insert_slice(x, update, known) if any(n != 0 for n in room) else update
    return tb.scatter(x, update, lambda i: _shifted(i, starts, room), independent=range(x.rank))


@dataclass(frozen=True)
class _Slices:
    """Ties the positions of a gather's result, or of a scatter's updates, to the operand's."""

    operand: tb.Tensor
    indices: tb.Tensor
    window_axes: Axes  # of the result or updates
    dropped_axes: Axes  # of the operand, as are the next
    batch_axes: Axes
    index_batch_axes: Axes
    indexed_axes: Axes
    vector_axis: int

    @classmethod
    def of(cls, x: tb.Tensor, indices: tb.Tensor, numbers: dict[str, Axes]) -> "_Slices":
        window, dropped, batch, index_batch, indexed, vector = numbers.values()
        slices = cls(x, indices, window, dropped, batch, index_batch, indexed, *(vector or [0]))
        slices._check()
        return slices

    def _check(self) -> None:
        x, indices = self.operand, self.indices
        checked_axes(self.window_axes, self.rank)
        checked_axes(self.dropped_axes + self.batch_axes, x.rank)
        checked_axes(self.indexed_axes + self.batch_axes, x.rank)
        checked_axes((*self.index_batch_axes, self.vector_axis), indices.rank + 1)
        if len(self.window_axes) != len(self.spanned_axes):
            raise CompileError(f"its dimension numbers do not account for the axes of {x}")
        width = (*indices.shape, 1)[self.vector_axis]
        sizes.same_size(width, len(self.indexed_axes), "the sizes of an index and of its map")
        for a, b in zip(self.batch_axes, self.index_batch_axes, strict=True):
            sizes.same_size(x.shape[a], indices.shape[b], "the sizes of batching dimensions")

    @property
    def counts(self) -> tb.Shape:
        """How many slices there are, along each axis that is no window's."""
        return tb.replaced(self.indices.shape, self.vector_axis)

    @property
    def rank(self) -> int:
        return len(self.counts) + len(self.window_axes)

    @property
    def spanned_axes(self) -> list[int]:
        """The axes of the operand that the window axes run along."""
        others = self.dropped_axes + self.batch_axes
        return [axis for axis in range(self.operand.rank) if axis not in others]

    def shape(self, window: Sequence[Index]) -> list[Index]:
        counts, spans = iter(self.counts), (window[axis] for axis in self.spanned_axes)
        return [next(spans if axis in self.window_axes else counts) for axis in range(self.rank)]

    def locate(self, i: Sequence[Coordinate]) -> tuple[dict[int, Scalar], list[Coordinate]]:
        """In a body: where the slice starts on the indexed axes, and the offset on all axes."""
        which = [n for axis, n in enumerate(i) if axis not in self.window_axes]
        before, after = which[: self.vector_axis], which[self.vector_axis :]
        has_vector = self.vector_axis < self.indices.rank
        starts = {
            axis: self.indices.at(*before, *[k] * has_vector, *after)
            for k, axis in enumerate(self.indexed_axes)
        }
        offsets = dict(
            zip(self.spanned_axes, (i[n] for n in sorted(self.window_axes)), strict=True)
        )
        for axis, n in zip(self.batch_axes, self.index_batch_axes, strict=True):
            offsets[axis] = which[n - (n > self.vector_axis)]
        return starts, [offsets.get(axis, 0) for axis in range(self.operand.rank)]

    @property
    def independent(self) -> list[int]:
        """The axes of a scatter's updates whose positions never lead to the same element."""
        apart = {n - (n > self.vector_axis) for n in self.index_batch_axes}
        counts = (n in apart or size == 1 for n, size in enumerate(self.counts))
        spans = (axis not in self.indexed_axes for axis in self.spanned_axes)
        return [n for n in range(self.rank) if next(spans if n in self.window_axes else counts)]


@rule("stablehlo.gather")
def gather(
    x: tb.Tensor,
    indices: tb.Tensor,
    *,
    dimension_numbers: dict[str, Axes],
    slice_sizes: Sequence[Index],
) -> tb.Tensor:
    slices, room = _Slices.of(x, indices, dimension_numbers), _room(x, slice_sizes)
    if any(slice_sizes[axis] != 1 for axis in slices.dropped_axes):
        raise CompileError("a collapsed dimension must have a slice of size 1")

    def element(i: tb.Position) -> Scalar:
        starts, place = slices.locate(i)
        for axis, start in starts.items():
            place[axis] = _clamped(start, room[axis]) + tb.scalar(place[axis])
        return x.at(*place)

    return tb.compute(slices.shape(slice_sizes), element)


@rule("stablehlo.dynamic_gather")
def dynamic_gather(
    x: tb.Tensor, indices: tb.Tensor, window: tb.Tensor, *, dimension_numbers: dict[str, Axes]
) -> tb.Tensor:
    slices = _Slices.of(x, indices, dimension_numbers)
    slice_sizes = [
        sizes.same_size(n, 1, "a collapsed size and 1") if axis in slices.dropped_axes else n
        for axis, n in enumerate(sizes.as_size(n, "a size") for n in window.integers())
    ]
    return gather(x, indices, dimension_numbers=dimension_numbers, slice_sizes=slice_sizes)


@rule("stablehlo.torch_index_select")
def torch_index_select(x: tb.Tensor, indices: tb.Tensor, *, dim: int, batch_dims: int) -> tb.Tensor:
    axis = x.axis(dim)
    shared = batch_dims + indices.rank if batch_dims < 0 else batch_dims
    sizes.same_shape(x.shape[:axis][:shared], indices.shape[:shared], "the batch sizes")
    end, last = axis + indices.rank - shared, x.shape[axis] - 1

    def element(i: tb.Position) -> Scalar:
        return x.at(*i[:axis], _clamped(indices.at(*i[:shared], *i[axis:end]), last), *i[end:])

    return tb.compute(tb.replaced(x.shape, axis, *indices.shape[shared:]), element)


@rule("stablehlo.scatter")
def scatter(
    *operands: tb.Tensor, scatter_dimension_numbers: dict[str, Axes], regions: list[Code]
) -> list[tb.Tensor]:
    """As in XLA, a window that is partly out of range is dropped whole."""
    [combine], count = regions, len(operands) // 2
    xs, updates = (
        [x.astype(dtype) for x, dtype in zip(group, combine.result_types, strict=True)]
        for group in (operands[:count], operands[count + 1 :])
    )
    slices = _Slices.of(xs[0], operands[count], scatter_dimension_numbers)
    extents = (updates[0].shape[axis] for axis in sorted(slices.window_axes))
    window = [next(extents) if n in slices.spanned_axes else 1 for n in range(xs[0].rank)]
    for x, update in zip(xs, updates, strict=True):
        sizes.same_shape(x.shape, xs[0].shape, "the sizes of the inputs")
        sizes.same_shape(update.shape, slices.shape(window), "the sizes of updates and indices")
    if 0 in updates[0].shape:
        return xs

    def target(i: Point) -> Sequence[Coordinate]:
        starts, place = slices.locate(i)
        for axis, start in starts.items():
            first, last = _position(start), tb.scalar(xs[0].shape[axis] - window[axis])
            fits = (first >= 0) & (first <= last)
            place[axis] = fits.select(first + tb.scalar(place[axis]), -1)
        return place

    apart = slices.independent
    sliced, add = {*apart} & {*slices.window_axes}, Scalar.__add__
    if not combine.is_float_sum:
        return scatter_many(xs, updates, target, combine, apart, sliced, skip_outside=True)
    return [
        tb.scatter(
            xs[0], updates[0], target, add, independent=apart, sliced=sliced, skip_outside=True
        )
    ]
