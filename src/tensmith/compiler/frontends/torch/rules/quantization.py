"""Real numbers rounded to a grid, as models that were trained for quantisation have them."""

from __future__ import annotations

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Operand, Tensor, dtypes
from tensmith.compiler.frontends.torch.promotion import cast
from tensmith.compiler.frontends.torch.registry import rule


@rule("fake_quantize_per_tensor_affine")
def fake_quantize(x: Tensor, scale: Operand, zero: Operand, low: int, high: int) -> Tensor:
    scale, zero = cast(scale, dtypes.float32), cast(zero, dtypes.float32)
    codes = tb.round_even(x.astype(dtypes.float32) * (1 / scale)) + zero
    return tb.dequantize(tb.clip(codes, low, high).reshape(x.shape), scale, zero, dtypes.float32)


@rule("fake_quantize_per_channel_affine")
def fake_quantize_channels(
    x: Tensor, scale: Tensor, zero: Tensor, axis: int, low: int, high: int
) -> Tensor:
    scale, zero = (tb.per_channel(parameter, x, axis) for parameter in (scale, zero))
    return fake_quantize(x, scale, zero, low, high)
