import math

import ml_dtypes
import numpy as np
import pytest
from support.mlir import assert_refused, iree_opt, parse

from tensmith.compiler import mlir
from tensmith.compiler.dialects.builtin import ModuleOp
from tensmith.compiler.ir import (
    DYNAMIC,
    UNIT,
    AffineMap,
    DenseArray,
    DenseElements,
    Diagnostic,
    DialectAttr,
    FloatAttr,
    IntegerAttr,
    Location,
    MemRefType,
    StridedLayout,
    SymbolRef,
    TensorType,
    expr,
    types,
)
from tensmith.compiler.ir.attributes import dim, symbol


def holding(text, preamble=""):
    return f"{preamble}\nmodule attributes {{test.a = {text}}} {{}}"


def read(text, preamble=""):
    return parse(holding(text, preamble)).attributes["test.a"]


def write(attribute, **options):
    module = ModuleOp()
    module.attributes["test.a"] = attribute
    return mlir.to_text(module, **options)


MEANINGS = {
    "7": 7,
    "-0x10 : i64": -16,
    "255 : i8": IntegerAttr(-1, types.i8),
    "255 : ui8": IntegerAttr(255, types.IntegerType(8, "u")),
    "1 : i1": True,
    "0xFF800000 : f32": FloatAttr(-math.inf, types.f32),
    "0x7C00 : f16": FloatAttr(math.inf, types.f16),
    "-0.0": FloatAttr(-0.0, types.f64),
    "0.1 : f32": FloatAttr(float(np.float32(0.1)), types.f32),
    r'"a\22\\\n\C3\A9 // b"': 'a"\\\né // b',
    '[1, [unit], {"a b", c = @d::@"e f"}]': (
        1,
        (UNIT,),
        {"a b": UNIT, "c": SymbolRef("d", ("e f",))},
    ),
    "array<i32: 1, -2>": DenseArray((1, -2), types.i32),
    "array<i64>": DenseArray(()),
    '#test.x<(a) -> <"b>">>': DialectAttr("test.x", '(a) -> <"b>">'),
    "tensor<0x?x4xbf16>": TensorType((0, DYNAMIC, 4), types.bf16),
    "memref<2xf32, 0>": MemRefType((2,), types.f32),
    "memref<2x?xi8, affine_map<(i, j)[s] -> (i * s + j + 3)>, 1>": MemRefType(
        (2, DYNAMIC), types.i8, StridedLayout((DYNAMIC, 1), 3), 1
    ),
    "affine_map<(i, j)[n] -> (i mod 4, -j ceildiv 2 - n * 3)>": AffineMap(
        2, (dim(0) % 4, expr.ceildiv(-dim(1), 2) - symbol(0) * 3), 1
    ),
    'loc(callsite("relu"("m.py":3:4 to :9) at fused<"x">["n.py":1:1]))': Location(
        "relu", "m.py", 3, 4
    ),
}


@pytest.mark.parametrize("text", MEANINGS)
def test_text_means_what_it_says_and_reads_back(text):
    attribute = read(text)
    assert (attribute, type(attribute)) == (MEANINGS[text], type(MEANINGS[text]))
    assert parse(write(attribute)).attributes["test.a"] == attribute


@pytest.mark.parametrize(
    "attribute",
    [bytes(range(256)), b"", AffineMap(2, (expr.minimum(dim(0) // 3 % 5, dim(1) * dim(0)),))],
    ids=["bytes", "no bytes", "beyond affine"],
)
def test_our_own_attributes_read_back(attribute):
    assert parse(write(attribute)).attributes["test.a"] == attribute


def test_aliases_stand_for_their_definitions():
    preamble = "!t = tensor<2xi8>\n#a = dense<3> : !t\n#b = [#a, #test.x<!t>]"
    assert read("#b", preamble) == (read("dense<3> : tensor<2xi8>"), read("#test.x<tensor<2xi8>>"))


DTYPES = [
    np.bool_,
    np.int8,
    np.int64,
    np.float16,
    np.float32,
    np.float64,
    ml_dtypes.bfloat16,
    ml_dtypes.float8_e4m3fn,
]


def random_bits(dtype, shape):
    size = math.prod(shape) * np.dtype(dtype).itemsize
    data = np.random.default_rng(0).integers(2 if dtype is np.bool_ else 256, size=size, dtype="u1")
    return data.view(dtype).reshape(shape)


def test_constants_keep_every_bit_through_us_and_through_upstream():
    arrays = [random_bits(dtype, shape).T for dtype in DTYPES for shape in [(), (9, 11), (30, 7)]]
    constants = tuple(map(DenseElements, arrays))
    text = write(constants)
    assert parse(text).attributes["test.a"] == constants
    assert parse(iree_opt(text)).attributes["test.a"] == constants


def test_a_splat_costs_nothing():
    text = "dense<0xFF800000> : tensor<1000000x1000000xf32>"
    splat = read(text)
    assert splat.is_splat
    assert splat.array[5, 5] == -math.inf
    assert text in write(splat, elide_above=4)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("dense<[[1], // one\n [-2]]> : tensor<2x1xi8>", [[1], [-2]]),
        ("dense<[15, 7]> : tensor<2xi4>", [-1, 7]),
        ('dense<"0x0F07"> : tensor<2xi4>', [-1, 7]),
        ('dense<"0x0000803F"> : tensor<2xf32>', [1.0, 1.0]),
        ('dense<"0x05"> : tensor<3xi1>', [True, False, True]),
        ("dense<[[], []]> : tensor<2x0xf32>", [[], []]),
    ],
)
def test_literals(text, expected):
    assert read(text).array.tolist() == expected


def test_resources_come_from_the_end_of_the_file():
    resources = '{-# dialect_resources: {builtin: {w.0: "0x040000000100000002000000"}} #-}'
    module = parse(holding("dense_resource<w.0> : tensor<2xi32>") + resources)
    assert module.attributes["test.a"].array.tolist() == [1, 2]


def test_elided_data_reads_back_only_where_that_is_allowed():
    text = write(DenseElements(np.arange(5)), elide_above=4)
    assert mlir.to_text(mlir.parse(text, allow_elided=True)) == text
    with pytest.raises(Diagnostic, match="data was elided"):
        mlir.parse(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("256 : i8", "256 does not fit in i8"),
        ("-1 : ui8", "does not fit"),
        ("1.5 : i32", "expected an integer"),
        ("0x1FFFF : f16", "not the bit pattern"),
        ("9" * 5000, "expected an integer"),
        ("dense<[1, 2]> : tensor<3xi8>", "that fill tensor<3xi8>"),
        ("dense<[[1, 2, 3], [4]]> : tensor<2x2xi8>", "that fill"),
        ("dense<1 2> : tensor<2xi8>", "that fill"),
        ('dense<"0x010203"> : tensor<2xi8>', "takes 2 bytes"),
        ('dense<"12"> : tensor<1xi8>', "hex digits"),
        ("dense<1> : tensor<?xi8>", "static shape"),
        ("dense<1> : tensor<9999999999x9999999999xi8>", "too large"),
        ("dense_resource<w> : tensor<2xi8>", "'w' is not in the file"),
        ("memref<*xf32, strided<[1]>>", "unknown rank has no layout"),
        (f"tensor<{2**63}xf32>", "must be less than 2"),
        ("vector<?xf32>", "cannot have this shape"),
        ("memref<2xf32, strided<[1, 1]>>", "the memref's rank"),
        ("memref<4xf32, affine_map<(i) -> (i floordiv 2)>>", "only strided"),
        ("affine_map<(i) -> (j)>", "does not declare 'j'"),
        ("affine_map<(i) -> (i mod 0)>", "must be positive"),
        ("#missing", "#missing is not defined"),
        ("{a, a}", "given twice"),
        (r'"\q"', "unknown escape"),
    ],
    ids=lambda text: text[:30],
)
def test_bad_attributes(text, message):
    assert_refused(holding(text), message)
