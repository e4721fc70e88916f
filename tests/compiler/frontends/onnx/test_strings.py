import numpy as np
import pytest
from onnx import helper, numpy_helper
from support.onnx_models import by_onnxruntime, imported, one_node, parse

import tensmith

WORDS = np.array([["a", "b", "?"], ["", "é", "a"]], object)
NUMBERS = np.array([[3, -7, 0], [2**40, -(2**63), 4]])
FLOATS = np.float32([[0.5, np.nan, -0.0], [2.9, np.inf, -3]])
WORD_KEYS = {"keys_strings": ["é", "a", "", "a"]}
CATEGORIES = {"cats_strings": ["a", "b", "a"], "cats_int64s": [3, 4, 4]}


def assert_same(source, *arrays):
    results = tensmith.load(tensmith.compile(source))(*arrays)
    results = results if isinstance(results, tuple) else [results]
    for ours, theirs in zip(results, by_onnxruntime(source, *arrays), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize(
    ("op", "x", "attributes"),
    [
        ("LabelEncoder", WORDS, WORD_KEYS | {"values_int64s": [1, 2, 3, 4]}),
        ("LabelEncoder", WORDS, WORD_KEYS | {"values_strings": [*"bbca"], "default_string": "z"}),
        (
            "LabelEncoder",
            NUMBERS,
            {"keys_int64s": [2**40, -7, 4], "values_floats": [1.5, 2.0, 3.0]},
        ),
        ("LabelEncoder", NUMBERS, {"keys_int64s": [4, -7], "values_strings": ["x", "y"]}),
        ("LabelEncoder", FLOATS, {"keys_floats": [np.nan, 0.0, -3.0], "values_int64s": [1, 2, 3]}),
        ("CategoryMapper", WORDS, CATEGORIES | {"default_int64": 9}),
        ("CategoryMapper", NUMBERS, CATEGORIES),
        ("OneHotEncoder", WORDS, {"cats_strings": ["b", "a", ""]}),
        ("OneHotEncoder", FLOATS[:, ::2], {"cats_int64s": [2, -3, 0], "zeros": 0}),
    ],
)
def test_encoders(op, x, attributes):
    assert_same(*one_node(f"ai.onnx.ml.{op}", x, **attributes))


def test_bytes_are_read_as_utf_8():
    source, _ = one_node("ai.onnx.ml.LabelEncoder", WORDS, **WORD_KEYS, values_int64s=[1, 2, 3, 4])
    model = tensmith.load(tensmith.compile(source))
    assert model(np.char.encode(WORDS.astype(str), "utf-8")).tolist() == [[2, -1, -1], [3, 1, 2]]


@pytest.mark.parametrize("x", [WORDS, FLOATS])
def test_tables_as_tensors(x):
    tables = {
        "keys": x.ravel()[[1, 0, 5]],
        "values": np.int64([5, 6, 7]),
        "default": np.int64([-2]),
    }
    attributes = {f"{name}_tensor": numpy_helper.from_array(y) for name, y in tables.items()}
    model, x = one_node("ai.onnx.ml.LabelEncoder", x, **attributes)
    model.opset_import[-1].CopyFrom(helper.make_opsetid("ai.onnx.ml", 4))
    assert_same(model, x)


def test_an_unknown_category_fails_if_the_encoder_says_so():
    source, x = one_node("ai.onnx.ml.OneHotEncoder", WORDS, cats_strings=["a"], zeros=0)
    with pytest.raises(tensmith.RunError, match="layer: a category is unknown"):
        tensmith.load(tensmith.compile(source))(x)


def test_strings_are_moved_and_compared():
    graph = """(string[2, 3] x, string[2, 3] y) => (bool[3, 4] same, string[3, 4] verdict) {
        both = Concat<axis = 0>(x, y)
        turned = Transpose(both)
        nothing = Constant<value_string = "">()
        is_missing = Equal(nothing, turned)
        filled = Where(is_missing, usual, turned)
        same = Equal(filled, wanted)
        verdict = Where(same, wanted, nothing)
    }"""
    constants = {"usual": np.array("b", object), "wanted": np.array([*"abéb"], object)}
    assert_same(parse(graph, **constants), WORDS, WORDS[::-1])


def test_a_string_input_can_be_pinned():
    source = parse("(string[1] x, string[1] y) => (bool[1] same) { same = Equal(x, y) }")
    model = tensmith.load(tensmith.compile(source, values={"y": "yes"}))
    assert [model([word]).item() for word in ("yes", "no")] == [True, False]
    with pytest.raises(tensmith.CompileError, match="'y' holds strings, but values gives it 0"):
        tensmith.compile(source, values={"y": 0})


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Identity(x)", "output 'z' may hold any string of input 'x'"),
        ("Equal(x, y)", "compares strings from 'x' and 'y'"),
        ("Cast<to = 1>(x)", r"\(Cast\): it reads strings"),
        ("Unique(x)", r"\(Unique\): it reads strings"),
        ("Concat<axis = 0>(x, n)", r"\(Concat\): it reads strings"),
    ],
)
def test_what_codes_cannot_express_is_refused(node, message):
    with pytest.raises(tensmith.CompileError, match=message):
        imported(parse(f"(string[2] x, string[2] y, int32[2] n) => (z) {{ z = {node} }}"))
