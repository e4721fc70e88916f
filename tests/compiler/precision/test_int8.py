import numpy as np
import pytest
from support.models import build, normal, run_until, weights

import tensmith
from tensmith.compiler import interpreter, pipeline
from tensmith.compiler.analysis.contraction import match_contraction, sums_products
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import linalg, tsm
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder.dtypes import float16, float32, int64
from tensmith.compiler.ir.pass_options import parse_pipeline
from tensmith.compiler.ir.passes import run_passes
from tensmith.compiler.precision.integer_products import MultiplyCodes
from tensmith.compiler.precision.layers import find_layers

ROWS, IMAGES = normal(5, 64), normal(2, 8, 7, 6)
SAME = [tb.Slide(3, low=1, high=1)] * 2


def compiled(model, *arrays, dims=None):
    """In bytes, also where this machine would prefer bf16."""
    module = build(model, *arrays, dims=dims)
    for op in filter(sums_products, module.find(linalg.GenericOp)):
        op.precision = "int8"
    return tensmith.load(pipeline.compile_module(module, precision="int8"))


def sum_types(module):
    """Of the products."""
    ops = module.find(linalg.GenericOp)
    return [str(op.result.type.element) for op in ops if sums_products(op)]


def assert_close_in_each_row(actual, expected, error=0.02):
    for a, b in zip(actual, expected, strict=True):
        a, b = (np.float64(x).reshape(len(x), -1) for x in (a, b))
        assert (np.linalg.norm(a - b, axis=1) <= error * np.linalg.norm(b, axis=1)).all()


def layers(rows, images):
    bytes_ = tb.constant((normal(64, 32) * 30).astype(np.int8))
    return [
        rows @ weights(64, 40),
        tb.linear(tb.relu(rows), weights(33, 64)),
        rows[:, :37] @ weights(37, 32),
        rows @ tb.constant(normal(64, 34), float16).astype(float32),
        rows @ tb.dequantize(bytes_, weights(1, 32), None, float32),
        tb.conv(images, weights(32, 8, 3, 3), SAME),
        tb.conv(tb.relu(images), weights(64, 4, 3, 3), SAME, 2),
        tb.conv(images[:, :3], weights(32, 3, 4, 4), [tb.Slide(4, stride=2)] * 2),
        tb.conv(tb.tile(images, (1, 4, 1, 1)), weights(32, 32, 1, 1), [tb.Slide(1, low=1)] * 2),
    ]


def of_all_sizes(x):
    sizes = np.float32([1e-20, 1e20, 0, 1, -3])[: len(x)]
    return x * sizes.reshape(-1, *[1] * (x.ndim - 1))


@pytest.mark.parametrize("target", ["cpu:x86-64-v3", "cpu:neoverse-n1"])
def test_each_row_and_each_image_is_as_exact_as_its_own_size_allows(target):
    inputs = of_all_sizes(ROWS), of_all_sizes(IMAGES)
    module = build(layers, *inputs)
    quantized = run_until(module, "multiply-codes", targets=target, precision="int8")
    assert sum_types(quantized) == ["i32"] * 9
    assert_close_in_each_row(*(interpreter.run(m, "main", inputs) for m in (quantized, module)))


def test_compiled_rows_are_close_and_keep_nan_and_infinity_to_themselves():
    dims = {5: "rows", 2: "images", 7: "height"}
    model, exact = compiled(layers, ROWS, IMAGES, dims=dims), build(layers, ROWS, IMAGES, dims=dims)
    for inputs in (of_all_sizes(ROWS), of_all_sizes(IMAGES)), (abs(ROWS[:1]), -abs(IMAGES[:1]) + 1):
        assert_close_in_each_row(model(*inputs), interpreter.run(exact, "main", inputs))

    clean = model(ROWS, IMAGES)
    for bad in np.nan, -np.nan, np.inf, -np.inf:
        rows, images = ROWS.copy(), IMAGES.copy()
        rows[0, 9] = images[0, 1, 2, 3] = bad
        expected = interpreter.run(exact, "main", [rows, images])
        for actual, before, wanted in zip(model(rows, images), clean, expected, strict=True):
            assert np.isnan(actual[~np.isfinite(wanted)]).all()
            np.testing.assert_array_equal(actual[1:], before[1:])


def test_products_of_one_input_share_one_kernel_that_normalises_and_quantises_it():
    def model(x):
        normed = x - tb.mean(x, -1, keepdims=True)
        normed /= tb.sqrt(tb.mean(normed * normed, -1, keepdims=True) + 1e-5)
        return [normed @ weights(64, columns) for columns in (32, 48, 64)]

    module = build(model, ROWS, dims={5: "rows"})
    assert len(run_until(module, "form-dispatches", precision="int8").find(tsm.DispatchOp)) == 4


def test_some_products_stay_in_floats():
    def model(x):
        infinite = tb.constant(np.where(normal(64, 35) > 3, np.inf, 1), float32)
        grouped = tb.constant(np.int8(normal(64, 36) * 3)), weights(2, 36), None, float32
        return [
            x[:, :8] @ weights(8, 64),
            x @ weights(64, 4),
            x @ tb.matrix_transpose(x),
            (x @ weights(64, 32) + 0.5).astype(int64),
            x @ infinite,
            x @ tb.dequantize(*grouped, axis=0, group=32),
        ]

    module = run_until(build(model, normal(40, 64)), "multiply-codes", precision="int8")
    assert sum_types(module) == ["f32"] * 6


def test_convolutions_with_few_channels_get_bf16_where_the_target_has_it():
    def model(x):
        pixels = [tb.Slide(1)] * 2
        for channels in 32, 96, 256:
            x = tb.conv(x, weights(channels, x.shape[1], 1, 1), pixels)
        return x

    for target, wanted in ("cpu:znver4", "bf16 bf16 i8"), ("cpu:cascadelake", "f32 i8 i8"):
        module = build(model, normal(1, 16, 4, 4))
        module = run_until(module, "multiply-in-bf16", targets=target, precision="int8")
        products = filter(sums_products, module.find(linalg.GenericOp))
        assert [str(op.inputs[0].type.element) for op in products] == wanted.split()


def test_a_products_own_precision_counts():
    def model(x):
        for _ in range(3):
            x = x @ weights(64, 64)
        return x

    module = build(model, ROWS)
    pipeline.simplify(module)
    find_layers(module)[1].assign("int8")
    run_passes(module, [*parse_pipeline("quantize-products{default=f32}"), MultiplyCodes()])
    assert sum_types(module) == ["f32", "i32", "f32"]


def test_a_product_may_start_from_other_sums():
    module = build(lambda x, y: [x @ weights(64, 32), y], ROWS, normal(5, 32))
    [product] = module.find(linalg.GenericOp)
    product.uses[-1].set(module.body.first.body.arguments[1])
    quantized = run_until(module, "multiply-codes", precision="int8")
    assert sum_types(quantized) == ["i32"]
    inputs = ROWS, normal(5, 32)
    assert_close_in_each_row(*(interpreter.run(m, "main", inputs) for m in (quantized, module)))


@pytest.mark.parametrize(
    ("target", "signed"),
    [("cpu:znver4", False), ("cpu:neoverse-n1", True), ("cpu:neoverse-v2", True)],
)
def test_activations_get_the_sign_that_the_instructions_multiply(target, signed):
    module = build(lambda x: x @ weights(64, 32), ROWS)
    module = run_until(module, "multiply-codes", targets=target, precision="int8")
    found = (match_contraction(op, Shapes(module)) for op in module.find(linalg.GenericOp))
    [product] = filter(None, found)
    assert [product.is_unsigned(use) for use in (product.left, product.right)] == [
        not signed,
        False,
    ]


@pytest.mark.parametrize("format", ["int8", "int4"])
def test_a_matmul_with_integer_weights_is_left_to_blocks(format):
    module = build(lambda x: x @ weights(64, 32), ROWS)
    module = run_until(module, "multiply-in-blocks", precision="int8", weights=format)
    assert [op.in_blocks for op in module.find(linalg.GenericOp) if op.reduction_dims] == [True]
