"""Quantised tensors. Products take the 8-bit operands as they are, and correct for zero points."""

from __future__ import annotations

import math
from typing import Any

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor, dtypes, per_channel, round_even, sizes
from tensmith.compiler.frontends.builder.dtypes import DType, float32, int32
from tensmith.compiler.frontends.onnx.registry import numpy_dtype, rule
from tensmith.compiler.frontends.onnx.rules.windows import conv_window, with_bias
from tensmith.compiler.frontends.refusals import Unsupported
from tensmith.compiler.ir import expr


class Dequantized(Tensor):
    """The reals that 8-bit codes stand for. A product may take the codes instead."""

    __slots__ = ("axis_of_scales", "codes", "scale", "zero")

    def __init__(
        self, real: Tensor, codes: Tensor, scale: Tensor, zero: Tensor | None, axis: int
    ) -> None:
        super().__init__(real.source, real.shape, real.dtype)
        self.codes, self.scale, self.zero = codes, scale, zero
        self.axis_of_scales = None if scale.size == 1 else codes.axis(axis)


def _offset(zero: Tensor | None) -> Tensor | None:
    """A zero point, unless it is known to change nothing."""
    return None if zero is None or (zero.constant is not None and not zero.constant.any()) else zero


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


def requantize(scaled: Tensor, zero: Tensor | None, dtype: DType | None = None) -> Tensor:
    """Rounds, shifts and saturates a float tensor that is already divided by its scale."""
    dtype = dtype or (dtypes.uint8 if zero is None else zero.dtype)
    if dtype.kind not in "iu":
        raise Unsupported(f"quantising to {dtype} is not supported")
    rounded = round_even(scaled.widened())
    if (zero := _offset(zero)) is not None:
        rounded += zero.astype(rounded.dtype)
    return rounded.astype(dtype)  # which saturates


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
    if dtype.kind == "i":  # NaN gets the lowest code, as in ONNX Runtime
        scaled = tb.where(tb.isnan(scaled), -math.inf, scaled)
    zero = _offset(zero)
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
    real = computable(x).astype(float32)
    if (zero := _offset(zero)) is not None:
        real -= _spread(zero.astype(float32), x, axis, block_size)
    real *= _spread(scale.astype(float32), x, axis, block_size)
    real = real.astype(numpy_dtype(output_dtype) if output_dtype else scale.dtype)
    is_plain = x.dtype in (dtypes.int8, dtypes.uint8) and not block_size
    return Dequantized(real, x, scale, zero, axis) if is_plain else real


def computable(x: Tensor) -> Tensor:
    """Weights of under 8 bits are widened to 8, and 8-bit floats to f32."""
    if dtypes.is_supported(x.dtype):
        return x
    return x.astype(dtypes.int8 if "int" in x.dtype.name else float32)


@rule("DynamicQuantizeLinear")
def dynamic_quantize(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, high = tb.minimum(tb.min(x), 0), tb.maximum(tb.max(x), 0)
    scale = tb.where(tb.equal(low, high), 1, (high - low) / 255)
    zero = requantize(0 - low / scale, None)
    return requantize(x / scale, zero), scale, zero


def per_row(parameter: Tensor) -> Tensor:
    is_vector = parameter.rank == 1 and parameter.size != 1
    return parameter[:, None] if is_vector else per_column(parameter)


def per_column(parameter: Tensor) -> Tensor:
    return parameter.reshape(()) if parameter.size == 1 else parameter


def transposed(matrix: Tensor) -> Tensor:
    """A constant stays one, as a view."""
    if matrix.constant is None:
        return tb.transpose(matrix, (1, 0))
    return tb.constant(matrix.constant.T)


def _recoded(x: Tensor, zero: Tensor | None, dtype: DType) -> tuple[Tensor, Tensor | None]:
    """The same numbers as signed or unsigned codes. CPUs multiply unsigned by signed fastest."""
    if x.dtype == dtype or x.dtype.itemsize != 1:
        return x, zero

    def flipped(codes: Tensor) -> Tensor:
        return (codes ^ tb.constant(128, dtypes.uint8).astype(codes.dtype)).astype(dtype)

    return flipped(x), flipped(tb.constant(0, x.dtype) if zero is None else zero)


@rule("MatMulInteger")
def matmul_integer(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    """`(a - p) @ (b - q) = a @ b - p * sum(b) - (sum(a) - depth * p) * q`"""
    if b.constant is not None:
        a, a_zero = _recoded(a, a_zero, dtypes.uint8)
        b, b_zero = _recoded(b, b_zero, dtypes.int8)
    y, matrices = tb.matmul(a, b, int32), min(a.rank, b.rank) > 1
    rows = tb.sum(a.astype(int32), -1, keepdims=matrices)
    if (a_zero := _offset(a_zero)) is not None:
        p = per_row(a_zero).astype(int32)
        y -= p * tb.sum(b.astype(int32), max(b.rank - 2, 0), keepdims=matrices)
        rows -= p * a.shape[-1]
    if (b_zero := _offset(b_zero)) is not None:
        y -= rows * per_column(b_zero).astype(int32)
    return y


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


def _in_fours(x: Tensor) -> Tensor:
    """CPUs multiply four channels at once, so an image's three get a fourth, of zeros."""
    return tb.pad(x, [(0, -x.shape[1] % 4), *[(0, 0)] * (x.rank - 2)])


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
    """The input is padded with its zero point, so the corrections are those of a matrix product."""
    if w.constant is not None:
        x, x_zero = _recoded(x, x_zero, dtypes.uint8)
        w, w_zero = _recoded(w, w_zero, dtypes.int8)
    x_zero, w_zero, window = _offset(x_zero), _offset(w_zero), conv_window(x, w, **rest)

    def product(weight: Tensor) -> Tensor:
        a, b = (x, weight) if group > 1 else (_in_fours(x), _in_fours(weight))
        y = tb.conv(a, b, window, group, fill=0 if x_zero is None else x_zero, dtype=int32)
        if x_zero is None:
            return y
        sums = tb.sum(weight.astype(int32), range(1, w.rank))
        return y - per_channel(sums * x_zero.reshape(()).astype(int32), y)

    y = product(w)
    if w_zero is not None:
        windows = product(tb.full((group, *w.shape[1:]), 1, w.dtype))
        spread = windows if group == 1 else tb.repeat(windows, w.shape[0] // group, 1)
        y -= spread * _spread(w_zero.astype(int32), y, 1)
    return y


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
