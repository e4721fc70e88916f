"""f16 models, whose intermediates ONNX Runtime keeps in f32."""

import numpy as np
import pytest
from support.models import run_until
from support.onnx_models import (
    Fixed,
    assert_like_onnxruntime,
    compiled,
    imported,
    interpreted,
    normal,
    one_node,
    parse,
)

import tensmith
from tensmith.compiler.dialects import tsm
from tensmith.compiler.ir import TensorType, types

LARGE = np.float16([[300, -300, 20, -20], [1, 2, 3, 4000]])


def halves(*shape, seed=0):
    return normal(*shape, seed=seed).astype(np.float16)


def chain(body, result="float16", **initializers):
    return parse(f"(float16[2, 4] x) => ({result}[] y) {{ {body} }}", 17, **initializers)


def test_a_spelled_out_norm():
    model = chain(
        """m = ReduceMean<axes = [1]>(x)  d = Sub(x, m)  s = Pow(d, two)
        v = ReduceMean<axes = [1]>(s)  r = Sqrt(v)  y = Div(d, r)""",
        two=np.float16(2),
    )
    assert_like_onnxruntime(model, LARGE, run=compiled, tolerance=1e-3)


@pytest.mark.parametrize(
    ("body", "result"),
    [
        ("s = Mul(x, x)  t = Transpose(s)  y = Sqrt(t)", "float16"),
        ("s = Mul(x, x)  c = Less(x, w)  t = Where(c, w, s)  y = Sqrt(t)", "float16"),
        ("s = Mul(x, x)  t = Concat<axis = 0>(s, x)  y = LogSoftmax(t)", "float16"),
        ("s = Gemm<transB = 1>(x, x)  y = Softmax(s)", "float16"),
        ("s = Mul(x, x)  t = MatMul(s, w)  y = Tanh(t)", "float16"),
        ("s = Mul(x, x)  t = LayerNormalization(s, w)  y = Neg(t)", "float16"),
        ("s = Add(x, w)  y = Sub(s, x)", "float16"),
        ("s = Mul(x, x)  y = Cast<to = 1>(s)", "float"),
        ("s = Mul(x, x)  y = ArgMax<axis = 0>(s)", "int64"),
        ("s = Mul(x, x)  y = Transpose(s)", "float16"),
    ],
)
def test_nothing_overflows_or_rounds_between_ops(body, result):
    with np.errstate(all="ignore"):
        assert_like_onnxruntime(chain(body, result, w=halves(4)), LARGE, tolerance=1e-3)


def test_a_cast_to_f16_rounds():
    text = "(float[2] x) => (float[2] y) { h = Cast<to = 10>(x)  n = Neg(h)  y = Cast<to = 1>(n) }"
    [y] = interpreted(parse(text), np.float32([2049, 1e5]))
    assert y.tolist() == [-2048, -np.inf]


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("Conv", [halves(1, 2, 4, 4), Fixed(halves(3, 2, 3, 3)), Fixed(halves(3))], {}),
        ("ConvTranspose", [halves(1, 2, 4, 4), Fixed(halves(2, 3, 2, 2))], {"strides": [2, 2]}),
        ("MatMul", [Fixed(halves(3, 4)), halves(4, 2)], {}),
        ("Einsum", [halves(2, 3), halves(3, 4), halves(4)], {"equation": "ab,bc,c->a"}),
        ("LayerNormalization", [halves(2, 4), halves(4)], {"outputs": 3}),
        ("TopK", [halves(2, 4), Fixed([2])], {"outputs": 2}),
        (
            "LSTM",
            [halves(3, 1, 2), Fixed(halves(1, 8, 2)), Fixed(halves(1, 8, 2, seed=1))],
            {"hidden_size": 2, "outputs": 3},
        ),
        (
            "GRU",
            [halves(3, 1, 2), Fixed(halves(1, 6, 2)), Fixed(halves(1, 6, 2, seed=1))],
            {"hidden_size": 2},
        ),
    ],
)
def test_results_have_their_declared_types(op, operands, attributes):
    assert_like_onnxruntime(*one_node(op, *operands, **attributes), tolerance=1e-3)


def test_weights_stay_in_f16(tmp_path):
    text = """(int64[1, 64] ids) => (float16[] y) {
        rows = Gather(table, ids)  turned = Transpose(w)  mixed = MatMul(rows, turned)
        image = Reshape(mixed, shape)  y = Conv<pads = [1, 1, 1, 1]>(image, filters)
    }"""
    weights = {"table": halves(512, 512), "w": halves(256, 512), "filters": halves(64, 256, 3, 3)}
    model = parse(text, shape=np.int64([1, 256, 8, 8]), **weights)
    tensmith.compile(model).save(tmp_path / "model.tsm")
    stored = sum(array.nbytes for array in weights.values())
    assert (tmp_path / "model.tsm").stat().st_size < 1.15 * stored


def test_a_cache_is_not_widened():
    text = """(float16[1, 4] x, float16[n, 4] past) => (float16[] present) {
        new = Tanh(x)  joined = Concat<axis = 0>(past, new)  present = Identity(joined)
    }"""
    made = (y.type for op in imported(parse(text)).walk() for y in op.results)
    growing = [type for type in made if isinstance(type, TensorType) and not type.is_static]
    assert {type.element for type in growing} == {types.f16}


def test_a_product_of_two_inputs_is_one_kernel_on_a_gpu():
    model, a, b = one_node("MatMul", halves(8, 16), halves(16, 8))
    fused = run_until(imported(model), "form-dispatches", targets="vulkan", precision="f16")
    assert len(fused.find(tsm.DispatchOp)) == 1
    assert_like_onnxruntime(model, a, b, run=compiled, tolerance=1e-3)
