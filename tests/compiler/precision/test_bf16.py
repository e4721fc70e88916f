import numpy as np
import pytest
from ml_dtypes import bfloat16
from support.compiled import compile_verified
from support.models import build, normal, run_until, weights

import tensmith
from tensmith.compiler import interpreter
from tensmith.compiler.dialects import arith, tsm
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.ir import types


def rounded(x):
    return x.astype(bfloat16).astype(np.float64)


def run(model, x, targets="cpu", **options):
    program = compile_verified(build(model, x, **options), targets, precision="bf16")
    return tensmith.load(program)(x)


def assert_is_the_product_of_the_rounded(targets):
    x, w = normal(21, 70), normal(70, 37)
    actual = run(lambda x: x @ tb.constant(w), x, targets, dims={21: "n"})
    np.testing.assert_allclose(actual, rounded(x) @ rounded(w), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("targets", ["cpu", ["cpu:znver4", "cpu:x86-64"]])
def test_operands_are_rounded_and_sums_are_not(targets):
    assert_is_the_product_of_the_rounded(targets)


def test_small_products_and_results_stay_wide():
    def model(x):
        hidden = tb.tanh(x)
        return hidden, hidden @ weights(32, 32), x[:, :1] @ tb.constant(frequencies)

    x, frequencies = normal(5, 32), normal(1, 32)
    hidden, _, angles = run(model, x)
    np.testing.assert_allclose(hidden, np.tanh(x), rtol=1e-6)
    np.testing.assert_allclose(angles, x[:, :1] * frequencies, rtol=1e-6)


def test_activations_stay_narrow_between_kernels_and_weights_are_stored_once():
    def model(x):
        w, same = weights(32, 32, 3, 3), [tb.Slide(3, 1, 1, 1, 1)] * 2
        first = tb.relu(tb.conv(x, w, same))
        return tb.conv(tb.relu(tb.conv(first, w, same) + first), w, same)

    module = build(model, normal(1, 32, 9, 9))
    fused = run_until(module, "form-dispatches", targets="cpu:znver4", precision="bf16")
    stored = [op.results[0].shaped.element for op in fused.find(tsm.DispatchOp)]
    assert set(stored[:-2]) == {types.bf16}
    constants = [arith.constant_elements(op.result) for op in fused.find(arith.ConstantOp)]
    assert [each.array.dtype for each in constants if each] == [bfloat16]


def test_attention_takes_narrow_operands_unless_a_cache_would_have_to_be_rounded():
    def elements(keys_of):
        def model(x, cache):
            query = x @ weights(32, 32)
            return tb.attention(query, keys_of(cache), keys_of(cache), None, 0.2)

        module = build(model, normal(8, 32), normal(99, 32))
        narrowed = run_until(module, "multiply-in-bf16", targets="cpu:znver4", precision="bf16")
        [attention] = narrowed.find(tsm.AttentionOp)
        return {operand.shaped.element for operand in attention.operands[:3]}

    assert elements(lambda cache: cache @ weights(32, 32)) == {types.bf16}
    assert elements(lambda cache: cache) == {types.f32}


@pytest.mark.parametrize(("side", "element"), [(16, types.f32), (130, types.bf16)])
def test_only_a_large_image_is_narrow_on_its_way_to_a_depthwise_convolution(side, element):
    def model(x):
        wide = tb.relu(tb.conv(x, weights(16, 16, 1, 1), [tb.Slide(1)] * 2))
        return tb.conv(wide, weights(16, 1, 3, 3), [tb.Slide(3, 2, 1, 1, 1)] * 2, groups=16)

    x, options = normal(1, 16, side, side), {"precision": "bf16"}
    fused = run_until(build(model, x), "form-dispatches", targets="cpu:znver4", **options)
    assert fused.find(tsm.DispatchOp)[1].results[0].shaped.element == element
    [expected] = interpreter.run(build(model, x), "main", [x])
    actual = run(model, x, ["cpu:znver4", "cpu:x86-64"])
    assert np.linalg.norm(actual - expected) < 2**-8 * np.linalg.norm(expected)
