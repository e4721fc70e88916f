"""Matrix products, normalisation and attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Operand, Tensor, dtypes, sizes
from tensmith.compiler.frontends.builder.dtypes import DType
from tensmith.compiler.frontends.torch.promotion import cast, scaled
from tensmith.compiler.frontends.torch.registry import rule
from tensmith.compiler.frontends.torch.rules.creation import dropout
from tensmith.compiler.frontends.torch.rules.shapes import with_axis
from tensmith.compiler.ir import Index
from tensmith.errors import CompileError

_BY_KEY = 1  # the type of a mask that pads keys
_LEAST_FOR_BLAS = 400  # multiplications for each matrix of a batch


@rule("matmul", "mm", "bmm", "mv", "dot", "vdot", "_int_mm")
def matmul(a: Tensor, b: Tensor, *_: object, dtype: DType) -> Tensor:
    return tb.matmul(a, b, dtypes.widened(dtype))


@rule("addmm", "baddbmm", "addmv")
def addmm(
    bias: Tensor, a: Tensor, b: Tensor, *, dtype: DType, beta: Operand = 1, alpha: Operand = 1
) -> Tensor:
    """A factor of 0 hides NaNs: in the bias, and in a product that PyTorch leaves to BLAS."""
    product = matmul(a, b, dtype=dtype)
    y = scaled(product, alpha)
    may_be_zero = not isinstance(alpha, int | float) or alpha == 0
    if may_be_zero and dtype in (dtypes.float32, dtypes.float64):
        work = a.shape[-1] * math.prod(product.shape[1:])
        is_blas = sizes.is_less(_LEAST_FOR_BLAS - 1, work) if a.rank == 3 else 1
        y = tb.where(cast(is_blas, dtypes.bool_) & tb.equal(cast(alpha, y.dtype), 0), 0, y)
    return y if beta == 0 else y + scaled(bias.astype(y.dtype), beta)


@rule("addbmm")
def addbmm(bias: Tensor, a: Tensor, b: Tensor, *, dtype: DType, **factors: Operand) -> Tensor:
    rows, columns = tb.flatten(tb.moveaxis(a, 0, 1), 1), tb.flatten(b, 0, 2)
    return addmm(bias, rows, columns, dtype=dtype, **factors)


@rule("_grouped_mm", "transformers.grouped_mm_fallback")
def grouped_matmul(
    x: Tensor, weights: Tensor, ends: Tensor | None, bias: Tensor | None = None, *_: object
) -> Tensor:
    """A mixture of experts: each run of rows has a matrix of its own."""
    if ends is None or bias is not None or (x.rank, weights.rank) != (2, 3):
        raise CompileError("only a matrix of rows by a stack of weights is supported, with no bias")
    bounds = tb.pad(ends, [(1, 0)])

    def step(n: Index, carried: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        start, end = (sizes.as_size(k, "an offset") for k in tb.narrow(bounds, 0, n, 2).integers())
        message = "the offset {} lies beyond the last row of {}"
        sizes.require(sizes.is_less(end, x.shape[0] + 1), message, end, x)
        rows = tb.narrow(x, 0, start, sizes.as_size(end - start, "a group's size"))
        return [tb.insert_slice(carried[0], rows @ tb.row(weights, n), [start, 0])], []

    zeros = tb.full((x.shape[0], weights.shape[2]), 0, x.dtype)
    return tb.loop([zeros], step, weights.shape[0])[0][0]


@rule("linear")
def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    leading, columns = range(x.rank - 1), "n" * (weight.rank - 1)
    operands = [(x, [*leading, "k"]), (weight, [*columns, "k"])]
    y = tb.contract(operands, [*leading, *columns], dtypes.widened(x.dtype))
    return y if bias is None else y + bias.astype(y.dtype)


@rule("bilinear")
def bilinear(a: Tensor, b: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    left = tb.einsum("...i,oij->...oj", a.widened(), weight.widened())
    y = tb.sum(left * tb.expand_dims(b.widened(), -2), -1)
    return y if bias is None else y + bias.widened()


@rule("_weight_int8pack_mm")
def linear_on_bytes(x: Tensor, codes: Tensor, scales: Tensor) -> Tensor:
    return tb.linear(x.widened(), codes.astype(x.widened().dtype)) * scales.widened()


@rule("einsum")
def einsum(equation: str, operands: Sequence[Tensor], *, dtype: DType, path: Any = None) -> Tensor:
    return tb.einsum(equation, *(x.astype(dtype) for x in operands))


@rule("softmax.int", "_softmax")
def softmax(x: Tensor, axis: int, _: object = None, *, dtype: DType) -> Tensor:
    return tb.softmax(with_axis(x).astype(dtype), axis).reshape(x.shape)


@rule("log_softmax.int", "_log_softmax")
def log_softmax(x: Tensor, axis: int, _: object, *, dtype: DType) -> Tensor:
    return tb.log_softmax(with_axis(x).astype(dtype), axis).reshape(x.shape)


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * weight.astype(x.dtype)
    return x if bias is None else x + bias.astype(x.dtype)


def _by_channel(x: Tensor, *vectors: Tensor | None) -> list[Tensor | None]:
    return [None if vector is None else tb.per_channel(vector, x) for vector in vectors]


@rule("native_layer_norm")
def native_layer_norm(
    x: Tensor, shape: Sequence[Index], weight: Tensor | None, bias: Tensor | None, epsilon: float
) -> list[Tensor]:
    y, mean, inverse = tb.standardize(x.widened(), range(-len(shape), 0), epsilon)
    return [_affine(y, weight, bias), mean, inverse]


rule("layer_norm")(lambda *arguments: native_layer_norm(*arguments[:5])[0])


@rule("rms_norm")
def rms_norm(
    x: Tensor, shape: Sequence[Index], weight: Tensor | None, epsilon: float | None
) -> Tensor:
    x = x.widened()
    epsilon = float(np.finfo(x.dtype).eps) if epsilon is None else epsilon
    return _affine(tb.rms_normalize(x, range(-len(shape), 0), epsilon), weight, None)


def _group_norm(
    x: Tensor, groups: Index, weight: Tensor | None, bias: Tensor | None, epsilon: float
) -> list[Tensor]:
    grouped = tb.unflatten(x.widened(), 1, (groups, -1))
    y, *moments = tb.standardize(grouped, range(2, grouped.rank), epsilon)
    y = _affine(tb.regroup(y, x.shape), *_by_channel(x, weight, bias))
    return [y, *(tb.regroup(moment, grouped.shape[:2]) for moment in moments)]


rule("group_norm")(lambda *arguments: _group_norm(*arguments[:5])[0])


@rule("native_group_norm")
def native_group_norm(x: Tensor, weight: Tensor, bias: Tensor, *rest: Any) -> list[Tensor]:
    *_, groups, epsilon = rest
    return _group_norm(x, groups, weight, bias, epsilon)


@rule("_native_batch_norm_legit_no_training")
def batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    _: float,
    epsilon: float,
) -> list[Tensor]:
    """One scale and one shift, which fold into a convolution before it."""
    x = x.widened()
    scale = _affine(1 / tb.sqrt(variance.astype(x.dtype) + epsilon), weight, None)
    shift = _affine(-mean.astype(x.dtype), scale, bias)
    unused = tb.full((0,), 0, x.dtype)
    return [_affine(x, *_by_channel(x, scale, shift)), unused, unused]


@rule("_native_batch_norm_legit.no_stats")
def batch_norm_by_batch(x: Tensor, weight: Tensor, bias: Tensor, *rest: Any) -> list[Tensor]:
    y, *moments = tb.standardize(x.widened(), [0, *range(2, x.rank)], rest[-1])
    return [_affine(y, *_by_channel(x, weight, bias)), *map(tb.flatten, moments)]


@rule("scaled_dot_product_attention")
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout_probability: float,
    is_causal: bool,
    *,
    scale: Operand | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    dropout(query, dropout_probability, training=True)
    if enable_gqa:
        key, value = tb.repeat_heads(key, query), tb.repeat_heads(value, query)
    wide = dtypes.widened(query.dtype)
    zero = tb.constant(0, wide)
    if mask is not None:
        mask = tb.where(mask, zero, -math.inf) if mask.dtype == dtypes.bool_ else mask.astype(wide)
    keep = tb.arange(query.shape[-2])[:, None] >= tb.arange(key.shape[-2]) if is_causal else None
    if keep is not None and not _takes_flash_kernel(query, key, value):
        hidden = tb.where(keep, zero, -math.inf)
        keep, mask = None, hidden if mask is None else mask + hidden
    if scale is None:
        depth = query.shape[-1]
        scale = max(depth, 1) ** -0.5 if isinstance(depth, int) else tb.rsqrt(cast(depth, wide))
    if not isinstance(scale, int | float):
        query, key, value, scale = scaled(query.widened(), scale), key.widened(), value.widened(), 1
    return tb.attention(query, key, value, mask, float(scale), zero_masked_rows=True, keep=keep)


def _takes_flash_kernel(query: Tensor, key: Tensor, value: Tensor) -> bool:
    """That kernel overwrites the scores of later keys. The other adds -inf, which keeps a NaN."""
    if not query.rank == key.rank == value.rank == 4:
        return False
    return all(x.shape[n] == query.shape[n] for x in (key, value) for n in (0, 1, 3))


@rule("_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(
    q: Tensor, k: Tensor, v: Tensor, *flags: Any, attn_mask: Tensor | None = None, **scale: Any
) -> list[Tensor | None]:
    return [attention(q, k, v, attn_mask, *flags, enable_gqa=True, **scale), None]


@rule("_scaled_dot_product_flash_attention")
def flash_attention_on_cuda(
    q: Tensor, k: Tensor, v: Tensor, dropped: float, is_causal: bool, _: bool, **scale: Any
) -> list[Tensor | None]:
    """Its causal mask lines up the last query with the last key, and not the first ones."""
    queries, keys, mask = q.shape[-2], k.shape[-2], None
    if is_causal and queries != keys:
        mask, is_causal = tb.arange(queries)[:, None] + (keys - queries) >= tb.arange(keys), False
    return [attention(q, k, v, mask, dropped, is_causal, enable_gqa=True, **scale), *[None] * 8]


@rule("_scaled_dot_product_efficient_attention")
def efficient_attention(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, _: bool, *flags: Any, **scale: Any
) -> list[Tensor | None]:
    return [attention(q, k, v, bias, *flags[:2], enable_gqa=True, **scale), *[None] * 3]


@rule("_scaled_dot_product_cudnn_attention")
def cudnn_attention(*operands: Any, **scale: Any) -> list[Tensor | None]:
    return [efficient_attention(*operands, **scale)[0], *[None] * 8]


@rule("_native_multi_head_attention")
def multi_head_attention(query: Tensor, key: Tensor, value: Tensor, *rest: Any) -> list[Any]:
    """What `nn.MultiheadAttention` becomes where PyTorch takes its fast path."""
    depth, heads, weight, bias, *projection, mask, wants_weights, averages, mask_type = rest
    parts = zip(
        (query, key, value), *(tb.split(x, [depth] * 3, 0) for x in (weight, bias)), strict=True
    )
    q, k, v = (tb.split_heads(linear(*part), heads) for part in parts)
    if mask is not None:
        mask = mask[:, None, None] if mask_type == _BY_KEY and mask.rank == 2 else mask
        mask = tb.where(mask.astype(dtypes.bool_), -math.inf, tb.constant(0, q.dtype))
    scale = (depth // heads) ** -0.5
    y = tb.merge_heads(tb.attention(q, k, v, mask, scale)).astype(query.dtype)
    weights = tb.softmax(_affine(tb.einsum("bhmd,bhnd->bhmn", q, k) * scale, None, mask), -1)
    weights = tb.mean(weights, 1) if averages else weights
    return [linear(y, *projection), weights if wants_weights else None]


@rule("_transformer_encoder_layer_fwd")
def encoder_layer(x: Tensor, *rest: Any) -> Tensor:
    """Likewise for `nn.TransformerEncoderLayer`."""
    of_attention, (uses_gelu, norm_first, epsilon), weights = rest[:6], rest[6:9], rest[9:17]
    mask, mask_type = rest[17:]

    def attend(x: Tensor) -> Tensor:
        y: Tensor = multi_head_attention(x, x, x, *of_attention, mask, False, False, mask_type)[0]
        return y

    def feed_forward(x: Tensor) -> Tensor:
        hidden = (tb.gelu if uses_gelu else tb.relu)(linear(x, *weights[4:6]))
        return linear(hidden.astype(x.dtype), *weights[6:])

    def norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return native_layer_norm(x, x.shape[-1:], weight, bias, epsilon)[0].astype(x.dtype)

    for block, affine in (attend, weights[:2]), (feed_forward, weights[2:4]):
        y = x + block(norm(x, *affine) if norm_first else x).astype(x.dtype)
        x = y if norm_first else norm(y, *affine)
    return x
