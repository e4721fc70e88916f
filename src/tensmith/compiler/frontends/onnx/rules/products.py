"""Matrix products and convolution."""

from collections.abc import Sequence
from typing import Any

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Slide, Tensor
from tensmith.compiler.frontends.onnx.registry import option, rule
from tensmith.compiler.frontends.onnx.rules.windows import PAD_MODES, conv_window, with_bias
from tensmith.compiler.ir import expr
from tensmith.errors import CompileError


@rule("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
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
    y = _scaled(tb.contract([(a, left), (b, "nk" if transB else "kn")], [*rows, "n"]), alpha)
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
