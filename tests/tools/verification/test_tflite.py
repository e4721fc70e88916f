import json
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from support.onnx_models import codes, normal
from support.tflite_models import File, Graph, Spec, fixed, table

from tensmith.cli.main import main
from tensmith.compiler.frontends.tflite.registry import RULES


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    """Its signature `codes` has so few terms in each sum that rounding twice often shows."""
    monkeypatch.chdir(tmp_path)
    file = File()
    plain, graph = file.main, Graph(file)
    x, bias = plain.input(Spec(shape=(-1, 4))), plain.input(Spec(shape=(4,)))
    plain.returns(plain.op("ADD", plain.op("TANH", x), bias)).sign("floats", ["x", "bias"], ["y"])
    layer = Spec("int8", (-1, 64), scale=0.05)
    x = graph.op("QUANTIZE", graph.input(Spec(shape=(-1, 64))), to=layer)
    for op in "FULLY_CONNECTED", "MUL", "FULLY_CONNECTED":
        if op == "MUL":
            x = graph.op(
                op, x, fixed(codes(np.int8, 64) >> 5, 0.3), to=layer, options=table("MulOptions")
            )
        else:
            w = fixed((normal(64, 64) * 0.6).astype(np.int8), 0.3)
            x = graph.op(op, x, w, None, to=layer, options=table("FullyConnectedOptions"))
    graph.returns(x).sign("codes", ["x"], ["y"])
    Path("model.tflite").write_bytes(bytes(file))


def verify(*arguments):
    result = CliRunner().invoke(main, ["verify", "model.tflite", "--json", *arguments])
    report = json.loads(result.stdout)
    assert result.exit_code == (not report["passed"])
    return report


def test_a_signature_is_held_against_the_reference_kernels():
    report = verify("--function", "floats", "--value", "bias=[1, 2, 3, 4]")
    assert report["passed"]
    assert "reference kernels" in report["reference"]
    assert [list(case["inputs"]) for case in report["cases"]] == [["x"]] * 3


def test_layers_that_are_one_step_apart_pass():
    report = verify("--function", "codes")
    assert report["passed"]
    assert any("near-ties" in note for note in report["notes"])


def test_a_wrong_layer_is_named_though_earlier_ones_round_differently(monkeypatch):
    monkeypatch.setitem(RULES, "MUL", lambda a, b: a * b + 0.15)
    assert verify("--function", "codes")["first_wrong_layer"]["op"] == "MUL"


def test_without_litert_the_interpreter_stands_in(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensmith.tools.verification.litert", None)
    assert "ai-edge-litert is not installed" in verify("--function", "floats")["reference"]


def test_one_of_several_signatures_must_be_chosen():
    result = CliRunner().invoke(main, ["verify", "model.tflite"])
    assert "choose one of floats, codes" in result.output
