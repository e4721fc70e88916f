"""Sorts, scans and scatters in the steps that GPUs take, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.gpu import check_on_gpu, load
from support.models import build, normal, run_until

import tensmith
from tensmith.compiler import mlir
from tensmith.compiler.dialects import tsm
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import folds
from tensmith.compiler.frontends.builder.parallel.offers import offering


def with_ties(*shape, dtype=np.float32):
    x = np.round(normal(*shape) * 4)  # Some zeros are negative.
    if np.dtype(dtype).kind == "f":
        x[x == 5], x[x == 6], x[x == -6] = np.nan, np.inf, -np.inf
    return x.astype(dtype)


def descending(x, axis):
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks, axis, kind="stable")


def test_a_cpu_gets_the_same_code_whether_steps_are_offered_or_not():
    def lowered(are_wanted):
        with offering(are_wanted):
            module = build(lambda x: tb.argsort(tb.cumsum(x, 0), 0), normal(99))
        assert len(module.find(tsm.AlternativeOp)) == 2 * are_wanted
        return mlir.to_text(run_until(mlir.parse(mlir.to_text(module)), "choose-alternatives"))

    assert lowered(True).count("tsm.procedure") == lowered(False).count("tsm.procedure") == 2


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_a_sort_is_stable(dtype, each_gpu):
    x = with_ties(203, 3, dtype=dtype)
    with load(build(lambda x: tb.argsort(x, 0), x)) as model:
        assert_array_equal(model(x), np.argsort(x, 0, kind="stable"))


def test_the_top_of_a_dynamic_axis(each_gpu):
    def top(x, k):
        return tb.argsort(x, 1, descending=True, count=k.integer())

    with load(build(top, with_ties(2, 7), np.int64(1), dims={7: "n"})) as model:
        for length, k in (0, 0), (1, 1), (17, 0), (17, 17), (129, 50), (9000, 700):
            x = with_ties(2, length)
            assert_array_equal(model(x, np.int64(k)), descending(x, 1)[:, :k])


def test_a_scan_of_a_dynamic_axis(each_gpu):
    module = build(lambda x: tb.cumsum(x, 0, True, True), np.ones((7, 2), np.int32), dims={7: "n"})
    with load(module) as model:
        for length in 0, 1, 32, 33, 1025, 70_001:
            x = with_ties(length, 2, dtype=np.int32)
            assert_array_equal(model(x), x[::-1].cumsum(0)[::-1] - x)


def test_nonzero(each_gpu):
    check_on_gpu(tb.nonzero, with_ties(3, 70) > 2, also=[[np.zeros((3, 70), np.bool_)]])


@pytest.mark.parametrize("combine", [None, Scalar.__add__, lambda old, new: old * 3 - new])
def test_a_target_gets_its_updates_in_order(combine, each_gpu):
    check_on_gpu(
        lambda x, indices, updates: tb.scatter_nd(x, indices, updates, combine),
        *(with_ties(*shape, dtype=np.int32) for shape in [(20, 3), (6, 10, 1), (6, 10, 3)]),
    )


def test_a_scatter_out_of_range_fails_the_run(each_gpu):
    x, indices = normal(40), np.arange(40)
    with load(build(lambda x, i: tb.scatter_along_axis(x, i, x, 0), x, indices)) as model:
        for wrong in 40, -41, 2**32 + 7:
            with pytest.raises(tensmith.RunError, match="an index is out of range"):
                model(x, np.where(indices == 3, wrong, indices))


def test_a_reduction_of_pairs_keeps_the_order_of_its_terms(each_gpu):
    def first_largest(best, where, x, n):
        return [best.maximum(x), (x > best).select(n, where)]

    def model(x, positions):
        starts = [tb.constant(np.int32(n)) for n in (-99, -1)]
        return folds.fold([x, positions], starts, [1], first_largest)

    x = with_ties(3, 1100, dtype=np.int32).clip(max=8)
    positions = np.indices(x.shape, np.int32)[1]
    with load(build(model, x, positions)) as loaded:
        assert_array_equal(loaded(x, positions), [x.max(1), x.argmax(1)])
