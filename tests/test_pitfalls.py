"""Kinds of fault that users have reported in ML compilers, each through a compiled model."""

import platform

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from support.devices import DEVICES, require_device
from support.onnx_models import Fixed, normal, one_node, parse

import tensmith
from tensmith import InputError, LoadError, RunError
from tensmith.compiler.dialects.builtin import ModuleOp
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import dtypes
from tensmith.compiler.pipeline import compile_module
from tensmith.hal.drivers.dylib import features

NAN = float("nan")


@pytest.fixture(params=DEVICES)
def device(request):
    require_device(request.param)
    return request.param


@pytest.fixture
def build(device):
    return lambda model, **options: tensmith.load(
        tensmith.compile(model, targets=device), device=device, **options
    )


@pytest.fixture
def apply(build):
    def apply(*arguments, **attributes):
        model, *inputs = one_node(*arguments, **attributes)
        return build(model)(*inputs)

    return apply


@pytest.mark.parametrize("counted", [0, 1])
def test_ceil_mode_average_pool(apply, counted):
    window = {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1}
    y = apply("AveragePool", np.ones((1, 1, 5, 5), np.float32), count_include_pad=counted, **window)
    assert y.tolist() == [[[[1] * 3] * 3]]


def test_no_window_starts_in_the_padding(apply):
    window = {"kernel_shape": [2], "strides": [2], "pads": [1, 1], "ceil_mode": 1}
    assert apply("MaxPool", np.float32([[range(5)]]), **window).tolist() == [[[0, 2, 4]]]


@pytest.mark.parametrize("operand", [Fixed, np.array], ids=["constant", "input"])
@pytest.mark.parametrize(("start", "end", "expected"), [(4, 1, [4, 3, 2]), (1, 3, [])])
def test_backward_slice(apply, operand, start, end, expected):
    bounds = (operand([n]) for n in (start, end, 0, -1))
    assert apply("Slice", np.arange(6), *bounds).tolist() == expected


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("length", [0, '"n"'])
def test_a_loop_carries_an_empty_vector(build, threads, length):
    model = parse(f"""(int64 trips, float[{length}] x) => (float[] y) {{
        y = Loop(trips, , x) <body = step (int64 n, bool c, float[] old) => (bool d, float[] new) {{
            d = Identity(c)
            new = Add(old, old)
        }}>
    }}""")
    assert build(model, threads=threads)(np.array(3), np.float32([])).shape == (0,)


def test_a_batch_of_zero(build):
    graph = '(float["n", 4] x) => (float[] y) { h = MatMul(x, w) y = Softmax(h) }'
    assert build(parse(graph, w=normal(4, 5)))(normal(0, 4)).shape == (0, 5)


def test_nan_in_argmax(apply):
    assert apply("ArgMax", np.float32([1, NAN, 5]), keepdims=0) == 1


@pytest.mark.parametrize("length", [3, 17])
def test_nan_in_a_max_reduction(apply, length):
    x = normal(3, length)
    x[[0, 1, 2], [0, length // 2, -1]] = NAN
    assert np.isnan(apply("ReduceMax", x, Fixed([1]))).all()


def test_a_fully_masked_attention_row(apply):
    (q, k, v), mask = normal(3, 1, 2, 4, 8), np.zeros((4, 4), np.float32)
    mask[2] = -np.inf
    y = apply("Attention", q, k, v, mask, opset=23)
    assert not y[:, :, 2].any()
    assert np.isfinite(y).all()
    assert np.isnan(apply("Softmax", mask)[2]).all()


@pytest.mark.parametrize("folded", [False, True])
def test_integer_division(device, folded):
    def divide(a, b):
        a, b = (tb.constant(-9), tb.constant(4)) if folded else (a, b)
        return [("floor", a // b), ("truncated", a / b)]

    module = ModuleOp()
    module.body.insert(
        tb.entry_point("main", [tb.Input(n, dtypes.int64, ()) for n in "ab"], divide)
    )
    model = tensmith.load(compile_module(module, targets=device), device=device)
    assert model(np.array(-9), np.array(4)) == (-3, -2)


def test_integer_traps(build):
    divide, modulo = (build(one_node(op, *np.int32([[0], [0]]))[0]) for op in ("Div", "Mod"))
    lowest, zero, minus_one = np.int32([[-(2**31)], [0], [-1]])
    for model, divisor in ((divide, zero), (divide, minus_one), (modulo, zero)):
        with pytest.raises(RunError, match="layer"):
            model(lowest, divisor)
    assert modulo(lowest, minus_one) == 0


@pytest.mark.parametrize("operand", [Fixed, np.array], ids=["constant", "input"])
def test_power_of_a_negative_base(apply, operand):
    assert apply("Pow", np.float32([-2]), operand([2], np.float32)) == 4


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_fractional_resize(build, mode):
    model, x = one_node("Resize", np.float32(range(5)), None, Fixed([1.7], np.float32), mode=mode)
    [expected] = ReferenceEvaluator(model).run(None, {"x0": x})
    np.testing.assert_allclose(build(model)(x), expected, rtol=1e-6, strict=True)


def test_broadcast_known_only_at_run_time(build):
    add = build(parse('(float["n", 4] a, float["m", 4] b) => (float[] y) { y = Add(a, b) }'))
    for n, m in [(3, 1), (1, 3), (3, 3), (0, 1)]:
        a, b = normal(n, 4), normal(m, 4, seed=1)
        np.testing.assert_array_equal(add(a, b), a + b, strict=True)
    with pytest.raises(InputError, match="y: cannot broadcast a size of 3 with one of 2"):
        add(normal(3, 4), normal(2, 4))


def test_one_named_dimension_with_two_sizes(build):
    model = parse(
        '(float["batch"] left, float["batch"] right) => (float[] y) { y = Add(left, right) }'
    )
    with pytest.raises(InputError, match=r"(?=.*left)(?=.*right)"):
        build(model)(normal(5), normal(2))


def test_index_out_of_range(build):
    table = normal(10, 4)
    graph = "(int32[1] row) => (float[] y) { [embedding] y = Gather(table, row) }"
    model = build(parse(graph, table=table))
    for row in (10, 2**31 - 1, -11):
        with pytest.raises(RunError, match="embedding"):
            model(np.int32([row]))
        np.testing.assert_array_equal(model(np.int32([9])), table[9:])


def test_a_loop_does_not_overwrite_an_outer_value(build):
    model = parse(
        """(float[1] update) => (float[] rows) {
            filled = ConstantOfShape<value = float[1] {1}>(length)
            rows = Loop(three, ) <body = step (int64 n, bool c) => (bool d, float[] row) {
                d = Identity(c)
                row = ScatterElements<reduction = "add">(filled, first, update)
            }>
        }""",
        length=[1000],
        three=3,
        first=[0],
    )
    assert build(model)(np.float32([5])).tolist() == [[6] + [1] * 999] * 3


def test_an_old_value_is_read_after_the_new_is_written(build):
    model = parse("""(float[2] start, float[4, 2] x) => (float[] peak, float[] rises) {
        peak, rises = Scan(start, x) <num_scan_inputs = 1, body = step (float[2] old, float[2] row)
                => (float[2] new, float[2] rise) {
            new = Max(old, row)
            rise = Sub(new, old)
        }>
    }""")
    _, rises = build(model)(np.float32([0, 0]), np.float32([[1, 4], [3, 2], [2, 9], [7, 9]]))
    assert rises.tolist() == [[1, 4], [2, 0], [0, 5], [4, 0]]


def test_one_value_is_forwarded_twice(build):
    model = parse(
        """(float[2] x) => (float[] sums, float[] products) {
            start = Neg(x)
            sums, products = Loop(, yes, start, start) <body = step
                    (int64 n, bool c, float[2] a, float[2] b) => (bool d, float[2] s, float[2] p) {
                s = Add(a, x)
                p = Mul(b, x)
                d = Less(n, two)
            }>
        }""",
        yes=True,
        two=2,
    )
    sums, products = build(model)(np.float32([2, 3]))
    assert (sums.tolist(), products.tolist()) == ([4, 6], [-16, -81])


def test_two_outputs_never_share_a_buffer(build):
    model = parse(
        "(float[2] x) => (float[] a, float[] b, float[] x) { a = Neg(x) b = Identity(a) }"
    )
    x = np.float32([1, 2])
    first, second, third = build(model)(x)
    first[:] = third[:] = 0
    assert (second.tolist(), x.tolist()) == ([-1, -2], [1, 2])


def test_awkward_inputs(build):
    x = normal(2, 3).T
    model = build(one_node("Neg", x)[0])
    read_only = np.frombuffer(x.tobytes(), np.float32).reshape(3, 2)
    misaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(3, 2)
    for awkward in (x, read_only, misaligned, x.astype(">f4")):
        np.testing.assert_array_equal(model(awkward), -x)


@pytest.mark.parametrize("operand", [Fixed, np.array], ids=["constant", "input"])
def test_int8_products_do_not_saturate(apply, operand):
    a, b = np.full((8, 64), 255, np.uint8), np.full((64, 32), 127, np.int8)
    assert (apply("MatMulInteger", a, operand(b)) == 2_072_640).all()


def test_dynamic_batch_in_attention(build):
    model = build(
        parse("""(float["batch", 2, 5, 8] x) => (float[] y) {
            keys = Transpose<perm = [0, 1, 3, 2]>(x)
            scores = MatMul(x, keys)
            weights = Softmax(scores)
            y = MatMul(weights, x)
        }""")
    )
    x = normal(3, 2, 5, 8)
    weights = np.exp(x @ x.swapaxes(2, 3))
    expected = weights / weights.sum(3, keepdims=True) @ x
    for batch in (1, 2, 3):
        np.testing.assert_allclose(model(x[:batch]), expected[:batch], atol=1e-5)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="runs x86-64 code")
def test_built_for_a_newer_cpu(monkeypatch):
    older = frozenset(name for name in features.host_features() if not name.startswith("avx512"))
    monkeypatch.setattr(features, "host_features", lambda: older)
    model, x = one_node("Neg", normal(40))
    with pytest.raises(LoadError, match="avx512"):
        tensmith.load(tensmith.compile(model, targets="cpu:x86-64-v4"))
    both = tensmith.compile(model, targets=["cpu:x86-64-v4", "cpu:x86-64-v3"])
    np.testing.assert_array_equal(tensmith.load(both)(x), -x)
