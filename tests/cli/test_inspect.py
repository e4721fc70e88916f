import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from support.onnx_models import normal, parse

import tensmith
from tensmith import hal
from tensmith.cli.main import main

CHAIN = """(float[batch, ?, 16] x) => (float[batch, ?, 16] y) {
    [first] a = MatMul(x, w)
    [second] b = MatMul(a, w)
    [third] y = MatMul(b, w)
}"""


def inspect(arguments, status=0):
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(hal, "create_device")  # Nothing can run without one.
        result = CliRunner().invoke(main, ["inspect", *arguments.split()], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return json.loads(result.output) if "--json" in arguments else result.output


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_signatures_targets_and_dispatches():
    source = parse(CHAIN, w=normal(16, 16))
    source.graph.node[1].name = "second\x1b[2J"
    tensmith.compile(source, targets=["cpu:aarch64", "cuda", "vulkan"]).save("model.tsm")
    printed = inspect("model.tsm --dispatches")
    for text in ("x: float32[batch, ?, 16]", "linux-aarch64", "neon", r"second\x1b[2J"):
        assert text in printed
    report = inspect("model.tsm --json")
    assert report["bytes"] == Path("model.tsm").stat().st_size
    assert 16 * 16 * 4 <= report["weight_bytes"] < report["bytes"] // 2
    cpu, cuda, gpu = report["families"]
    assert [site["layers"] for site in cpu["dispatches"]][::2] == [["first"], ["third"]]
    assert "bufferDeviceAddress" in gpu["targets"][0]["needs"]
    assert [each["needs"][0] for each in cuda["targets"][:2]] == ["sm_90", "sm_80 or later"]


def test_the_arena_is_what_a_call_takes():
    tensmith.compile(parse(CHAIN, w=normal(16, 16))).save("model.tsm")
    assert "'x[1]'" in inspect("model.tsm")
    [arena] = inspect("model.tsm --shape x=3x5x16 --json")["families"][0]["arenas"]
    with tensmith.load("model.tsm") as model:
        model(np.zeros((3, 5, 16), np.float32))
        assert model.functions["main"].machine.idle_arenas == (1, arena["bytes"])
        assert arena["buffers"] == 2
    assert "no input 'x' has rank 1" in inspect("model.tsm --shape x=3", status=2)


def test_a_copy_has_its_reason():
    Path("model.mlir").write_text("""
        func.func @main(%x: tensor<8xf32>, %value: f32, %i: index) -> tensor<8xf32> {
          %y = tensor.insert %value into %x[%i] : tensor<8xf32> loc("overwrite")
          return %y : tensor<8xf32>
        }""")
    tensmith.compile("model.mlir").save("model.tsm")
    [reason] = inspect("model.tsm --json")["families"][0]["copies"]
    assert "overwrite" in reason
    assert reason in " ".join(inspect("model.tsm").split())
    assert "must be compiled first" in inspect("model.mlir", status=1)


def test_the_oldest_file():
    assert "family cpu" in inspect(str(Path(__file__).parents[1] / "formats/format1/model.tsm"))
