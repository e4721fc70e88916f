import numpy as np
import pytest
from support.gpu import check_on_gpu
from support.models import build, normal, run_until

from tensmith.compiler.dialects import tsm
from tensmith.compiler.frontends import builder as tb


def linear(x, columns, seed, bias=True):
    random = np.random.default_rng(seed)
    matrix, offsets = (random.standard_normal((n, columns)).astype(x.dtype) / 4 for n in (16, 1))
    product = x @ tb.constant(matrix)
    return product + tb.constant(offsets[0]) if bias else product


def attend(query, key, value):
    heads = (tb.transpose(tb.reshape(x, (-1, 2, 16)), (1, 0, 2)) for x in (query, key, value))
    return tb.attention(*heads, None, 0.3, False)


def projections(x):
    return attend(*(linear(x, 32, seed) for seed in range(3)))


def without_one_bias(x):
    return attend(*(linear(x, 32, seed, bias=seed != 1) for seed in range(3)))


def with_turned_queries(x):
    query, key, value = (linear(x, 32, seed, bias=False) for seed in range(3))
    return attend(query * 2 + tb.flip(query, 1), key + tb.flip(key, 1), value)


def gated(x):
    return tb.sigmoid(linear(x, 32, 0)) * linear(x, 32, 1)


@pytest.mark.parametrize(
    ("model", "dispatches"),
    [(projections, 2), (without_one_bias, 3), (with_turned_queries, 4), (gated, 2)],
)
@pytest.mark.parametrize("precision", ["f32", "f16"])
def test_products_join_unless_that_costs_them_their_epilogues(model, dispatches, precision):
    module = build(model, normal(9, 16), dims={9: "n"})
    fused = run_until(module, "form-dispatches", targets="cuda", precision=precision)
    assert len(fused.find(tsm.DispatchOp)) == dispatches


@pytest.mark.parametrize(
    ("model", "dtype", "precision", "tolerance"),
    [
        (projections, np.float32, "f32", 2e-5),
        (projections, np.float16, "f32", 4e-3),
        (with_turned_queries, np.float32, "f16", 1e-2),
    ],
)
def test_values(model, dtype, precision, tolerance, each_gpu):
    x = normal(9, 16).astype(dtype)
    check_on_gpu(model, x, dims={9: "n"}, precision=precision, tolerance=tolerance)
