"""Quantised tensors. Products are written on their values, and a pass takes them on the codes."""

from typing import Any

import numpy as np

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor, dtypes, per_channel, sizes
from tensmith.compiler.frontends.builder.dtypes import float32, int32
from tensmith.compiler.frontends.builder.quantizing import requantize
from tensmith.compiler.frontends.onnx.registry import numpy_dtype, rule
from tensmith.compiler.frontends.onnx.rules.windows import conv_window, with_bias
from tensmith.compiler.ir import expr


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """Shapes a scale or a zero point so that it broadcasts to `x`."""
    if parameter.size == 1:
        return parameter.reshape(())
    if not block_size:
        return per_channel(parameter, x, axis)
    axis = x.axis(axis)
    blocks = expr.ceildiv(x.shape[axis], block_size)
    sizes.same_size(parameter.shape[axis], blocks, "the numbers of blocks and of their scales")
    return tb.compute(x.shape, lambda i: parameter.at(*tb.replaced(i, axis, i[axis] // block_size)))


@rule("QuantizeLinear")
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    real = scale.dtype if scale.is_float else float32
    if precision:
        real = numpy_dtype(precision)
    dtype = dtypes.uint8 if zero is None else zero.dtype
    if output_dtype:
        dtype = numpy_dtype(output_dtype)
    scaled = x.astype(real) / _spread(scale.astype(real), x, axis, block_size)
    return requantize(scaled, None if zero is None else _spread(zero, x, axis, block_size), dtype)


@rule("DequantizeLinear")
def dequantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    def spread(parameter: Tensor) -> Tensor:
        return parameter if block_size and parameter.size != 1 else _spread(parameter, x, axis)

    dtype = numpy_dtype(output_dtype) if output_dtype else scale.dtype
    scale, zero = spread(computable(scale)), None if zero is None else spread(computable(zero))
    along = axis if block_size else 0
    return tb.dequantize(computable(x), scale, zero, dtype, axis=along, group=block_size)


def computable(x: Tensor) -> Tensor:
    """Weights of under 8 bits are widened to 8, and 8-bit floats to f32."""
    if dtypes.is_supported(x.dtype):
        return x
    return x.astype(dtypes.int8 if "int" in x.dtype.name else float32)


@rule("DynamicQuantizeLinear")
def dynamic_quantize(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, high = _range_with_zero(x)
    scale = tb.where(tb.equal(low, high), 1, (high - low) / 255)
    zero = requantize(0 - low / scale, None)
    return requantize(x / scale, zero), scale, zero


def _range_with_zero(x: Tensor) -> tuple[Tensor, Tensor]:
    """One kernel finds both ends of each row. Positive floats are ordered as their bits are."""
    reals = (x if x.rank else x[None]).astype(float32)[..., None, :]
    signs = tb.constant(np.array([[-(2**31)], [0]], np.int32))
    rows = tb.max(tb.elementwise(lambda e, sign: e.bitcast(sign.element) ^ sign, reals, signs), -1)
    ends = tb.bitcast(tb.maximum(tb.max(rows, range(rows.rank - 1)), 0), float32).astype(x.dtype)
    return -ends[0], ends[1]


def per_row(parameter: Tensor) -> Tensor:
    is_vector = parameter.rank == 1 and parameter.size != 1
    return parameter[:, None] if is_vector else per_column(parameter)


def per_column(parameter: Tensor) -> Tensor:
    return parameter.reshape(()) if parameter.size == 1 else parameter


@rule("MatMulInteger")
def matmul_integer(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    a_zero = None if a_zero is None else per_row(a_zero)
    b_zero = None if b_zero is None else per_column(b_zero)
    return tb.dequantize(a, None, a_zero, int32) @ tb.dequantize(b, None, b_zero, int32)


@rule("QLinearMatMul")
def qlinear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    scale = per_row(a_scale).widened() * per_column(b_scale).widened() / per_row(y_scale).widened()
    return requantize(matmul_integer(a, b, a_zero, b_zero).astype(float32) * scale, per_row(y_zero))


@rule("ConvInteger")
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    *,
    group: int = 1,
    **rest: Any,
) -> Tensor:
    x = tb.dequantize(x, None, None if x_zero is None else x_zero.reshape(()), int32)
    w = tb.dequantize(w, None, None if w_zero is None else _spread(w_zero, w, 0), int32)
    return tb.conv(x, w, conv_window(x, w, **rest), group)


@rule("QLinearConv")
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    **rest: Any,
) -> Tensor:
    y = with_bias(conv_integer(x, w, x_zero, w_zero, **rest), bias).astype(float32)
    return requantize(y * _spread(x_scale * w_scale / y_scale, y, 1), y_zero.reshape(()))
