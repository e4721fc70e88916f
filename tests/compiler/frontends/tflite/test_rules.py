"""Each op on floats and plain integers, against LiteRT's reference kernels."""

import struct

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType
from flatbuffers import flexbuffers
from support.onnx_models import normal
from support.tflite_models import (
    File,
    Given,
    Spec,
    assert_alike,
    assert_like_litert,
    compiled,
    interpreted,
    ints,
    one_op,
    table,
)

from benchmarks.tflite import LiteRt

SAME, VALID = 0, 1
INT32, INT64, BOOL = Spec("int32"), Spec("int64"), Spec("bool")
X, Y = Given(normal(2, 3, 4), varies=(0,)), Given(normal(3, 1))
POSITIVE = Given(abs(X.array) + 0.1)
WHOLE = Given(np.arange(-6, 6, dtype=np.int32).reshape(3, 4))
TRUTHS = Given(X.array > 0)
IMAGE = Given(normal(2, 7, 6, 4), varies=(0, 1))


def case(op, *operands, to=None, kind=None, version=1, **options):
    model = one_op(
        op, *operands, to=to, version=version, options=kind and table(f"{kind}Options", **options)
    )
    return pytest.param(model, id=op)


def strided(begin, end, strides, **masks):
    bounds = (ints(*each) for each in (begin, end, strides))
    return case("STRIDED_SLICE", X, *bounds, kind="StridedSlice", **masks)


def window(padding, stride=1, **rest):
    return {"padding": padding, "stride_w": stride, "stride_h": 2, **rest}


UNARY = """ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOGISTIC LOG_SOFTMAX NEG RELU RELU6 RELU_0_TO_1
    RELU_N1_TO_1 ROUND SIGN SIN SQUARE TANH ZEROS_LIKE L2_NORMALIZATION"""
BINARY = "ADD SUB MUL DIV MAXIMUM MINIMUM SQUARED_DIFFERENCE FLOOR_DIV FLOOR_MOD PRELU"
COMPARISONS = "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"
REDUCTIONS = "MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN"
SEGMENTS = [f"UNSORTED_SEGMENT_{n}" for n in ("SUM", "PROD", "MAX", "MIN")]

ELEMENTWISE = [
    *(case(op, Given(4 * X.array)) for op in UNARY.split()),
    *(case(op, POSITIVE) for op in ("LOG", "SQRT", "RSQRT")),
    *(case(op, X, Y) for op in BINARY.split()),
    *(case(op, WHOLE, ints(3, -2, 5, -4), to=INT32) for op in ("DIV", "FLOOR_DIV", "FLOOR_MOD")),
    *(case(op, WHOLE, ints(1, 0, 2, 5), to=INT32) for op in ("RIGHT_SHIFT", "BITWISE_XOR")),
    *(case(op, WHOLE, ints(-2, 0, 4, 1), to=BOOL) for op in COMPARISONS.split()),
    *(case(op, TRUTHS, Y.array > 0, to=BOOL) for op in ("LOGICAL_AND", "LOGICAL_OR")),
    *(case("ADD", X, X, kind="Add", fused_activation_function=n) for n in (1, 2, 3)),
    *(case("GELU", X, kind="Gelu", approximate=flag) for flag in (False, True)),
    case("LOGICAL_NOT", TRUTHS, to=BOOL),
    case("POW", POSITIVE, Y),
    case("ATAN2", X, POSITIVE),
    case("ADD_N", X, POSITIVE, X),
    case("LEAKY_RELU", X, kind="LeakyRelu", alpha=0.2),
    case("CAST", Given(4 * X.array), to=INT32),
    case("BITCAST", X, to=INT32),
    case("SELECT", Given(np.array([True, False])), X, POSITIVE),
    case("SELECT_V2", TRUTHS, X, Y),
    case("FAKE_QUANT", X, kind="FakeQuant", min=-1.1, max=2.0, num_bits=4),
    case("BUCKETIZE", WHOLE, to=INT32, kind="Bucketize", boundaries=[-2.0, 0.5, 3.0]),
]
SHAPES = [
    case("RESHAPE", X, ints(-1, 6)),
    case("RESHAPE", X, kind="Reshape", new_shape=[4, -1]),
    case("SHAPE", X, to=INT64, kind="Shape", out_type=4),
    case("RANK", X, to=INT32),
    case("SQUEEZE", Y, kind="Squeeze"),
    case("SQUEEZE", Given(normal(1, 3, 1)), kind="Squeeze", squeeze_dims=[-1]),
    case("EXPAND_DIMS", X, ints(-2)),
    case("TRANSPOSE", X, ints(2, 0, 1)),
    case("TILE", X, ints(2, 1, 3)),
    case("FILL", Given(ints(2, 3)), np.float32(1.5)),
    case("BROADCAST_TO", Y, ints(2, 3, 5), version=2),
    case("BROADCAST_ARGS", ints(2, 1, 4), Given(ints(3, 1)), to=INT32),
    case("REVERSE_V2", X, ints(1)),
    case("RANGE", Given(ints(9).reshape(())), np.int32(-2), np.int32(-3), to=INT32),
    case("RANGE", np.float32(0.5), Given(np.array(3, np.float32)), np.float32(0.75)),
    case("CONCATENATION", X, X, kind="Concatenation", axis=-2),
    case("PACK", X, X, kind="Pack", values_count=2, axis=-1),
    case("UNPACK", X, to=[Spec()] * 3, kind="Unpack", num=3, axis=1),
    case("SPLIT", np.int32(-1), X, to=[Spec()] * 2, kind="Split", num_splits=2),
    case("SPLIT_V", X, ints(1, -1), np.int32(2), to=[Spec()] * 2, kind="SplitV", num_splits=2),
    case("SLICE", X, Given(ints(1, 0, 1)), ints(-1, 2, -1)),
    strided((0, -1, 1), (2, 0, 9), (1, -1, 2)),
    strided((1, 1), (0, 0), (1, -1), begin_mask=1, end_mask=3),
    strided((0, -1), (0, 0), (1, 1), ellipsis_mask=1, shrink_axis_mask=2),
    strided((0, 0, 1), (1, 0, 3), (1, 1, 1), new_axis_mask=2),
    strided((0, 1, 1), (1, 2, 2), (1, 1, 1), offset=True),
    case("DYNAMIC_UPDATE_SLICE", X, normal(1, 2, 2), Given(ints(1, 7, -1))),
    case("PAD", X, ints(0, 1, 2, 0, 1, 1).reshape(3, 2)),
    case("PADV2", X, ints(0, 1, 2, 0, 1, 1).reshape(3, 2), np.float32(7)),
    *(
        case("MIRROR_PAD", Y, ints(2, 1, 0, 0).reshape(2, 2), kind="MirrorPad", mode=n)
        for n in (0, 1)
    ),
    case("DEPTH_TO_SPACE", Given(normal(2, 3, 2, 8)), kind="DepthToSpace", block_size=2),
    case("SPACE_TO_DEPTH", Given(normal(2, 4, 6, 3)), kind="SpaceToDepth", block_size=2),
    case("SPACE_TO_BATCH_ND", IMAGE, ints(2, 3), ints(1, 0, 2, 1).reshape(2, 2)),
    case(
        "BATCH_TO_SPACE_ND", Given(normal(12, 2, 3, 2)), ints(2, 3), ints(1, 0, 2, 1).reshape(2, 2)
    ),
]
INDEXING = [
    case("GATHER", X, Given(ints(2, 0, 1, 1).reshape(2, 2)), kind="Gather", axis=1),
    case("GATHER", X, Given(ints(3, 0, 1, 1).reshape(2, 2)), kind="Gather", axis=2, batch_dims=1),
    case("GATHER_ND", X, Given(ints(1, 2, 0, 1).reshape(2, 2))),
    case("EMBEDDING_LOOKUP", Given(ints(4, 0, 4)), normal(5, 3)),
    case("ONE_HOT", WHOLE, np.int32(4), np.float32(2), np.float32(-1), kind="OneHot", axis=1),
    case("SCATTER_ND", Given(ints(1, 3, 1)[:, None]), Y, ints(4, 1)),
    case("SPARSE_TO_DENSE", Given(ints(1, 3)), ints(5), normal(2), np.float32(9)),
    case("WHERE", TRUTHS, to=INT64),
    case("SEGMENT_SUM", Y, Given(ints(0, 0, 1))),
    *(case(op, Given(normal(4, 2)), Given(ints(2, -1, 0, 2)), ints(3)) for op in SEGMENTS),
    case("REVERSE_SEQUENCE", X, ints(3, 2), kind="ReverseSequence", seq_dim=2, batch_dim=0),
    case("MATRIX_DIAG", X),
    case("MATRIX_SET_DIAG", Given(normal(2, 4, 3)), normal(2, 3)),
]
ALONG_AXES = [
    *(case(op, X, ints(0, -1, 2), kind="Reducer", keep_dims=True) for op in REDUCTIONS.split()),
    *(case(op, TRUTHS, ints(1), to=BOOL, kind="Reducer") for op in ("REDUCE_ANY", "REDUCE_ALL")),
    case("MEAN", WHOLE, ints(0), to=INT32, kind="Reducer"),
    case("ARG_MAX", X, ints(1), to=INT32, kind="ArgMax", output_type=2),
    case("ARG_MIN", X, ints(-1), to=INT64, kind="ArgMin", output_type=4),
    case("TOPK_V2", X, np.int32(2), to=[Spec(), INT32]),
    case("CUMSUM", X, np.int32(1), kind="Cumsum", exclusive=True, reverse=True),
    case("SOFTMAX", X, kind="Softmax", beta=0.5),
]
CUBE, STRIDES = Given(normal(1, 4, 5, 3, 2)), {"stride_d": 2, "stride_w": 1, "stride_h": 2}
LAYERS = [
    case("FULLY_CONNECTED", X, normal(5, 6), normal(5), kind="FullyConnected"),
    case("FULLY_CONNECTED", X, normal(5, 4), None, kind="FullyConnected", keep_num_dims=True),
    case("BATCH_MATMUL", X, Given(normal(5, 3)), kind="BatchMatMul", adj_x=True, adj_y=True),
    case("CONV_2D", IMAGE, normal(3, 2, 3, 4), normal(3), kind="Conv2D", **window(SAME, 2)),
    case(
        "CONV_2D",
        *(IMAGE, normal(6, 3, 2, 2), normal(6)),
        kind="Conv2D",
        **window(VALID, dilation_w_factor=2, fused_activation_function=3),
    ),
    case(
        "DEPTHWISE_CONV_2D",
        *(IMAGE, normal(1, 3, 3, 8), normal(8)),
        kind="DepthwiseConv2D",
        **window(SAME, depth_multiplier=2),
    ),
    case("CONV_3D", CUBE, normal(2, 3, 2, 2, 3), normal(3), kind="Conv3D", **STRIDES),
    case(
        "CONV_3D_TRANSPOSE",
        ints(1, 8, 9, 3, 4),
        normal(2, 3, 2, 4, 2),
        CUBE,
        kind="Conv3D",
        **STRIDES,
    ),
    *(
        case(
            "TRANSPOSE_CONV",
            *(ints(2, height, width, 3), normal(3, 3, 4, 4), IMAGE, normal(3)),
            kind="TransposeConv",
            **window(padding, 3),
        )
        for padding, height, width in ((SAME, 14, 17), (VALID, 16, 19))
    ),
    *(
        case(f"{op}_POOL_2D", IMAGE, kind="Pool2D", **window(n, filter_width=2, filter_height=3))
        for op in ("MAX", "AVERAGE", "L2")
        for n in (SAME, VALID)
    ),
    *(
        case(op, IMAGE, ints(*size), kind=kind, **flags)
        for op, kind in (
            ("RESIZE_BILINEAR", "ResizeBilinear"),
            ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"),
        )
        for size in ((10, 12), (1, 4))
        for flags in ({}, {"align_corners": True}, {"half_pixel_centers": True})
    ),
]


@pytest.mark.parametrize("model", [*ELEMENTWISE, *SHAPES, *INDEXING, *ALONG_AXES, *LAYERS])
def test_op(model):
    assert_like_litert(*model)


def test_local_response_normalization():
    """The reference kernel leaves out the last neighbour, unlike the others and TensorFlow."""
    options = table("LocalResponseNormalizationOptions", radius=1, bias=2.0, alpha=0.3, beta=0.75)
    source, x = one_op("LOCAL_RESPONSE_NORMALIZATION", IMAGE, options=options)
    assert_alike(interpreted(source, x), LiteRt(source, OpResolverType.AUTO)(x))


@pytest.mark.parametrize("lengths", [(1, 8), (4, 2)])
def test_a_spectrum_can_be_reshaped_and_taken_apart(lengths):
    file, spectrum = File(), Spec("complex64")
    graph = file.main
    z = graph.op("RFFT2D", graph.input(Spec(shape=(2, 3, 4))), ints(*lengths), to=spectrum)
    z = graph.op("RESHAPE", z, ints(2, -1), to=spectrum)
    z = graph.op("MUL", z, graph.op("CAST", graph.op("IMAG", z), to=spectrum), to=spectrum)
    z = graph.op("MUL", z, np.complex64([0.1 - 0.2j]), to=spectrum)
    graph.returns(*(graph.op(op, z) for op in ("REAL", "IMAG", "COMPLEX_ABS", "CAST")))
    assert_like_litert(bytes(file), X.array)


@pytest.mark.parametrize("padding", [1, 2])
def test_mediapipes_transposed_convolution(padding):
    source, x = one_op(
        "Convolution2DTransposeBias",
        *(Given(normal(1, 3, 4, 2)), normal(3, 2, 2, 2), normal(3)),
        to=Spec(shape=(1, 6, 8, 3)),
        custom=struct.pack("<3i", padding, 2, 2),
    )
    assert_alike(interpreted(source, x), LiteRt(source, OpResolverType.AUTO)(x))


def boxes(count):
    corners = np.random.default_rng(0).random((count, 2), np.float32)
    return np.concatenate([corners, corners + 0.5], 1)


@pytest.mark.parametrize("most", [3, 12])
def test_suppression(most):
    limits = np.int32(most), np.float32(0.3), np.float32(-0.5)
    operands = Given(boxes(10)), Given(normal(10)), *limits
    assert_like_litert(*one_op("NON_MAX_SUPPRESSION_V4", *operands, to=[INT32, INT32]))
    results = [INT32, Spec(), INT32]
    assert_like_litert(*one_op("NON_MAX_SUPPRESSION_V5", *operands, np.float32(0), to=results))


@pytest.mark.parametrize(("is_regular", "threshold"), [(False, 0.5), (True, 0.5), (True, 1.9)])
def test_the_last_layer_of_a_detector(is_regular, threshold):
    options = {"y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0, "num_classes": 3}
    options |= {"max_detections": 6, "max_classes_per_detection": 1, "detections_per_class": 3}
    options |= {"nms_score_threshold": threshold, "nms_iou_threshold": 0.4}
    model = one_op(
        "TFLite_Detection_PostProcess",
        *(Given(normal(1, 40, 4)), Given(normal(1, 40, 4, seed=1)), boxes(40) / 2),
        to=[Spec()] * 4,
        custom=flexbuffers.Dumps(options | {"use_regular_nms": is_regular}),
    )
    assert_like_litert(*model, run=compiled)


@pytest.mark.parametrize(
    ("op", "mean", "deviation"),
    [("RANDOM_UNIFORM", 0.5, 12**-0.5), ("RANDOM_STANDARD_NORMAL", 0, 1)],
)
def test_random_numbers(op, mean, deviation):
    [y] = interpreted(*one_op(op, ints(100, 100)))
    np.testing.assert_allclose([y.mean(), y.std()], [mean, deviation], atol=0.03)


def test_multinomial():
    [y] = interpreted(*one_op("MULTINOMIAL", np.log([[1, 3]], dtype="f"), np.int32(4000), to=INT64))
    assert y.shape == (1, 4000)
    assert y.mean() == pytest.approx(0.75, abs=0.03)
