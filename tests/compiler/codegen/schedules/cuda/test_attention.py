"""Attention at sizes that take the large tiles. Operands are exact in f16 and in bf16."""

import numpy as np
import pytest
from support.compiled import compile_verified
from support.gpu import check_on_gpu
from support.models import build, normal
from support.ptx import assembled

from tensmith.compiler.frontends import builder as tb

TOLERANCES = {"f16": 2e-3, "bf16": 1.5e-2}


def operands(queries, keys, depth, features, heads=48):
    shapes = (
        (2, heads, queries, depth),
        (2, heads // 3, keys, depth),
        (2, heads // 3, keys, features),
    )
    return [np.rint(normal(*shape) * 16) / 16 for shape in shapes]


def attend(query, key, value, mask=None, scale=0.1, **rest):
    """Negating them lets kernels store them in 16 bits."""
    key, value = tb.repeat_heads(-key, query), tb.repeat_heads(-value, query)
    return tb.attention(-query, key, value, mask, scale, True, **rest)


def test_every_variant_is_assembled():
    module = build(attend, *operands(64, 40, 32, 16), normal(64, 40), dims={40: "keys"})
    found = assembled(compile_verified(module, "cuda", precision="f16"))
    assert "wgmma" in found["cuda:sm_90a"][-1].code
    assert "mma.sync" in found["cuda:sm_75"][-1].code


@pytest.mark.usefixtures("cuda_card", "each_gpu")
class TestOnACard:
    @pytest.mark.parametrize(
        ("precision", "sizes"),
        [
            ("f16", (197, 197, 64, 64)),
            ("bf16", (128, 128, 128, 128)),
            ("f16", (384, 300, 80, 48)),
            ("bf16", (2, 700, 64, 128)),
        ],
    )
    def test_sizes(self, precision, sizes):
        options = {"precision": precision, "tolerance": TOLERANCES[precision]}
        check_on_gpu(attend, *operands(*sizes), normal(*sizes[:2]), **options)

    def test_a_causal_window_of_dynamic_size(self):
        def model(query, key, value):
            distance = tb.arange(query.shape[2])[:, None] - tb.arange(key.shape[2])
            keep = (distance >= 0) & (distance < 300)
            # Where a row has few keys, a sum that cancels would magnify the weights' rounding.
            return attend(query, key, abs(value), scale=-0.1, keep=keep)

        others = [operands(*sizes, 64, 64, 12) for sizes in [(1, 1), (33, 500), (9, 0), (900, 513)]]
        first, dims = operands(600, 601, 64, 64, 12), {600: "queries", 601: "keys"}
        check_on_gpu(model, *first, dims=dims, also=others, precision="f16", tolerance=1e-3)

    def test_a_cache_in_f32_is_read_up_to_its_lengths(self):
        def model(query, key, value, lengths):
            key, value = tb.repeat_heads(key, query), tb.repeat_heads(value, query)
            return tb.attention(query, key, value, None, 0.1, lengths=lengths)

        query, key, value = operands(100, 300, 64, 64)
        key[0], value[0], key[1, :, 131:], value[1, :, 131:] = np.nan, np.inf, np.nan, np.inf
        check_on_gpu(
            model, query, key, value, np.int64([[0], [131]]), precision="f16", tolerance=2e-3
        )

    def test_huge_scores_keep_their_weights_finite(self):
        query, key, value = operands(64, 150, 64, 64)
        key = np.tile(np.eye(64, dtype=np.float32), (3, 1))[:150] * 4096 + 0 * key
        check_on_gpu(attend, query * 4096, key, value, precision="f16", tolerance=2e-3)
