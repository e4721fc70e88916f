"""The passes and schedules that make a decode step a few busy kernels."""

import numpy as np
import pytest
from support.compiled import compile_verified
from support.gpu import check_on_gpu, validate
from support.models import assert_matches, build, normal, run_until, weights

from tensmith.compiler import interpreter
from tensmith.compiler.codegen.emit.elements import Elements
from tensmith.compiler.dialects import tsm
from tensmith.compiler.frontends import builder as tb


def normed(x):
    return x / tb.sqrt(tb.mean(x * x, -1, keepdims=True) + 1e-5) * (1 + weights(x.shape[-1]))


def rotated(x, angles):
    low, high = tb.split(x, [x.shape[-1] // 2] * 2, -1)
    return x * angles + tb.concatenate([-high, low], -1) * tb.flip(angles, 0)


def gated(x, width):
    inner = [normed(x) @ weights(x.shape[-1], width + n)[:, :width] for n in range(2)]
    return x + (tb.sigmoid(inner[0]) * inner[1]) @ weights(width, x.shape[-1])


def attend(query, key, value, mask):
    key, value = tb.repeat_heads(key, query), tb.repeat_heads(value, query)
    return tb.merge_heads(tb.attention(query, key, value, mask, 0.25, True))


def cache(keys, queries=1):
    mask = normal(2, 1, queries, keys)
    mask[0, ..., : keys // 2], mask[1] = -np.inf, -np.inf
    return normal(2, 6, queries, 16), normal(2, 2, keys, 16), normal(2, 2, keys, 12), mask


def lowered(model, *arrays, dims=None):
    """Its dispatches, which must still mean what the model does."""
    module = build(model, *arrays, dims=dims)
    fused = run_until(module, "bundle-dispatches", targets="cuda")
    assert_matches(*(interpreter.run(m, "main", arrays) for m in (fused, module)))
    return fused.find(tsm.DispatchOp)


@pytest.mark.parametrize("queries", [1, 3])
def test_heads_that_share_keys_read_them_once_and_in_parts(queries):
    partly, _ = lowered(attend, *cache(50, queries), dims={50: "keys"})
    [op] = partly.find(tsm.AttentionOp)
    assert op.in_parts
    assert op.query.shaped.shape == (2, 2, 3 * queries, 16)


def test_one_recording_serves_any_number_of_keys(each_gpu):
    check_on_gpu(attend, *cache(50), dims={50: "keys"}, also=map(cache, (0, 1, 2200)))


def test_rotations_share_one_kernel(each_gpu):
    def model(query, key, angles):
        return rotated(query, angles), rotated(key, angles)

    arrays = normal(5, 40), normal(3, 40), normal(40)
    assert len(lowered(model, *arrays)) == 1
    check_on_gpu(model, *arrays)


def test_a_dispatch_stays_apart_from_one_whose_result_it_reads():
    def model(x):
        return (y := x * 2), tb.flip(y, 0) + 1

    assert len(lowered(model, normal(7))) == 2


def test_products_with_few_rows_take_their_norms_in(each_gpu):
    assert len(lowered(lambda x: gated(x, 72), normal(1, 44))) == 3
    check_on_gpu(lambda x: gated(x, 72), normal(1, 44))


def test_a_prologue_of_two_passes_reads_what_the_result_replaces(each_gpu):
    def model(x):
        y = tb.flip(x, 0) @ weights(8, 600)
        return y + normed(y - tb.mean(y, -1, keepdims=True)) @ weights(600, 600)

    assert len(lowered(model, normal(3, 8))) == 2
    check_on_gpu(model, normal(3, 8))


def test_a_prologue_loads_nothing_from_beyond_what_it_pads(each_gpu, monkeypatch):
    guards, fetch = [], Elements.fetch

    def watched(self, element, lanes, guard):
        guards.extend([guard] * (element.tensor.shaped.shape == (2, 64)))
        return fetch(self, element, lanes, guard)

    monkeypatch.setattr(Elements, "fetch", watched)
    matrix, padding = weights(512, 72), [(0, 0), (200, 248)]
    check_on_gpu(lambda x: tb.tanh(tb.pad(x, padding)) @ matrix, normal(2, 64))
    assert guards
    assert None not in guards


def test_a_prologue_fits_the_memory_of_the_least_device():
    module = build(lambda x: normed(x) @ weights(512, 64), normal(4, 512))
    validate(compile_verified(module, "vulkan", weights="f16"))


def test_a_pool_is_not_repeated_by_every_workgroup_of_a_product():
    assert len(lowered(lambda x: tb.mean(x, 1) @ weights(32, 64), normal(1, 49, 32))) == 2
