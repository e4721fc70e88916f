"""Attention as exporters spell it, written with the frontends' builder."""

import numpy as np
import pytest
from support.values import assert_close, calls, check_and_compare

from tensmith.compiler import interpreter, mlir
from tensmith.compiler.dialects import linalg, tsm
from tensmith.compiler.dialects.builtin import ModuleOp
from tensmith.compiler.frontends.builder import reductions
from tensmith.compiler.frontends.builder.arithmetic import exp, isnan, where
from tensmith.compiler.frontends.builder.contractions import einsum
from tensmith.compiler.frontends.builder.entry import Input, entry_point
from tensmith.compiler.frontends.builder.nn import softmax
from tensmith.compiler.frontends.builder.shaping import flatten, repeat, transpose
from tensmith.compiler.ir.passes import run_passes
from tensmith.compiler.rewriting.normalize import Normalize
from tensmith.compiler.simplify.canonicalize import Canonicalize
from tensmith.compiler.simplify.raising import RaiseAttention

F16, F32 = np.dtype(np.float16), np.dtype(np.float32)
LOWEST = float(np.finfo(np.float32).min)


def swap(x):
    return transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


def scaled_scores(q, k, v, bias, keep):
    return softmax(q @ swap(k) / 2.0 + bias, -1) @ v


def scaled_operands_and_nan_guard(q, k, v, bias, keep):
    keys = swap(flatten(k, 0, 2)).reshape(swap(k).shape)
    weights = softmax((q * 0.5) @ (keys * 0.25) + where(keep, bias * 0, -np.inf), -1)
    return where(isnan(weights), 0, weights) @ v


def heads_in_the_batch(q, k, v, bias, keep):
    q3, k3, v3 = (flatten(x, 0, 2) for x in (q, k, v))
    scores = (q3 @ swap(k3)).reshape([*q.shape[:3], k.shape[2]]) + bias
    return softmax(flatten(scores, 0, 2), -1) @ v3


def softmax_on_a_matrix(q, k, v, bias, keep):
    scores = q @ swap(k)
    return softmax(flatten(scores, 0, 3), 1).reshape(scores.shape) @ v


def two_masks(q, k, v, bias, keep):
    return softmax((where(keep, q @ swap(k), LOWEST) - bias) * 0.5, -1) @ v


def masked_fill(q, k, v, bias, keep):
    return softmax(where(keep, -1e9, q @ swap(k) * 3), -1) @ v


def mild_fill(q, k, v, bias, keep):
    return softmax(where(keep, q @ swap(k), -1.0), -1) @ v


def weak_fill_under_another_mask(q, k, v, bias, keep):
    return softmax(where(keep, q @ swap(k), -1e9) + bias * 1e9, -1) @ v


def added_and_then_replaced(q, k, v, bias, keep):
    scores = where(keep, q @ swap(k) + bias, LOWEST)
    return softmax(where(bias > 1, -3.0, scores * 2), -1) @ v


def spelled_out_softmax(q, k, v, bias, keep):
    scores = einsum("bhqd,bhkd->bqhk", q, k)
    powers = exp(scores - reductions.max(scores, -1, keepdims=True))
    return einsum("bqhk,bhke->bqhe", powers / reductions.sum(powers, -1, keepdims=True), v)


def everything_transposed(q, k, v, bias, keep):
    return swap(v) @ softmax(k @ swap(q) + swap(bias), -2)


def shared_heads(q, k, v, bias, keep):
    return softmax(repeat(q, 2, 1) @ swap(repeat(k, 2, 1)), -1) @ v[:, :1]


def halves(q, k, v, bias, keep):
    q, k, v, bias = (x.astype(F16) for x in (q, k, v, bias))
    return softmax((q @ swap(k) + bias).astype(F32), -1).astype(F16) @ v


def weights_returned(q, k, v, bias, keep):
    weights = softmax(q @ swap(k), -1)
    return weights @ v, weights


def scores_returned(q, k, v, bias, keep):
    scores = q @ swap(k)
    return softmax(scores + bias, -1) @ v, scores


def softmax_over_queries(q, k, v, bias, keep):
    return softmax(q @ swap(k), -2) @ v


def sum_over_another_axis(q, k, v, bias, keep):
    scores = q @ swap(k)
    powers = exp(scores - reductions.max(scores, -1, keepdims=True))
    return (powers / reductions.sum(powers, 1, keepdims=True)) @ v


def raised(spelling, batch, rows, keys, alter=lambda *arguments: None):
    """The module after the pass, once it is seen to give the same values."""
    inputs = [
        Input("q", F32, (batch, 2, rows, 4)),
        Input("k", F32, (batch, 2, keys, 4)),
        Input("v", F32, (batch, 2, keys, 3)),
        Input("bias", F32, (batch, 1, rows, keys)),
        Input("keep", np.dtype(np.bool_), (rows, keys)),
    ]

    def body(*tensors):
        results = spelling(*tensors)
        listed = results if isinstance(results, tuple) else [results]
        return [(f"y{n}", result) for n, result in enumerate(listed)]

    before = ModuleOp()
    before.body.insert(entry_point("main", inputs, body))
    after = before.clone()
    run_passes(after, [Canonicalize(), RaiseAttention()], [lambda ir, _: mlir.verify(ir)])
    for name, arguments in calls(before):
        arguments[-1][0] = len(arguments[-1]) % 2  # one row is masked whole, or not at all
        alter(*arguments)
        assert_close(*(interpreter.run(module, name, arguments) for module in (after, before)))
    return after


@pytest.mark.parametrize("sizes", [(3, 4, 5), (1, 1, 5), (2, 5, 1), ("b", "m", "n")], ids=str)
@pytest.mark.parametrize(
    "spelling",
    [
        scaled_scores,
        scaled_operands_and_nan_guard,
        heads_in_the_batch,
        softmax_on_a_matrix,
        two_masks,
        masked_fill,
        mild_fill,
        weak_fill_under_another_mask,
        added_and_then_replaced,
        spelled_out_softmax,
        everything_transposed,
        shared_heads,
        halves,
    ],
)
def test_raises(spelling, sizes):
    module = raised(spelling, *sizes)
    assert len(module.find(tsm.AttentionOp)) == 1
    assert not module.find(linalg.SoftmaxOp)
    assert not any(op.reduction_dims for op in module.find(linalg.GenericOp))


@pytest.mark.parametrize(
    "spelling",
    [
        weights_returned,
        scores_returned,
        softmax_over_queries,
        sum_over_another_axis,
    ],
)
def test_leaves_alone(spelling):
    assert not raised(spelling, 3, 5, 5).find(tsm.AttentionOp)


@pytest.mark.parametrize("poisoned", [1, 2, 3], ids=["key", "value", "bias"])
@pytest.mark.parametrize(
    "spelling",
    [scaled_operands_and_nan_guard, two_masks, masked_fill, added_and_then_replaced],
)
def test_masks_hide_just_what_they_hid(spelling, poisoned):
    def poison(q, k, v, bias, keep):
        bias[..., 1] = LOWEST
        target = (q, k, v, bias)[poisoned]
        for batch, number in enumerate([np.nan, np.inf, -np.inf]):
            target[batch, :, 1, 1] = number

    assert raised(spelling, 3, 4, 5, poison).find(tsm.AttentionOp)


def test_drops_a_mask_of_zeros():
    text = """// CHECK: tsm.attention
    // CHECK-NOT: linalg.matmul
    !t = tensor<3x3xf32>
    func.func @main(%q: !t, %k: !t, %v: !t) -> !t {
      %zeros = arith.constant dense<0.0> : !t
      %0 = linalg.matmul ins(%q, %k : !t, !t) outs(%zeros : !t) -> !t
      %1 = arith.addf %0, %zeros : !t
      %2 = linalg.softmax dimension(1) ins(%1 : !t) outs(%zeros : !t) -> !t
      %3 = linalg.matmul ins(%2, %v : !t, !t) outs(%zeros : !t) -> !t
      return %3 : !t
    }"""
    module = check_and_compare(text, Normalize(), Canonicalize(), RaiseAttention())
    [attention] = module.find(tsm.AttentionOp)
    assert attention.mask is None
