"""Sizes and sample positions, which must round as ONNX Runtime's do."""

import itertools

import numpy as np
import pytest
from onnx import helper
from support.devices import DEVICES, require_device
from support.onnx_models import (
    Fixed,
    assert_like_onnxruntime,
    by_onnxruntime,
    codes,
    compiled,
    imported,
    interpreted,
    normal,
    one_node,
    parse,
)

import tensmith
from tensmith.compiler.ir import types

OPEN = {"symbolic": (2, 3)}
SIZES = pytest.mark.parametrize("sizes", [{}, OPEN], ids=["fixed", "open"])
TRANSFORMS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners"]
TRANSFORMS += ["asymmetric", "tf_half_pixel_for_nn"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


def resize(x, scales, transform="half_pixel", operand=Fixed, **attributes):
    scales = operand([1, 1, *scales], np.float32)
    return one_node(
        "Resize", x, None, scales, coordinate_transformation_mode=transform, **attributes
    )


def several(*cases):
    """One model that resizes a row of any length in each of these ways."""
    model = parse('(float["n"] x) => () {}')
    for n, (scale, attributes) in enumerate(cases):
        model.graph.initializer.append(helper.make_tensor(f"s{n}", 1, [1], [scale]))
        model.graph.node.append(
            helper.make_node("Resize", ["x", "", f"s{n}"], [f"y{n}"], **attributes)
        )
        model.graph.output.append(helper.make_empty_tensor_value_info(f"y{n}"))
    return model


def test_a_scale_just_below_its_decimal():
    assert interpreted(*resize(normal(1, 1, 10, 120), (0.7, 0.7)))[0].shape == (1, 1, 7, 84)


@pytest.mark.parametrize("device", DEVICES)
def test_rows_of_any_length(device):
    require_device(device)
    floors = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    model = several((1.3, {}), (1 / 3, floors), (0.7, {"nearest_mode": "ceil"}), (0.2, floors))
    with tensmith.load(tensmith.compile(model, targets=device), device=device) as loaded:
        for length in (0, 1, 3, 10, 12, 30, 50, 90, 100, 120, 170, 1000, 99_990):
            x = np.arange(length, dtype=np.float32)
            for ours, theirs in zip(loaded(x), by_onnxruntime(model, x), strict=True):
                np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_nearest(transform):
    ways = itertools.product((0.3, 0.6, 1 / 3, 1.1), ROUNDINGS)
    method = {"coordinate_transformation_mode": transform}
    model = several(*((scale, {"nearest_mode": mode, **method}) for scale, mode in ways))
    assert_like_onnxruntime(model, np.arange(60, dtype=np.float32), tolerance=0)


@SIZES
@pytest.mark.parametrize(
    "method",
    [
        {"mode": "linear"},
        {"mode": "cubic", "exclude_outside": 1},
        {"mode": "linear", "antialias": 1},
    ],
)
@pytest.mark.parametrize("scales", [(0.7, 1.7), (1.1, 1.05), (2, 1.05)])
def test_interpolation(method, scales, sizes):
    for transform in ("half_pixel_symmetric", "align_corners"):
        assert_like_onnxruntime(*resize(normal(1, 2, 7, 10), scales, transform, **method, **sizes))


def test_scales_as_an_input_keep_a_nan_in_its_channel():
    x = normal(2, 2, 10, 3)
    x[0, 1], x[1, 0] = np.nan, np.inf
    [y] = interpreted(*resize(x, (0.7, 2), operand=np.array, mode="linear"))
    [expected] = by_onnxruntime(*resize(x, (0.7, 2), mode="linear"))
    np.testing.assert_allclose(y[[0, 1], [0, 1]], expected[[0, 1], [0, 1]], atol=1e-6, strict=True)


def test_old_opsets_round_each_axis_in_its_own_way():
    scales = Fixed([1, 1, 0.6, 1.7], np.float32)
    assert_like_onnxruntime(*one_node("Resize", normal(1, 1, 10, 10), scales, opset=10))


@SIZES
@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_aspect_ratio(policy, sizes):
    method = {"axes": [3, 2], "keep_aspect_ratio_policy": policy, **sizes}
    operands = normal(1, 1, 10, 15), None, None, Fixed([4, 7])
    assert_like_onnxruntime(*one_node("Resize", *operands, **method))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("scales", [(1, 1, 1.7, 0.7), (1, 1.7, 2.3, 1)], ids=["planes", "pixels"])
def test_integers_are_truncated(dtype, scales):
    operands = codes(dtype, 1, 3, 7, 10), None, Fixed(scales, np.float32)
    assert_like_onnxruntime(*one_node("Resize", *operands, mode="linear"), tolerance=0)


@pytest.mark.parametrize("operand", [Fixed, np.array], ids=["constant", "input"])
def test_f32_needs_no_f64(operand):
    method = {"mode": "cubic", "antialias": 1, **OPEN}
    model, *_ = resize(normal(1, 1, 4, 4), (0.7, 1.3), "half_pixel_symmetric", operand, **method)
    results = (y for op in imported(model).walk() for y in op.results)
    found = {types.element_of(y.type) for y in results}
    assert types.f32 in found and types.f64 not in found


def test_a_bad_scale_is_refused():
    with pytest.raises(tensmith.CompileError, match="positive and finite, but is nan"):
        imported(resize(normal(1, 1, 2, 2), (np.nan, 1))[0])
    with pytest.raises(tensmith.RunError, match="scales must be positive"):
        compiled(*resize(normal(1, 1, 2, 2), (0, 1), operand=np.array))
