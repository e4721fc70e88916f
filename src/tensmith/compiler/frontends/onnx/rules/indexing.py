"""Gathers, scatters, and ops whose results have a size that the data decide."""

from collections.abc import Callable

from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor, dtypes, sizes
from tensmith.compiler.frontends.builder.indexing import Combine
from tensmith.compiler.frontends.builder.nests import Coordinate
from tensmith.compiler.frontends.builder.procedures import Point, as_index
from tensmith.compiler.frontends.onnx.registry import option, rule

_COMBINES: dict[str, Combine | None] = {
    "none": None,
    "add": Scalar.__add__,
    "mul": Scalar.__mul__,
    "max": Scalar.maximum,
    "min": Scalar.minimum,
}


@rule("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return tb.take(x, indices, axis)


@rule("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return tb.take_along_axis(x, indices, axis)


@rule("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return tb.gather_nd(x, indices, batch_dims)


def _scattered(
    scatter: Callable[[Tensor, Tensor, Combine | None], Tensor],
    x: Tensor,
    updates: Tensor,
    reduction: str,
) -> Tensor:
    if reduction == "add" and x.dtype == dtypes.bool_:
        return scatter(x, updates, Scalar.__or__)
    if reduction != "mean":
        return scatter(x, updates, option("reduction", reduction, _COMBINES))
    widest_integer = dtypes.uint64 if x.dtype.kind == "u" else dtypes.int64
    wide = dtypes.widened(x.dtype) if x.is_float else widest_integer
    total = scatter(x.astype(wide), updates.astype(wide), Scalar.__add__)
    count = scatter(tb.full(x.shape, 1, wide), tb.full(updates.shape, 1, wide), Scalar.__add__)
    return (total / count if x.is_float else total // count).astype(x.dtype)


@rule("Scatter", "ScatterElements")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    return _scattered(
        lambda a, b, how: tb.scatter_along_axis(a, indices, b, axis, how), x, updates, reduction
    )


@rule("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    return _scattered(lambda a, b, how: tb.scatter_nd(a, indices, b, how), x, updates, reduction)


@rule("TensorScatter")
def tensor_scatter(
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    axis, wraps = cache.axis(axis), option("mode", mode, {"linear": False, "circular": True})

    def target(i: Point) -> tuple[Coordinate, ...]:
        place = i[axis] if starts is None else i[axis] + as_index(starts.at(i[0]))
        return tb.replaced(
            i, axis, place.remainder(tb.scalar(cache.shape[axis])) if wraps else place
        )

    axes = range(cache.rank)
    return tb.scatter(cache, update, target, independent=tb.replaced(axes, axis) if wraps else axes)


@rule("OneHot")
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    count, indices = sizes.as_size(depth.integer(), "depth"), indices.astype(dtypes.int64)
    return tb.one_hot(
        tb.where(indices < 0, indices + count, indices), count, values[1], values[0], axis
    )


@rule("Trilu")
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    return tb.triangle(x, tb.from_known(0) if k is None else k.reshape(()), bool(upper))


@rule("ReverseSequence")
def reverse_sequence(
    x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    def element(i: tb.Position) -> Scalar:
        time, length = tb.scalar(i[time_axis]), as_index(lengths.at(i[batch_axis]))
        is_moved = (time < length) | (length < 0)  # a negative length is then out of range
        return x.at(*tb.replaced(i, time_axis, is_moved.select(length - 1 - time, time)))

    sizes.same_size(lengths.size, x.shape[batch_axis], "the batch and the number of lengths")
    return tb.compute(x.shape, element)


@rule("NonZero")
def non_zero(x: Tensor) -> Tensor:
    """ONNX Runtime takes a scalar for a vector."""
    return tb.nonzero(x if x.rank else x[None])


@rule("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    """Conditions beyond the end of the axis are ignored, as in ONNX Runtime."""
    x, axis = (tb.flatten(x), 0) if axis is None else (x, x.axis(axis))
    return tb.take(x, tb.flatnonzero(condition[: x.shape[axis]]), axis)
