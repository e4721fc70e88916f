"""Attention through each kind of bf16 instruction: natively, under QEMU or by its plain meaning."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from support.attention import poisoned_masks
from support.compiled import compile_verified
from support.instructions import named, using
from support.models import build, normal

import tensmith
from tensmith.compiler import interpreter
from tensmith.compiler.frontends import builder as tb


@pytest.fixture(params=["dpbf16ps", "bfdot", "tdpbf16ps"])
def target(request, monkeypatch):
    with using(named(request.param), monkeypatch) as name:
        yield name


def check(model, calls, target, dims=None):
    """The operands are exact in bf16, so only the rounding of the weights shows."""
    module = build(model, *calls[0], dims=dims)
    loaded = tensmith.load(compile_verified(module, target, precision="bf16"))
    for arrays in calls:
        [expected] = interpreter.run(module, "main", arrays)
        np.testing.assert_allclose(loaded(*arrays), expected, rtol=0, atol=2**-7)


def rounded(*arrays):
    return [x.astype(bfloat16).astype(np.float32) for x in arrays]


def test_sizes_around_the_blocks(target):
    def model(query, key, value, mask):
        return tb.attention(-query, -key, -value, mask, 0.2)

    def operands(q, k):
        return rounded(normal(2, q, 38), normal(2, k, 38) + 1, normal(2, k, 40), normal(q, k))

    calls = [operands(*sizes) for sizes in [(5, 7), (1, 9), (34, 289), (17, 64), (9, 0)]]
    check(model, calls, target, {5: "q", 7: "k"})


def test_masks_and_lengths_hide_what_they_do_in_f32(target):
    def model(query, key, value, keep, bias, lengths):
        return tb.attention(-query, -key, -value, bias, 1.0, keep=keep, fill=-1e9, lengths=lengths)

    *operands, keep, bias = poisoned_masks(34, (34, 9))
    lengths = np.int64([[9, 9, 9, 9, 9], [4, 5, 5, 5, 1]])
    check(model, [(*rounded(*operands), keep, bias, each) for each in lengths], target)
