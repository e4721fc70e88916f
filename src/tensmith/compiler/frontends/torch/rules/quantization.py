"""Quantised tensors: the ops that PT2E converts a model to, and their imitations in training."""

import numpy as np
import torch

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Operand, Tensor, dtypes
from tensmith.compiler.frontends.builder.dtypes import DType, float32, float64
from tensmith.compiler.frontends.torch.promotion import cast, result_type
from tensmith.compiler.frontends.torch.registry import rule


@rule("fake_quantize_per_tensor_affine")
def fake_quantize(x: Tensor, scale: Operand, zero: Operand, low: int, high: int) -> Tensor:
    scale, zero = cast(scale, float32), cast(zero, float32)
    codes = tb.round_even(x.astype(float32) * (1 / scale)) + zero
    return tb.dequantize(tb.clip(codes, low, high).reshape(x.shape), scale, zero, float32)


@rule("fake_quantize_per_channel_affine")
def fake_quantize_channels(
    x: Tensor, scale: Tensor, zero: Tensor, axis: int, low: int, high: int
) -> Tensor:
    scale, zero = (tb.per_channel(parameter, x, axis) for parameter in (scale, zero))
    return fake_quantize(x, scale, zero, low, high)


def _steps(x: Tensor, scale: Tensor) -> Tensor:
    """`x` in units of `scale`, rounded as PyTorch rounds them."""
    real = dtypes.widened(result_type(x, scale))
    return x.astype(real) * (1 / scale).astype(real)


def _number(operand: Operand, dtype: DType) -> Tensor:
    return cast(operand, dtype).reshape(())


def _decoded(
    codes: Tensor, scale: Tensor, zero: Tensor | None, dtype: DType, group: int = 0
) -> Tensor:
    """A zero point is one of the codes. In their type, it lets products stay in integers."""
    zero = None if zero is None else zero.astype(codes.dtype)
    return tb.dequantize(codes, scale.astype(dtypes.widened(dtype)), zero, dtype, group=group)


@rule("quantized_decomposed.quantize_per_tensor")
def quantize(
    x: Tensor, scale: Operand, zero: Operand, low: Operand, high: Operand, _: object
) -> Tensor:
    steps = tb.round_even(_steps(x, _number(scale, float64)))
    zero, low, high = (_number(n, steps.dtype) for n in (zero, low, high))
    return tb.clip(steps + zero, low, high)


@rule("quantized_decomposed.dequantize_per_tensor")
def dequantize(
    codes: Tensor, scale: Operand, zero: Operand, *_: object, dtype: DType, out_dtype: object = None
) -> Tensor:
    return _decoded(codes, _number(scale, float64), _number(zero, dtypes.int64), dtype)


@rule("quantized_decomposed.quantize_per_channel")
def quantize_channels(
    x: Tensor, scale: Tensor, zero: Tensor, axis: int, low: int, high: int, _: object
) -> Tensor:
    steps = tb.round_even(_steps(x, tb.per_channel(scale, x, axis)))
    return tb.clip(steps + tb.per_channel(zero.astype(steps.dtype), x, axis), low, high)


@rule("quantized_decomposed.dequantize_per_channel")
def dequantize_channels(
    codes: Tensor,
    scale: Tensor,
    zero: Tensor | None,
    axis: int,
    *_: object,
    dtype: DType,
    out_dtype: object = None,
) -> Tensor:
    zero = None if zero is None else tb.per_channel(zero, codes, axis)
    return _decoded(codes, tb.per_channel(scale, codes, axis), zero, dtype)


@rule("quantized_decomposed.quantize_per_token")
def quantize_rows(x: Tensor, scale: Tensor, zero: Tensor, low: int, high: int, _: object) -> Tensor:
    """This one adds the zero point before it rounds, which moves the ties."""
    steps = _steps(x, scale)
    return tb.clip(tb.round_even(steps + zero.astype(steps.dtype)), low, high)


@rule("quantized_decomposed.dequantize_per_token")
def dequantize_rows(codes: Tensor, scale: Tensor, zero: Tensor, *_: object, dtype: DType) -> Tensor:
    return _decoded(codes, scale, zero, dtype)


@rule("quantized_decomposed.quantize_per_channel_group")
def quantize_groups(
    x: Tensor, scale: Tensor, zero: Tensor, low: int, high: int, *_: object
) -> Tensor:
    scale, zero = (parameter.reshape((-1, 1)) for parameter in (scale, zero))
    return quantize_rows(x.reshape((scale.size, -1)), scale, zero, low, high, None).reshape(x.shape)


@rule("quantized_decomposed.dequantize_per_channel_group")
def dequantize_groups(
    codes: Tensor,
    scale: Tensor,
    zero: Tensor | None,
    low: int,
    high: int,
    code_type: object,
    group: int,
    _: object,
    *,
    dtype: DType,
) -> Tensor:
    rows = (codes.shape[0], -1)
    scale, zero = scale.reshape(rows), None if zero is None else zero.reshape(rows)
    return _decoded(codes, scale, zero, dtype, group if scale.shape[1] != 1 else 0)


def _range(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Of each row. It always holds 0."""
    least, most = tb.min(rows, -1, keepdims=True), tb.max(rows, -1, keepdims=True)
    return tb.minimum(least, 0), tb.maximum(most, 0)


@rule("quantized_decomposed.choose_qparams")
def choose_grid(x: Tensor, low: int, high: int, eps: float, _: object) -> tuple[Tensor, Tensor]:
    least, most = _range(tb.flatten(x))
    scale = tb.maximum((most - least).astype(float32) / (high - low), eps)
    zero = tb.clip(low - tb.round_even(least.astype(float32) / scale), low, high)
    return scale, zero


@rule("quantized_decomposed.choose_qparams_symmetric")
def choose_symmetric_grid(
    x: Tensor, low: int, high: int, eps: float, code_type: torch.dtype
) -> tuple[Tensor, Tensor]:
    scale = tb.maximum(tb.max(abs(x)).astype(float32) / ((high - low) / 2), eps)
    return scale.reshape((1,)), tb.constant([128 * (code_type == torch.uint8)])


@rule("quantized_decomposed.choose_qparams_per_token")
def choose_symmetric_grids(x: Tensor, _: object) -> tuple[Tensor, Tensor]:
    scale = tb.maximum(tb.max(abs(x), -1, keepdims=True).widened(), 1e-5) / 127
    return scale, tb.full(scale.shape, 0, scale.dtype)


@rule("quantized_decomposed.choose_qparams_per_token_asymmetric")
def choose_grids(x: Tensor, _: object) -> tuple[Tensor, Tensor]:
    least, most = _range(x)
    scale = tb.maximum((most - least) / 255, float(np.finfo(np.float32).eps))
    least, most = least / scale, most / scale
    zero = tb.where((least - 128) + (most + 127) > 0, -128 - least, 127 - most)
    return scale, tb.round_even(tb.clip(zero, -128, 127))
