"""Exported libraries, built and used as their users would. conformance/exported has more."""

import ctypes
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.onnx_models import normal, parse
from support.tools import require

import tensmith
from conformance.exported import players, scenarios
from conformance.exported.players import Exported
from conformance.exported.sessions import Session
from tensmith.hal.drivers.dylib.build import ARCHITECTURE, SYSTEM
from tensmith.tools.export.c import embedding

pytestmark = pytest.mark.skipif(SYSTEM != "linux", reason="they build as on Linux")
on_x86 = pytest.mark.skipif(ARCHITECTURE != "x86_64", reason="its code is for x86-64")

HERE = Path(__file__).parent
STRICT = "-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror"
BIAS = "(float[n, 2] x) => (float[n, 2] y) { y = Add(x, bias) }"
PRINTED = "y: float32[1, 2] 1.5 -2\n"


def biased():
    return parse(BIAS, bias=np.float32([1.5, -2]))


def output_of(*command, **variables):
    return subprocess.check_output(command, text=True, env=os.environ | variables)


def build_sample(folder, name="model"):
    files = folder / "main.c", folder / f"lib/lib{name}.a"
    output_of(require("cc"), *STRICT, f"-I{folder}/include", *files, "-pthread", "-o", folder / "a")
    return folder / "a"


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    tensmith.export(biased(), folder := tmp_path_factory.mktemp("out"), name="net")
    return folder


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    folder, chosen = tmp_path_factory.mktemp("models"), [scenarios.layers(), *scenarios.state()]
    return {n: Exported.of(each.record(), n, folder) for n, each in enumerate(chosen)}


@pytest.mark.parametrize("library", ["lib{}.a", "lib{}.so"])
def test_models_in_one_program_do_what_they_do_in_python(exports, library, tmp_path):
    player = players.link(exports, tmp_path / "player", [require("cc"), "-pthread"], library)
    assert players.play(exports, player, LD_LIBRARY_PATH=str(exports[0].folder / "lib")) == {}


def test_the_player_notices_other_results(exports, tmp_path):
    session = scenarios.state()[2].record()
    swapped = {2: Exported(session.name, exports[2].folder, session.encode(2, is_exact=True))}
    assert (exports[2].name, session.name) == ("small_state", "large_state")
    problems = players.play(swapped, players.link(swapped, tmp_path / "player"))
    assert "an output differs" in problems["large_state"]


def test_the_sample_is_small_and_needs_only_the_c_library(out):
    program = build_sample(out, "net")
    assert output_of(program) == PRINTED
    output_of(require("strip"), program)
    assert program.stat().st_size < 150_000
    for binary in program, out / "lib/libnet.so":
        dynamic = output_of(require("readelf"), "--dynamic", "--dyn-syms", "--wide", binary)
        assert set(re.findall(r"NEEDED.*\[lib(\w+)", dynamic)) <= {"c", "pthread"}
        assert not re.findall(r"UND (\w*open\w*|mprotect|abort|exit)\b", dynamic)


def test_a_library_brings_only_names_of_its_own(out):
    def defined(*arguments):
        listing = output_of(require("nm"), "--defined-only", "--extern-only", *arguments)
        return set(re.findall(r"(?m)^\w+ \w (\w+)$", listing))

    assert {name.partition("_")[0] for name in defined(out / "lib/libnet.a")} == {"tsm", "net"}
    headers = "".join(file.read_text() for file in (out / "include").iterdir())
    declared = set(re.findall(r"\b((?:tsm|net)_\w+)\(", headers))
    assert defined("--dynamic", out / "lib/libnet.so") == declared


def test_the_shared_library_serves_a_language_that_reads_no_headers(out):
    library, model = ctypes.CDLL(out / "lib/libnet.so"), ctypes.c_void_p()
    library.tsm_last_error.restype = ctypes.c_char_p
    assert library.net_load(None, ctypes.byref(model)) == 0
    assert library.tsm_find_signature(model, b"absent") == 0
    assert b"absent" in library.tsm_last_error()
    library.tsm_close(model)


def test_arguments_that_only_c_can_give_are_refused(out, tmp_path):
    files = HERE / "misuse.c", out / "lib/libnet.a"
    output_of(require("cc"), *STRICT, f"-I{out}/include", *files, "-pthread", "-o", tmp_path / "a")
    assert output_of(tmp_path / "a").splitlines() == [
        "1 threads is a number from 1 to 1024, got -1",
        "1 the place for the model is NULL",
        "2 the model is NULL",
        "2 the inputs are NULL",
        "2 missing output 'y': expected 1, got 0; the model has (y: float32[n, 2])",
        "2 input 'x': expected float32[n, 2], got unknown[1, 2]",
        "2 input 'x': its rank is not from 0 to 64",
        "2 input 'x': its shape is NULL",
        *["2 input 'x': its shape is negative, or too large"] * 2,
        "2 input 'x': its data is NULL",
        "2 input 'x': its data is not aligned for its type",
        "2 output 'y': expected float32[1, 2], got float32[2, 1]",
        "2 output 'y': expected float32[1, 2], got int32[1, 2]",
        "in place: 2.5 0",
    ]


def test_a_thread_outlives_a_plug_in_that_it_called(out, tmp_path):
    plug_in, cc = tmp_path / "plug-in.so", require("cc")
    files = out / "main.c", out / "lib/libnet.a"
    output_of(cc, "-shared", "-fPIC", f"-I{out}/include", *files, "-pthread", "-o", plug_in)
    output_of(cc, HERE / "plug_in_host.c", "-pthread", "-ldl", "-o", tmp_path / "host")
    assert output_of(tmp_path / "host", plug_in) == PRINTED


@pytest.mark.parametrize("package", ["net", "net-shared"])
def test_pkg_config_builds_it_as_c_plus_plus(out, package, tmp_path):
    query = require("pkg-config"), "--cflags", "--libs", package
    flags = output_of(*query, PKG_CONFIG_PATH=str(out / "lib/pkgconfig")).split()
    source = "-x", "c++", out / "main.c", "-x", "none"
    output_of(require("c++"), "-Wall", "-Werror", *source, *flags, "-o", tmp_path / "a")
    assert output_of(tmp_path / "a", LD_LIBRARY_PATH=str(out / "lib")) == PRINTED


@on_x86
def test_an_old_cpu_takes_the_variant_that_it_can_run_or_is_told_what_it_lacks(tmp_path):
    source = parse("(float[n, 40] x) => (y) { e = Exp(x)  y = MatMul(e, w) }", w=normal(40, 40))
    tensmith.export(source, tmp_path, targets=["cpu:x86-64-v4", "cpu:x86-64-v3"])
    emulated = [require("qemu-x86_64"), build_sample(tmp_path)]
    printed = output_of(*emulated, QEMU_CPU="Haswell").split()[3:-1]
    np.testing.assert_allclose(np.float32(printed), normal(40, 40).sum(0)[:8], atol=1e-4)
    refused = subprocess.run(emulated, env={"QEMU_CPU": "Nehalem"}, capture_output=True, text=True)
    assert refused.returncode == 1
    assert re.search("cpu:portable.*lacks: avx, avx2, ", refused.stderr, re.DOTALL)


def test_names_of_any_text_stay_text(tmp_path):
    text = '*/ #error "??/\\\n%s%n @name@ é'
    source = biased()
    source.graph.input[0].name = source.graph.node[0].input[0] = f"{text} in"
    source.graph.output[0].name = source.graph.node[0].output[0] = f"{text} out"
    source.graph.input[0].type.tensor_type.shape.dim[0].dim_param = text
    tensmith.export({f"{text} first": source, "second": biased()}, tmp_path)
    assert output_of(build_sample(tmp_path)) == PRINTED.replace("y", f"{text} out")


@pytest.mark.parametrize(
    ("text", "printed"),
    [
        ("() => (int64 y) { y = Constant <value_int = 7> () }", "y: int64[] 7\n"),
        (
            "(bool x, float16[0] h) => (y, z) { y = Not(x)  z = Abs(h) }",
            "y: bool[] 1\nz: float16[0]\n",
        ),
    ],
    ids=["no inputs, weights or kernels", "a scalar, and no elements"],
)
def test_the_sample_calls_any_signature(tmp_path, text, printed):
    tensmith.export(parse(text), tmp_path)
    assert output_of(build_sample(tmp_path)) == printed


@on_x86
def test_a_file_of_format_1_exports(tmp_path):
    path = HERE.parents[1] / "formats/format1/model.tsm"
    model = (session := Session("old", tensmith.Program.open(path))).load()
    for ids in [2, 0], [3]:
        model(ids, function="embed")
        model(function="count")
    model([2, -3], 10, function="square_until")
    exports = {0: Exported.of(session, 0, tmp_path)}
    assert players.play(exports, players.link(exports, tmp_path / "player")) == {}


def test_the_same_program_gives_the_same_bytes_and_other_weights_do_not(out, tmp_path):
    def libraries(folder):
        return [file.read_bytes() for file in sorted(folder.glob("lib/libnet.*"))]

    tensmith.export(biased(), tmp_path, name="net")
    assert libraries(tmp_path) == libraries(out)
    tensmith.export(parse(BIAS, bias=np.float32([3, 4])), tmp_path, name="net")
    assert output_of(build_sample(tmp_path, "net")).endswith(" 3 4\n")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"targets": "vulkan"}, "runs on a CPU, so it cannot be for 'vulkan'"),
        ({"targets": ["cpu:x86-64-linux", "cpu:x86-64-musl"]}, "one platform, but .*linux-musl"),
        ({"targets": None}, "a name or a list of names"),
        ({"targets": "cpu:pentium"}, "unknown target"),
        ({"to": "fortran"}, "cannot export to 'fortran'; the choices are c"),
    ],
)
def test_what_cannot_be_a_library_is_refused(tmp_path, options, cause):
    with pytest.raises(tensmith.CompileError, match=cause):
        tensmith.export(biased(), tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_too_many_weights_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(embedding, "MOST_WEIGHT_BYTES", 100)
    source = parse("(float[n, 40] x) => (y) { y = Add(x, w) }", w=normal(40))
    onnx.save(source, tmp_path / "big.onnx")
    with pytest.raises(
        tensmith.CompileError, match="holds 100 bytes of weights, but this model has"
    ):
        tensmith.export(tmp_path / "big.onnx", tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["big.onnx"]
