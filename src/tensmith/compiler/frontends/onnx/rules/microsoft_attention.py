"""The attention ops that ONNX Runtime's optimiser and model builders write."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor, dtypes, sizes
from tensmith.compiler.frontends.onnx.registry import MICROSOFT, fixed, option, rule
from tensmith.compiler.frontends.onnx.rules.attention import (
    attention_steps,
    key_distance,
    mask_bias,
    per_sequence,
    rotary_embedding,
    scaled,
)
from tensmith.compiler.frontends.onnx.rules.quantization import matmul_integer, per_column
from tensmith.compiler.ir import Index, expr
from tensmith.errors import CompileError

_LOWEST = -3.4028234663852886e38


def _refuse(**features: object) -> None:
    for name, value in features.items():
        if isinstance(value, Tensor) or value:
            raise CompileError(f"{name} is not supported")


def _visible_keys(mask: Tensor, batch: Index, keys: Index) -> Tensor:
    """A mask holds truth values, or else each sequence's end and perhaps then its start."""
    if mask.rank in (2, 3):
        return (mask[:, None, None] if mask.rank == 2 else mask[:, None]) > 0
    if mask.rank != 1:
        raise CompileError(f"a mask such as {mask} is not supported")
    if mask.size == 2 * batch:
        ends, starts = map(per_sequence, tb.split(mask, [batch, batch], 0))
        return (tb.arange(keys) < ends) & (tb.arange(keys) >= starts)
    sizes.same_size(mask.size, batch, "the batch and the number of mask lengths")
    return tb.arange(keys) < per_sequence(mask)


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    *,
    unidirectional: int = 0,
    scale: float | None = None,
    mask_filter_value: float = -10000.0,
) -> Tensor:
    batch, queries, keys = q.shape[0], q.shape[2], k.shape[2]
    real = dtypes.widened(q.dtype)
    visible = [] if mask is None else [_visible_keys(mask, batch, keys)]
    causal = [key_distance(queries, keys, keys - queries) >= 0] if unidirectional else []
    bias = mask_bias([bias, mask_bias([], visible, real, mask_filter_value)], causal, real, _LOWEST)
    q, factor = scaled(q, scale)
    return tb.merge_heads(tb.attention(q, k, v, bias, factor))


def _attend_packed(
    packed: Tensor,
    mask: Tensor | None,
    past: Tensor | None,
    bias: Tensor | None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
    **rest: Any,
) -> tuple[Tensor, ...]:
    _refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    widths: Sequence[Index] = qkv_hidden_sizes or [packed.shape[2] // 3] * 3
    q, k, v = (tb.split_heads(x, num_heads) for x in tb.split(packed, widths, 2))
    if past is not None:
        k, v = tb.concatenate([past[0], k], 2), tb.concatenate([past[1], v], 2)
    y = _attend(q, k, v, mask, bias, **rest)
    return (y, tb.stack([k, v])) if widths[1] == widths[2] else (y,)


@rule("Attention", domain=MICROSOFT)
def attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    **rest: Any,
) -> tuple[Tensor, ...]:
    packed = x @ weights if bias is None else x @ weights + bias
    return _attend_packed(packed, mask, past, attention_bias, **rest)


@rule("QAttention", domain=MICROSOFT)
def quantized_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    **rest: Any,
) -> tuple[Tensor, ...]:
    product = matmul_integer(x, weights, x_zero, weight_zero).astype(dtypes.float32)
    scale = (per_column(x_scale) * per_column(weight_scale)).widened()
    return _attend_packed((product * scale).astype(bias.dtype) + bias, mask, past, None, **rest)


@rule("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    q: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *,
    num_heads: int,
    **rest: Any,
) -> tuple[Tensor, Tensor, Tensor]:
    if k is None:
        q, k, v = (tb.flatten(q[:, :, :, n], 2) for n in range(3))
    elif v is None:
        k, v = (tb.flatten(k[:, :, :, n], 2) for n in range(2))
    assert v is not None
    if bias is not None:
        width = q.shape[2]
        q += bias[:width]
        if k.rank == 3:  # keys that are already split into heads have had their bias
            k, v = k + bias[width : 2 * width], v + bias[2 * width :]
    q, k, v = (tb.split_heads(x, num_heads) if x.rank == 3 else x for x in (q, k, v))
    if past_key is not None and past_value is not None:
        k, v = tb.concatenate([past_key, k], 2), tb.concatenate([past_value, v], 2)
    return _attend(q, k, v, mask, attention_bias, **rest), k, v


@rule("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    q: Tensor,
    k: Tensor | None,
    v: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_positions: Tensor,
    total_length: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    positions: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float | None = None,
    softcap: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
    qk_output: int = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    _refuse(smooth_softmax=smooth_softmax > 0, qk_output=qk_output)
    if k is None or v is None:
        heads = tb.split_heads(q, num_heads + 2 * kv_num_heads)
        q, k, v = tb.split(heads, [num_heads, kv_num_heads, kv_num_heads], 1)
    else:
        q, k, v = tb.split_heads(q, num_heads), *(tb.split_heads(x, kv_num_heads) for x in (k, v))
    queries, total = q.shape[2], sizes.as_size(total_length.integer(), "total_sequence_length")
    lengths = per_sequence(last_positions) + 1
    past = tb.maximum(lengths - queries, 0)  # a first prompt may be padded on the right
    if do_rotary and cos is not None and sin is not None:
        if positions is None:
            positions = past[:, 0, 0] + tb.arange(queries)
        angles = [tb.take(table, positions, 0)[:, None] for table in (cos, sin)]
        q, k = (tb.rotate(x, angles[0], angles[1], bool(rotary_interleaved)) for x in (q, k))
    k, v = _appended(past_key, k, past, total), _appended(past_value, v, past, total)

    keys = k.shape[2]
    allowed = [tb.arange(keys) < lengths]
    if causal:
        allowed.append(key_distance(queries, keys, past) >= 0)
    if local_window_size >= 0:
        allowed.append(key_distance(queries, keys, past) < local_window_size)
    bias = None if bias is None else tb.pad(bias, [(0, keys - bias.shape[-1])])
    bias = mask_bias([bias], allowed, dtypes.widened(q.dtype))
    q, factor = scaled(q, scale)
    all_keys, all_values = tb.repeat_heads(k, q), tb.repeat_heads(v, q)
    if softcap > 0:
        weights = attention_steps(q, all_keys, bias, factor, softcap)[-1]
        y = (weights @ all_values.widened()).astype(q.dtype)
    else:
        y = tb.attention(q, all_keys, all_values, bias, factor, local_window_size >= 0)
    return tb.merge_heads(y), k, v


def _appended(cache: Tensor | None, new: Tensor, starts: Tensor, total: Index) -> Tensor:
    """The cache, at least `total` long, with each sequence's new rows from its own start on."""
    if cache is None:
        return new
    grown = tb.pad(cache, [(0, expr.maximum(total - cache.shape[2], 0)), (0, 0)])

    def target(i: Any) -> tuple[Any, ...]:
        return tb.replaced(i, 2, starts.at(i[0], 0, 0, 0) + tb.scalar(i[2], dtypes.int64))

    return tb.scatter(grown, new, target, independent=range(4))


@rule("RotaryEmbedding", domain=MICROSOFT)
def microsoft_rotary_embedding(
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    is_packed_batching: int = 0,
) -> Tensor:
    _refuse(is_packed_batching=is_packed_batching)
    option("scale", scale, {1.0: None})
    if positions.rank < 2:  # only the first position is given
        positions = positions.reshape((1, 1)) + tb.arange(x.shape[-2])
    if not num_heads and x.rank == 3:
        [num_heads] = fixed(tb.from_known(x.shape[2] // (2 * cos.shape[1])), "the number of heads")
    turn = {"interleaved": interleaved, "rotary_embedding_dim": rotary_embedding_dim}
    return rotary_embedding(x, cos, sin, positions, num_heads=num_heads, **turn)
