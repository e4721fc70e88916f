"""The ops that ONNX Runtime's quantisers write."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor, dtypes
from tensmith.compiler.frontends.builder.dtypes import float32
from tensmith.compiler.frontends.builder.quantizing import requantize
from tensmith.compiler.frontends.onnx.registry import MICROSOFT, option, rule
from tensmith.compiler.frontends.onnx.rules import microsoft_fused, windows
from tensmith.compiler.frontends.onnx.rules.quantization import (
    computable,
    dequantize,
    dynamic_quantize,
    matmul_integer,
    per_column,
    quantize,
)
from tensmith.compiler.ir import Index
from tensmith.errors import CompileError

# The values of bitsandbytes' two 4-bit formats.
_FP4 = [sign * n / 12 for sign in (1, -1) for n in (0, 1 / 16, 8, 12, 4, 6, 2, 3)]
_NF4 = [
    -1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.09105004, 0.0,
    0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0,
]  # fmt: skip

rule("QuantizeLinear", domain=MICROSOFT)(quantize)
rule("DequantizeLinear", domain=MICROSOFT)(dequantize)


@rule("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    scale = per_column(a_scale).widened() * per_column(b_scale).widened()
    y = (matmul_integer(a, b, a_zero, b_zero).astype(float32) * scale).astype(a_scale.dtype)
    return y if bias is None else y + bias


@rule("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    codes, scale, zero = dynamic_quantize(a)
    return matmul_integer_to_float(codes, b, scale, b_scale, zero, b_zero, bias)


@rule("QGemm", domain=MICROSOFT)
def quantized_gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    a, b = (tb.transpose(x, (1, 0)) if flip else x for x, flip in ((a, transA), (b, transB)))
    total = matmul_integer(a, b, a_zero, b_zero)
    real = (total if c is None else total + c).astype(float32)
    scale = alpha * per_column(a_scale) * per_column(b_scale)
    return real * scale if y_scale is None else requantize(real * (scale / y_scale), y_zero)


def _on_quantized(
    function: Callable[..., Tensor], arity: int = 1, shifts_first: bool = False
) -> Callable[..., Tensor]:
    """The rule for an op whose operands and result each have a scale and a zero point.

    Some of ONNX Runtime's kernels add the zero point before they round, which moves the ties.
    """

    def apply(*given: Any, channels_last: int = 0, **attributes: Any) -> Tensor:
        reals = [dequantize(*given[3 * n : 3 * n + 3]) for n in range(arity)]
        if channels_last:
            y = tb.moveaxis(function(tb.moveaxis(reals[0], -1, 1), **attributes), 1, -1)
        else:
            y = function(*reals, **attributes)
        scale, zero, *_ = *given[3 * arity :], None
        y /= per_column(scale)
        if zero is not None and shifts_first:
            y, zero = y + per_column(zero).astype(y.dtype), None
        return requantize(y, None if zero is None else per_column(zero), given[0].dtype)

    return apply


def _softmax(x: Tensor, *, opset: int, axis: int = -1) -> Tensor:
    rows = x if opset >= 13 else tb.flatten(x, x.axis(axis))
    return tb.regroup(tb.softmax(rows, axis if opset >= 13 else -1), x.shape)


for _op, _rule in {
    "QLinearAdd": _on_quantized(tb.add, 2, shifts_first=True),
    "QLinearMul": _on_quantized(tb.multiply, 2, shifts_first=True),
    "QLinearSigmoid": _on_quantized(tb.sigmoid),
    "QLinearLeakyRelu": _on_quantized(lambda x, alpha=0.01: tb.leaky_relu(x, alpha)),
    "QLinearSoftmax": _on_quantized(_softmax),
    "QLinearAveragePool": _on_quantized(windows.average_pool, shifts_first=True),
    "QLinearGlobalAveragePool": _on_quantized(windows.global_average_pool),
}.items():
    rule(_op, domain=MICROSOFT)(_rule)


@rule("QLinearConcat", domain=MICROSOFT)
def quantized_concat(scale: Tensor, zero: Tensor, *parts: Tensor, axis: int) -> Tensor:
    reals = (dequantize(*parts[n : n + 3]) for n in range(0, len(parts), 3))
    return tb.concatenate([quantize(real, scale, zero) for real in reals], axis)


@rule("QLinearWhere", domain=MICROSOFT)
def quantized_where(condition: Tensor, *given: Tensor) -> Tensor:
    return _on_quantized(partial(tb.where, condition), 2)(*given)


@rule("QEmbedLayerNormalization", domain=MICROSOFT)
def quantized_embedding(ids: Tensor, segments: Tensor | None, *given: Any, **rest: Any) -> Any:
    """Three tables, gamma and beta as codes; the mask; their five scales; their zero points."""
    quantized = zip(given[:5], given[6:11], given[11:], strict=True)
    reals: list[Any] = [None if x is None else dequantize(x, *others) for x, *others in quantized]
    operands = [*reals, given[5]]
    return microsoft_fused.embed_layer_normalization(ids, segments, *operands, **rest)[:2]


def _unpacked(packed: Tensor | None, bits: int, count: Index) -> Tensor:
    """The first `count` codes of each row of bytes. Missing zero points are the middle code."""
    middle = option("bits", bits, {2: 2, 4: 8, 8: 128})
    if packed is None or packed.is_float:
        return tb.constant(middle, dtypes.uint8) if packed is None else packed
    return tb.dequantize(packed, None, None, dtypes.uint8, packed=(bits, count))


@rule("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Tensor:
    """`accuracy_level` only permits a less exact product."""
    blocks = -(-K // block_size)
    codes, scales = _unpacked(b.reshape((N, -1)), bits, K), scales.reshape((N, blocks))
    zeros = _unpacked(None if zeros is None else zeros.reshape((N, -1)), bits, blocks)
    if groups is not None:
        scales, zeros = (tb.take(x, groups, 1) if x.rank else x for x in (scales, zeros))
    group = block_size if groups is None else 0
    return tb.linear(a, tb.dequantize(codes, scales, zeros, scales.dtype, group=group), bias)


@rule("MatMulBnb4", domain=MICROSOFT)
def matmul_bnb4(
    a: Tensor,
    b: Tensor,
    peaks: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
    training_mode: int = 0,
) -> Tensor:
    """Each code picks a fraction of its block's peak. The high half of a byte comes first."""
    levels = option("quant_type", quant_type, {0: _FP4, 1: _NF4})
    rows = 1 if K % block_size else N  # Blocks that end with their rows can be packed as a matrix.
    b, peaks = (x.reshape((rows, -1)) for x in (tb.shift_right(b, 4) | tb.shift_left(b, 4), peaks))
    codes = _unpacked(b, 4, N * K // rows)
    fractions = tb.elementwise(partial(_level, levels), codes.astype(dtypes.int32))
    weight = tb.dequantize(fractions, peaks, None, a.dtype, group=block_size).reshape((N, K))
    return tb.linear(a, weight) if transB else a @ weight


def _level(levels: list[float], code: Scalar) -> Scalar:
    """Each bit halves the choices. In vectors, that is quicker than a gather."""
    choices, bit = [tb.literal(level, float32) for level in levels], 1
    while len(choices) > 1:
        is_set = (code & bit).differs(0)
        choices, bit = [*map(is_set.select, choices[1::2], choices[::2])], 2 * bit
    return choices[0]


@rule("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    gathered, blocked = data.axis(gather_axis), data.axis(quantize_axis)
    if gathered >= blocked:
        raise CompileError("gather_axis must come before quantize_axis")

    def rows(x: Tensor) -> Tensor:
        return tb.take(computable(x), indices, gathered)

    codes, scales, zeros = rows(data), rows(scales), None if zeros is None else rows(zeros)
    if data.dtype == dtypes.uint8:  # Then each byte packs several codes.
        codes = _unpacked(codes, bits, codes.shape[-1] * 8 // bits)
        zeros = _unpacked(zeros, bits, scales.shape[-1])
    return dequantize(codes, scales, zeros, axis=blocked - data.rank, block_size=block_size)
