"""The fused layers that ONNX Runtime's optimiser writes, spelled out again."""

from collections.abc import Sequence
from typing import Any

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor, dtypes
from tensmith.compiler.frontends.onnx.registry import MICROSOFT, RULES, option, rule
from tensmith.compiler.frontends.onnx.rules import normalization, products

_FUSED_ACTIVATIONS = ("Relu", "Tanh", "Sigmoid", "LeakyRelu", "HardSigmoid", "HardSwish", "Clip")


def _plus(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + bias


def _activated(x: Tensor, activation: str, parameters: Sequence[float]) -> Tensor:
    if not activation:
        return x
    function = option("activation", activation, {op: RULES["", op] for op in _FUSED_ACTIVATIONS})
    names = ("min", "max") if activation == "Clip" else ("alpha", "beta")
    y: Tensor = function(x, **dict(zip(names, parameters, strict=False)))
    return y


@rule("Gelu", "BiasGelu", domain=MICROSOFT)
def gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return tb.gelu(_plus(x, bias))


@rule("FastGelu", domain=MICROSOFT)
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return tb.gelu_tanh(_plus(x, bias))


@rule("QuickGelu", domain=MICROSOFT)
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return x * tb.sigmoid(alpha * x)


@rule("BiasSplitGelu", domain=MICROSOFT)
def bias_split_gelu(x: Tensor, bias: Tensor) -> Tensor:
    value, gate = tb.split_evenly(x + bias, 2)
    return value * tb.gelu(gate)


@rule("BiasAdd", domain=MICROSOFT)
def bias_add(x: Tensor, bias: Tensor, skip: Tensor) -> Tensor:
    return x + bias + skip


@rule("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_normalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, ...]:
    total = _with_skip(x, skip, bias)
    y, mean, inverse = tb.standardize(total, -1, epsilon)
    y = _plus(y * gamma.widened(), None if beta is None else beta.widened())
    return y.astype(x.dtype), mean, inverse, total.astype(x.dtype)


@rule("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_rms_normalization(
    x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> tuple[Tensor, ...]:
    total = _with_skip(x, skip, bias)
    inverse = 1 / tb.sqrt(tb.mean(total * total, -1, keepdims=True) + epsilon)
    y = (total * inverse * gamma.widened()).astype(x.dtype)
    return y, tb.full(inverse.shape, 0, inverse.dtype), inverse, total.astype(x.dtype)


def _with_skip(x: Tensor, skip: Tensor, bias: Tensor | None) -> Tensor:
    """A sum of halves is normalised before it is rounded."""
    return _plus(x.widened() + skip.widened(), None if bias is None else bias.widened())


@rule("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_normalization(
    ids: Tensor,
    segments: Tensor | None,
    word_table: Tensor,
    position_table: Tensor,
    segment_table: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    positions: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    positions = tb.arange(ids.shape[1]) if positions is None else positions
    total = tb.take(word_table, ids, 0) + tb.take(position_table, positions, 0)
    if segments is not None and segment_table is not None:
        total += tb.take(segment_table, segments, 0)
    mask = tb.full(ids.shape, 0, dtypes.int32) if mask is None else mask
    lengths = tb.sum(tb.equal(mask, 1).astype(dtypes.int32), 1)
    return normalization.layer_normalization(total, gamma, beta, epsilon=epsilon)[0], lengths, total


@rule("GroupNorm", domain=MICROSOFT)
def group_norm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    groups: int,
    activation: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Tensor:
    channels = -1 if channels_last else 1
    planes = tb.moveaxis(x.widened(), channels, 1)
    y = normalization.group_normalization(
        planes, gamma.widened(), beta.widened(), num_groups=groups, epsilon=epsilon
    )
    return tb.moveaxis(tb.silu(y) if activation else y, 1, channels).astype(x.dtype)


@rule("FusedMatMul", domain=MICROSOFT)
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    def arranged(x: Tensor, transposed: int, batch_second: int) -> Tensor:
        x = tb.moveaxis(x, 0, -2) if batch_second else x
        return tb.matrix_transpose(x) if transposed and x.rank > 1 else x

    y = arranged(a, transA, transBatchA) @ arranged(b, transB, transBatchB)
    return y if alpha == 1 else y * alpha


@rule("FusedGemm", domain=MICROSOFT)
def fused_gemm(
    *operands: Tensor,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    **rest: Any,
) -> Tensor:
    parameters = [number for number in (activation_alpha, activation_beta) if number is not None]
    return _activated(products.gemm(*operands, **rest), activation, parameters)


@rule("FusedConv", domain=MICROSOFT)
def fused_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    skip: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **rest: Any,
) -> Tensor:
    return _activated(
        _plus(products.conv(x, weight, bias, **rest), skip), activation, activation_params
    )
