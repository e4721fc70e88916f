import numpy as np
import pytest
import torch
from support.compiled import compile_verified
from support.models import build, check_model, normal, run_until, weights

import tensmith
from tensmith.compiler.dialects import arith
from tensmith.compiler.frontends import builder as tb


def convolution(inputs, outputs, slide):
    return lambda x: tb.relu(tb.conv(x, weights(outputs, inputs, 3, 3), [slide, slide]))


def filter_side(model, x):
    """3, unless the filter is transformed."""
    module = run_until(build(model, x), "use-winograd")
    shapes = [getattr(op.result.type, "shape", ()) for op in module.find(arith.ConstantOp)]
    return max(min(shape) for shape in shapes if len(shape) == 4)


@pytest.mark.parametrize(
    ("channels", "side", "slide", "expected"),
    [
        (64, 28, tb.Slide(3, 1, 1, 1, 1), 6),
        (512, 8, tb.Slide(3, 1, 1, 1, 1), 4),
        (4, 28, tb.Slide(3, 1, 1, 1, 1), 3),
        (64, 28, tb.Slide(3, 2, 1, 1, 1), 3),
        (64, 28, tb.Slide(3, 1, 2, 1, 1), 3),
    ],
)
def test_the_tile_follows_the_sizes(channels, side, slide, expected):
    x = normal(1, channels, side, side)
    assert filter_side(convolution(channels, channels, slide), x) == expected


@pytest.mark.parametrize(("low", "high"), [(1, 1), (0, 0)])
def test_partial_tiles(low, high):
    model, x = convolution(48, 50, tb.Slide(3, 1, 1, low, high)), normal(2, 48, 21, 18)
    assert filter_side(model, x) == 6
    check_model(model, x)


def test_dynamic_sizes():
    model, others = convolution(48, 50, tb.Slide(3, 1, 1, 1, 1)), [[normal(1, 48, 1, 7)]]
    check_model(model, normal(2, 48, 9, 8), dims={2: "n", 9: "h", 8: "w"}, also=others)


def same_size(filter):
    return lambda x: tb.conv(x, tb.constant(filter), [tb.Slide(3, 1, 1, 1, 1)] * 2)


@pytest.mark.parametrize(("channels", "side", "dims"), [(64, 18, {2: "n", 18: "h"}), (256, 7, {})])
def test_an_output_depends_on_its_own_window_alone(channels, side, dims):
    filter, x = normal(channels, channels, 3, 3), normal(2, channels, side, side)
    filter[:, 1] *= 1e-6
    filter[0, 2], filter[1, 3, 1, 1] = 0, 0
    assert filter_side(same_size(filter), x) > 3

    def changed(place, factor):
        image = x.copy()
        image[place] = np.abs(image[place]).clip(max=1) * factor
        return image

    masked = changed(np.s_[:, 1], 1e6)  # by a large channel, with small weights
    masked[0, 0, 3, 3] = 1e5
    ignored = changed(np.s_[:, 2], 1e9)  # by a large channel, which one filter does not read
    ignored[0, 0, 3, 3] = 1e9
    images = [
        ignored,
        changed(np.s_[:, 3, ::3, ::3], 1e9),
        *(changed(np.s_[1, 0, 2, 3], n) for n in (1e3, 1e4, 1e9, np.inf, np.nan, -1e38)),
        *(changed(np.s_[0, :, :5, 2:], n) for n in (0, 1e-20, 1e-3)),
        changed(np.s_[0, 5, -1, -1], -np.inf),
        x * 1e35,
        masked,
    ]
    with tensmith.load(compile_verified(build(same_size(filter), x, dims=dims))) as model:
        for image in images:
            a, b = torch.from_numpy(image).double(), torch.from_numpy(filter).double()
            expected = torch.conv2d(a, b, padding=1).numpy()
            scale = torch.conv2d(a * a, b * b, padding=1).sqrt().numpy()
            actual, is_finite = model(image), np.isfinite(expected)
            np.testing.assert_array_equal(actual[~is_finite], expected[~is_finite])
            errors = np.abs(actual[is_finite] - expected[is_finite])
            assert (errors <= 2e-4 * scale[is_finite]).all()


def test_filters_that_promise_something_exact_are_left_alone():
    filter, x = normal(64, 64, 3, 3), normal(1, 64, 28, 28)
    causal, one_positive, dead = filter.copy(), filter.copy(), filter.copy()
    causal[:, :, 2], one_positive[7], dead[:20], dead[:, :20] = 0, np.abs(filter[7]), 0, 0
    sides = [filter_side(same_size(each), x) for each in (causal, one_positive, dead)]
    assert sides == [3, 3, 6]
