"""Pooling, and the windows that it shares with convolution."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Slide, Tensor, per_channel
from tensmith.compiler.frontends.onnx.registry import Node, option, rule
from tensmith.compiler.frontends.onnx.rules.shapes import shape_from
from tensmith.compiler.ir import Index, expr
from tensmith.errors import CompileError

PAD_MODES = {"NOTSET": None, "": None, "VALID": None, "SAME_UPPER": False, "SAME_LOWER": True}


def window_for(
    lengths: Sequence[Index],
    kernel_shape: Sequence[Index],
    *,
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
) -> list[Slide]:
    """The window that the attributes of a convolution or a pooling describe."""
    rank = len(lengths)
    pads = pads if pads and auto_pad != "VALID" else [0] * (2 * rank)
    lists = kernel_shape, strides or [1] * rank, dilations or [1] * rank, pads[:rank], pads[rank:]
    if any(len(entries) != rank for entries in lists):
        raise CompileError(f"the kernel, strides, dilations and pads must each cover {rank} axes")
    window = list(map(Slide, *lists))
    extra_first = option("auto_pad", auto_pad, PAD_MODES)
    if extra_first is None:
        return window
    return [slide.same(n, extra_first) for slide, n in zip(window, lengths, strict=True)]


def conv_window(
    x: Tensor, weight: Tensor, *, kernel_shape: object = (), **rest: Any
) -> list[Slide]:
    """The weight's own shape says what `kernel_shape` does."""
    return window_for(x.shape[2:], weight.shape[2:], **rest)


def _pool_window(x: Tensor, **rest: Any) -> list[Slide]:
    """ONNX Runtime still fits a window once into a fixed size that falls short of it by less than
    a stride. The window then covers what there is."""

    def fitted(slide: Slide, length: Index) -> Slide:
        padded = length + slide.low + slide.high
        if not isinstance(padded, int) or not padded:
            return slide
        if not expr.within(slide.span - padded - 1, slide.stride - 1):
            return slide
        return replace(slide, size=expr.ceildiv(padded, slide.dilation), stride=padded)

    return list(map(fitted, window_for(x.shape[2:], **rest), x.shape[2:]))


def with_bias(y: Tensor, bias: Tensor | None) -> Tensor:
    return y if bias is None else y + per_channel(bias, y)


@rule("MaxPool")
def max_pool(
    x: Tensor, *, ceil_mode: int = 0, storage_order: int = 0, node: Node, **rest: Any
) -> tuple[Tensor, ...]:
    window: tb.Window = _pool_window(x, **rest)
    window = tb.ceiled(x, window) if ceil_mode else window
    y = tb.max_pool(x, window)
    if not node.wants(1):
        return (y,)
    positions, lengths = tb.max_pool_positions(x, window, y), x.shape[2:]
    if storage_order:
        row_major, positions = positions, tb.from_known(0)
        for axis, length in enumerate(lengths):
            coordinate = row_major // expr.product(lengths[axis + 1 :]) % length
            positions += coordinate * expr.product(lengths[:axis])
    planes = tb.regroup(tb.arange(x.shape[0] * x.shape[1]), (*x.shape[:2], *[1] * len(lengths)))
    return y, positions + planes * expr.product(lengths)


@rule("AveragePool")
def average_pool(
    x: Tensor, *, ceil_mode: int = 0, count_include_pad: int = 0, **rest: Any
) -> Tensor:
    return tb.average_pool(x, _pool_window(x, **rest), bool(ceil_mode), bool(count_include_pad))


@rule("LpPool")
def lp_pool(x: Tensor, *, p: int = 2, ceil_mode: int = 0, **rest: Any) -> Tensor:
    window = _pool_window(x, **rest)
    total = tb.sum_pool(abs(x.widened()) ** p, tb.ceiled(x, window) if ceil_mode else window)
    return (total ** (1 / p)).astype(x.dtype)


@rule("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return tb.mean(x, range(2, x.rank), keepdims=True)


@rule("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return tb.max(x, range(2, x.rank), keepdims=True)


@rule("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    total = tb.sum(abs(x.widened()) ** p, range(2, x.rank), keepdims=True)
    return (total ** (1 / p)).astype(x.dtype)


@rule("MaxUnpool")
def max_unpool(x: Tensor, indices: Tensor, shape: Tensor | None = None, **rest: Any) -> Tensor:
    window = window_for(x.shape[2:], **rest)
    lengths = [
        (n - 1) * s.stride + s.span - s.low - s.high
        for n, s in zip(x.shape[2:], window, strict=True)
    ]
    wanted = (*x.shape[:2], *lengths) if shape is None else shape_from(shape)
    zeros = tb.full((expr.product(wanted),), 0, x.dtype)
    return tb.regroup(tb.scatter_along_axis(zeros, tb.flatten(indices), tb.flatten(x), 0), wanted)


@rule("Col2Im")
def col2im(columns: Tensor, image_shape: Tensor, block_shape: Tensor, **rest: Any) -> Tensor:
    lengths, block = shape_from(image_shape), shape_from(block_shape)
    window = window_for(lengths, block, **rest)
    counts = list(map(Slide.count, window, lengths))
    parts = tb.unflatten(tb.unflatten(columns, 2, counts), 1, (-1, *block))
    return tb.sum_patches(parts, window, lengths)
