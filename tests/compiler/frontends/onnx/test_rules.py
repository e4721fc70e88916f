"""What ONNX's own node cases leave out: open sizes, old opsets and rare attributes."""

import itertools

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from support.models import run_until
from support.onnx_models import (
    Fixed,
    assert_like_onnxruntime,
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

IMAGE = normal(2, 4, 7, 6)
OPEN = {"symbolic": (0, 2, 3)}
SIZES = pytest.mark.parametrize("sizes", [{}, OPEN], ids=["fixed", "open"])


def ints(*numbers):
    return Fixed(numbers, np.int64)


@SIZES
@pytest.mark.parametrize(
    ("weight", "attributes"),
    [
        ((3, 4, 3, 2), {"strides": [2, 1], "pads": [1, 0, 2, 1], "dilations": [1, 2]}),
        ((4, 1, 3, 3), {"group": 4, "auto_pad": "SAME_LOWER", "strides": [2, 2]}),
        ((8, 1, 2, 2), {"group": 4, "auto_pad": "SAME_UPPER"}),
        ((6, 2, 1, 1), {"group": 2, "strides": [3, 3]}),
    ],
)
def test_conv(weight, attributes, sizes):
    operands = IMAGE, Fixed(normal(*weight)), Fixed(normal(weight[0]))
    assert_like_onnxruntime(*one_node("Conv", *operands, **attributes, **sizes))


@SIZES
@pytest.mark.parametrize(
    "attributes",
    [
        {"strides": [2, 2], "pads": [1, 0, 1, 1], "output_padding": [1, 0]},
        {"strides": [4, 1], "dilations": [1, 2], "group": 2},
        {"strides": [2, 3], "dilations": [2, 2], "group": 4},
        {"strides": [2, 2], "auto_pad": "SAME_UPPER"},
        {"strides": [2, 2], "auto_pad": "SAME_LOWER"},
    ],
)
def test_conv_transpose(attributes, sizes):
    weight = Fixed(normal(4, 3, 3, 2))
    assert_like_onnxruntime(*one_node("ConvTranspose", IMAGE, weight, **attributes, **sizes))


@SIZES
@pytest.mark.parametrize(
    ("ceil_mode", "pad", "stride"), [*itertools.product((0, 1), (0, 1), (2, 3))]
)
def test_pooling(ceil_mode, pad, stride, sizes):
    window = {"kernel_shape": [3, 2], "strides": [stride] * 2, "pads": [pad] * 4}
    window |= {"ceil_mode": ceil_mode, **sizes}
    assert_like_onnxruntime(*one_node("MaxPool", IMAGE, outputs=2, **window))
    for counted in (0, 1):
        assert_like_onnxruntime(
            *one_node("AveragePool", IMAGE, count_include_pad=counted, **window)
        )


@SIZES
def test_a_window_far_larger_than_its_input(sizes):
    window = {"kernel_shape": [10**6] * 2, "strides": [10**6] * 2, "ceil_mode": 1}
    [y] = interpreted(*one_node("AveragePool", IMAGE, count_include_pad=1, **window, **sizes))
    np.testing.assert_allclose(y, IMAGE.mean((2, 3), keepdims=True), atol=1e-6, strict=True)


@SIZES
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("transform", ["half_pixel", "asymmetric", "align_corners"])
@pytest.mark.parametrize("scales", [(2, 3), (0.6, 1.7)])
def test_resize(mode, transform, scales, sizes):
    method = {"mode": mode, "coordinate_transformation_mode": transform}
    model, x = one_node(
        "Resize", IMAGE, None, Fixed([1, 1, *scales], np.float32), **method, **sizes
    )
    [expected] = ReferenceEvaluator(model).run(None, {"x0": x})
    np.testing.assert_allclose(interpreted(model, x)[0], expected, atol=1e-5, strict=True)


def test_slices_of_every_length():
    bounds = [-(2**63), -3, -1, 0, 2, 2**63 - 1]
    for start, end, step in itertools.product(bounds, bounds[:-1], (1, 2, -1, -2)):
        operands = ints(start), ints(end), ints(0), ints(step)
        model, _ = one_node("Slice", np.arange(1), *operands, symbolic=[0])
        for length in (1, 4):
            first = max(start, -length)  # backwards, ONNX clamps to 0 where Python takes nothing
            x = np.arange(length)
            assert interpreted(model, x)[0].tolist() == x[first:end:step].tolist()


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("Softmax", [IMAGE], {"opset": 11}),
        ("LogSoftmax", [IMAGE], {"opset": 9, "axis": 2}),
        ("Hardmax", [IMAGE], {"opset": 11, "axis": 1}),
        ("Slice", [IMAGE], {"opset": 9, "starts": [1, -3], "ends": [99, -1], "axes": [2, 3]}),
        ("Pad", [IMAGE], {"opset": 10, "pads": [0, 0, 1, -2, 0, 0, -1, 3], "value": 2.0}),
        ("Pad", [IMAGE, ints(0, 0, 2, 1, 0, 0, 0, 3)], {"mode": "reflect"}),
        ("Clip", [IMAGE], {"opset": 7, "max": 0.5}),
        ("Split", [IMAGE], {"opset": 11, "split": [1, 3], "axis": 1, "outputs": 2}),
        ("Split", [IMAGE], {"num_outputs": 3, "axis": 2, "outputs": 3}),
        ("Unsqueeze", [IMAGE], {"opset": 11, "axes": [-1, 0]}),
        ("ReduceL2", [IMAGE], {"opset": 11, "axes": [0, -1], "keepdims": 0}),
        ("ReduceMean", [IMAGE], {"opset": 13}),
        ("TopK", [IMAGE[:1, :1]], {"opset": 9, "k": 3, "axis": 2, "outputs": 2}),
        ("Upsample", [IMAGE], {"opset": 7, "scales": [1.0, 1.0, 2.0, 1.5]}),
        ("Upsample", [IMAGE, Fixed([1, 1, 2, 3], np.float32)], {"opset": 9, "mode": "linear"}),
        ("Resize", [IMAGE, Fixed([1, 1, 0.6, 0.6], np.float32)], {"opset": 10}),
        ("BatchNormalization", [IMAGE, *[abs(normal(4, seed=n)) for n in range(4)]], {"opset": 9}),
        (
            "GroupNormalization",
            [IMAGE, normal(2), normal(2, seed=1)],
            {"opset": 18, "num_groups": 2},
        ),
        ("Tile", [IMAGE, ints(2, 1, 1, 3)], {}),
        ("Einsum", [IMAGE, normal(4, 3), normal(3)], {"equation": "ab...,bc,c->...a"}),
        ("CumSum", [IMAGE, Fixed(-2)], {"reverse": 1}),
        ("NonZero", [IMAGE > 1], {}),
        ("Det", [normal(3, 5, 5)], {}),
        ("DFT", [normal(2, 12, 3, 1), Fixed(16), Fixed(1)], {"onesided": 1}),
        ("Pow", [IMAGE, Fixed(3, np.float32)], {}),
        ("Pow", [IMAGE, Fixed(-2)], {}),
    ],
)
def test_with_open_sizes(op, operands, attributes):
    assert_like_onnxruntime(*one_node(op, *operands, **attributes, **OPEN))


@pytest.mark.parametrize(
    ("op", "gates", "attributes"),
    [
        ("RNN", 1, {"activations": ["Relu", "LeakyRelu"], "activation_alpha": [0.3]}),
        ("GRU", 3, {}),
        ("GRU", 3, {"linear_before_reset": 1, "clip": 0.7}),
        ("LSTM", 4, {}),
        ("LSTM", 4, {"input_forget": 1}),
    ],
)
def test_recurrent_layers_stop_at_each_length(op, gates, attributes):
    weights = [
        Fixed(normal(2, *shape) / 2) for shape in ((gates * 5, 4), (gates * 5, 5), (gates * 10,))
    ]
    operands = normal(6, 3, 4), *weights, np.int32([6, 2, 4]), normal(2, 3, 5)
    attributes |= {"hidden_size": 5, "direction": "bidirectional", "outputs": 2 + (op == "LSTM")}
    assert_like_onnxruntime(*one_node(op, *operands, symbolic=[0], **attributes))


@pytest.mark.parametrize("has_centers", [0, 1])
def test_non_max_suppression(has_centers):
    boxes, scores = normal(2, 203, 4), normal(2, 3, 203)
    boxes[..., 2:] = abs(boxes[..., 2:])
    limits = ints(45), Fixed([0.1], np.float32), Fixed([-0.2], np.float32)
    assert_like_onnxruntime(
        *one_node("NonMaxSuppression", boxes, scores, *limits, center_point_box=has_centers),
        run=compiled,
    )


@pytest.mark.parametrize(
    ("largest", "length", "dtype"),
    [(0, 70, np.float32), (1, 70, np.float32), (0, 1001, np.int8), (1, 1001, np.float32)],
)
def test_top_k_keeps_ties_in_order(largest, length, dtype):
    x = np.round(3 * normal(3, length)).astype(dtype)
    model, x, _ = one_node("TopK", x, np.int64([1]), largest=largest, outputs=2)
    top_k = tensmith.load(tensmith.compile(model))
    for k in (0, 1, 2, 33, length):
        expected = np.argsort(-x if largest else x, kind="stable")[:, :k]
        np.testing.assert_array_equal(top_k(x, np.int64([k]))[1], expected, strict=True)


def test_top_k_of_any_length():
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["" : 18]>
        main (float[2, n] x) => (int64[2, 3] y) <int64[1] k = {3}> { best, y = TopK(x, k) }""")
    top_k = tensmith.load(tensmith.compile(model))
    for x in (normal(2, length) for length in (3, 15, 16, 17, 300)):
        np.testing.assert_array_equal(top_k(x), np.argsort(-x)[:, :3])


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize(
    "values",
    [
        np.float16([np.nan, -np.nan, np.inf, -np.inf, 0, -0.0, 1]),
        np.uint32([0, 1, 2**31, 2**32 - 1]),
    ],
    ids=["floats", "unsigned"],
)
def test_top_k_of_a_long_axis_orders_extreme_values(values, largest):
    x = np.random.default_rng(0).choice(values, (300, 2))
    model = one_node("TopK", x, ints(290), axis=0, largest=largest, outputs=2)[0]
    ranks = np.nan_to_num(x.astype(float), nan=1e300, posinf=1e200)
    expected = np.argsort(-ranks if largest else ranks, 0, kind="stable")[:290]
    np.testing.assert_array_equal(compiled(model, x)[1], expected)


@pytest.mark.parametrize(("x_type", "w_type"), [*itertools.product((np.uint8, np.int8), repeat=2)])
def test_integer_products_are_exact(x_type, w_type):
    def reference(model, *arrays):
        feeds = {spec.name: x for spec, x in zip(model.graph.input, arrays, strict=True)}
        [expected] = ReferenceEvaluator(model).run(None, feeds)
        np.testing.assert_array_equal(interpreted(model, *arrays)[0], expected, strict=True)

    zeros = np.array(7, x_type), Fixed(codes(w_type, 6))
    reference(
        *one_node("MatMulInteger", codes(x_type, 2, 3, 9), Fixed(codes(w_type, 9, 6)), *zeros)
    )
    operands = (
        codes(x_type, 1, 4, 5, 5),
        Fixed(codes(w_type, 6, 2, 3, 3)),
        zeros[0],
        Fixed(3, w_type),
    )
    reference(*one_node("ConvInteger", *operands, group=2, pads=[1, 1, 0, 2]))


@pytest.mark.parametrize(
    ("product", "x", "w", "axis"),
    [
        ("MatMul(a, b)", (2, 3, 8), (8, 4), 1),
        ("Gemm<transB = 1>(a, b, bias)", (3, 8), (4, 8), 0),
        ("Conv<pads = [1, 1, 1, 1]>(a, b, bias)", (1, 3, 5, 5), (4, 3, 3, 3), 0),
    ],
)
def test_products_of_dequantised_operands_stay_in_eight_bits(product, x, w, axis):
    model = parse(
        f"""(float{list(x)} x) => (float[] y) {{
            q = QuantizeLinear(x, scale, zero)
            a = DequantizeLinear(q, scale, zero)
            b = DequantizeLinear<axis = {axis}>(w, scales)
            y = {product}
        }}""",
        scale=np.float32(0.02),
        zero=np.int8(-3),
        w=codes(np.int8, *w),
        scales=abs(normal(4)) / 100,
        bias=normal(4),
    )
    assert_like_onnxruntime(model, normal(*x))
    ops = run_until(imported(model), "multiply-codes").body.first.body
    sums = [op for op in ops if getattr(op, "reduction_dims", ())]
    assert {str(op.result.type.element) for op in sums} == {"i32"}


def test_small_powers_are_products():
    model, _ = one_node("Pow", IMAGE, Fixed(3, np.float32))
    names = [op.name for op in imported(model).walk()]
    assert names.count("arith.mulf") == 2
    assert "math.powf" not in names


def test_attention_is_one_op():
    model, *_ = one_node(
        "Attention", *[normal(1, n, 5, 8) for n in (4, 2, 2)], is_causal=1, opset=23
    )
    assert op_names(imported(model)).count("tsm.attention") == 1


def test_padding_to_a_multiple_in_every_layer_keeps_sizes_small():
    """Each layer's length mentions the one before it three times."""
    layers = (
        f"""n{k} = Shape<start = 2>(x{k})
        r{k} = Mod(n{k}, three)
        p{k} = Concat<axis = 0>(zeros, r{k})
        y{k} = Pad(x{k}, p{k})
        x{k + 1} = MaxPool<kernel_shape = [2], strides = [2], pads = [1, 1]>(y{k})
        """
        for k in range(24)
    )
    source = f"(float[1, 1, n] x0) => (x24) {{ {''.join(layers)} }}"
    model = parse(source, three=[3], zeros=[0] * 5)
    assert_like_onnxruntime(model, normal(1, 1, 100))


@pytest.mark.parametrize("zero", [np.int8(0), np.uint8(128)], ids=["int8", "uint8"])
def test_quantized_constants_saturate(zero):
    weights = Fixed([-3, -1, 0.5, 1, 3], np.float32)
    operands = weights, Fixed(1 / 128, np.float32), Fixed(zero)
    assert_like_onnxruntime(*one_node("QuantizeLinear", *operands))


@pytest.mark.parametrize("alpha", [2.0, -0.5])
def test_celu_follows_its_formula_for_either_sign(alpha):
    model, x = one_node("Celu", normal(20), alpha=alpha)
    expected = np.maximum(0, x) + np.minimum(0, alpha * np.expm1(x / alpha))
    np.testing.assert_allclose(compiled(model, x)[0], expected, rtol=1e-5)
