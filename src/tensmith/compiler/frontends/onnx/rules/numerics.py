"""Fourier transforms, determinants and distinct elements."""

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor, dtypes, sizes, solvers, where
from tensmith.compiler.frontends.builder.fourier import fourier
from tensmith.compiler.frontends.builder.runs import find_runs, order_of_rows
from tensmith.compiler.frontends.builder.sorting import sorts_below
from tensmith.compiler.frontends.onnx.registry import Node, numpy_dtype, rule
from tensmith.compiler.frontends.onnx.rules.axes import around, checked_axes, spread
from tensmith.compiler.ir import expr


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
    if axis is None:
        axis = -2 if node.opset >= 20 else 1
    axis = axis if isinstance(axis, Tensor) else tb.from_known(axis)
    before, given, after = around(x, axis)
    rows = tb.regroup(x, (before, given, after // x.shape[-1], x.shape[-1]))
    natural = 2 * (given - 1) if inverse and onesided else given
    count = sizes.as_size(natural if length is None else length.integer(), "dft_length")
    y = fourier(rows, count, bool(inverse), bool(onesided))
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
    size = sizes.as_size(natural if length is None else length.integer(), "frame_length")
    hop = step.integer()
    sizes.require(sizes.is_less(0, hop), "frame_step must be positive, but is {}", hop)
    samples, message = signal.shape[1], "a signal of {} samples is too short for frames of {}"
    count = sizes.nonnegative((samples - size) // expr.maximum(hop, 1) + 1, message, samples, size)
    shape = (signal.shape[0], count, size, signal.shape[2])
    frames = tb.compute(shape, lambda i: signal.at(i[0], i[1] * hop + i[2], i[3]))
    frames = frames if window is None else frames * window[:, None]
    y = fourier(tb.flatten(frames, 0, 2)[:, :, None], size, False, bool(onesided))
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


rule("Det")(solvers.det)


@rule("Unique")
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    x, axis = (tb.flatten(x), 0) if axis is None else (x, axis)
    rows = tb.flatten(tb.moveaxis(x, axis, 0), 1)
    order = order_of_rows(rows)
    ordered = tb.take(rows, order, 0)
    runs = find_runs(tb.max(tb.elementwise(sorts_below, ordered[:-1], ordered[1:]), 1), order.size)
    firsts, counts = tb.take(order, runs.starts, 0), runs.lengths
    inverse = tb.scatter_along_axis(runs.numbers, order, runs.numbers, 0)
    if not sorted:
        by_place = tb.argsort(firsts, 0)
        firsts, counts = tb.take(firsts, by_place, 0), tb.take(counts, by_place, 0)
        inverse = tb.take(tb.argsort(by_place, 0), inverse, 0)
    return tb.take(x, firsts, axis), firsts, inverse, counts
