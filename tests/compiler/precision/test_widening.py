import ml_dtypes
import numpy as np
import pytest
from support.models import assert_matches, build, normal, run_until

from tensmith.compiler import interpreter
from tensmith.compiler.analysis.contraction import match_contraction
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import linalg
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.ir import types


def three_products(x):
    matrix, filters = (tb.constant(normal(*s, dtype=x.dtype)) for s in ((6, 9), (4, 3, 3)))
    return x @ matrix, x @ matrix[:, :5], tb.conv(x, filters, [tb.Slide(3, 1, 1, 1, 1)])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_activations_are_widened_once_and_weights_stay_narrow(dtype):
    x = normal(2, 3, 6, dtype=dtype)
    module = build(three_products, x, dims={2: "batch"})
    widened = run_until(module, "widen-activations", targets="cpu:x86-64-v3")
    assert_matches(*(interpreter.run(m, "main", [x]) for m in (widened, module)), tolerance=0)

    matches = (match_contraction(op, Shapes(widened)) for op in widened.find(linalg.GenericOp))
    first, second, convolution = filter(None, matches)
    assert first.left.value is second.left.value
    for product in (first, convolution):
        assert product.left.value.shaped.element == types.f32
        assert product.right.value.shaped.element == types.element_for(np.dtype(dtype))
