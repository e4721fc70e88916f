import pytest
from support.models import build, check_model, normal, run_until, weights

from tensmith.compiler.dialects import arith
from tensmith.compiler.frontends import builder as tb


def convolution(inputs, outputs, slide):
    return lambda x: tb.relu(tb.conv(x, weights(outputs, inputs, 3, 3), [slide, slide]))


def filter_side(model, x):
    module = run_until(build(model, x), "use-winograd")
    [filter] = [
        op.result.shaped for op in module.find(arith.ConstantOp) if "x" in str(op.result.type)[5:]
    ]
    return filter.shape[-1] if filter.shape[-1] == 3 else filter.shape[0]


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
