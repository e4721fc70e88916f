import numpy as np
import pytest
from support.models import check_model, dispatches, normal, weights

from tensmith.compiler.dialects import tensor
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder.dtypes import int8, int32

POINT = [tb.Slide(1)] * 2


def shapes_of(found):
    return [dispatch.result.shaped.shape for dispatch in found]


def test_convolutions_go_channels_last_and_pooling_follows():
    def model(x):
        y = tb.max_pool(tb.conv(x, weights(16, 3, 1, 1), POINT), [tb.Slide(2, 2)] * 2)
        return tb.conv(y, weights(5, 16, 1, 1), POINT)

    found = dispatches(model, normal(2, 3, 8, 6))
    assert shapes_of(found) == [(2, 8, 6, 16), (2, 4, 3, 16), (2, 4, 3, 5), (2, 5, 4, 3)]


def test_a_concatenation_keeps_the_layout_of_its_parts():
    def model(x):
        parts = [tb.conv(x, weights(n, 3, 1, 1), POINT) for n in (16, 9)]
        return tb.sum(tb.concatenate(parts, 1), [2, 3])

    *_, last = dispatches(model, normal(2, 3, 8, 6))
    assert last.inputs[0].shaped.shape == (2, 8, 6, 25)


def test_a_right_operand_is_copied_only_if_its_columns_are_apart():
    a, b = normal(6, 8), normal(8, 8)
    assert len(dispatches(tb.matmul, a, b)) == 1
    assert len(dispatches(lambda x, y: x @ tb.transpose(y, (1, 0)), a, b)) == 2
    assert len(dispatches(lambda x, y: x @ tb.transpose(y, (1, 0)), a[:1], b)) == 1


@pytest.mark.parametrize("is_channels_last", [False, True])
def test_a_lone_filter_sums_its_image_in_memory_order(is_channels_last):
    def model(x):
        image = tb.moveaxis(x, -1, 1) if is_channels_last else x
        return tb.conv(image, weights(1, 6, 3, 2), [tb.Slide(3, low=1, high=1), tb.Slide(2, low=1)])

    x = normal(2, 6, 6, 6)
    *_, last = dispatches(model, x)
    padded, filter = (x.shaped.shape for x in last.inputs)
    assert padded == ((2, 8, 7, 6) if is_channels_last else (2, 6, 8, 7))
    assert filter == ((1, 3, 2, 6) if is_channels_last else (1, 6, 3, 2))
    check_model(model, x, dims={2: "batch"})


def test_bytes_are_computed_into_the_middle_of_their_padding():
    def layer(x):
        codes = (weights(4, 4, 3, 3) * 40).astype(int8)
        image, filters = (tb.dequantize(y, None, None, int32) for y in (x, codes))
        return (tb.conv(image, filters, [tb.Slide(3, low=1, high=1)] * 2) // 64).astype(int8)

    def model(x):
        return layer(layer(x))

    x = (normal(2, 4, 5, 7) * 40).astype(np.int8)
    assert sum(len(each.find(tensor.PadOp)) for each in dispatches(model, x)) == 1
    check_model(model, x, dims={2: "batch"})
