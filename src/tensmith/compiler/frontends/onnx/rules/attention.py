"""The standard's attention and rotary embedding."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import reduce

from onnx import TensorProto

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Operand, Tensor, dtypes, sizes, tanh, where
from tensmith.compiler.frontends.builder.dtypes import DType
from tensmith.compiler.frontends.onnx.registry import Node, numpy_dtype, rule
from tensmith.compiler.ir import Index


def mask_bias(
    biases: Iterable[Tensor | None], allowed: list[Tensor], dtype: DType, masked: float = -math.inf
) -> Tensor | None:
    """What is added to the scores: the biases, or `masked` where one of the conditions fails."""
    terms = [bias.astype(dtype) for bias in biases if bias is not None]
    if allowed:
        terms.append(where(reduce(tb.bitwise_and, allowed), tb.constant(0, dtype), masked))
    return reduce(tb.add, terms) if terms else None


def key_distance(queries: Index, keys: Index, past: Operand) -> Tensor:
    """How far each key lies before each query, when the first query has `past` before it."""
    return tb.arange(queries)[:, None] + past - tb.arange(keys)


def per_sequence(numbers: Tensor) -> Tensor:
    """Shapes one number for each sequence of the batch so that it broadcasts to the scores."""
    return numbers.astype(dtypes.int64).reshape((numbers.size, 1, 1, 1))


def scaled(query: Tensor, scale: float | None) -> tuple[Tensor, float]:
    """The query and the scale, whose default is one over the root of the depth."""
    depth = query.shape[-1]
    if scale:
        return query, scale
    if isinstance(depth, int):
        return query, 1 / math.sqrt(depth)
    return query / tb.sqrt(tb.from_known(depth, query.dtype)), 1.0


def attention_steps(
    q: Tensor,
    k: Tensor,
    bias: Tensor | None,
    scale: float,
    softcap: float,
    dtype: DType | None = None,
) -> list[Tensor]:
    """The scores as they are, capped and masked, and then the weights."""
    scores = tb.einsum("...md,...nd->...mn", q.widened(), k.widened()) * scale
    capped = softcap * tanh(scores / softcap) if softcap > 0 else scores
    masked = capped if bias is None else capped + bias.astype(capped.dtype)
    weights = tb.softmax(masked.astype(dtype or masked.dtype), -1).astype(masked.dtype)
    weights = where(tb.equal(tb.max(masked, -1, keepdims=True), -math.inf), 0, weights)
    return [scores, capped, masked, weights]


@rule("Attention")
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    key_lengths: Tensor | None = None,
    *,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    is_causal: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    softcap: float = 0.0,
    softmax_precision: int = 0,
    qk_matmul_output_mode: int = 0,
    node: Node,
) -> tuple[Tensor, ...]:
    merged = q.rank == 3
    if merged:
        q, k, v = tb.split_heads(q, q_num_heads), *(tb.split_heads(x, kv_num_heads) for x in (k, v))
    past: Operand = 0
    if past_key is not None and past_value is not None:
        k, v = tb.concatenate([past_key, k], 2), tb.concatenate([past_value, v], 2)
        past = past_key.shape[2]
    may_mask_all = mask is not None or key_lengths is not None or left_window_size >= 0
    queries, keys, allowed = q.shape[2], k.shape[2], []
    if key_lengths is not None:
        past = per_sequence(key_lengths) - queries
        allowed.append(tb.arange(keys) < per_sequence(key_lengths))
    if mask is not None and (mask.shape[-1] != 1 or node.opset >= 24):
        mask = _hiding_further_keys(mask, keys)
    if mask is not None and mask.dtype == dtypes.bool_:
        allowed, mask = [*allowed, mask], None
    if (ahead := 0 if is_causal else right_window_size) >= 0:
        allowed.append(key_distance(queries, keys, past) >= -ahead)
    if left_window_size >= 0:
        allowed.append(key_distance(queries, keys, past) <= left_window_size)
    bias = mask_bias([mask], allowed, dtypes.widened(q.dtype))

    q, factor = scaled(q, scale)
    all_keys, all_values = tb.repeat_heads(k, q), tb.repeat_heads(v, q)
    precision = numpy_dtype(softmax_precision) if softmax_precision else None
    extra = []
    if softcap > 0 or node.wants(3) or softmax_precision == TensorProto.DOUBLE:
        steps = attention_steps(q, all_keys, bias, factor, softcap, precision)
        y = (steps[-1] @ all_values.astype(steps[-1].dtype)).astype(q.dtype)
        extra.append(steps[qk_matmul_output_mode].astype(q.dtype))
    else:
        y = tb.attention(q, all_keys, all_values.astype(q.dtype), bias, factor, may_mask_all)
    return tb.merge_heads(y) if merged else y, k, v, *extra


def _hiding_further_keys(mask: Tensor, keys: Index) -> Tensor:
    missing = sizes.as_size(keys - mask.shape[-1], "the number of keys beyond the mask")
    return tb.pad(mask, [(0, missing)], 0 if mask.dtype == dtypes.bool_ else -math.inf)


@rule("RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = tb.unflatten(x, 2, (num_heads, -1)) if x.rank == 3 else x
    half = (rotary_embedding_dim or heads.shape[3]) // 2
    cos, sin = (c if positions is None else tb.take(c, positions, 0) for c in (cos, sin))
    cos, sin = (tb.expand_dims(c[..., :half], 2 if x.rank == 3 else 1) for c in (cos, sin))
    return tb.regroup(tb.rotate(heads, cos, sin, bool(interleaved)), x.shape)
