"""The code for WebAssembly. The tests of the web export run it."""

import re
from functools import partial

import pytest
from support.kernels import kernel
from support.onnx_models import parse

import tensmith
from tensmith.compiler.codegen.backends.llvm import assembly
from tensmith.compiler.dialects import arith, math, vector
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import VectorType
from tensmith.compiler.ir.types import f32, f64, index
from tensmith.compiler.targets.cpu_names import parse_target


def relaxed_ops(formula, element, lanes):
    with kernel([element, element]) as (function, builder, buffers):
        start, type = [arith.constant(builder, 0, index)], VectorType((lanes,), element)
        x, y = (Scalar(builder, builder.emit(vector.LoadOp(b, start, type))) for b in buffers)
        builder.insert(vector.StoreOp(formula(x, y).value, buffers[0], start))
    return set(re.findall(r"relaxed_\w+", assembly([function], parse_target("cpu:wasm32-relaxed"))))


def test_products_are_fused():
    assert relaxed_ops(lambda x, y: x.apply(math.FmaOp, y, y), f32, 4) == {"relaxed_madd"}


@pytest.mark.parametrize(("element", "lanes"), [(f32, 4), (f32, 2), (f64, 4)], ids=str)
def test_no_extremum_is_left_to_the_processor(element, lanes):
    """x86 and AArch64 give different results for a relaxed maximum with a NaN."""

    def extrema(x, y):
        picked = [(x > y).select(x, y), (x < 3).select(x, 3), x.maximum(0), x.minimum(y)]
        picked += [x.apply(arith.MaxNumFOp, y), x.apply(arith.MinNumFOp, 1)]
        picked += [x.apply(partial(arith.CmpFOp, "ugt"), y).select(y, x)]
        return sum(picked[1:], picked[0])

    assert not relaxed_ops(extrema, element, lanes)


def test_python_refuses_to_load_it():
    source = parse("(float[3] x) => (float[3] y) { y = Tanh(x) }")
    with pytest.raises(tensmith.LoadError, match="web-wasm32"):
        tensmith.load(tensmith.compile(source, targets="cpu:wasm32"))
