"""Matrix products."""

from collections.abc import Iterable

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor, dtypes
from tensmith.compiler.frontends.builder.quantizing import requantize, round_away
from tensmith.compiler.frontends.builder.slicing import Padding
from tensmith.compiler.frontends.rule_tables import option
from tensmith.compiler.frontends.tflite.model import Layer
from tensmith.compiler.frontends.tflite.registry import rule


def as_multiplied(
    x: Tensor, layer: Layer, axes: int | Iterable[int], has_offset: bool, padding: Padding = ()
) -> Tensor:
    """A dynamic-range layer rounds its input to 8 bits, with a scale for all along `axes`."""
    if not layer.has_dynamic_range:
        return tb.pad(x, padding)
    if has_offset:
        low = tb.minimum(tb.min(x, axes, keepdims=True), 0)
        span = tb.maximum(tb.max(x, axes, keepdims=True), 0) - low
        scale = tb.where(span > 0, span / 255, 1)
        zero = requantize(round_away(-128 - low / scale), None, dtypes.int8)
    else:
        peak = tb.max(abs(x), axes, keepdims=True)
        scale, zero = tb.where(peak > 0, peak / 127, 1), None
    codes = requantize(tb.pad(x, padding) * (1 / scale), zero, dtypes.int8)
    return tb.dequantize(codes, scale, zero, x.dtype)


@rule("FULLY_CONNECTED")
def fully_connected(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    layer: Layer,
    keep_num_dims: bool = False,
    weights_format: int = 0,
    asymmetric_quantize_inputs: bool = False,
) -> Tensor:
    option("the weights' format", weights_format, {0: None})
    rows = x if keep_num_dims else x.reshape((-1, weight.shape[1]))
    return tb.linear(as_multiplied(rows, layer, -1, asymmetric_quantize_inputs), weight, bias)


@rule("BATCH_MATMUL")
def batch_matmul(
    a: Tensor,
    b: Tensor,
    *,
    layer: Layer,
    adj_x: bool = False,
    adj_y: bool = False,
    asymmetric_quantize_inputs: bool = False,
) -> Tensor:
    a, b = tb.matrix_transpose(a) if adj_x else a, tb.matrix_transpose(b) if adj_y else b
    wide = None if a.is_float else dtypes.int32
    return tb.matmul(as_multiplied(a, layer, -1, asymmetric_quantize_inputs), b, wide)
