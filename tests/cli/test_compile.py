import io
import sys
from pathlib import Path

import onnx
import pytest
from click.testing import CliRunner
from support.decoders import Conversation, decoder_onnx
from support.onnx_models import parse
from support.programs import check_embedder, embedder, embedder_inputs, embedder_onnx

import tensmith
from tensmith.cli.compile import command
from tensmith.cli.main import main
from tensmith.compiler import mlir, pipeline


@pytest.fixture(autouse=True)
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(embedder_onnx(), "model.onnx")


def compile(arguments, status=0):
    result = CliRunner().invoke(main, ["compile", *arguments.split()], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def test_shapes_and_dumps():
    printed = compile("model.onnx --shape ids=2xlength --shape scale=2,length --dump-ir ir/all")
    assert printed.startswith("wrote model.tsm")
    model = tensmith.load("model.tsm")
    assert [each.shape for each in model.inputs] == [(2, "length")] * 2
    check_embedder(model, *embedder_inputs(2, 5))
    dumps = sorted(Path("ir/all").iterdir())
    assert [path.stem[3:] for path in dumps] == [step.name for step in pipeline.passes()]
    assert '"project"' in dumps[0].read_text()
    for path in dumps:
        mlir.parse(path.read_text(), allow_elided=True)


def test_a_terminal_sees_progress(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    command.main(["model.onnx", "-o", "out.tsm"], standalone_mode=False)
    assert "compiling" in terminal.getvalue()
    assert "save" in terminal.getvalue()


def test_unsupported_ops_are_listed_together_and_the_old_output_stays():
    model = embedder_onnx()
    model.graph.node[1].op_type, model.graph.node[4].op_type = "Frobnicate", "Twiddle"
    onnx.save(model, "model.onnx")
    Path("model.tsm").write_text("old")
    printed = compile("model.onnx", status=1)
    assert all(word in printed for word in ("Frobnicate", "project", "Twiddle", "normalize"))
    assert Path("model.tsm").read_text() == "old"


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("none.onnx", 1, "none.onnx"),
        ("done.tsm", 1, "compiled already"),
        ("model.onnx -o none/out.tsm", 1, "there is no folder none"),
        ("model.onnx -o ./model.onnx", 2, "would overwrite model.onnx"),
        ("model.onnx -o new/", 2, "such as new/model.tsm"),
        ("model.onnx -o .", 2, "is a directory"),
        ("model.onnx --target tpu", 1, "unknown target 'tpu'"),
        ("model.onnx --shape 1x2", 2, "expected NAME=1x3x224x224"),
        ("model.onnx --shape ids=1x-2", 2, "expected NAME=1x3x224x224"),
        ("model.onnx --shape ids=1x2 --shape ids=1x3", 2, "given twice"),
        ("model.onnx --shape idz=1x2", 1, "idz"),
    ],
)
def test_mistakes(arguments, status, cause):
    embedder().save("done.tsm")
    assert cause in compile(arguments, status)


def test_rows_and_cache():
    text = """(float[batch, new] x, float[batch, seen] old) => (float[batch, all] kept) {
        kept = Concat <axis = 1> (old, x) }"""
    onnx.save(parse(text), "log.onnx")
    compile("log.onnx --state old=kept --rows 3 --cache f16")
    assert tensmith.Program.open("log.tsm").manifest.state[-1].dtype == "float16"
    assert tensmith.load("log.tsm").lengths == (0, 0, 0)
    assert (
        CliRunner().invoke(main, ["bench", "log.tsm", "--shape", "x=3x1", "--runs", "3"]).exit_code
        == 0
    )


def test_state_and_capacity():
    onnx.save(decoder_onnx(), "decoder.onnx")
    compile("decoder.onnx --state past.*=present.* --capacity 4")
    model, talk = tensmith.load("decoder.tsm"), Conversation()
    talk.say(4, model)
    with pytest.raises(tensmith.InputError, match="capacity of 4"):
        model(*talk.inputs(1))
    for name in ("bench", "profile --no-ceilings"):  # Each call starts from an empty cache.
        arguments = f"{name} decoder.tsm --shape ids=1x3 --shape mask=1x3 --runs 3"
        assert CliRunner().invoke(main, arguments.split()).exit_code == 0
    assert "expected INPUT=OUTPUT" in compile("decoder.onnx --state past", status=2)


def test_the_api_too_knows_a_compiled_file():
    embedder().save("done.tsm")
    with pytest.raises(tensmith.CompileError, match="already compiled"):
        tensmith.compile("done.tsm")
