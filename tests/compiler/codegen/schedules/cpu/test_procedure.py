import numpy as np
import pytest
from support.compiled import compile_verified, run_compiled
from support.models import build, normal
from support.onnx_models import Fixed, assert_like_onnxruntime, compiled, one_node

import tensmith
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends import builder as tb

WIDTHS = (1, 3, 4, 17, 64, 65, 200)
ROWS = np.array([4, 0, 4, -1, 2, 4, 0, 1, 1])


def in_lanes(x, rows):
    table = tb.scatter_nd(x[:5], rows[:, None], x, Scalar.__add__)
    spread = tb.broadcast_to(rows[:, None], x.shape)
    return tb.cumsum(x, 0, reverse=True), table, tb.scatter_along_axis(x[:5], spread, x, 0)


def check_lanes(model, width):
    x = normal(9, width)
    added, replaced = x[:5].copy(), x[:5].copy()
    np.add.at(added, ROWS, x)
    for row, values in zip(ROWS, x, strict=True):
        replaced[row] = values
    expected = x[::-1].cumsum(0)[::-1], added, replaced
    for actual, wanted in zip(model(x, ROWS), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted)


def test_lanes_keep_the_order_of_each_column(target):
    module = build(in_lanes, normal(9, 7), ROWS, dims={7: "width"})
    with tensmith.load(compile_verified(module, target)) as model:
        for width in WIDTHS:
            check_lanes(model, width)
        with pytest.raises(tensmith.RunError, match="out of range"):
            model(normal(9, 70), ROWS + 1)
        check_lanes(model, 70)


@pytest.mark.parametrize("width", [5, 65])
def test_lanes_of_a_known_width(width):
    with tensmith.load(compile_verified(build(in_lanes, normal(9, width), ROWS))) as model:
        check_lanes(model, width)


def test_lanes_read_a_transposed_operand():
    x = normal(20, 6)
    [total] = run_compiled(build(lambda x: tb.cumsum(tb.transpose(x, (1, 0)), 0), x), x)
    np.testing.assert_array_equal(total, x.T.cumsum(0))


def test_sorting_is_stable_at_every_length_and_puts_nan_last():
    module = build(lambda x: tb.argsort(x, 1), normal(2, 7), dims={7: "length"})
    with tensmith.load(compile_verified(module)) as model:
        for length in (*range(35), 64, 65, 1000):
            x = np.round(normal(2, length))
            x[x == 1] = np.nan
            np.testing.assert_array_equal(model(x), np.argsort(x, kind="stable"))


@pytest.mark.parametrize("limit", [0, 3, 2**62])
def test_suppression_takes_only_boxes_above_the_threshold(limit):
    boxes, scores = abs(normal(2, 90, 4)), np.round(normal(2, 3, 90), 1)
    scores[1, 1] = -1
    limits = np.int64([limit]), Fixed([0.3], np.float32), Fixed([0.5], np.float32)
    assert_like_onnxruntime(*one_node("NonMaxSuppression", boxes, scores, *limits), run=compiled)


@pytest.mark.parametrize(("channels", "ratio"), [(70, 0), (5, 2)])
def test_regions_are_pooled_with_lanes_along_the_channels(channels, ratio):
    corners = np.sort(normal(6, 2, 2) * 4 + 5, 1).reshape(6, 4)
    operands = normal(2, channels, 9, 11), corners, np.int64([0, 1, 1, 0, 1, 0])
    sizes = {"output_height": 3, "output_width": 2, "sampling_ratio": ratio}
    assert_like_onnxruntime(*one_node("RoiAlign", *operands, **sizes), run=compiled)
