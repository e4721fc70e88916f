import numpy as np
import pytest
from support.gpu import check_on_gpu, load
from support.models import build, normal, weights

import tensmith
from tensmith.compiler import mlir
from tensmith.compiler.frontends import builder as tb

MODELS = {
    "views": lambda x: tb.pad(tb.transpose(x, (3, 0, 2, 1))[::-2], [(1, 2), (3, 0)], 7.0) + 1,
    "concatenation": lambda x: tb.concatenate([x + weights(12), x], 1),
    "group norm": lambda x: tb.standardize(x, [2, 3], 1e-5)[0],
    "sum across": lambda x: tb.sum(x, [0, 2]),
    "max pool": lambda x: tb.max_pool(x, [tb.Slide(3, 2, 1, 1, 1)] * 2),
    "cumulative sum": lambda x: tb.cumsum(x, 2),
}


@pytest.mark.parametrize("name", MODELS)
def test_dynamic_shapes(name):
    others = [[normal(1, 19, 1, 12)], [normal(3, 19, 9, 12)]]
    check_on_gpu(MODELS[name], normal(2, 19, 6, 12), dims={2: "n", 6: "h"}, also=others)


@pytest.mark.parametrize("shape", [(67, 9), (3, 4100), (2, 6501)])
def test_teams_of_any_size_take_a_row(shape, variant):
    check_on_gpu(lambda x: tb.softmax(x, -1), normal(*shape))


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.float64])
def test_teams_exchange_values_of_any_width(dtype, variant):
    check_on_gpu(lambda x: tb.max(x, [1]), (normal(2, 1001) * 9 - 50).astype(dtype))


def test_a_team_passes_on_a_nan(variant):
    x = normal(3, 600)
    x[0, 599] = x[1, 0] = np.nan
    check_on_gpu(lambda x: (tb.max(x, [1]), tb.argmax(x, 1)), x)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.int64, np.bool_])
def test_quads_of_any_width(dtype, variant):
    x = np.abs(normal(300, 128) * 2).astype(np.int8).astype(dtype)
    check_on_gpu(lambda x: tb.concatenate([x[::-1], x[:, ::-1]], 1), x)


@pytest.mark.parametrize("width", [1, 4])
def test_a_thread_takes_several_points_of_a_large_result(width):
    check_on_gpu(lambda x: x[::-1] + 1, normal(541_001, width))


def test_an_index_that_is_in_range_only_in_32_bits_fails_the_run(variant):
    def model(table, indices):
        with tb.layer("lookup"):
            return tb.take(table, indices, 0)

    table = normal(10, 8)
    with load(build(model, table, np.array([3]))) as loaded:
        with pytest.raises(tensmith.RunError, match="lookup: an index is out of range"):
            loaded(table, np.array([2**32 + 3]))
        assert loaded(table, np.array([3])).tolist() == table[3:4].tolist()


def test_more_constants_than_can_be_pushed(variant):
    sizes = range(2, 17)
    arrays = [normal(size) for size in sizes]
    dims = {size: f"n{size}" for size in sizes}
    check_on_gpu(lambda *xs: sum(x[-1:] for x in xs), *arrays, dims=dims)


def test_a_sum_in_f16_is_rounded_at_every_step():
    module = mlir.parse("""
        func.func @main(%a: tensor<1x2048xf16>, %b: tensor<2048x2xf16>, %c: tensor<1x2xf16>)
            -> tensor<1x2xf16> {
          %d = linalg.matmul ins(%a, %b : tensor<1x2048xf16>, tensor<2048x2xf16>)
                             outs(%c : tensor<1x2xf16>) -> tensor<1x2xf16>
          return %d : tensor<1x2xf16>
        }""")
    a, b = np.ones((1, 2048), np.float16), np.full((2048, 2), 0.01, np.float16)
    with load(module) as model:
        assert model(a, b, np.zeros((1, 2), np.float16))[0, 0] == np.cumsum(b[:, 0])[-1]


def test_reshapes_of_many_axes_compile_at_once():
    def model(x):
        for shape in [(5, 3, 4, 2, 3, 2), (3, 2, 5, 3, 2, 4)]:
            x = tb.transpose(tb.reshape(x, shape), (0, 3, 1, 5, 2, 4))
        return x + 1

    check_on_gpu(model, normal(2, 3, 4, 5, 6))


@pytest.mark.parametrize(
    ("shape", "order"), [((203, 181), (1, 0)), ((3, 68, 5, 37), (0, 3, 2, 1))], ids=["one", "quad"]
)
def test_a_large_transpose_goes_by_patches(shape, order):
    x = normal(*shape)
    check_on_gpu(lambda x, y: tb.transpose(x, order) + y, x, normal(*x.transpose(order).shape))


def test_a_dynamic_transpose():
    x, others = normal(3, 5, 7), [[normal(3, 1, 70)], [normal(3, 45, 2)], [normal(3, 0, 2)]]
    check_on_gpu(lambda x: tb.transpose(x, (0, 2, 1)), x, dims={5: "h", 7: "w"}, also=others)
