"""The standard's attention and rotary embedding."""

import math
from collections.abc import Sequence
from functools import reduce

import ml_dtypes
from onnx import TensorProto

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Operand, Tensor, dtypes, sizes, tanh, where
from tensmith.compiler.frontends.builder.dtypes import DType
from tensmith.compiler.frontends.onnx.registry import Node, numpy_dtype, rule
from tensmith.compiler.ir import Index


def all_of(conditions: Sequence[Tensor]) -> Tensor | None:
    return reduce(tb.bitwise_and, conditions) if conditions else None


def hiding(bias: Tensor | None, allowed: Tensor | None, dtype: DType, fill: float) -> Tensor | None:
    """What is added to the scores: the bias where a key is allowed, and else `fill`."""
    if allowed is None:
        return bias
    return where(allowed, tb.constant(0, dtype) if bias is None else bias.astype(dtype), fill)


def plus(bias: Tensor | None, other: Tensor | None) -> Tensor | None:
    if bias is None or other is None:
        return other if bias is None else bias
    return bias.astype(other.dtype) + other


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


def score_steps(
    q: Tensor, k: Tensor, bias: Tensor | None, scale: float, softcap: float
) -> list[Tensor]:
    """The scores as they are, capped, and with their bias."""
    scores = tb.einsum("...md,...nd->...mn", q.widened(), k.widened()) * scale
    capped = softcap * tanh(scores / softcap) if softcap > 0 else scores
    return [scores, capped, capped if bias is None else capped + bias.astype(capped.dtype)]


def filled_slots(cache: Tensor, lengths: Tensor | None) -> Tensor:
    """The cache with zeros past each sequence's length, since a weight of 0 would keep a NaN."""
    if lengths is None:
        return cache
    return where(tb.arange(cache.shape[2])[:, None] < lengths, cache, 0)


def angles_at(table: Tensor, positions: Tensor) -> Tensor:
    """Rows of a table of sines or cosines. A negative position is out of range, as any other."""
    beyond = tb.from_known(table.shape[0], positions.dtype)
    return tb.take(table, where(positions < 0, beyond, positions), 0)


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
    lengths = None if key_lengths is None else per_sequence(key_lengths)
    if lengths is not None:
        past = lengths - queries
    if mask is not None and (mask.shape[-1] != 1 or node.opset >= 24):
        mask = _hiding_further_keys(mask, keys)
    if mask is not None and mask.dtype == dtypes.bool_:
        allowed, mask = [mask], None
    if (ahead := 0 if is_causal else right_window_size) >= 0:
        is_near = key_distance(queries, keys, past) >= -ahead
        if past_key is not None and node.opset < 25:  # ONNX Runtime lets a lone query see all keys
            is_lone = tb.equal(tb.from_known(queries), 1)
            is_near |= is_lone & (tb.from_known(past_key.shape[2]) > 0)
        allowed.append(is_near)
    if left_window_size >= 0:
        allowed.append(key_distance(queries, keys, past) <= left_window_size)
    if lengths is not None:
        allowed.append(tb.arange(keys) < lengths)
    real = dtypes.widened(q.dtype)
    if node.opset >= 25:
        bias, hidden = plus(mask, hiding(None, all_of(allowed), real, -math.inf)), -math.inf
    else:  # ONNX Runtime's kernel overwrites the mask, and takes the lowest number for -inf
        bias = hiding(mask, all_of(allowed), real, -math.inf)
        hidden = float(ml_dtypes.finfo(q.dtype).min)  # type: ignore[no-untyped-call]
    is_seeing = None
    if bias is not None and may_mask_all:
        is_seeing = ~(tb.max(bias, -1, keepdims=True) <= hidden)

    q, factor = scaled(q, scale)
    all_keys, all_values = tb.repeat_heads(k, q), tb.repeat_heads(v, q)
    extra = []
    if softcap > 0 or node.wants(3) or softmax_precision == TensorProto.DOUBLE:
        *steps, masked = score_steps(q, all_keys, bias, factor, softcap)
        masked = masked if lengths is None else where(allowed[-1], masked, -math.inf)
        precision = numpy_dtype(softmax_precision) if softmax_precision else masked.dtype
        weights = tb.softmax(masked.astype(precision), -1).astype(masked.dtype)
        weights = weights if is_seeing is None else where(is_seeing, weights, 0)
        y = (weights @ filled_slots(all_values, lengths).astype(weights.dtype)).astype(q.dtype)
        extra.append([*steps, masked, weights][qk_matmul_output_mode].astype(q.dtype))
    else:
        y = _attend(q, all_keys, all_values.astype(q.dtype), bias, factor, is_seeing, lengths)
    return tb.merge_heads(y) if merged else y, k, v, *extra


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    scale: float,
    is_seeing: Tensor | None,
    lengths: Tensor | None,
) -> Tensor:
    """A query that sees no key gets zero times the mean of the values, whatever its scores are."""
    if is_seeing is None or bias is None:
        return tb.attention(q, k, v, bias, scale)
    bias, by_head = where(is_seeing, bias, 0), None if lengths is None else lengths[:, :, 0, 0]
    y = tb.attention(q, k, v, bias, scale, keep=is_seeing, fill=0, lengths=by_head)
    return y * is_seeing.astype(y.dtype)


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
    cos, sin = (c if positions is None else angles_at(c, positions) for c in (cos, sin))
    cos, sin = (tb.expand_dims(c[..., :half], 2 if x.rank == 3 else 1) for c in (cos, sin))
    return tb.regroup(tb.rotate(heads, cos, sin, bool(interleaved)), x.shape)
