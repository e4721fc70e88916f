import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from safetensors.numpy import save_file
from support.onnx_models import by_onnxruntime, normal, parse

import tensmith
from tensmith.cli.main import main
from tensmith.compiler.dialects import tsm
from tensmith.compiler.ir import types
from tensmith.compiler.targets.cpu_names import parse_target
from tensmith.tools.calibration.choosing import Budget, compile_within

# The second runs anywhere, and the first has instructions for both narrow types.
TARGETS = ["cpu:znver4", "cpu:x86-64"]


def network():
    """One huge channel, which its weights ignore, leaves `frail` few codes for the others."""
    gains = np.r_[1000, np.ones(63)].astype(np.float32)
    v, w = normal(64, 64, seed=1), normal(64, 512, seed=2)
    v[0] = 0
    text = """(float[n, 64] x) => (float[n, 512] y) {
        scaled = Mul(x, gains)
        [frail] a = MatMul(scaled, v)
        b = Relu(a)
        [sturdy] y = MatMul(b, w)
    }"""
    return parse(text, gains=gains, v=v / 8, w=w / 8)


def inputs(seeds):
    return [normal(12 + seed % 3, 64, seed=seed) for seed in seeds]


SAMPLES = [{"x": x} for x in inputs(range(8))]


def unseen_error(program):
    model, worst = tensmith.load(program), 0
    for x in inputs(range(100, 110)):
        [expected] = by_onnxruntime(network(), x)
        worst = max(worst, np.linalg.norm(model(x) - expected) / np.linalg.norm(expected))
    return worst


@pytest.mark.parametrize(
    ("options", "precisions", "least"),
    [
        ({"max_error": 1e-4}, ("f32", "f32"), 0),
        ({"max_error": 0.03}, ("bf16", "int8"), 0.004),
        ({"max_error": 0.03, "precision": "bf16"}, ("bf16", "bf16"), 0.002),
    ],
)
def test_unseen_inputs_stay_within_the_error(options, precisions, least):
    program = tensmith.compile(network(), targets=TARGETS, calibration=SAMPLES, **options)
    record = program.calibration
    assert record.layers == tuple(zip(("frail", "sturdy"), precisions, strict=True))
    assert least <= record.errors["y"] <= record.bound <= options["max_error"]
    assert least <= unseen_error(program) <= options["max_error"]


def test_a_generator_may_reuse_its_array_and_the_error_is_the_compiled_models():
    def samples(x):
        for seed in range(3):
            x[:] = normal(16, 64, seed=seed)
            yield (x,)

    x = np.empty((16, 64), np.float32)
    program = tensmith.compile(network(), precision="int8", calibration=samples(x))
    model, errors = tensmith.load(program), []
    for sample in samples(x):
        [expected] = by_onnxruntime(network(), *sample)
        errors.append(np.linalg.norm(model(*sample) - expected) / np.linalg.norm(expected))
    assert program.calibration.errors["y"] == pytest.approx(max(errors), rel=1e-3)


@pytest.mark.parametrize(
    ("target", "precision"), [("cpu:neoverse-v2-macos", "bf16"), ("cpu:cortex-a72-macos", "f32")]
)
def test_a_foreign_target_gets_what_its_instructions_repay(target, precision):
    program = tensmith.compile(network(), targets=target, calibration=SAMPLES, max_error=0.008)
    assert [how for _, how in program.calibration.layers] == [precision] * 2
    [variants] = program.manifest.families[0].executables.values()
    assert [variant.target for variant in variants] == [target]


@pytest.mark.parametrize("here", ["cpu:x86-64", "cpu"])
def test_attention_is_narrow_only_if_the_code_that_runs_here_rounds_it_too(here):
    text = """(float[64, 32] x) => (float[64, 32] y) {
        q = MatMul(x, w) k = Transpose(q) s = MatMul(q, k) p = Softmax(s) y = MatMul(p, q)
    }"""
    elements = []

    def observe(module, report):
        if report.step.name == "multiply-in-bf16":
            elements.extend(op.query.shaped.element for op in module.find(tsm.AttentionOp))

    samples = [("x", (normal(64, 32),))]
    budget = Budget(0.1, samples, ["cpu:sapphirerapids-macos", here], "bf16")
    program = compile_within(budget, parse(text, w=normal(32, 32) / 8), observers=[observe])
    assert [how for _, how in program.calibration.layers] == ["bf16"]
    assert elements == [types.bf16 if parse_target(here).multiplies_bf16 else types.f32]


def test_a_gpu_stays_in_f32_where_all_of_the_cpus_layers_are_narrow():
    steps = []
    budget = Budget(0.1, [("x", (normal(8, 64),))], [*TARGETS, "vulkan"], "bf16")
    source = parse("(float[8, 64] x) => (float[8, 64] y) { y = MatMul(x, w) }", w=normal(64, 64))
    program = compile_within(budget, source, observers=[lambda _, done: steps.append(done.step)])
    assert [how for _, how in program.calibration.layers] == ["bf16"]
    precisions = [step.precision for step in steps if step.name == "generate-kernels"]
    assert precisions[-1] == "f32"


def test_a_layer_that_no_sample_reaches_stays_wide():
    text = """(float[n, 64] x, bool c) => (float[n, 64] y) {
        y = If(c) <
            then_branch = t () => (float[n, 64] a) { [taken] a = MatMul(x, v) },
            else_branch = e () => (float[n, 64] b) { r = Relu(x) [other] b = MatMul(r, w) }
        >
    }"""
    source = parse(text, v=normal(64, 64, seed=1), w=normal(64, 64, seed=2))
    samples = [(x, True) for x in inputs(range(2))]
    program = tensmith.compile(source, targets=TARGETS, calibration=samples, max_error=0.1)
    assert [how == "f32" for _, how in program.calibration.layers] == [False, True]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"calibration": None}, "max_error needs calibration"),
        ({"max_error": None}, "no effect without max_error"),
        ({"calibration": iter([])}, "has no samples"),
        ({"calibration": SAMPLES[0]}, "iterable of samples.* but is a dict"),
        ({"calibration": [*SAMPLES[:2], {"z": 1}]}, "sample 2 does not fit.*unknown input 'z'"),
        ({"calibration": [(normal(2, 3),)]}, "sample 0 does not fit.*'x'.*axis 1 is 3, not 64"),
        *[({"max_error": bad}, "positive number") for bad in (0, -1, np.nan, np.inf, "1", True)],
        ({"weights": "int4"}, "leave out weights"),
        ({"targets": "vulkan"}, "no target is one"),
        ({"precision": "f16"}, "not f16"),
    ],
)
def test_mistakes(options, cause):
    with pytest.raises(tensmith.CompileError, match=cause):
        tensmith.compile(network(), **{"calibration": SAMPLES, "max_error": 0.01} | options)


def test_models_that_samples_cannot_measure():
    def source(op):
        return parse(f"(float[2] x) => (float[2] y, float[2] z) {{ y = {op}(x) z = Neg(x) }}")

    options = {"calibration": [(normal(2),)], "max_error": 0.01}
    with pytest.raises(tensmith.CompileError, match="draws random numbers"):
        tensmith.compile(source("RandomNormalLike"), **options)
    with pytest.raises(tensmith.CompileError, match="has state"):
        tensmith.compile(source("Abs"), state={"x": "y"}, **options)
    with pytest.raises(tensmith.CompileError, match="one entry point, but it has 'a', 'b'"):
        tensmith.compile({"a": source("Abs"), "b": source("Abs")}, **options)


def test_the_command_line_reports_and_the_file_remembers(tmp_path, monkeypatch):
    def run(arguments, status=0):
        result = CliRunner().invoke(main, arguments.split(), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    monkeypatch.chdir(tmp_path)
    onnx.save(network(), "net.onnx")
    Path("samples").mkdir()
    command = "compile net.onnx --target cpu:znver4 --target cpu --max-error 0.03 --calibration"
    assert "samples has no samples" in run(f"{command} samples", status=1)
    np.savez("samples/a.npz", **SAMPLES[0])
    np.savez("samples/b.npz", SAMPLES[1]["x"])
    save_file(SAMPLES[2], "c.safetensors")
    np.savez("bad.npz", x=normal(3))
    assert "the sample bad.npz does not fit" in run(f"{command} bad.npz", status=1)
    assert "would overwrite" in run(f"{command} samples -o samples/a.npz", status=2)

    printed = run(f"{command} samples --calibration c.safetensors --dump-ir ir")
    assert printed.count("try each layer") == 1
    listed = run("inspect net.tsm --dispatches")
    for text in (printed, listed):
        assert "1 in bf16, 1 in int8" in text
        assert "of 0.03 allowed" in text
    assert "int8  sturdy" in listed
    assert json.loads(run("inspect net.tsm --json"))["calibration"]["samples"] == 3
    assert unseen_error("net.tsm") <= 0.03
