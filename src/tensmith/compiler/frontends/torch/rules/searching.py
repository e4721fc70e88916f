"""Looking things up in order: searches, ranks, runs and bags."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from tensmith.compiler.dialects import math
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Operand, Tensor, dtypes, sizes
from tensmith.compiler.frontends.builder.reductions import require_all
from tensmith.compiler.frontends.builder.runs import find_runs, order_of_rows
from tensmith.compiler.frontends.torch.promotion import cast, result_type
from tensmith.compiler.frontends.torch.registry import rule
from tensmith.compiler.frontends.torch.rules.indexing import embedding, scatter, scatter_reduce
from tensmith.compiler.frontends.torch.rules.shapes import with_axis
from tensmith.compiler.ir import Index

_MOST_BITS = 32  # of the length of a dynamic axis that is searched


@rule("searchsorted")
def searchsorted(
    boundaries: Tensor,
    values: Operand,
    *,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
    out_int32: bool = False,
) -> Tensor:
    """A binary search with a fixed number of steps, so that it vectorises."""
    dtype = result_type(boundaries, values)
    boundaries = boundaries if sorter is None else tb.take_along_axis(boundaries, sorter, -1)
    padded, x = tb.pad(boundaries.astype(dtype), [(1, 0)]), cast(values, dtype)
    length = boundaries.shape[-1]

    def element(i: tb.Position) -> Scalar:
        passed, end = tb.scalar(0, dtypes.int64), tb.scalar(length, dtypes.int64)
        for bit in reversed(range(length.bit_length() if isinstance(length, int) else _MOST_BITS)):
            further = (passed + 2**bit).minimum(end)
            boundary = padded.at(*i[: padded.rank - 1], further)
            stops = boundary > x.at(*i) if right or side == "right" else boundary >= x.at(*i)
            passed = stops.select(passed, further)
        return passed

    return tb.compute(x.shape, element)


rule("bucketize")(lambda values, boundaries, **options: searchsorted(boundaries, values, **options))


@rule("repeat_interleave.Tensor")
def repeat_interleave(counts: Tensor, *, output_size: Index | None = None) -> Tensor:
    require_all(counts >= 0, "the repeats must not be negative")
    total = sizes.as_size(tb.sum(counts).integer(), "the sum of the repeats")
    if output_size is not None:
        total = sizes.same_size(total, output_size, "output_size and the sum of the repeats")
    return searchsorted(tb.cumsum(counts, 0), tb.arange(total), right=True)


def _running_best(combine: Callable[..., Scalar], end: int, x: Tensor, axis: int) -> list[Tensor]:
    y = with_axis(x)
    best = tb.cumulative(y, axis, combine, dtypes.limits(x.dtype)[end])
    records = tb.where(tb.equal(y, best) | tb.isnan(y), tb.iota(y.shape, y.axis(axis)), 0)
    return [z.reshape(x.shape) for z in (best, tb.cumulative(records, axis, Scalar.maximum, 0))]


rule("cummax.default")(partial(_running_best, Scalar.maximum, 0))
rule("cummin.default")(partial(_running_best, Scalar.minimum, 1))


@rule("logcumsumexp.default")
def logcumsumexp(x: Tensor, axis: int) -> Tensor:
    def logaddexp(a: Scalar, b: Scalar) -> Scalar:
        gap = a.equals(b).select(0, -abs(a - b))  # two infinities have no difference
        return a.maximum(b) + gap.apply(math.ExpOp).apply(math.Log1pOp)

    return tb.cumulative(with_axis(x), axis, logaddexp, float("-inf")).reshape(x.shape)


@rule("nonzero_static")
def nonzero_static(x: Tensor, *, size: Index, fill_value: int = -1) -> Tensor:
    found = tb.argwhere(x)
    return tb.pad(found, [(0, size - found.shape[0]), (0, 0)], fill_value)


@rule("index_reduce")
def index_reduce(
    x: Tensor, axis: int, indices: Tensor, source: Tensor, name: str, **options: bool
) -> Tensor:
    places = tb.broadcast_to(tb.per_channel(indices, source, axis), source.shape)
    return scatter_reduce(x, axis, places, source, name, **options)


@rule("kthvalue.default")
def kthvalue(x: Tensor, k: Index, axis: int, keepdim: bool) -> list[Tensor]:
    best = tb.top_k(with_axis(x), k, axis, largest=False)
    found = [tb.narrow(y, axis, k - 1, 1) for y in best]
    return found if keepdim and x.rank else [tb.squeeze(y, axis) for y in found]


@rule("median.dim")
def median_along(x: Tensor, axis: int, keepdim: bool) -> list[Tensor]:
    value, position = kthvalue(x, (with_axis(x).shape[axis] + 1) // 2, axis, keepdim)
    if not x.is_float or x.rank == 0:
        return [value, position]
    peak, first = tb.max(x, axis, keepdim), tb.argmax(x, axis, keepdim)
    return [tb.where(tb.isnan(peak), peak, value), tb.where(tb.isnan(peak), first, position)]


rule("median.default")(lambda x: median_along(tb.flatten(x), 0, False)[0])


@rule("unique_consecutive")
def unique_consecutive(
    x: Tensor, wants_inverse: bool, wants_counts: bool, axis: int | None
) -> list[Any]:
    y, along = (tb.flatten(x), 0) if axis is None else (x, axis)
    rows = tb.flatten(tb.moveaxis(y, along, 0)[..., None], 1)
    runs = find_runs(tb.max(tb.not_equal(rows[1:], rows[:-1]), 1), rows.shape[0])
    inverse = runs.numbers.reshape(x.shape) if axis is None else runs.numbers
    values = tb.take(y, runs.starts, along)
    return [values, inverse if wants_inverse else None, runs.lengths if wants_counts else None]


@rule("_unique2")
def unique(x: Tensor, _: bool, wants_inverse: bool, wants_counts: bool) -> list[Tensor | None]:
    ordered, positions = tb.top_k(tb.flatten(x), x.size, 0, largest=False)
    values, runs, counts = unique_consecutive(ordered, True, wants_counts, None)
    inverse = scatter(runs, 0, positions, runs).reshape(x.shape)
    return [values, inverse if wants_inverse else None, counts]


@rule("unique_dim")
def unique_along(
    x: Tensor, axis: int, _: bool, wants_inverse: bool, wants_counts: bool
) -> list[Any]:
    order = order_of_rows(tb.flatten(tb.moveaxis(x, axis, 0)[..., None], 1))
    values, runs, counts = unique_consecutive(tb.take(x, order, axis), True, wants_counts, axis)
    return [values, scatter(runs, 0, order, runs) if wants_inverse else None, counts]


@rule("bincount")
def bincount(x: Tensor, weights: Tensor | None, least: Index, *, dtype: dtypes.DType) -> Tensor:
    x = x.astype(dtypes.int64)
    count = sizes.as_size(tb.maximum(tb.max(x) + 1, least).integer(), "the number of bins")
    return scatter(
        tb.full((count,), 0, dtype), 0, x, 1 if weights is None else weights, reduce="sum"
    )


@rule("histc")
def histc(x: Tensor, count: int, least: float, most: float) -> Tensor:
    """Without a range, it takes the data's. An extra bin takes what lies outside."""
    x = tb.flatten(x).widened()
    ends = (tb.min(x), tb.max(x)) if least == most else (least, most)
    low, high = (cast(end, x.dtype) for end in ends)
    margin = tb.equal(low, high).astype(x.dtype)
    low, high = low - margin, high + margin
    bins = tb.minimum((x - low) * count / (high - low), count - 1)
    bins = tb.where((x >= low) & (x <= high), bins, count).astype(dtypes.int64)
    return scatter(tb.full((count + 1,), 0, dtypes.int64), 0, bins, 1, reduce="sum")[:count]


@rule("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(table: Tensor, indices: Tensor, offsets: Tensor, *rest: Any) -> list[Any]:
    _, mode, _, weights, has_last_offset, padding = rest
    count = offsets.size - int(has_last_offset)
    rows = embedding(table, indices).widened()
    rows = rows if weights is None else rows * weights.widened()[:, None]
    # One more bag takes what belongs to none.
    bags = searchsorted(offsets, tb.arange(indices.size), right=True) - 1
    bags = tb.broadcast_to(tb.where(tb.equal(indices, padding), count, bags)[:, None], rows.shape)
    zeros = tb.full((count + 1, rows.shape[1]), 0, rows.dtype)
    pooled = scatter_reduce(zeros, 0, bags, rows, ["sum", "mean", "amax"][mode], include_self=False)
    return [pooled[:count], None, None, None]
