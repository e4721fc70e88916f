"""Models as the converters write them by default, with strings, dictionaries and all."""

import json
import zipfile
from functools import cache

import numpy as np
import onnx
import onnxruntime
import pytest
from click.testing import CliRunner
from support.onnx_models import normal

import tensmith
import tensmith.ort
from tensmith.cli.main import main
from tensmith.tools.export.codes import with_codes

X = normal(120, 3)
GRADES = np.array(["low", "middle", "høj"])[np.digitize(X[:, 0] + X[:, 1], [-0.5, 0.5])]
WORDS = np.array(["red", "sky blue", "", "green"], object)[np.digitize(X[:, :2], [-1, 0, 1])]
STRANGE = np.array([["red", "mauve"], ["", "green"], [None, "low"], ["sky blue", ""]], object)


def pipeline():
    import pandas as pd
    from skl2onnx import to_onnx
    from skl2onnx.common.data_types import FloatTensorType, StringTensorType
    from sklearn import compose, ensemble, impute, pipeline, preprocessing

    imputer = impute.SimpleImputer(missing_values="", strategy="most_frequent")
    encoder = preprocessing.OneHotEncoder(handle_unknown="ignore")
    columns = compose.make_column_transformer(
        (pipeline.make_pipeline(imputer, encoder), ["a", "b"]),
        (preprocessing.StandardScaler(), ["x"]),
    )
    model = pipeline.make_pipeline(columns, ensemble.RandomForestClassifier(9, random_state=0))
    model.fit(pd.DataFrame(WORDS, columns=["a", "b"], dtype=object).assign(x=X[:, 2]), GRADES)
    types = dict.fromkeys("ab", StringTensorType([None, 1])) | {"x": FloatTensorType([None, 1])}
    feed = {"a": STRANGE[:, :1], "b": STRANGE[:, 1:].astype(str), "x": X[:4, :1]}
    return to_onnx(model, initial_types=[*types.items()]), feed


def boosted():
    from lightgbm import LGBMClassifier
    from onnxmltools import convert_lightgbm
    from onnxmltools.convert.common.data_types import FloatTensorType

    rows = np.where(X > 1.2, np.nan, X)
    model = LGBMClassifier(n_estimators=11, min_child_samples=4, n_jobs=1, verbose=-1)
    types = [("x", FloatTensorType([None, 3]))]
    return convert_lightgbm(model.fit(rows, 1 * (GRADES == "low")), initial_types=types), {
        "x": rows
    }


def isolation_forest():
    from skl2onnx import to_onnx
    from sklearn.ensemble import IsolationForest

    model = IsolationForest(n_estimators=2, random_state=0).fit(X)
    return to_onnx(model, X, target_opset={"": 18, "ai.onnx.ml": 3}), {"X": 2 * X}


def vectorizer():
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 18, "ai.onnx.ml" : 3]>
        main (map(string, float) counts) => (float[1, 3] y) {
            y = ai.onnx.ml.DictVectorizer<string_vocabulary = ["b", "c", "a"]>(counts)
        }""")
    return model, {"counts": {"a": 1.5, "b": 2.0, "unknown": 3.0}}


@cache
def exported(make):
    model, feed = make()
    return model.SerializeToString(), feed


@pytest.mark.parametrize("make", [pipeline, boosted, isolation_forest, vectorizer])
def test_sessions_agree(make):
    source, feed = exported(make)
    ours, theirs = (engine.InferenceSession(source) for engine in (tensmith.ort, onnxruntime))
    ports = [
        [(port.name, port.type, port.shape) for port in (*each.get_inputs(), *each.get_outputs())]
        for each in (ours, theirs)
    ]
    assert ports[0] == ports[1]
    for actual, expected in zip(ours.run(None, feed), theirs.run(None, feed), strict=True):
        assert type(actual) is type(expected)
        if isinstance(expected, list):
            assert list(map(list, actual)) == list(map(list, expected))
            assert actual == [pytest.approx(each, abs=1e-6) for each in expected]
        elif expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, atol=1e-6, strict=True)
        else:
            np.testing.assert_array_equal(actual, expected, strict=True)


@cache
def program():
    return tensmith.compile(exported(pipeline)[0])


def test_the_file_keeps_its_tables_from_older_readers(tmp_path):
    program().save(tmp_path / "strings.tsm")
    with_codes(program()).save(tmp_path / "codes.tsm")
    for name, version in (("strings.tsm", 2), ("codes.tsm", 1)):
        with zipfile.ZipFile(tmp_path / name) as archive:
            assert json.loads(archive.read("tensmith.json"))["format"] == version
    assert tensmith.Program.open(tmp_path / "strings.tsm").manifest.functions == (
        program().manifest.functions
    )


def test_strings_come_in_any_form_but_numbers_do_not():
    model = tensmith.load(program())
    labels, odds = model([["red"]], np.array([[b"green"]]), [[0.5]])
    assert odds == model(np.array([["red"]], object), np.array([["green"]]), x=[[0.5]])[1]
    assert labels.tolist() == [max(odds[0], key=odds[0].get)]
    assert model(STRANGE[:0, :1], STRANGE[:0, :1], X[:0, :1])[1] == []
    with pytest.raises(tensmith.InputError, match=r"'a': expected string\[\?, 1\], got int"):
        model([[3]], [["green"]], [[0.5]])


def test_an_export_has_its_tables_as_metadata():
    [label], [odds] = tensmith.load(program())([["red"]], [["mauve"]], [[0.5]])
    coded = tensmith.load(with_codes(program()))
    a, labels, keys = (
        json.loads(coded.metadata[f"tensmith.main.{name}"])
        for name in ("a", "output_label", "output_probability")
    )
    [code], [row] = coded([[a["red"]]], [[-1]], [[0.5]])
    assert (code, dict(zip(keys, row, strict=True))) == (labels[label], odds)


def test_commands(tmp_path, monkeypatch):
    def said(*arguments):
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    monkeypatch.chdir(tmp_path)
    program().save("model.tsm")
    (tmp_path / "model.onnx").write_bytes(exported(pipeline)[0])
    labels, _ = tensmith.load(program())([["red"], ["sky blue"]], [[""], ["f32"]], [[1], [2]])
    inputs = ['--input=a=red "sky blue"', '--input=b=[[""], [f32]]', "--input=x=1 2"]
    said("run", "model.tsm", *inputs, "-o", "out.npz")
    assert np.load("out.npz")["output_label"].tolist() == labels.tolist()
    assert "all match" in said("run", "model.tsm", *inputs, "--expected-output=@out.npz")
    assert "for the keys ['høj', 'low', 'middle']" in said("run", "model.tsm", *inputs)
    assert "'sky blue'" in said("inspect", "model.tsm")
    assert "a: string[1, 1]" in said("bench", "model.tsm", "--runs=1")
    assert "TreeEnsembleClassifier" in said("profile", "model.tsm", "--runs=1")
    assert "passed: 3 of 3" in said("verify", "model.onnx")
