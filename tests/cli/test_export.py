from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from support.onnx_models import parse

import tensmith
from tensmith.cli.main import main


@pytest.fixture(autouse=True)
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (
        "(float[n] x, float[2] old) => (float[n] y, float[2] new) { y = Abs(x)  new = Add(old, w) }"
    )
    onnx.save(parse(text, w=np.float32([1, 2])), "my net.onnx")


def export(*arguments, status=0):
    result = CliRunner().invoke(main, ["export", *arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def test_it_takes_every_flag_of_compile():
    flags = (
        {each.name for each in main.get_command(None, c).params} for c in ("compile", "export")
    )
    assert next(flags) <= next(flags)
    printed = export("my net.onnx", "--shape", "x=7", "--state", "old=new", "--dump-ir", "ir")
    assert printed.startswith("wrote my_net (")
    header = Path("my_net/include/my_net.h").read_text()
    assert "input   x: float32[7]" in header and "old" not in header
    assert list(Path("ir").iterdir())


def test_the_targets_choose_among_the_variants_of_a_compiled_file():
    targets = ["cpu", "cpu:aarch64-macos", "vulkan"]
    tensmith.compile("my net.onnx", targets=targets).save("net.tsm")
    assert "is for one platform" in export("net.tsm", status=1)
    assert "not compiled for cpu:x86-64-windows" in export(
        "net.tsm", "--target=cpu:x86-64-windows", status=1
    )
    assert "takes no --weights" in export("net.tsm", "--weights=int8", status=2)
    Path("main.c").write_text("mine")
    assert "kept main.c" in export("net.tsm", "--target=cpu", "--name=other", "-o", ".")
    assert Path("lib/libother.a").exists()


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["absent.onnx"], 1, "absent.onnx"),
        (["absent.tsm"], 1, "absent.tsm"),
        (["my net.onnx", "--name", "my net"], 1, "'my net' is no identifier"),
        (["my net.onnx", "-o", "my net.onnx"], 2, "is a file"),
        (["my net.onnx", "-o", "my net.onnx/out"], 1, "my net.onnx: Not a directory"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(arguments, status, cause):
    assert cause in export(*arguments, status=status)
    assert [each.name for each in Path().iterdir()] == ["my net.onnx"]
