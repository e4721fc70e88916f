"""What the standard's attention does with masks and with NaN, against ONNX Runtime."""

import numpy as np
import pytest
from support.onnx_models import (
    assert_like_onnxruntime,
    by_onnxruntime,
    compiled,
    interpreted,
    normal,
    one_node,
)


def operands():
    return normal(2, 2, 3, 8), normal(2, 2, 6, 8), normal(2, 2, 6, 4)


@pytest.mark.parametrize(
    "attributes", [{"opset": 24}, {"opset": 24, "softcap": 2.0}, {"opset": 25}]
)
@pytest.mark.parametrize("hidden", [-np.inf, np.finfo(np.float32).min])
def test_a_query_that_sees_nothing(hidden, attributes):
    (q, k, v), mask = operands(), np.zeros((3, 6), np.float32)
    mask[1] = hidden
    q[0, 0, 1] = v[1, 0, 2, 3] = np.nan
    assert_like_onnxruntime(*one_node("Attention", q, k, v, mask, **attributes))


def test_a_mask_hides_no_nan():
    q, k, v = operands()
    k[0, 0, 5] = v[0, 1, 5, 2] = np.nan
    q[1, 0], k[1, 0] = 1, -np.inf
    model = one_node("Attention", q, k, v, normal(3, 6) > -1, opset=24, is_causal=1)
    assert_like_onnxruntime(*model, run=compiled)


@pytest.mark.parametrize(
    ("attributes", "run"), [({"is_causal": 1}, compiled), ({"softcap": 2.0}, interpreted)]
)
def test_padding_of_a_cache_is_not_read(attributes, run):
    lengths = np.int64([2, 5])
    model, q, k, v, _ = one_node(
        "Attention", *operands(), None, None, None, lengths, opset=24, **attributes
    )
    [expected] = by_onnxruntime(model, q, k, v, lengths)
    for n, length in enumerate(lengths):
        k[n, :, length:] = v[n, :, length:] = np.nan
    np.testing.assert_allclose(run(model, q, k, v, lengths)[0], expected, atol=1e-5)


@pytest.mark.parametrize("opset", [24, 25])
def test_a_lone_causal_query_with_several_new_keys(opset):
    q, k, v = operands()
    inputs = q[:, :, :1], k, v, None, k[:, :, :2], v[:, :, :2]
    assert_like_onnxruntime(*one_node("Attention", *inputs, opset=opset, is_causal=1, outputs=3))
