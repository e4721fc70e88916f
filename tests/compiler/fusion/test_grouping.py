import numpy as np
from support.models import check_model, dispatches, normal, weights

from tensmith.compiler.frontends import builder as tb


def test_bias_activation_and_residual_join_the_matmul():
    def model(x):
        return tb.gelu(x @ weights(8, 8) + weights(8)) + x

    assert len(dispatches(model, normal(4, 8))) == 1


def test_a_spelled_out_layer_norm_is_one_dispatch():
    def model(x):
        centred = x - tb.mean(x, [-1], keepdims=True)
        return centred / tb.sqrt(tb.mean(centred * centred, [-1], keepdims=True) + 1e-5)

    assert len(dispatches(model, normal(2, 5, 16))) == 1
    assert len(dispatches(model, normal(2, 5, 16), dims={2: "batch", 5: "length"})) == 1


def test_a_result_that_is_needed_elsewhere_ends_the_epilogue():
    def model(x):
        y = x @ weights(8, 8)
        return y, tb.exp(y)

    assert len(dispatches(model, normal(4, 8))) == 2


def test_work_is_not_repeated_for_a_broadcast():
    assert len(dispatches(lambda x, y: tb.exp(x) + y, normal(8), normal(50, 8))) == 2


def test_sums_across_rows_are_not_repeated_for_each_row():
    assert len(dispatches(lambda x: x - tb.sum(x, [0]), normal(50, 8))) == 2


def test_arithmetic_on_single_numbers_joins_each_reader():
    def model(x, low, high):
        scale = (high - low) / 255
        return x / scale, (x @ weights(8, 8)) * (scale * 2)

    arrays = normal(4, 8), normal(), normal() + 3
    assert len(dispatches(model, *arrays)) == 2
    check_model(model, *arrays)


def test_views_join_each_reader():
    def model(x):
        view = tb.transpose(tb.reshape(x, (2, 2, 8)), (1, 0, 2))[:, :, 1:5]
        return tb.sum(view, [0, 1]), tb.max(view, [0, 1])

    assert len(dispatches(model, normal(4, 8))) == 2


def test_weights_are_decoded_inside_the_matmul():
    def model(x):
        codes = tb.constant((normal(512, 512) * 20).astype(np.int8))
        return x @ (codes.astype(x.dtype) * weights(512))

    [dispatch] = dispatches(model, normal(4, 512))
    assert any(str(operand.shaped.element) == "i8" for operand in dispatch.inputs)


def test_a_residual_that_dies_is_overwritten():
    def model(x):
        y = x @ weights(8, 8)
        return y + tb.relu(y @ weights(8, 16)) @ weights(16, 8)

    first, _, last = dispatches(model, normal(4, 8))
    assert last.outputs == first.results


def test_a_long_chain_is_cut_into_kernels_of_bounded_size():
    def model(x):
        for _ in range(300):
            x = tb.sin(x)
        return x

    assert 2 <= len(dispatches(model, normal(8))) <= 5
