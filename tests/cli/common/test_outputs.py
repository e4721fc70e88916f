import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from support.onnx_models import normal, parse

import tensmith
from tensmith.cli.main import main
from tensmith.compiler import pipeline

FIRST_DUMP = f"ir/01-{pipeline.passes()[0].name}.mlir"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """Each test must leave them as they are."""
    monkeypatch.chdir(tmp_path)
    source = parse("(float[1, 32] x) => (float[1, 32] y) { y = MatMul(x, w) }", w=normal(32, 32))
    onnx.save(source, "m.onnx", save_as_external_data=True, location="weights.npy")
    np.save("x.npy", normal(1, 32))
    os.mkdir("ir")
    Path(FIRST_DUMP).write_text("func.func @main() { return }")
    os.symlink("weights.npy", "soft")
    os.link("x.npy", "hard.npy")
    os.symlink(".", "here")

    def contents():
        paths = (*Path().iterdir(), *Path("ir").iterdir())
        return {path: path.read_bytes() for path in paths if path.is_file()}

    before = contents()
    yield
    assert contents() == before


@pytest.mark.parametrize(
    "arguments",
    [
        "compile m.onnx -o weights.npy",
        "compile m.onnx -o soft",
        "compile here/m.onnx -o ir/../weights.npy",
        "compile m.onnx -o missing/../weights.npy",
        f"compile {FIRST_DUMP} --dump-ir here/ir",
        f"compile m.onnx --dump-ir ir -o {FIRST_DUMP}",
        "run m.onnx --input @x.npy -o weights.npy",
        "run m.onnx --input x=@x.npy -o hard.npy",
        "run m.onnx --inputs x.npy -o here/x.npy",
        "run m.onnx --input 1x32xf32=@x.npy -o x.npy",
        "run m.onnx --input 1x32xf32 --expected-output @x.npy -o x.npy",
        "run m.onnx --input 1x32xf32 -o y.npy -o ./y.npy",
        "profile m.onnx --trace m.onnx",
        "profile m.onnx --html soft",
        "profile m.onnx --inputs x.npy --html x.npy",
        "profile m.onnx --html out --trace out",
        f"opt {FIRST_DUMP} -o here/{FIRST_DUMP}",
    ],
)
def test_no_output_lands_on_another_file_of_the_command(arguments, monkeypatch):
    monkeypatch.delattr(pipeline, "compile_model")  # It is refused before that.
    result = CliRunner().invoke(main, arguments.split(), catch_exceptions=False)
    assert result.exit_code == 2
    assert "would overwrite" in result.output or "are the same file" in result.output


def test_nor_does_a_save_from_python(tmp_path_factory):
    program, compiled = tensmith.compile("m.onnx"), tmp_path_factory.mktemp("out") / "m.tsm"
    program.save(compiled)
    for save, path in [
        (program.save, "m.onnx"),
        (program.save, "soft"),
        (tensmith.load(program).save_state, "weights.npy"),
        (tensmith.load(compiled).clone().save_state, compiled),
    ]:
        with pytest.raises(shutil.SameFileError, match="would overwrite"):
            save(path)
