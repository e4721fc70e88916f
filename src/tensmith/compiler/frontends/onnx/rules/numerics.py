"""Fourier transforms, determinants and distinct elements."""

from __future__ import annotations

import math

from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor, dtypes, sizes, where
from tensmith.compiler.frontends.builder.indexing import Point
from tensmith.compiler.frontends.builder.ordering import sorts_below
from tensmith.compiler.frontends.builder.procedures import (
    Buffer,
    each,
    fold_range,
    procedure,
    when,
)
from tensmith.compiler.frontends.onnx.registry import Node, numpy_dtype, rule
from tensmith.compiler.frontends.onnx.rules.axes import around, checked_axes, spread
from tensmith.compiler.ir import Index, expr


def _fourier(rows: Tensor, length: Index, inverse: bool, onesided: bool) -> Tensor:
    """Transforms `[outer, time, inner, 1 or 2]` along time, as a product with a matrix."""
    halved = length // 2 + 1
    used = expr.minimum(rows.shape[1], halved if onesided and inverse else length)
    times, bins = (
        tb.arange(used)[:, None],
        tb.arange(halved if onesided and not inverse else length),
    )
    turns = (times * bins % expr.maximum(length, 1)).astype(dtypes.float64) / length
    angles = turns * (2 * math.pi if inverse else -2 * math.pi)
    cos, sin = tb.cos(angles), tb.sin(angles)
    matrix = tb.stack([tb.stack([cos, sin]), tb.stack([-sin, cos])])[: rows.shape[3]]
    if inverse:
        matrix /= length
    if inverse and onesided:  # each bin also stands for its mirror image, unless it is that
        alone = tb.equal(2 * times % expr.maximum(length, 1), 0)
        matrix = where(alone, matrix, 2 * matrix)[:, :1]
    wide = tb.narrow(rows, 1, 0, used).widened()
    return tb.einsum("otic,cdtk->okid", wide, matrix.astype(wide.dtype)).astype(rows.dtype)


@rule("DFT")
def dft(
    x: Tensor,
    length: Tensor | None = None,
    axis: Tensor | int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    node: Node,
) -> Tensor:
    axis = (-2 if node.opset >= 20 else 1) if axis is None else axis
    axis = axis if isinstance(axis, Tensor) else tb.from_known(axis)
    before, given, after = around(x, axis)
    rows = tb.regroup(x, (before, given, after // x.shape[-1], x.shape[-1]))
    natural = 2 * (given - 1) if inverse and onesided else given
    count = sizes.as_size(natural if length is None else length.integer(), "dft_length")
    y = _fourier(rows, count, bool(inverse), bool(onesided))
    shape = spread(checked_axes(axis, x.rank), [y.shape[1]], x.shape[:-1])
    return y.reshape((*shape, y.shape[-1]))


@rule("STFT")
def stft(
    signal: Tensor,
    step: Tensor,
    window: Tensor | None = None,
    length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    signal = signal if signal.rank == 3 else signal[..., None]
    natural = signal.shape[1] if window is None else window.shape[0]
    size, hop = (
        sizes.as_size(natural if length is None else length.integer(), "frame_length"),
        step.integer(),
    )
    sizes.require(sizes.is_less(0, hop), "frame_step must be positive")
    count = sizes.as_size(
        (signal.shape[1] - size) // expr.maximum(hop, 1) + 1, "the number of frames"
    )
    shape = (signal.shape[0], count, size, signal.shape[2])
    frames = tb.compute(shape, lambda i: signal.at(i[0], i[1] * hop + i[2], i[3]))
    frames = frames if window is None else frames * window[:, None]
    y = _fourier(tb.flatten(frames, 0, 2)[:, :, None], size, False, bool(onesided))
    return tb.regroup(y, (*shape[:2], y.shape[1], 2))


@rule("MelWeightMatrix")
def mel_weight_matrix(
    bands: Tensor,
    length: Tensor,
    rate: Tensor,
    low: Tensor,
    high: Tensor,
    *,
    output_datatype: int = 1,
) -> Tensor:
    real, count = dtypes.float64, sizes.as_size(bands.integer(), "num_mel_bins")
    first, last = (tb.log1p(hertz.astype(real) / 700) for hertz in (low, high))
    hertz = 700 * tb.expm1(first + tb.arange(count + 2, real) * (last - first) / (count + 2))
    edges = tb.floor((length.astype(real) + 1) * hertz / rate.astype(real))
    left, center, right = (tb.narrow(edges, 0, n, count) for n in range(3))
    bins = tb.arange(sizes.as_size(length.integer(), "dft_length") // 2 + 1, real)[:, None]
    slopes = where(
        bins < center, (bins - left) / (center - left), (right - bins) / (right - center)
    )
    weights = where(tb.equal(bins, center), 1, tb.maximum(slopes, 0))
    return weights.astype(numpy_dtype(output_datatype))


@rule("Det")
def det(x: Tensor) -> Tensor:
    """Gaussian elimination with the largest pivot of each column."""
    size = sizes.same_size(x.shape[-2], x.shape[-1], "the sides of a determinant's matrix")
    wide = x.widened()

    def code(at: Point, a: Buffer, result: Buffer) -> None:
        def eliminate(product: Scalar, k: Scalar) -> Scalar:
            def larger(best: Scalar, n: Scalar) -> Scalar:
                return (abs(a[*at, n, k]) > abs(a[*at, best, k])).select(n, best)

            best = fold_range(k + 1, size, k, larger)
            with each(k, size) as n:
                a[*at, k, n], a[*at, best, n] = a[*at, best, n], a[*at, k, n]
            pivot = a[*at, k, k]
            with when(pivot.differs(0)), each(k + 1, size) as m, each(k + 1, size) as n:
                a[*at, m, n] -= a[*at, m, k] / pivot * a[*at, k, n]
            return product * best.equals(k).select(pivot, -pivot)

        result[at] = fold_range(0, size, tb.literal(1, wide.dtype), eliminate)

    outputs = [wide, tb.empty(x.shape[:-2], wide.dtype)]
    return procedure(x.shape[:-2], outputs, code)[1].astype(x.dtype)


@rule("Unique")
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    x, axis = (tb.flatten(x), 0) if axis is None else (x, axis)
    rows = tb.flatten(tb.moveaxis(x, axis, 0), 1)
    count, width = rows.shape

    def precedes(a: Point, b: Point) -> Scalar:
        def compare(later_decides: Scalar, n: Scalar) -> Scalar:
            column = tb.scalar(width - 1) - n
            left, right = rows.at(*a, column), rows.at(*b, column)
            return sorts_below(left, right) | (~sorts_below(right, left) & later_decides)

        return fold_range(0, width, tb.literal(0, dtypes.bool_), compare)

    order = tb.ranking((count,), 0, count, precedes)
    ordered = tb.take(rows, order, 0)
    previous = tb.take(ordered, tb.maximum(tb.arange(count) - 1, 0), 0)
    differs = tb.elementwise(sorts_below, previous, ordered)
    is_first = tb.max(differs, 1) | tb.equal(tb.arange(count), 0)
    starts = tb.flatnonzero(is_first)
    firsts = tb.take(order, starts, 0)
    groups = tb.cumsum(is_first.astype(dtypes.int64), 0) - 1
    inverse = tb.scatter_along_axis(tb.empty((count,), dtypes.int64), order, groups, 0)
    ends = tb.narrow(tb.concatenate([starts, tb.from_known([count])], 0), 0, 1, starts.size)
    counts = ends - starts
    if not sorted:
        by_place = tb.argsort(firsts, 0)
        firsts, counts = tb.take(firsts, by_place, 0), tb.take(counts, by_place, 0)
        inverse = tb.take(tb.argsort(by_place, 0), inverse, 0)
    return tb.take(x, firsts, axis), firsts, inverse, counts
