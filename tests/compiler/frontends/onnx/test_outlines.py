"""Sizes that are computed in floats, or listed beside ones from data, against ONNX Runtime."""

import numpy as np
import pytest
from support.onnx_models import assert_like_onnxruntime, imported, normal, op_names, parse


@pytest.mark.parametrize(
    "formula",
    [
        "q = Div(f, three) r = Ceil(q)",
        "q = Mul(scale, f) r = Floor(q)",
        "q = Div(f, scale) r = Identity(q)",
        "p = Div(f, three) q = Sub(three, p) r = Cast<to = 11>(q)",
        "p = Div(f, three) q = Sub(p, three) r = Ceil(q)",
    ],
)
def test_rounded_fractions_of_a_size_need_no_device(formula):
    text = f"""(float[n] x) => (y) {{
        s = Shape(x) f = Cast<to = 1>(s) {formula} whole = Cast<to = 7>(r)
        count = Add(whole, ten) y = ConstantOfShape(count)
    }}"""
    model = parse(text, three=np.float32(3), scale=np.float32(1.5), ten=10)
    assert "tensor.extract" not in op_names(imported(model))
    for length in range(5, 14):
        assert_like_onnxruntime(model, normal(length))


def test_one_pad_from_data_leaves_the_other_axes_fixed():
    text = """(float[2, 3] x, int64[1] extra) => (y) {
        listed = Concat<axis = 0>(one, extra, one, one)
        pairs = Reshape(listed, square) turned = Transpose(pairs) pads = Reshape(turned, flat)
        y = Pad(x, pads)
    }"""
    model = parse(text, one=[1], square=[2, 2], flat=[-1])
    assert imported(model).body.first.function_type.results[0].shape[1] == 5
    assert_like_onnxruntime(model, normal(2, 3), np.int64([4]))
