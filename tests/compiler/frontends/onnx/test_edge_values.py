"""Where ONNX is loose, and at the ends of each type, results are ONNX Runtime's."""

import itertools

import numpy as np
import pytest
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
    op_names,
    parse,
)

import tensmith

SPECIAL = np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 0.25, -4, 1e30])
BOXES = np.float32([[[0, 0, 1, 1], [2, 2, 3, 3]]])
LOWEST, HIGHEST = -(2**63), 2**63 - 1


def floats(*numbers):
    return [Fixed(number, np.float32) for number in numbers]


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("Clip", [SPECIAL, *floats(0)], {}),
        ("Clip", [np.float16([np.inf, -np.inf, 1])], {}),
        ("Clip", [SPECIAL, np.float32(np.nan), np.float32(0.5)], {}),
        ("Clip", [SPECIAL], {"opset": 9, "max": 0.5}),
        ("Pow", [np.float32([-1, -1, -2]), np.int64([2**24 + 1, 2**24 + 2, 3])], {}),
        ("Pow", [np.float32([-1, 2]), np.float64([3.000000001, 3])], {}),
        ("Range", floats(0.1, 0.4, 0.1), {}),
        ("Range", [np.float32(0.1), np.float32(0.4), np.float32(0.1)], {}),
        ("ReduceMean", [normal(0, 3), Fixed([0])], {"symbolic": [0]}),
        ("ReduceMean", [np.full(3, 2**30, np.int32)], {}),
        ("QuantizeLinear", [SPECIAL, *floats(0.5), Fixed(3, np.int8)], {}),
        ("Squeeze", [normal(1, 3, 1), Fixed([], np.int64)], {}),
        ("Squeeze", [normal(1, 3, 1), Fixed([0, -3])], {}),
        ("NonZero", [np.float32(2)], {}),
        ("Compress", [normal(2, 3), np.bool_([0, 1, 1])], {"axis": 0}),
        ("Dropout", [normal(3)], {"opset": 10, "outputs": 2}),
        ("LogSoftmax", [np.float32([[np.inf, 1, -np.inf], [2, 2, -np.inf]])], {}),
        ("Hardmax", [normal(2, 0)], {}),
        ("MeanVarianceNormalization", [normal(2, 3, 2, 2)], {"opset": 8, "across_channels": 1}),
        ("AveragePool", [normal(1, 2, 5, 9)], {"kernel_shape": [7, 7], "strides": [7, 7]}),
        ("MaxPool", [normal(1, 2, 3)], {"kernel_shape": [2], "strides": [2], "dilations": [3]}),
        ("NonMaxSuppression", [BOXES, np.float32([[[-np.inf, 1]]]), Fixed([5])], {}),
    ],
)
def test_one_op(op, operands, attributes):
    assert_like_onnxruntime(*one_node(op, *operands, **attributes))


@pytest.mark.parametrize("run", [interpreted, compiled])
def test_constant_powers_keep_infinities_and_the_sign_of_zero(run):
    exponents = {f"e{n}": np.float32(e) for n, e in enumerate([0.5, -0.5, 0, 1, 2, 3, -1, -2])}
    nodes = " ".join(f"y{name} = Pow(x, {name})" for name in exponents)
    results = ", ".join(f"float[10] y{name}" for name in exponents)
    model = parse(f"(float[10] x) => ({results}) {{ {nodes} }}", **exponents)
    ours, theirs = np.array(run(model, SPECIAL)), np.array(by_onnxruntime(model, SPECIAL))
    np.testing.assert_allclose(ours, theirs, rtol=1e-6)
    np.testing.assert_array_equal(np.signbit(ours[theirs == 0]), np.signbit(theirs[theirs == 0]))


def test_a_negative_power_of_halves_does_not_overflow_midway():
    [y] = interpreted(*one_node("Pow", np.float16([300]), Fixed(-2, np.float16)))
    assert y[0] == np.float16(300.0**-2)


def test_normalising_far_from_zero_does_not_cancel():
    x = normal(2, 3, 4, 4) + 1000
    wide = x.astype(np.float64)
    expected = (wide - wide.mean((0, 2, 3), keepdims=True)) / wide.std((0, 2, 3), keepdims=True)
    [y] = interpreted(*one_node("MeanVarianceNormalization", x))
    np.testing.assert_allclose(y, expected, atol=1e-3)


@pytest.mark.parametrize("given", [Fixed, np.array])
def test_slices_with_huge_bounds(given):
    ends = 2**31 - 1, 2**31, -(2**31), HIGHEST, LOWEST
    for start, end, step in itertools.product((3, 2**32 + 1), ends, (1, -1, LOWEST)):
        bounds = (given([n]) for n in (start, end, 0, step))
        assert_like_onnxruntime(*one_node("Slice", np.arange(5), *bounds, symbolic=[0]))


def test_a_huge_step_overflows_no_address():
    bounds = (Fixed([n]) for n in (3, LOWEST, 0, LOWEST))
    assert_like_onnxruntime(*one_node("Slice", normal(5), *bounds, symbolic=[0]), run=compiled)


def test_a_slice_can_end_past_two_billion():
    model = parse(
        "(uint8[n] x) => (int64[] y) { part = Slice(x, start, end) y = Shape(part) }",
        start=[2**31],
        end=[2**31 + 3],
    )
    assert interpreted(model, np.broadcast_to(np.uint8(0), 2**32))[0].tolist() == [3]


@pytest.mark.parametrize("size", ["Shape(other)", "Div(own, nine)"])
def test_a_computed_zero_in_a_shape_copies_the_size(size):
    model = parse(
        f"""(float[n, 6] x, float[m] other) => (float[] y) {{
            own = Shape<end = 1>(x)
            first = {size}
            wanted = Concat<axis = 0>(first, rest)
            y = Reshape(x, wanted)
        }}""",
        nine=[9],
        rest=[2, 3],
    )
    assert_like_onnxruntime(model, normal(2, 6), normal(0))


def test_regrouped_sizes_are_not_searched_for_zeros():
    model = parse(
        """(float[n, 6] x) => (float[] y) {
            own = Shape<end = 1>(x)
            groups = Div(own, seven)
            wanted = Concat<axis = 0>(groups, seven, unknown)
            y = Reshape(x, wanted)
        }""",
        seven=[7],
        unknown=[-1],
    )
    assert "arith.select" not in op_names(imported(model))


@pytest.mark.parametrize("formula", ["Min(n, huge)", "Mul(n, huge)", "Pow(n, seven)"])
def test_sizes_as_floats_have_the_range_of_floats(formula):
    model = parse(
        f"(float[k] x) => (float[1] y) {{ s = Shape(x) n = Cast<to = 1>(s) y = {formula} }}",
        huge=np.float32(1e30),
        seven=np.float32(7),
    )
    assert_like_onnxruntime(model, normal(4099))


@pytest.mark.parametrize(("steps", "lengths"), [(3, np.int32([0, 2])), (0, None)])
def test_an_empty_sequence_ends_in_a_state_of_zeros(steps, lengths):
    weights = Fixed(normal(1, 8, 2)), Fixed(normal(1, 8, 2, seed=1)), None
    operands = normal(steps, 2, 2), *weights, lengths, normal(1, 2, 2)
    assert_like_onnxruntime(*one_node("LSTM", *operands, hidden_size=2, outputs=2, symbolic=[0]))


def test_a_negative_length_cannot_be_reversed():
    with pytest.raises(tensmith.RunError, match="out of range"):
        interpreted(*one_node("ReverseSequence", normal(3, 2), np.int64([-1, 2])))


@pytest.mark.parametrize("op", ["QLinearAdd", "QLinearMul", "QLinearAveragePool"])
def test_quantised_ties_round_as_in_onnxruntime(op):
    x, zero = codes(np.uint8, 1, 8, 8) // 8, Fixed(3, np.uint8)
    half, one = floats(0.5, 1)
    second = [] if "Pool" in op else [x[:, ::-1], half, zero]
    attributes = {"kernel_shape": [2]} if "Pool" in op else {}
    operands = x, one, zero, *second, one, zero
    assert_like_onnxruntime(*one_node(f"com.microsoft.{op}", *operands, **attributes))


def test_a_very_deep_product_of_codes_does_not_overflow():
    model = parse(
        """(uint8[1, 70000] x) => (float[1, 1] y) {
            a = DequantizeLinear(x, one)  b = DequantizeLinear(w, one)  y = MatMul(a, b)
        }""",
        one=np.float32(1),
        w=np.full((70000, 1), -128, np.int8),
    )
    assert_like_onnxruntime(model, np.full((1, 70000), 255, np.uint8), tolerance=1e-3)


@pytest.mark.parametrize(("to", "factor"), [(6, np.int32(1103515245)), (7, 6364136223846793005)])
def test_a_hash_of_a_loops_counter_wraps(to, factor):
    model = parse(
        f"""(int64 trips) => (int64[] hashes) {{
            hashes = Loop(trips, "") <body = step (int64 n, bool c) => (bool again, int64 hash) {{
                again = Identity(c)
                typed = Cast<to = {to}>(n)
                mixed = Mul(typed, factor)
                wide = Cast<to = 7>(mixed)
                hash = Mod(wide, thousand)
            }}>
        }}""",
        factor=factor,
        thousand=1000,
    )
    assert_like_onnxruntime(model, np.array(6))


def test_a_loop_of_no_turns_over_a_sequence_stacks_nothing():
    model = parse(
        """(float[3] x) => (float[] rows) {
            first = SequenceConstruct(x)
            last, rows = Loop(zero, "", first) <body = step (int64 n, bool c, seq(float[]) old)
                    => (bool again, seq(float[]) new, float[3] row) {
                again = Identity(c)
                new = SequenceInsert(old, x)
                row = Abs(x)
            }>
        }""",
        zero=0,
    )
    assert_like_onnxruntime(model, normal(3))


@pytest.mark.parametrize("shape", [(), (5,), (2, 3, 37)])
def test_a_dynamic_quantisers_range_holds_zero(shape):
    x = np.asarray(normal(*shape))
    model, _ = one_node("DynamicQuantizeLinear", x, outputs=3)
    for each in x, abs(x), -abs(x), 0 * x:
        assert_like_onnxruntime(model, np.asarray(each))
