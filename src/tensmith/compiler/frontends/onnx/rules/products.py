"""Matrix products and convolution."""

from collections.abc import Sequence
from typing import Any

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Slide, Tensor, per_channel
from tensmith.compiler.frontends.onnx.registry import option, rule
from tensmith.compiler.frontends.onnx.rules.quantization import (
    Dequantized,
    conv_integer,
    matmul_integer,
    transposed,
)
from tensmith.compiler.frontends.onnx.rules.windows import PAD_MODES, conv_window, with_bias
from tensmith.compiler.ir import expr
from tensmith.errors import CompileError

_MOST_TERMS = 2**31 // 255**2  # more products of two 8-bit differences may overflow i32


def _quantized_pair(
    x: Tensor, weight: Tensor, outputs: int
) -> tuple[Dequantized, Dequantized] | None:
    """The operands, if their product can be taken on 8-bit codes and scaled afterwards."""
    if not isinstance(x, Dequantized) or not isinstance(weight, Dequantized):
        return None
    scales_fit = x.axis_of_scales is None and weight.axis_of_scales in (None, outputs)
    if not scales_fit or weight.codes.constant is None:
        return None
    depth = weight.shape[-2] if outputs else expr.product(weight.shape[1:])
    return (x, weight) if expr.at_most(depth, _MOST_TERMS) else None


def _scaled_back(total: Tensor, x: Dequantized, weight: Dequantized, axis: int) -> Tensor:
    scale = x.scale.reshape(()).widened() * weight.scale.widened()
    return (total.astype(scale.dtype) * per_channel(scale, total, axis)).astype(x.dtype)


@rule("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    if b.rank > 1 and (pair := _quantized_pair(a, b, b.rank - 1)):
        x, weight = pair
        return _scaled_back(matmul_integer(x.codes, weight.codes, x.zero, weight.zero), *pair, -1)
    return a @ b


@rule("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    rows = range(a.rank - 1)
    left = [*rows[:-1], "k", *rows[-1:]] if transA else [*rows, "k"]
    if not transA and (pair := _quantized_pair(a, b, 0 if transB else 1)):
        x, weight = pair
        codes = transposed(weight.codes) if transB else weight.codes
        y = _scaled_back(matmul_integer(x.codes, codes, x.zero, weight.zero), *pair, -1)
    else:
        y = tb.contract([(a, left), (b, "nk" if transB else "kn")], [*rows, "n"])
    y = _scaled(y, alpha)
    return y if c is None or beta == 0 else y + _scaled(c, beta)


def _scaled(x: Tensor, factor: float) -> Tensor:
    if not x.is_float and not factor.is_integer():
        raise CompileError(f"integers cannot be scaled by {factor}")
    return x if factor == 1 else x * factor


@rule("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    return tb.einsum(equation, *operands)


@rule("Conv")
def conv(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, group: int = 1, **rest: Any
) -> Tensor:
    if pair := _quantized_pair(x, weight, 0):
        a, b = pair
        total = conv_integer(a.codes, b.codes, a.zero, b.zero, group=group, **rest)
        return with_bias(_scaled_back(total, a, b, 1), bias)
    return with_bias(tb.conv(x, weight, conv_window(x, weight, **rest), group), bias)


@rule("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    auto_pad: str = "NOTSET",
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    **rest: Any,
) -> Tensor:
    same = option("auto_pad", auto_pad, PAD_MODES) is not None
    window = conv_window(x, weight, **rest)
    for axis, slide in enumerate(window):
        length, extra = x.shape[2 + axis], output_padding[axis] if output_padding else 0
        low, high = slide.low, slide.high
        if output_shape or same:
            wanted = output_shape[axis - len(window)] if output_shape else length * slide.stride
            cut = (length - 1) * slide.stride + slide.span + extra - wanted
            low = expr.maximum(cut // 2 if auto_pad == "SAME_UPPER" else cut - cut // 2, 0)
            high = cut - low
        window[axis] = Slide(slide.size, slide.stride, slide.dilation, low, high - extra)
    return with_bias(tb.conv_transpose(x, weight, window, group), bias)
