"""Programs that import `onnxruntime` themselves. Each runs in a process of its own."""

import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from support.onnx_models import parse

import tensmith.ort

PROGRAM = """
import multiprocessing, subprocess, sys
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
import onnxruntime

def tell():
    print(onnxruntime.__name__, flush=True)

if __name__ == "__main__":
    assert onnxruntime.capi._pybind_state.InvalidArgument is InvalidArgument
    print(*onnxruntime.InferenceSession("model.onnx").run(None, {"x": [1, 2]}), *sys.argv[1:])
    assert not {"onnx", "llvmlite", "tensmith.compiler"} & sys.modules.keys()
    tell()
    (worker := multiprocessing.get_context("spawn").Process(target=tell)).start()
    worker.join()
    subprocess.run([sys.executable, "-c", "import onnxruntime; print(onnxruntime.__name__)"])
    sys.exit(3)
"""


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse("(float[n] x) => (float[n] y) { y = Neg(x) }"), "model.onnx")


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)


@pytest.mark.parametrize("how", [["program.py"], ["-m", "program"]], ids=" ".join)
def test_a_program_and_its_children_get_tensmith_and_a_second_start_no_compiler(how):
    tensmith.ort.InferenceSession("model.onnx")
    Path("program.py").write_text(PROGRAM)
    done = python("-m", "tensmith.ort", *how, "--help", "a b")
    assert done.stdout.splitlines() == ["[-1. -2.] --help a b", *["tensmith.ort"] * 3], done.stderr
    assert done.returncode == 3


def test_the_tools_of_the_real_package_work_without_its_library():
    code = """
import sys
from onnxruntime.quantization import quantize_dynamic
quantize_dynamic("model.onnx", "int8.onnx")
print([module for module in sys.modules.values() if "/capi/" in repr(module)])
"""
    done = python("-m", "tensmith.ort", "-c", code)
    assert done.stdout == "[]\n", done.stderr
    assert Path("int8.onnx").exists()


@pytest.mark.parametrize("before", ["", "import onnxruntime"])
def test_verify_still_compares_with_the_real_one(before):
    code = f"""
{before}
import tensmith.ort
tensmith.ort.install()
from tensmith.cli.main import main
from tensmith.tools.verification.onnxruntime import onnxruntime as reference
import onnxruntime
print(onnxruntime.__name__, reference.InferenceSession.__module__)
main(["verify", "model.onnx"])
"""
    done = python("-c", code)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("tensmith.ort onnxruntime.capi.")
    assert "reference: ONNX Runtime" in done.stdout


def test_wrong_usage():
    assert python("-m", "tensmith.ort").returncode == 2
    assert "cannot run absent.py" in python("-m", "tensmith.ort", "absent.py").stderr
