"""Models with integer activations, and with narrow weights only."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType
from support.onnx_models import codes, normal
from support.tflite_models import (
    File,
    Given,
    Spec,
    assert_alike,
    assert_like_litert,
    compiled,
    fixed,
    interpreted,
    ints,
    one_op,
    table,
)

from benchmarks.tflite import LiteRt
from tensmith.compiler import pipeline
from tensmith.compiler.dialects import linalg
from tensmith.compiler.frontends import import_source
from tensmith.compiler.ir import types
from tensmith.compiler.ir.passes import run_passes
from tensmith.compiler.precision.integer_products import MultiplyCodes

ZEROS = {"int8": -9, "uint8": 120, "int16": 0}
WINDOW = {"padding": 0, "stride_w": 1, "stride_h": 2}
PRODUCTS = {  # the weights' shape, their axis of channels, and the options
    "CONV_2D": ((4, 3, 3, 4), 0, table("Conv2DOptions", **WINDOW, fused_activation_function=1)),
    "DEPTHWISE_CONV_2D": ((1, 3, 3, 4), 3, table("DepthwiseConv2DOptions", **WINDOW)),
    "FULLY_CONNECTED": ((4, 20), 0, table("FullyConnectedOptions")),
}


def step_of(dtype):
    return 5 / 256 ** np.dtype(dtype).itemsize


def activations(dtype, *shape):
    return Given(codes(dtype, *shape), step_of(dtype), ZEROS[dtype], varies=(0,))


def result(dtype, span=1):
    return Spec(dtype, scale=span * step_of(dtype), zero=ZEROS[dtype])


def weights(shape, axis, per_channel=True):
    scale = np.linspace(0.002, 0.004, shape[axis]) if per_channel else 0.003
    return fixed(np.maximum(codes(np.int8, *shape), -127), scale, axis=axis)


def product(op, dtype):
    shape, axis, options = PRODUCTS[op]
    w = fixed(codes(dtype, *shape), 0.003, 131) if dtype == "uint8" else weights(shape, axis)
    offsets = (normal(4) / step_of(dtype) * 100).astype("int64" if dtype == "int16" else "int32")
    bias = fixed(offsets, w.scale * step_of(dtype))
    return one_op(op, activations(dtype, 2, 6, 5, 4), w, bias, to=result(dtype, 2), options=options)


@pytest.mark.parametrize("dtype", ZEROS)
@pytest.mark.parametrize("op", PRODUCTS)
def test_products_are_within_one_step(op, dtype):
    assert_like_litert(
        *product(op, dtype), steps=1, run=compiled if dtype == "int8" else interpreted
    )


def dynamic_range(op, per_channel, options=None):
    shape, axis, usual = PRODUCTS[op]
    x = Given(normal(2, 6, 5, 4) + np.float32([1, -2])[:, None, None, None], varies=(0,))
    return one_op(op, x, weights(shape, axis, per_channel), normal(4), options=options or usual)


@pytest.mark.parametrize(
    "model",
    [
        dynamic_range("CONV_2D", per_channel=True),
        dynamic_range("CONV_2D", per_channel=False),
        dynamic_range("DEPTHWISE_CONV_2D", per_channel=True),
        dynamic_range("FULLY_CONNECTED", per_channel=False),
        dynamic_range(
            "FULLY_CONNECTED", True, table("FullyConnectedOptions", asymmetric_quantize_inputs=True)
        ),
        one_op(
            "BATCH_MATMUL",
            Given(normal(2, 3, 8)),
            weights((8, 4), 1, False),
            options=table("BatchMatMulOptions"),
        ),
        one_op("EMBEDDING_LOOKUP", Given(ints(3, 0)), weights((4, 6), 0)),
    ],
    ids=lambda _: "",
)
def test_dynamic_range_layers_round_their_inputs_as_litert_does(model):
    assert_like_litert(*model)


@pytest.mark.parametrize("op", PRODUCTS)
@pytest.mark.parametrize(
    "make", [lambda op: product(op, "int8"), lambda op: dynamic_range(op, True)]
)
def test_products_are_summed_in_integers(op, make):
    module = import_source(make(op)[0])
    run_passes(module, [*pipeline.simplification(), MultiplyCodes()])
    sums = [op for op in module.find(linalg.GenericOp) if op.reduction_dims and len(op.inputs) > 1]
    assert {op.result.shaped.element for op in sums} == {types.i32}


def others(dtype):
    x, same = activations(dtype, 2, 4, 4, 3), result(dtype)
    pool = table("Pool2DOptions", **WINDOW, filter_width=2, filter_height=2)
    clipped = table(
        "Pool2DOptions", **WINDOW, filter_width=2, filter_height=2, fused_activation_function=2
    )
    yield 0, one_op("AVERAGE_POOL_2D", x, to=same, options=pool)
    yield 0, one_op("MAX_POOL_2D", x, to=same, options=clipped)
    yield 0, one_op("PAD", x, np.ones((4, 2), np.int32), to=same)
    yield 0, one_op("DEQUANTIZE", x)
    yield 0, one_op("QUANTIZE", Given(np.arange(-9.5, 9, dtype="f")), to=Spec(dtype, scale=1.0))
    yield (
        1,
        one_op(
            "ADD",
            x,
            activations(dtype, 3),
            to=result(dtype, 1.7),
            options=table("AddOptions", pot_scale_int16=False),
        ),
    )
    yield (
        1,
        one_op("MUL", x, activations(dtype, 3), to=result(dtype, 2.3), options=table("MulOptions")),
    )
    yield 1, one_op("MEAN", x, ints(1, 2), to=result(dtype, 0.6), options=table("ReducerOptions"))
    yield (
        1,
        one_op("RESIZE_BILINEAR", x, ints(8, 8), to=same, options=table("ResizeBilinearOptions")),
    )


@pytest.mark.parametrize("dtype", ZEROS)
def test_other_layers(dtype):
    for steps, model in others(dtype):
        assert_like_litert(*model, steps=steps)


@pytest.mark.parametrize("op", ["LOGISTIC", "SOFTMAX"])
def test_probabilities(op):
    options = table("SoftmaxOptions", beta=1.0) if op == "SOFTMAX" else None
    to = Spec("int8", scale=1 / 256, zero=-128)
    assert_like_litert(*one_op(op, activations("int8", 3, 7), to=to, options=options), steps=1)


def test_parts_with_other_scales_are_requantised_to_be_joined():
    parts = activations("uint8", 2, 3), Given(codes("uint8", 1, 3), 0.007, 3)
    model = one_op(
        "CONCATENATION", *parts, to=result("uint8"), options=table("ConcatenationOptions")
    )
    assert_like_litert(*model, steps=1)


def test_a_quantised_lstm_is_within_a_few_steps():
    file, step = File(), step_of("int8")
    graph, out = file.main, Spec("int8", (2, 5, 4), scale=1 / 128)
    forward = [fixed((normal(4, 3, seed=n) * 30).astype(np.int8), 0.01) for n in range(4)]
    recurrent = [fixed((normal(4, 4, seed=n) * 30).astype(np.int8), 0.01) for n in range(4)]
    biases = [fixed((normal(4, seed=n) * 2000).astype(np.int32), 0.01 * step) for n in range(4)]
    h = Spec("int8", (2, 4), scale=out.scale, fields={"is_variable": True})
    c = Spec("int16", (2, 4), scale=2**-12, fields={"is_variable": True})
    x = graph.input(Spec("int8", (2, 5, 3), scale=step, zero=3))
    operands = x, *forward, *recurrent, *[None] * 3, *biases, None, None, h, c, *[None] * 4
    options = table("UnidirectionalSequenceLSTMOptions", fused_activation_function=4)
    graph.returns(graph.op("UNIDIRECTIONAL_SEQUENCE_LSTM", *operands, to=out, options=options))
    gates = [graph.tensor(Spec("int16", scale=2**-12)) for _ in range(4)]
    graph.table.operators[0].intermediates = [*gates, graph.tensor(Spec("int8", scale=out.scale))]
    assert_like_litert(bytes(file), codes(np.int8, 2, 5, 3), steps=2, run=compiled)


def test_a_cast_takes_codes_as_they_are():
    assert_like_litert(*one_op("CAST", activations("uint8", 5)))


def test_weights_of_16_bits():
    file = File()
    graph, w = file.main, normal(5, 8).astype(np.float16)
    x, wide = graph.input(Spec(shape=(3, 8))), graph.op("DEQUANTIZE", w, to=Spec(shape=w.shape))
    graph.returns(
        graph.op("FULLY_CONNECTED", x, wide, None, options=table("FullyConnectedOptions"))
    )
    assert_like_litert(bytes(file), normal(3, 8), run=compiled)


def nibbles(numbers):
    pairs = numbers.view(np.uint8).reshape(-1, 2) & 15
    return Spec("int4", numbers.shape, pairs[:, 0] | pairs[:, 1] << 4)


def test_weights_of_4_bits():
    w = nibbles(codes(np.int8, 4, 20) >> 4)
    w.scale = [0.01, 0.02, 0.03, 0.04]
    model = one_op(
        "FULLY_CONNECTED",
        activations("int8", 3, 20),
        w,
        None,
        to=result("int8"),
        options=table("FullyConnectedOptions"),
    )
    assert_like_litert(*model, steps=1)


def test_scales_for_blocks_of_weights():
    file, scales = File(), abs(normal(4, 2)).astype(np.float16) / 10
    graph, w = file.main, nibbles(codes(np.int8, 4, 64) >> 4)
    blocks = table(
        "BlockwiseQuantization", scales=graph.tensor(scales), zero_points=-1, block_size=32
    )
    w.fields["quantization"] = table("QuantizationParameters", details_type=2, details=blocks)
    options = table("FullyConnectedOptions", asymmetric_quantize_inputs=True)
    x = graph.input(Spec(shape=(3, 64)))
    graph.returns(graph.op("FULLY_CONNECTED", x, w, None, options=options))
    x = normal(3, 64)
    assert_alike(
        compiled(bytes(file), x),
        LiteRt(bytes(file), OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)(x),
    )
