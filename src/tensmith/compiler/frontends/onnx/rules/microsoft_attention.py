"""The attention ops that ONNX Runtime's optimiser and model builders write."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

from tensmith.compiler.dialects import tsm
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor, dtypes, sizes
from tensmith.compiler.frontends.onnx.registry import MICROSOFT, Node, fixed, option, rule
from tensmith.compiler.frontends.onnx.rules.attention import (
    all_of,
    angles_at,
    filled_slots,
    hiding,
    key_distance,
    per_sequence,
    plus,
    rotary_embedding,
    scaled,
    score_steps,
)
from tensmith.compiler.frontends.onnx.rules.quantization import matmul_integer, per_column
from tensmith.compiler.frontends.refusals import Unsupported
from tensmith.compiler.ir import Index, expr
from tensmith.errors import CompileError

_LOWEST = -3.4028234663852886e38


def _refuse(**features: object) -> None:
    for name, value in features.items():
        if isinstance(value, Tensor) or value:
            raise Unsupported(f"{name} is not supported")


def _visible_keys(mask: Tensor, batch: Index, keys: Index) -> Tensor:
    """A mask holds truth values, or else each sequence's end and perhaps then its start."""
    if mask.rank in (2, 3):
        return (mask[:, None, None] if mask.rank == 2 else mask[:, None]) > 0
    if mask.rank != 1:
        raise Unsupported(f"a mask such as {mask} is not supported")
    if mask.size == 2 * batch:
        ends, starts = map(per_sequence, tb.split(mask, [batch, batch], 0))
        return (tb.arange(keys) < ends) & (tb.arange(keys) >= starts)
    if mask.size == 3 * batch + 2:  # the rest are offsets, for kernels that pack the batch
        mask = tb.narrow(mask, 0, 0, batch)
    sizes.same_size(mask.size, batch, "the batch and the number of mask lengths")
    return tb.arange(keys) < per_sequence(mask)


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    past: Index,
    *,
    unidirectional: int = 0,
    scale: float | None = None,
    mask_filter_value: float = -10000.0,
) -> Tensor:
    batch, queries, keys = q.shape[0], q.shape[2], k.shape[2]
    real = dtypes.widened(q.dtype)
    visible = None if mask is None else _visible_keys(mask, batch, keys)
    added = hiding(None, visible, real, mask_filter_value)
    if unidirectional:
        # Queries line up with the first new keys, and the last one sees all, however many they are.
        is_last = tb.equal(tb.arange(queries)[:, None], tb.from_known(queries - 1))
        added = hiding(added, is_last | (key_distance(queries, keys, past) >= 0), real, _LOWEST)
    q, factor = scaled(q, scale)
    return tb.merge_heads(tb.attention(q, k, v, plus(bias, added), factor))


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
    if mask is not None and mask.shape[1:] == (1,):  # one value for all keys hides none of them
        mask = None
    widths: Sequence[Index] = qkv_hidden_sizes or [packed.shape[2] // 3] * 3
    q, k, v = (tb.split_heads(x, num_heads) for x in tb.split(packed, widths, 2))
    if past is not None:
        k, v = tb.concatenate([past[0], k], 2), tb.concatenate([past[1], v], 2)
    y = _attend(q, k, v, mask, bias, 0 if past is None else past.shape[3], **rest)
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
    past: Index = 0
    if past_key is not None and past_value is not None:
        k, v = tb.concatenate([past_key, k], 2), tb.concatenate([past_value, v], 2)
        past = past_key.shape[2]
    return _attend(q, k, v, mask, attention_bias, past, **rest), k, v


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
    sinks: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    q_norm_weight: Tensor | None = None,
    k_norm_weight: Tensor | None = None,
    query_lengths: Tensor | None = None,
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
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    qk_norm_epsilon: float = 1e-6,  # which only goes with the weights
    node: Node,
) -> tuple[Tensor, ...]:
    _refuse(k_scale=k_scale, v_scale=v_scale, kv_cache_bit_width=kv_cache_bit_width)
    _refuse(k_quant_type=k_quant_type != "NONE", v_quant_type=v_quant_type != "NONE")
    _refuse(q_norm_weight=q_norm_weight, k_norm_weight=k_norm_weight)
    _refuse(sliding_window_cache=sliding_window_cache)
    if k is None or v is None:
        heads = tb.split_heads(q, num_heads + 2 * kv_num_heads)
        q, k, v = tb.split(heads, [num_heads, kv_num_heads, kv_num_heads], 1)
    else:
        q, k, v = tb.split_heads(q, num_heads), *(tb.split_heads(x, kv_num_heads) for x in (k, v))
    queries, total = q.shape[2], sizes.as_size(total_length.integer(), "total_sequence_length")
    lengths = per_sequence(last_positions) + 1
    if query_lengths is None:
        past = tb.maximum(lengths - queries, 0)  # a first prompt may be padded on the right
    else:
        past = lengths - per_sequence(query_lengths)
    if do_rotary:
        if cos is None or sin is None:
            raise CompileError("do_rotary is set, but cos_cache or sin_cache is missing")
        if positions is None:
            positions = past[:, 0, 0] + tb.arange(queries)
            if query_lengths is not None:  # the padding may lie past the end of the tables
                positions = tb.minimum(positions, lengths[:, 0, 0] - 1)
        else:
            positions = _given_positions(positions, q, total if query_lengths is None else 0)
        turn = [angles_at(table, positions)[:, None] for table in (cos, sin)]
        q, k = (
            x if x.shape[2] == 0 else tb.rotate(x, turn[0], turn[1], bool(rotary_interleaved))
            for x in (q, k)
        )
    k, v = _appended(past_key, k, past, total), _appended(past_value, v, past, total)

    keys, allowed = k.shape[2], []
    if causal and queries != 1:
        allowed.append(key_distance(queries, keys, past) >= 0)
    if local_window_size >= 0:
        allowed.append(key_distance(queries, keys, past) < local_window_size)
    bias = None if bias is None else tb.pad(bias, [(0, keys - bias.shape[-1])])
    q, factor = scaled(q, scale)
    all_keys, all_values = tb.repeat_heads(k, q), tb.repeat_heads(v, q)
    if sinks is None and smooth_softmax == 1:
        sinks = tb.constant(0, q.dtype)
    if softcap <= 0 and sinks is None and not node.wants(3):
        keep, by_head, may_hide_all = all_of(allowed), lengths[:, :, 0, 0], local_window_size >= 0
        y = tb.attention(
            q, all_keys, all_values, bias, factor, may_hide_all, keep=keep, lengths=by_head
        )
        return tb.merge_heads(y), k, v

    seen = reduce(tb.bitwise_and, allowed, tb.arange(keys) < lengths)
    scores = score_steps(q, all_keys, bias, factor, softcap)[-1]
    weights = tb.where(seen, _softmax_beside(sinks, tb.where(seen, scores, -math.inf)), 0)
    y = tb.merge_heads((weights @ filled_slots(all_values, lengths).widened()).astype(q.dtype))
    if not node.wants(3):
        return y, k, v
    shown = option("qk_output", qk_output, {1: tb.where(seen, scores, 0), 2: weights})
    return y, k, v, tb.narrow(shown, -1, 0, total).astype(q.dtype)


def _given_positions(positions: Tensor, q: Tensor, total: Index) -> Tensor:
    """A first prompt, which is as long as the `total`, counts on from the very first position."""
    batch, _, queries, _ = q.shape
    flat = tb.flatten(positions)
    each = tb.narrow(flat, 0, 0, batch * queries).reshape((batch, queries))
    is_first = tb.equal(tb.from_known(queries), tb.from_known(total))
    return tb.where(is_first, flat[:1] + tb.arange(queries), each)


def _softmax_beside(sinks: Tensor | None, scores: Tensor) -> Tensor:
    """Each head's sink is one more score, which takes its share and has no value."""
    if sinks is None:
        return tb.softmax(scores, -1)
    sinks = sinks.widened().reshape((sinks.size, 1, 1))
    highest = tb.maximum(tb.max(scores, -1, keepdims=True), sinks)
    powers = tb.exp(scores - highest)
    return powers / (tb.sum(powers, -1, keepdims=True) + tb.exp(sinks - highest))


def _appended(cache: Tensor | None, new: Tensor, starts: Tensor, total: Index) -> Tensor:
    """The cache, at least `total` long, with each sequence's new rows from its own start on."""
    if cache is None:
        return new
    grown = tb.pad(cache, [(0, expr.maximum(total - cache.shape[2], 0)), (0, 0)])

    def target(i: Any) -> tuple[Any, ...]:
        return tb.replaced(i, 2, starts.at(i[0], 0, 0, 0) + tb.scalar(i[2], dtypes.int64))

    result = tb.scatter(grown, new, target, independent=range(4))
    if isinstance(scatter := result.value.op, tsm.ProcedureOp):
        scatter.last_rows = 2
    return result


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
    if rotary_embedding_dim:  # ONNX Runtime takes the tables' rows to be just as wide as is needed
        shape = cos.shape[0], rotary_embedding_dim // 2
        cos, sin = (
            tb.narrow(tb.flatten(table), 0, 0, expr.product(shape)).reshape(shape)
            for table in (cos, sin)
        )
    turn = {"interleaved": interleaved, "rotary_embedding_dim": rotary_embedding_dim}
    return rotary_embedding(x, cos, sin, positions, num_heads=num_heads, **turn)
