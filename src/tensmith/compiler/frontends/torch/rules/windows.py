"""Convolution and pooling."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Slide, Tensor, dtypes
from tensmith.compiler.frontends.builder.sizes import fixed
from tensmith.compiler.frontends.torch.registry import rule
from tensmith.compiler.ir import Index, expr

Sizes = Sequence[Index]


def per_axis(numbers: Index | Sizes, rank: int) -> list[Index]:
    listed = list(numbers) if isinstance(numbers, Sequence) else [numbers]
    return listed * rank if len(listed) == 1 else listed


def window_of(
    rank: int, taps: Sizes, strides: Sizes, padding: Sizes, dilations: Sizes = (1,)
) -> list[Slide]:
    """Without strides, the windows lie side by side."""
    steps = fixed(per_axis(strides or taps, rank), "a stride")
    gaps = fixed(per_axis(dilations, rank), "a dilation")
    margins = per_axis(padding, rank)
    return list(map(Slide, per_axis(taps, rank), steps, gaps, margins, margins))


@rule("convolution")
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    strides: Sizes,
    padding: Sizes | str,
    dilations: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Tensor:
    is_single, rank = x.rank < weight.rank, weight.rank - 2
    x = x[None] if is_single else x
    margins = [0] if isinstance(padding, str) else padding
    window = window_of(rank, weight.shape[2:], strides, margins, dilations)
    if padding == "same":
        window = list(map(Slide.same, window, x.shape[2:]))
    if transposed:
        extra = zip(window, per_axis(output_padding, rank), strict=True)
        window = [Slide(s.size, s.stride, s.dilation, s.low, s.high - n) for s, n in extra]
        y = tb.conv_transpose(x.widened(), weight.widened(), window, groups)
    else:
        y = tb.conv(x, weight, window, groups, dtype=dtypes.widened(x.dtype))
    y = y if bias is None else y + tb.per_channel(bias.astype(y.dtype), y)
    return tb.squeeze(y, 0) if is_single else y


@rule("conv1d", "conv2d", "conv3d")
def conv(*arguments: Any) -> Tensor:
    *operands, groups = arguments
    return convolution(*operands, False, [0], groups)  # type: ignore[call-arg]


def _max_pool(rank: int, x: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    *geometry, ceil_mode = arguments
    window: tb.Window = window_of(rank, *geometry)
    window = tb.ceiled(x, window) if ceil_mode else window
    maxima = tb.max_pool(x, window)
    return maxima, tb.max_pool_positions(x, window, maxima)


def _average_pool(
    rank: int,
    x: Tensor,
    taps: Sizes,
    strides: Sizes,
    padding: Sizes,
    ceil_mode: bool,
    count_padding: bool,
    divisor: int | None = None,
) -> Tensor:
    window = window_of(rank, taps, strides, padding)
    if divisor is None:
        return tb.average_pool(x, window, ceil_mode, count_padding)
    return tb.sum_pool(x, tb.ceiled(x, window) if ceil_mode else window) / divisor


def bins_of(length: Index, count: Index) -> Tensor:
    """Which elements of an axis each output of an adaptive pool takes, as `[count, length]`."""
    starts, places = tb.arange(count)[:, None] * length, tb.arange(length) * count
    return (places + count > starts) & (places < starts + length)


def _even_window(x: Tensor, counts: Sizes) -> list[Slide] | None:
    pairs = list(zip(x.shape[-len(counts) :], counts, strict=True))
    if all(isinstance(n, int) and isinstance(c, int) and c and n % c == 0 for n, c in pairs):
        return window_of(len(counts), [n // count for n, count in pairs], [], [0])
    return None


def _adaptive_average_pool(rank: int, x: Tensor, counts: Sizes) -> Tensor:
    x, counts = x.widened(), per_axis(counts, rank)
    if all(count == 1 for count in counts):
        return tb.mean(x, range(-rank, 0), keepdims=True)
    if window := _even_window(x, counts):
        return tb.average_pool(x, window, ceil_mode=False, count_padding=True)
    for axis, count in zip(range(x.rank - rank, x.rank), counts, strict=True):
        bins = bins_of(x.shape[axis], count)
        total = tb.sum(tb.where(bins, tb.moveaxis(x, axis, -1)[..., None, :], 0), -1)
        x = tb.moveaxis(total / tb.sum(bins.astype(x.dtype), -1), -1, axis)
    return x


def _adaptive_max_pool(rank: int, x: Tensor, counts: Sizes) -> tuple[Tensor, Tensor]:
    """Going from the last axis to the first finds the first of equal maxima."""
    positions = tb.broadcast_to(
        tb.arange(expr.product(x.shape[-rank:])).reshape(x.shape[-rank:]), x.shape
    )
    for axis, count in zip(range(-1, -rank - 1, -1), per_axis(counts, rank)[::-1], strict=True):
        x, positions = tb.moveaxis(x, axis, -1), tb.moveaxis(positions, axis, -1)
        bins = bins_of(x.shape[-1], count)
        best = tb.argmax(tb.where(bins, x[..., None, :], dtypes.limits(x.dtype)[0]), -1)
        best = tb.maximum(best, tb.argmax(bins, -1))
        x, positions = (
            tb.moveaxis(tb.take_along_axis(y, best, -1), -1, axis) for y in (x, positions)
        )
    return x, positions


def _first(function: Callable[..., Sequence[Tensor]]) -> Callable[..., Tensor]:
    return lambda *arguments: function(*arguments)[0]


for _rank in (1, 2, 3):
    rule(f"max_pool{_rank}d_with_indices")(partial(_max_pool, _rank))
    rule(f"max_pool{_rank}d")(_first(partial(_max_pool, _rank)))
    rule(f"avg_pool{_rank}d")(partial(_average_pool, _rank))
    rule(f"adaptive_max_pool{_rank}d")(partial(_adaptive_max_pool, _rank))
    rule(f"adaptive_avg_pool{_rank}d", f"_adaptive_avg_pool{_rank}d")(
        partial(_adaptive_average_pool, _rank)
    )


@rule("im2col")
def im2col(x: Tensor, taps: Sizes, dilations: Sizes, padding: Sizes, strides: Sizes) -> Tensor:
    patches = tb.patches(x, window_of(2, taps, strides, padding, dilations))
    return tb.flatten(tb.flatten(patches, -2), -4, -1)


@rule("col2im")
def col2im(
    x: Tensor, shape: Sizes, taps: Sizes, dilations: Sizes, padding: Sizes, strides: Sizes
) -> Tensor:
    window, lengths = window_of(2, taps, strides, padding, dilations), per_axis(shape, 2)
    parts = tb.unflatten(x, -2, (-1, *per_axis(taps, 2)))
    counts = list(map(Slide.count, window, lengths))
    return tb.sum_patches(tb.unflatten(parts, -1, counts), window, lengths)
