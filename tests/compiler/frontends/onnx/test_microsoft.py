"""ONNX Runtime's own ops, against ONNX Runtime."""

import numpy as np
import pytest
from support.onnx_models import (
    Fixed,
    assert_like_onnxruntime,
    codes,
    compiled,
    imported,
    normal,
    one_node,
)

import tensmith

X, SKIP = normal(2, 5, 32), normal(2, 5, 32, seed=1)
GAMMA, BETA = Fixed(normal(32)), Fixed(normal(32, seed=1))
MASK = np.int32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
QKV = Fixed(normal(32, 96) / 6), Fixed(normal(96))
COS, SIN = Fixed(np.cos(normal(12, 8))), Fixed(np.sin(normal(12, 8)))
HEADS = {"num_heads": 2}
U8, SCALE, ZERO = codes(np.uint8, 2, 4, 6, 6), Fixed(0.031, np.float32), Fixed(120, np.uint8)
WEIGHT = (
    Fixed(codes(np.int8, 32, 6) // 2),
    Fixed(abs(normal(6)) / 99),
    Fixed(codes(np.int8, 6) // 9),
)


def check(op, *operands, tolerance=2e-5, **attributes):
    model = one_node(f"com.microsoft.{op}", *operands, **attributes)
    assert_like_onnxruntime(*model, tolerance=tolerance)


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("Gelu", [X], {}),
        ("BiasGelu", [X, BETA], {}),
        ("FastGelu", [X, BETA], {}),
        ("QuickGelu", [X], {}),
        (
            "SkipLayerNormalization",
            [X, SKIP, GAMMA, BETA, GAMMA],
            {"outputs": ["y", "", "", "sum"]},
        ),
        ("SkipSimplifiedLayerNormalization", [X, SKIP, GAMMA], {"outputs": ["y", "", "", "sum"]}),
        ("FusedMatMul", [X, SKIP], {"transB": 1, "alpha": 0.5}),
        ("FusedMatMul", [normal(4, 2, 3), normal(2, 4, 5)], {"transA": 1, "transBatchA": 1}),
        (
            "FusedGemm",
            [X[0], SKIP[0]],
            {"transB": 1, "activation": "LeakyRelu", "activation_alpha": 0.2},
        ),
        (
            "FusedConv",
            [normal(1, 2, 5, 5), normal(3, 2, 2, 2)],
            {"activation": "Clip", "activation_params": [0.0, 1.0]},
        ),
        ("Attention", [X, *QKV, MASK], HEADS),
        ("Attention", [X, *QKV, np.int32([5, 3])], HEADS),
        (
            "Attention",
            [X, *QKV, None, None, normal(1, 2, 5, 5)],
            HEADS | {"qkv_hidden_sizes": [24, 24, 48]},
        ),
        (
            "Attention",
            [X, *QKV, None, normal(2, 2, 2, 3, 16)],
            HEADS | {"unidirectional": 1, "outputs": 2},
        ),
        ("MultiHeadAttention", [X, SKIP, X, QKV[1], MASK], HEADS | {"unidirectional": 1}),
        (
            "MultiHeadAttention",
            [X, SKIP, X, *[None] * 3, *normal(2, 2, 2, 3, 16)],
            HEADS | {"outputs": 3},
        ),
        ("MultiHeadAttention", [X[:, :3], SKIP, X], HEADS | {"unidirectional": 1}),
        ("MultiHeadAttention", [X[:, :1], SKIP, X], HEADS | {"unidirectional": 1}),
        ("MultiHeadAttention", [X, SKIP[:, :2], X[:, :2]], HEADS | {"unidirectional": 1}),
        ("MultiHeadAttention", [X, SKIP, X, None, np.int32([4, 2, 0, 5, 10, 0, 5, 10])], HEADS),
        ("Attention", [X, *QKV, np.int32([[0]])], HEADS | {"unidirectional": 1}),
        ("RotaryEmbedding", [X, np.int64([3]), COS, SIN], {}),
        ("RotaryEmbedding", [X, np.int64([3]), COS, SIN], HEADS | {"rotary_embedding_dim": 8}),
        (
            "RotaryEmbedding",
            [normal(2, 3, 5, 16), np.int64(MASK * 7), COS, SIN],
            {"interleaved": 1},
        ),
        ("DynamicQuantizeMatMul", [X, *WEIGHT, normal(6)], {}),
        (
            "MatMulIntegerToFloat",
            [codes(np.uint8, 5, 32), WEIGHT[0], SCALE, WEIGHT[1], ZERO, WEIGHT[2]],
            {},
        ),
        ("QGemm", [codes(np.uint8, 5, 32), SCALE, ZERO, *WEIGHT, np.arange(6, dtype=np.int32)], {}),
        (
            "QAttention",
            [
                codes(np.uint8, 2, 5, 32),
                Fixed(codes(np.int8, 32, 96) // 2),
                QKV[1],
                SCALE,
                Fixed(0.002, np.float32),
                MASK,
                ZERO,
            ],
            HEADS,
        ),
    ],
)
def test_matches(op, operands, attributes):
    check(op, *operands, **attributes)


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("QLinearAdd", [U8, SCALE, ZERO, U8[::-1], SCALE, ZERO, Fixed(0.07, np.float32), ZERO], {}),
        ("QLinearMul", [U8, SCALE, ZERO, U8[::-1], SCALE, ZERO, Fixed(0.07, np.float32), ZERO], {}),
        ("QLinearSigmoid", [U8, SCALE, ZERO, Fixed(0.004, np.float32), Fixed(0, np.uint8)], {}),
        ("QLinearLeakyRelu", [U8, SCALE, ZERO, SCALE, ZERO], {"alpha": 0.13}),
        ("QLinearGlobalAveragePool", [U8, SCALE, ZERO, SCALE, ZERO], {"channels_last": 1}),
        ("QLinearAveragePool", [U8, SCALE, ZERO, SCALE, ZERO], {"kernel_shape": [3, 3]}),
        (
            "QLinearConcat",
            [SCALE, ZERO, U8, SCALE, ZERO, U8, Fixed(0.02, np.float32), ZERO],
            {"axis": 1},
        ),
    ],
)
def test_quantised_results_match(op, operands, attributes):
    check(op, *operands, **attributes)


def test_embedding_layer():
    ids, segments = np.int32(MASK * [3, 1, 4, 1, 5]), 1 - MASK
    tables = (Fixed(normal(rows, 32)) for rows in (9, 7, 2))
    check("EmbedLayerNormalization", ids, segments, *tables, GAMMA, BETA, MASK, outputs=2)


@pytest.mark.parametrize(("queries", "past"), [(4, 0), (1, 6), (3, 4)])
@pytest.mark.parametrize(
    "attributes", [{}, {"do_rotary": 1, "local_window_size": 3}, {"softcap": 2.0}]
)
def test_group_query_attention(queries, past, attributes):
    q, (k, v), total = normal(1, queries, 64), normal(2, 1, queries, 32), queries + past
    operands = q, k, v, *normal(2, 1, 2, past, 16), np.int32([total - 1]), np.array(total, np.int32)
    angles = (COS, SIN) if "do_rotary" in attributes else ()
    check(
        "GroupQueryAttention",
        *operands,
        *angles,
        num_heads=4,
        kv_num_heads=2,
        outputs=3,
        **attributes,
    )


def grouped(queries, lengths, *optional, capacity=9, outputs=("y", "k", "v"), **attributes):
    """A step on a cache whose unused slots hold NaN. Only `y` and the scores are returned."""
    batch, cache = len(lengths), normal(2, len(lengths), 2, capacity, 16)
    for n, length in enumerate(lengths):
        cache[:, n, :, length:] = np.nan
    new = normal(batch, queries, 64), *normal(2, batch, queries, 32)
    operands = *new, *cache, np.int32(lengths) - 1, np.array(max(lengths), np.int32), *optional
    heads = {"num_heads": 4, "kv_num_heads": 2, "outputs": outputs}
    model, *arrays = one_node("com.microsoft.GroupQueryAttention", *operands, **heads, **attributes)
    del model.graph.output[1:3]
    return model, *arrays


@pytest.mark.parametrize(
    ("queries", "lengths", "optional", "attributes"),
    [
        (1, [3, 7], [], {"softcap": 2.0}),
        (3, [3, 2], [COS, SIN, np.int64([[7, 2, 9], [1, 5, 3]])], {"do_rotary": 1}),
        (3, [5], [COS, SIN, np.int64([[7, 2, 9]])], {"do_rotary": 1}),
        (3, [5], [], {"smooth_softmax": 1}),
        (3, [5], [None, None, None, normal(1, 4, 3, 5), normal(4)], {"local_window_size": 2}),
        (3, [5], [], {"qk_output": 1, "outputs": 4, "local_window_size": 2}),
        (3, [5], [], {"qk_output": 2, "outputs": 4}),
        (2, [5, 4], [COS, SIN, *[None] * 7, np.int32([2, 2])], {"do_rotary": 1}),
    ],
)
def test_options_of_group_query_attention(queries, lengths, optional, attributes):
    assert_like_onnxruntime(*grouped(queries, lengths, *optional, **attributes))


def test_unused_slots_do_not_reach_the_result():
    assert_like_onnxruntime(*grouped(1, [3, 7]), run=compiled)


def test_a_key_outside_the_window_is_not_seen_but_its_value_is():
    model, q, k, v, past_keys, past_values, *rest = grouped(1, [7], local_window_size=2)
    past_keys[0, 0, 1] = past_values[0, 1, 1, 3] = np.nan
    assert_like_onnxruntime(model, q, k, v, past_keys, past_values, *rest)


@pytest.mark.parametrize(
    ("optional", "attributes", "name"),
    [
        ([], {"sliding_window_cache": 1}, "sliding_window_cache"),
        ([], {"k_quant_type": "PER_TENSOR"}, "k_quant_type"),
        ([*[None] * 7, normal(16), normal(16)], {}, "q_norm_weight"),
        ([], {"do_rotary": 1}, "cos_cache"),
    ],
)
def test_what_is_not_honoured_is_refused(optional, attributes, name):
    with pytest.raises(tensmith.CompileError, match=name):
        imported(grouped(1, [3], *optional, **attributes)[0])


def test_a_negative_position_fails_the_run():
    operands = X, np.int64(MASK - 1), COS, SIN
    with pytest.raises(tensmith.RunError, match="layer"):
        compiled(*one_node("com.microsoft.RotaryEmbedding", *operands))


@pytest.mark.parametrize("op", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_a_skip_may_take_halves_past_their_range(op):
    large = np.float16(np.clip(X * 30_000, -60_000, 60_000))
    check(op, large, large, np.float16(GAMMA.array), tolerance=2e-3)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_packed_weights(bits, has_zeros):
    packed, scales = codes(np.uint8, 6, 3, 2 * bits), abs(normal(6, 3)) / 2**bits
    zeros = Fixed(codes(np.uint8, 6, -(-3 * bits // 8))) if has_zeros else None
    layout = {"bits": bits, "block_size": 16}
    check("MatMulNBits", normal(2, 5, 40), Fixed(packed), Fixed(scales), zeros, K=40, N=6, **layout)
    table = Fixed(packed.reshape(6, -1))
    check("GatherBlockQuantized", table, np.int64([[5, 0]]), Fixed(scales), zeros, **layout)


@pytest.mark.parametrize(("quant_type", "block_size"), [(0, 64), (1, 64), (1, 16)])
def test_bitsandbytes_weights(quant_type, block_size):
    weights = Fixed(codes(np.uint8, 7 * 16)), Fixed(abs(normal(-(-7 * 32 // block_size))))
    check("MatMulBnb4", X, *weights, K=32, N=7, block_size=block_size, quant_type=quant_type)


@pytest.mark.parametrize("channels", [(), (16,)])
def test_lstm_on_bytes(channels):
    w, r = (Fixed(codes(np.int8, 2, depth, 16) // 2) for depth in (32, 4))
    scales = Fixed(abs(normal(2, *channels)) / 200), Fixed(np.zeros((2, *channels), np.int8))
    operands = X, w, r, Fixed(normal(2, 32)), *[None] * 4, *scales, *scales
    check("DynamicQuantizeLSTM", *operands, outputs=3, direction="bidirectional", hidden_size=4)


def test_where_on_bytes():
    other = Fixed(0.05, np.float32), Fixed(99, np.uint8)
    check("QLinearWhere", U8 > 99, U8, SCALE, ZERO, U8[::-1].copy(), *other, *other)


def test_embeddings_on_bytes():
    tables = [Fixed(codes(np.uint8, *shape)) for shape in [(9, 8), (6, 8), (2, 8), (8,), (8,)]]
    operands = MASK * 7, 1 - MASK, *tables, MASK, *[SCALE] * 5, *[ZERO] * 5
    check("QEmbedLayerNormalization", *operands, outputs=2)


def test_image_scaler():
    model = one_node("ImageScaler", normal(1, 2, 3, 3), opset=8, scale=0.5, bias=[1.0, 2.0])
    assert_like_onnxruntime(*model)
