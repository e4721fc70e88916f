import numpy as np
import pytest
from support.gpu import check_on_gpu, load, use_least_device
from support.models import build, normal, weights

import tensmith
from tensmith.compiler import mlir
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder.parallel.offers import offering


def test_a_loop_is_never_cut_short_unnoticed():
    ones = np.ones(70_000, np.int32)
    with offering(False):
        module = build(lambda x: tb.cumsum(x, 0), ones, dims={ones.size: "n"})
    with load(module) as model:
        assert model(ones[:60_000])[-1] == 60_000
        try:
            outcome = model(ones)[-1]
        except tensmith.RunError as error:
            outcome = str(error).rpartition(": ")[2]
    assert outcome in (70_000, "it loops for longer than this device allows")


def test_a_dynamic_shape_past_32_bits_is_refused():
    x = np.ones(3, np.float32)
    module = build(lambda x: tb.cumsum(tb.reshape(x, (-1, 1)) + x, 0)[-1], x, dims={3: "n"})
    with load(module) as model:
        assert model(x).tolist() == [6, 6, 6]
        with pytest.raises(tensmith.RunError, match=r"more than \d+ elements"):
            model(np.ones(50_000, np.float32))


def test_rows_patches_and_few_rows_run_on_the_least_device(monkeypatch):
    def model(x, y):
        return [tb.softmax(x, -1), x @ weights(4100, 20), tb.relu(tb.transpose(y, (1, 0)))]

    use_least_device(monkeypatch)
    check_on_gpu(model, normal(4, 4100), normal(210, 196))


def test_a_device_that_may_drop_a_nan_is_refused(monkeypatch):
    monkeypatch.setenv("TENSMITH_VULKAN_DISABLE", "shaderSignedZeroInfNanPreserveFloat32")
    lack = "lacks: shaderSignedZeroInfNanPreserveFloat32"
    with pytest.raises(tensmith.LoadError, match=lack) as refusal:
        load(build(lambda x: x * 0, normal(3)))
    assert "cpu:portable" not in str(refusal.value)


def test_a_small_size_may_be_spelled_with_a_large_number():
    x = normal(5)
    with load(build(lambda x: -x[-(2**32) : 2**32 + 2], x, dims={5: "n"})) as model:
        np.testing.assert_array_equal(model(x), -x)


def test_bounds_from_data_may_be_past_32_bits():
    x, bounds = normal(5), np.int64([-(2**32), 2**32 + 2])
    with load(build(lambda x, bounds: -x[slice(*bounds.integers())], x, bounds)) as model:
        np.testing.assert_array_equal(model(x, bounds), -x)


def test_a_body_computes_indices_in_64_bits():
    module = mlir.parse("""
        func.func @main(%x: tensor<5xi64>) -> tensor<5xi64> {
          %y = linalg.generic {
            indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]
          } outs(%x : tensor<5xi64>) {
          ^bb0(%old: i64):
            %i = linalg.index 0 : index
            %large = arith.constant 1000000007 : index
            %product = arith.muli %i, %large : index
            %wide = arith.index_cast %product : index to i64
            %sum = arith.addi %old, %wide : i64
            linalg.yield %sum : i64
          } -> tensor<5xi64>
          return %y : tensor<5xi64>
        }""")
    with load(module) as model:
        assert model(np.zeros(5, np.int64)).tolist() == [n * 1000000007 for n in range(5)]


def test_a_position_of_many_axes_in_64_bits():
    """A gather has 64-bit indices, and NVIDIA's driver got this position wrong."""
    indices = np.arange(540).reshape(3, 1, 6, 6, 5) % 5
    check_on_gpu(lambda x, i: tb.take_along_axis(x, i, 1), normal(3, 5, 6, 6, 5), indices)
