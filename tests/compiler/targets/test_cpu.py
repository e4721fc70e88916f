"""Code for CPUs other than this one, run under QEMU where it has to be."""

import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from support.aarch64 import EmulatedDevice, build_emulator
from support.kernels import runnable_target
from support.tools import require

import tensmith
from tensmith import hal
from tensmith.compiler.targets.cpu_names import parse_target, parse_targets
from tensmith.compiler.targets.processors import PROCESSORS
from tensmith.formats.dlib import DylibExecutable
from tensmith.hal.drivers.dylib.build import c_compiler

# Sizes leave a remainder after every vector width. Operands after the first are weights.
LAYERS = {
    "matmul": ("t = MatMul(x, a)  u = Add(t, b)  y = Erf(u)", [(29, 45), (45, 83), (83,)]),
    "convolution": (
        "t = Conv<pads = [1, 1, 1, 1]>(x, a, b)  y = Relu(t)",
        [(1, 19, 11, 13), (35, 19, 3, 3), (35,)],
    ),
    "depthwise": ("y = Conv<group = 19, strides = [2, 2]>(x, a)", [(2, 19, 9, 9), (19, 1, 3, 3)]),
    "softmax": ("y = Softmax(x)", [(5, 3, 37)]),
    "layer norm": ("y = LayerNormalization(x, a, b)", [(7, 53), (53,), (53,)]),
    "attention": (
        "s = MatMul(x, a)  p = Softmax(s)  y = MatMul(p, b)",
        [(2, 13, 9), (2, 9, 21), (2, 21, 11)],
    ),
    "half": ("h = Cast<to = 10>(x)  f = Cast<to = 1>(h)  y = Floor(f)", [(3, 21)]),
}


def layer(name):
    """A model with a dynamic batch, an input for it, and ONNX Runtime's output."""
    body, shapes = LAYERS[name]
    rng = np.random.default_rng(0)
    x, *weights = (rng.standard_normal(shape, np.float32) for shape in shapes)
    dims = ",".join(["batch", *map(str, x.shape[1:])])
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["" : 18]>'
        f"main (float[{dims}] x) => (float[{','.join('?' * x.ndim)}] y) {{ {body} }}"
    )
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, weights, "ab"))
    [expected] = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    return model, x, expected


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=2e-5, strict=True)


@pytest.fixture(scope="module")
def emulator(tmp_path_factory):
    return build_emulator(tmp_path_factory.mktemp("aarch64"))


@pytest.mark.parametrize("name", LAYERS)
def test_aarch64(name, emulator, monkeypatch):
    model, x, expected = layer(name)
    program, device = tensmith.compile(model, targets="cpu:aarch64"), EmulatedDevice(emulator)
    monkeypatch.setattr(hal, "create_device", lambda *_, **__: device)
    assert_close(tensmith.load(program)(x), expected)
    assert device.dispatches


@pytest.mark.parametrize("target", ["cpu:x86-64", "cpu:x86-64-v3", "cpu:x86-64-v4"])
@pytest.mark.parametrize("name", LAYERS)
def test_x86_levels(name, target):
    model, x, expected = layer(name)
    program = tensmith.compile(model, targets=runnable_target(target).name)
    assert_close(tensmith.load(program)(x), expected)


ON_OLDER_CPU = """
import numpy as np, tensmith
try:
    tensmith.load("v4.tsm")
except tensmith.LoadError as error:
    print(error)
np.save("y.npy", tensmith.load("both.tsm")(np.load("x.npy")))
"""


@pytest.mark.skipif(parse_target("cpu").platform != "linux-x86_64", reason="emulates this Python")
def test_a_cpu_without_avx512_refuses_v4_and_takes_the_v3_beside_it(tmp_path):
    model, x, expected = layer("matmul")
    np.save(tmp_path / "x.npy", x)
    tensmith.compile(model, targets="cpu:x86-64-v4").save(tmp_path / "v4.tsm")
    tensmith.compile(model, targets=["cpu:x86-64-v3", "cpu:x86-64-v4"]).save(tmp_path / "both.tsm")
    command = [require("qemu-x86_64"), "-cpu", "Haswell", sys.executable, "-c", ON_OLDER_CPU]
    refusal = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert "avx512f, avx512bw, avx512cd, avx512dq, avx512vl" in refusal
    assert "cpu:portable" in refusal
    assert_close(np.load(tmp_path / "y.npy"), expected)


@pytest.mark.skipif(parse_target("cpu").platform != "linux-x86_64", reason="emulates this Python")
def test_a_portable_file_runs_here_and_on_an_old_cpu(tmp_path, monkeypatch):
    monkeypatch.delenv("OPENBLAS_CORETYPE", raising=False)  # NumPy would obey it, and crash.
    model, x, expected = layer("matmul")
    np.save(tmp_path / "x.npy", x)
    tensmith.compile(model, targets="cpu:portable").save(tmp_path / "any.tsm")
    assert_close(tensmith.load(tmp_path / "any.tsm")(x), expected)
    run = ["-m", "tensmith", "run", "any.tsm", "--input=@x.npy", "--output=y.npz"]
    command = [require("qemu-x86_64"), "-cpu", "Nehalem", sys.executable, *run]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert_close(np.load(tmp_path / "y.npz")["y"], expected)


@pytest.mark.parametrize(
    ("name", "platform", "feature", "magic"),
    [
        ("cpu:znver4-linux", "linux-x86_64", "avx512vnni", b"\x7fELF"),
        ("cpu:neoverse-v2-linux", "linux-aarch64", "i8mm", b"\x7fELF"),
        ("cpu:aarch64-macos", "macos-aarch64", "dotprod", b"\xcf\xfa\xed\xfe"),
        ("cpu:apple-m2", "macos-aarch64", "bf16", b"\xcf\xfa\xed\xfe"),
        ("cpu:x86_64-windows", "windows-x86_64", "sse2", b"MZ"),
        ("cpu:x86-64-v3-windows", "windows-x86_64", "avx2", b"MZ"),
    ],
)
def test_a_name_settles_the_system_and_the_features(name, platform, feature, magic):
    program = tensmith.compile(layer("half")[0], targets=name)
    [variant] = program.manifest.families[0].executables["kernels"]
    executable = DylibExecutable.from_bytes(program.blobs[variant.blob].data)
    assert (variant.target, executable.platform) == (name, platform)
    assert feature in executable.cpu_features
    assert executable.library.startswith(magic)


def test_portable_can_name_another_architecture_and_system():
    targets = parse_targets("cpu:portable-aarch64-windows")
    assert {target.platform for target in targets} == {"windows-aarch64"}
    assert [len(target.instructions) for target in targets] == [8, 2, 0]


def test_no_processor_is_given_a_feature_that_it_lacks():
    """Zig's compiler knows LLVM's processors."""
    for name, processor in PROCESSORS.items():
        cpu = "generic" if name == "aarch64" else name.replace("-", "_")
        target = ["-target", f"{processor.architecture}-linux", "-mcpu", cpu]
        command = [c_compiler()[0], "build-obj", "--show-builtin", *target]
        described = subprocess.check_output(command, text=True)
        features = (feature.replace("-", "_").replace(".", "_") for feature in processor.features)
        lacking = [feature for feature in features if f".{feature}," not in described]
        assert not lacking, name


@pytest.mark.parametrize(
    "name", ["cpu:z80", "cpu:", "cpu:linux", "cpu:portable-z80", "cpu:portable-", "tpu"]
)
def test_an_unknown_target_lists_the_choices(name):
    with pytest.raises(tensmith.CompileError, match=rf"'{name}'.*cpu:portable.*x86-64-v3"):
        tensmith.compile(layer("half")[0], targets=name)
