import json

import onnx
import pytest
from click.testing import CliRunner
from support.programs import embedder, embedder_onnx

from tensmith.cli.main import main


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    embedder().save("model.tsm")


def bench(arguments, status=0):
    result = CliRunner().invoke(main, ["bench", *arguments.split()], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


@pytest.mark.parametrize(
    ("options", "shape"),
    [("", [1, 128]), ("--shape scale=3x5", [3, 5]), ("--input ids=2x7xi32=9", [2, 7])],
)
def test_made_up_inputs_agree_on_named_dimensions(options, shape):
    report = json.loads(bench(f"model.tsm --runs 3 --threads 1 --json {options}"))
    assert report["inputs"] == {"ids": shape, "scale": shape}
    assert (report["runs"], report["threads"]) == (3, 1)
    assert 0 < report["min_ms"] <= report["median_ms"] <= report["p95_ms"]


def test_a_source_model_is_compiled_first():
    onnx.save(embedder_onnx(), "model.onnx")
    printed = bench("model.onnx --seconds 0")
    assert "ids: int64[1, 128]" in printed
    assert "median" in printed


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--shape idz=1x2", "unknown input 'idz'"),
        ("--shape ids=4", "its rank is 1, not 2"),
        ("--shape ids=99999999999x99999999999", "cannot make up input 'ids'"),
        ("--input ids=1x1xi64=10", "lookup"),
    ],
)
def test_mistakes(options, cause):
    assert cause in bench(f"model.tsm {options}", status=1)
