"""Gathers and scatters."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Operand, Tensor, sizes
from tensmith.compiler.frontends.builder.indexing import Combine
from tensmith.compiler.frontends.builder.procedures import Point, as_index
from tensmith.compiler.frontends.tflite.registry import moves, rule, shape_from, size_from

moves("EMBEDDING_LOOKUP")(lambda ids, table: tb.take(table, ids, 0))
moves("GATHER_ND")(lambda x, indices: tb.gather_nd(x, indices))
rule("WHERE")(tb.argwhere)


@moves("GATHER")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0, batch_dims: int = 0) -> Tensor:
    if not batch_dims:
        return tb.take(x, indices, axis)
    axis, batch = x.axis(axis), batch_dims + indices.rank * (batch_dims < 0)
    end = axis + indices.rank - batch
    return tb.compute(
        tb.replaced(x.shape, axis, *indices.shape[batch:]),
        lambda i: x.at(*i[:axis], as_index(indices.at(*i[:batch], *i[axis:end])), *i[end:]),
    )


@rule("ONE_HOT")
def one_hot(indices: Tensor, depth: Tensor, on: Tensor, off: Tensor, *, axis: int = 0) -> Tensor:
    return tb.one_hot(indices, size_from(depth), on.reshape(()), off.reshape(()), axis)


@rule("SCATTER_ND")
def scatter_nd(indices: Tensor, updates: Tensor, shape: Tensor) -> Tensor:
    zeros = tb.full(shape_from(shape), 0, updates.dtype)
    return tb.scatter_nd(zeros, indices, updates, Scalar.__add__)


@moves("SPARSE_TO_DENSE")
def sparse_to_dense(indices: Tensor, shape: Tensor, values: Tensor, default: Tensor) -> Tensor:
    places = indices if indices.rank == 2 else indices.reshape((-1, 1))
    dense = tb.broadcast_to(default.reshape(()), shape_from(shape))
    return tb.scatter_nd(dense, places, tb.broadcast_to(values, places.shape[:1]))


def _by_segment(x: Tensor, ids: Tensor, count: Tensor, combine: Combine, start: float) -> Tensor:
    """A negative id drops its row."""

    def target(i: Point) -> Sequence[Scalar]:
        return [ids.at(*i[: ids.rank]), *i[ids.rank :]]

    totals = tb.full((size_from(count), *x.shape[ids.rank :]), start, x.dtype)
    inner = range(ids.rank, x.rank)
    return tb.scatter(
        totals, x, target, combine, independent=inner, sliced=inner, skip_outside=True
    )


def _limits(x: Tensor) -> Any:
    return (np.finfo if x.is_float else np.iinfo)(x.dtype)


@rule("UNSORTED_SEGMENT_SUM")
def unsorted_segment_sum(x: Tensor, ids: Tensor, count: Tensor) -> Tensor:
    return _by_segment(x, ids, count, Scalar.__add__, 0)


@rule("UNSORTED_SEGMENT_PROD")
def unsorted_segment_prod(x: Tensor, ids: Tensor, count: Tensor) -> Tensor:
    return _by_segment(x, ids, count, Scalar.__mul__, 1)


@rule("UNSORTED_SEGMENT_MAX")
def unsorted_segment_max(x: Tensor, ids: Tensor, count: Tensor) -> Tensor:
    return _by_segment(x, ids, count, Scalar.maximum, _limits(x).min)


@rule("UNSORTED_SEGMENT_MIN")
def unsorted_segment_min(x: Tensor, ids: Tensor, count: Tensor) -> Tensor:
    return _by_segment(x, ids, count, Scalar.minimum, _limits(x).max)


@rule("SEGMENT_SUM")
def segment_sum(x: Tensor, ids: Tensor) -> Tensor:
    return unsorted_segment_sum(x, ids, tb.maximum(tb.max(ids), -1) + 1)


@moves("REVERSE_SEQUENCE")
def reverse_sequence(x: Tensor, lengths: Tensor, *, seq_dim: int, batch_dim: int) -> Tensor:
    times, ends = tb.iota(x.shape, seq_dim, lengths.dtype), tb.per_channel(lengths, x, batch_dim)
    return tb.take_along_axis(x, tb.where(times < ends, ends - 1 - times, times), seq_dim)


def _with_diagonal(rest: Operand, diagonal: Tensor, shape: tb.Shape) -> Tensor:
    rows, columns = map(tb.arange, shape)
    spare = sizes.as_size(shape[0] - diagonal.shape[-1], "the rows beyond a diagonal")
    entries = tb.pad(diagonal, [(0, spare)])[..., None]
    return tb.where(tb.equal(rows[:, None], columns), entries, rest)


moves("MATRIX_DIAG")(lambda diagonal: _with_diagonal(0, diagonal, diagonal.shape[-1:] * 2))
moves("MATRIX_SET_DIAG")(lambda x, diagonal: _with_diagonal(x, diagonal, x.shape[-2:]))
