"""Baseline x86-64, like WebAssembly, cannot widen f16. The next level but one decodes in place."""

import numpy as np
import pytest
from support.kernels import runnable_target
from support.onnx_models import Fixed, normal, one_node

import tensmith


@pytest.mark.parametrize(
    ("op", "x", "w", "weights"),
    [
        ("MatMul", (11, 4192), (4192, 21), "int4"),  # in spans, of which the last is shorter
        ("MatMul", (11, 203), (203, 45), "f16"),
        ("Conv", (2, 64, 5, 6), (19, 64, 3, 3), "int8"),
    ],
)
def test_decoding_first_changes_no_result(op, x, w, weights):
    source, x = one_node(op, normal(*x), Fixed(normal(*w) / 16), symbolic=[0])
    first, in_place = (
        tensmith.load(tensmith.compile(source, targets=runnable_target(name).name, weights=weights))
        for name in ("cpu:x86-64", "cpu:x86-64-v3")
    )
    for rows in x, x[:1], x[:2]:
        np.testing.assert_allclose(first(rows), in_place(rows), rtol=1e-4, atol=1e-4)
