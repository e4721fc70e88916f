"""Convolution and pooling. TFLite has channels last, and the builder has them first."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import replace

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Slide, Tensor, dtypes, sizes
from tensmith.compiler.frontends.builder.quantizing import round_away
from tensmith.compiler.frontends.rule_tables import Rule, option
from tensmith.compiler.frontends.tflite.model import Layer
from tensmith.compiler.frontends.tflite.registry import moves, rule, shape_from
from tensmith.compiler.frontends.tflite.rules.products import as_multiplied
from tensmith.compiler.ir import Index

_SAME, _VALID = 0, 1


def _first(x: Tensor) -> Tensor:
    return tb.moveaxis(x, -1, 1)


def _last(y: Tensor, bias: Tensor | None = None) -> Tensor:
    return tb.moveaxis(y if bias is None else y + tb.per_channel(bias, y), 1, -1)


def _window(layer: Layer, lengths: Sequence[Index], taps: Sequence[Index]) -> list[Slide]:
    options, axes = layer.options, "dhw"[-len(taps) :]
    window = [
        Slide(size, options[f"stride_{axis}"], options.get(f"dilation_{axis}_factor", 1))
        for axis, size in zip(axes, taps, strict=True)
    ]
    is_padded = option("the padding", options["padding"], {_SAME: True, _VALID: False})
    return list(map(Slide.same, window, lengths)) if is_padded else window


def _convolved(
    x: Tensor, weight: Tensor, bias: Tensor | None, layer: Layer, has_offset: bool = True
) -> Tensor:
    """`weight` is as the builder has it."""
    window = _window(layer, x.shape[1:-1], weight.shape[2:])
    if layer.has_dynamic_range:  # Each image has its own code for zero, so pads must come first.
        padding = [*((slide.low, slide.high) for slide in window), (0, 0)]
        x = as_multiplied(x, layer, range(1, x.rank), has_offset, padding)
        window = [replace(slide, low=0, high=0) for slide in window]
    [groups] = sizes.fixed([x.shape[-1] // weight.shape[1]], "the number of channels")
    return _last(tb.conv(_first(x), weight, window, groups), bias)


@rule("CONV_2D")
def conv(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, layer: Layer) -> Tensor:
    coded = layer.inputs[1] and layer.inputs[1].quantization
    return _convolved(x, _first(weight), bias, layer, bool(coded and coded.scales.size > 1))


@rule("DEPTHWISE_CONV_2D")
def depthwise(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, layer: Layer) -> Tensor:
    return _convolved(x, tb.moveaxis(weight, -1, 0), bias, layer)


@rule("CONV_3D")
def conv_3d(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, layer: Layer) -> Tensor:
    return _convolved(x, tb.transpose(weight, (4, 3, 0, 1, 2)), bias, layer)


def _spread(
    x: Tensor, weight: Tensor, bias: Tensor | None, layer: Layer, lengths: Sequence[Index]
) -> Tensor:
    """The adjoint of a convolution over an image of `lengths`."""
    window = [
        replace(slide, high=(count - 1) * slide.stride + slide.span - slide.low - length)
        for slide, count, length in zip(
            _window(layer, lengths, weight.shape[2:]), x.shape[1:-1], lengths, strict=True
        )
    ]
    x = as_multiplied(x, layer, range(1, x.rank), has_offset=True)
    return _last(tb.conv_transpose(_first(x), weight, window), bias)


@rule("TRANSPOSE_CONV")
def transpose_conv(
    shape: Tensor, weight: Tensor, x: Tensor, bias: Tensor | None = None, *, layer: Layer
) -> Tensor:
    return _spread(x, tb.moveaxis(weight, -1, 0), bias, layer, shape_from(shape)[1:-1])


@rule("CONV_3D_TRANSPOSE")
def conv_3d_transpose(
    shape: Tensor, weight: Tensor, x: Tensor, bias: Tensor | None = None, *, layer: Layer
) -> Tensor:
    return _spread(x, tb.transpose(weight, (4, 3, 0, 1, 2)), bias, layer, shape_from(shape)[1:-1])


@rule("Convolution2DTransposeBias")
def transpose_conv_of_mediapipe(
    x: Tensor, weight: Tensor, bias: Tensor, *, layer: Layer, custom_options: bytes
) -> Tensor:
    """Its options are a C struct, which counts the kinds of padding from 1."""
    padding, across, down = struct.unpack("<3i", custom_options[:12].ljust(12, b"\0"))
    lengths = [
        count * stride + (0 if padding - 1 == _SAME and taps >= stride else taps - stride)
        for count, stride, taps in zip(x.shape[1:3], (down, across), weight.shape[1:3], strict=True)
    ]
    options = {"padding": padding - 1, "stride_w": across, "stride_h": down}
    return _spread(x, tb.moveaxis(weight, -1, 0), bias, replace(layer, options=options), lengths)


def _pooling(pool: Callable[[Tensor, tb.Window], Tensor]) -> Rule:
    def pooled(x: Tensor, *, layer: Layer, filter_height: int, filter_width: int) -> Tensor:
        return _last(pool(_first(x), _window(layer, x.shape[1:-1], (filter_height, filter_width))))

    return pooled


def _average(x: Tensor, window: tb.Window) -> Tensor:
    if x.is_float:
        return tb.average_pool(x, window, ceil_mode=False, count_padding=False)
    return round_away(_average(x.astype(dtypes.float32), window)).astype(x.dtype)


moves("MAX_POOL_2D")(_pooling(tb.max_pool))
moves("AVERAGE_POOL_2D")(_pooling(_average))
rule("L2_POOL_2D")(_pooling(lambda x, window: tb.sqrt(_average(x * x, window))))
