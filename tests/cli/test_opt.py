import numpy as np
import pytest
from click.testing import CliRunner
from support.filecheck import filecheck

from tensmith.cli.main import main
from tensmith.compiler import pipeline
from tensmith.compiler.bufferize import OneShotBufferize
from tensmith.compiler.ir.pass_options import make_pass, parse_pipeline
from tensmith.errors import InternalError

GOOD = """func.func @f(%t: tensor<4xf32>, %x: f32, %i: index) -> (tensor<4xf32>, f32) {
  %0 = tensor.insert %x into %t[%i] : tensor<4xf32>
  %1 = tensor.extract %t[%i] : tensor<4xf32>
  return %0, %1 : tensor<4xf32>, f32
}
"""
BAD = "func.func @g() {\n  return %nothing : f32\n}\n"
BUFFERIZE = "--one-shot-bufferize=bufferize-function-boundaries buffer-alignment=16"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def opt(*words, text=GOOD, status=0):
    result = CliRunner().invoke(main, ["opt", *words], input=text, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def test_files_and_streams_are_alike(tmp_path):
    (tmp_path / "in.mlir").write_text(GOOD)
    assert opt("in.mlir", "-o", "out.mlir", text="").stdout == ""
    assert (tmp_path / "out.mlir").read_text() == opt().stdout == opt("-", "-o", "-").stdout


@pytest.mark.parametrize("dashes", ["-", "--"])
def test_passes_run_in_order_with_their_options(dashes):
    words = [dashes + word.lstrip("-") for word in (BUFFERIZE, "cse", "mlir-print-ir-after-all")]
    result = opt(*words)
    assert "memref.alloc() alignment = 16" in result.stdout
    checks = "CHECK: IR Dump After OneShotBufferize\nCHECK: memref.alloc\nCHECK: After {{.*}} (cse)"
    filecheck(result.stderr, checks)


def test_reports_go_to_stderr():
    result = opt(BUFFERIZE, "--mlir-pass-statistics", "--mlir-timing")
    assert result.stdout == opt(BUFFERIZE).stdout
    filecheck(
        result.stderr,
        """CHECK: (S) 1 num-buffer-alloc
           CHECK: (S) 1 num-tensor-out-of-place
           CHECK: Total Execution Time
           CHECK: %)  one-shot-bufferize""",
    )


def test_printing_flags():
    assert '"tensor.insert"(' in opt("--mlir-print-op-generic").stdout
    assert 'loc("<stdin>":2:8)' in opt("--mlir-print-debuginfo").stdout
    text = "module attributes {a.b = affine_map<() -> ()>, a.c = dense<[1, 2]> : tensor<2xi8>} {}"
    printed = opt("--mlir-print-local-scope", "--mlir-elide-elementsattrs-if-larger=1", text=text)
    assert "a.b = affine_map<() -> ()>, a.c = dense_resource<__elided__>" in printed.stdout


def test_unknown_ops_need_the_flag():
    text = '"test.op"() : () -> ()'
    assert "'test.op' is unknown" in opt(text=text, status=1).stderr
    assert text in opt("--allow-unregistered-dialect", text=text).stdout


def test_a_bad_case_spoils_only_itself():
    result = opt("--split-input-file", text="// -----\n".join([GOOD, BAD, GOOD]), status=1)
    assert [case.count("@f") for case in result.stdout.split("// -----")] == [1, 0, 1]
    assert result.stderr == (
        "<stdin>:8:10: error: %nothing is not defined here\n  return %nothing : f32\n         ^\n"
    )


def test_a_failure_leaves_the_output_file_alone(tmp_path):
    (tmp_path / "out.mlir").write_text("old")
    opt("-o", "out.mlir", text=BAD, status=1)
    assert (tmp_path / "out.mlir").read_text() == "old"


def test_a_passs_error_has_a_caret_too():
    text = '%0 = "test.op"() : () -> tensor<2xf32>'
    result = opt("--allow-unregistered-dialect", "--one-shot-bufferize", text=text, status=1)
    assert result.stderr.startswith("<stdin>:1:6: error: ")
    assert result.stderr.endswith(f"{text}\n     ^\n")


@pytest.mark.parametrize(
    ("comment", "complaint"),
    [
        ("expected-error @+2 {{is not defined}}", ""),
        ("expected-error @below {{is not defined}}", "was not produced"),
        ("expected-error @+2 {{something else}}", "unexpected error: %nothing"),
    ],
)
def test_expected_errors(comment, complaint):
    result = opt("--verify-diagnostics", text=f"// {comment}\n{BAD}", status=int(bool(complaint)))
    assert complaint in result.stderr


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("--one-shot-buferize", "did you mean 'one-shot-bufferize'"),
        ("--one-shot-bufferize=allow-unknown-op", "did you mean 'allow-unknown-ops'"),
        ("--one-shot-bufferize=allow-unknown-ops=maybe", "is true or false"),
        ("--one-shot-bufferize=buffer-alignment=wide", "is an integer"),
        ("--one-shot-bufferize=analysis-heuristic", "needs a value"),
        ("--one-shot-bufferize=print-conflicts", "test-analysis-only"),
        ("--pass-pipeline=builtin.module(cse", "cannot read the pass pipeline"),
    ],
)
def test_wrong_usage(word, message):
    assert message in opt(word, status=2).stderr


def test_options_are_spelled_as_upstream_spells_them():
    options = "dialect-filter=tensor,scf may-have-parallel-regions=0 analysis-heuristic='top-down'"
    expected = OneShotBufferize(
        dialect_filter=("tensor", "scf"),
        check_parallel_regions=False,
        analysis_heuristic="top-down",
    )
    assert make_pass("one-shot-bufferize", options) == expected
    text = f"builtin.module(func.func(cse), one-shot-bufferize{{{options}}})"
    assert parse_pipeline(text) == [make_pass("cse"), expected]


def test_help_lists_every_pass_of_the_pipeline():
    listed = opt("--help").stdout.split()
    assert [step.name for step in pipeline.passes() if f"--{step.name}" not in listed] == []


def test_every_dump_of_a_compilation_reads_back(tmp_path):
    weights = np.random.default_rng(0).integers(9, size=(16, 16)).astype(float).tolist()
    (tmp_path / "model.mlir").write_text(f"""
        !t = tensor<?x16xf32>
        func.func @main(%x: !t) -> !t {{
          %w = arith.constant dense<{weights}> : tensor<16x16xf32>
          %0 = linalg.matmul ins(%x, %w : !t, tensor<16x16xf32>) outs(%x : !t) -> !t
          return %0 : !t
        }}""")
    compiled = CliRunner().invoke(main, ["compile", "model.mlir", "--dump-ir", "dumps"])
    assert compiled.exit_code == 0, compiled.output
    dumps = sorted((tmp_path / "dumps").iterdir())
    assert len(dumps) >= len(pipeline.passes())
    for dump in dumps:
        assert opt(str(dump), "--mlir-print-debuginfo").stdout == dump.read_text()


def test_a_bug_is_not_blamed_on_the_input(monkeypatch):
    def run(self, module):
        raise KeyError("lost")

    monkeypatch.setattr(pipeline.FormDispatches, "run", run)
    crash = CliRunner().invoke(main, ["opt", "--form-dispatches"], GOOD).exception
    assert isinstance(crash, InternalError)
    assert isinstance(crash.__cause__, KeyError)


SUM = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = arith.addf %x, %x : tensor<4xf32>
  return %y : tensor<4xf32>
}
"""
STAGES = [
    "--normalize",
    "--form-dispatches",
    "--one-shot-bufferize=bufferize-function-boundaries",
    "--hal-flatten-buffers",
    "--generate-kernels",
    "--hal-form-batches",
    "--hal-lower",
]


@pytest.mark.parametrize(
    ("skipped", "op"),
    [
        ("--normalize", "arith.addf"),
        ("--form-dispatches", "linalg.generic"),
        (STAGES[2], "tsm.dispatch"),
        ("--hal-flatten-buffers", "tsm.dispatch"),
        ("--generate-kernels", "tsm.dispatch"),
        ("--hal-form-batches", "tsm.launch"),
    ],
)
def test_a_pass_names_the_one_that_should_have_come_first(skipped, op):
    result = CliRunner().invoke(main, ["opt", *(s for s in STAGES if s != skipped)], SUM)
    assert result.exit_code == 1
    assert f"'{op}' op is not ready for" in result.stderr
    assert f"run {skipped.partition('=')[0]} first" in result.stderr


def test_a_nested_module_is_refused_by_name_even_if_it_has_calls():
    text = "module { module { func.func @f() { call @f() : () -> ()\n return } } }"
    assert "a nested module" in CliRunner().invoke(main, ["opt", "--normalize"], text).stderr


def test_the_pipeline_gives_each_pass_what_it_needs():
    steps = pipeline.passes()
    names = [step.name for step in steps]
    assert all(set(step.needs) <= set(names[:n]) for n, step in enumerate(steps))
    flags = [STAGES[2] if name == "one-shot-bufferize" else f"--{name}" for name in names]
    assert CliRunner().invoke(main, ["opt", *flags], SUM).exit_code == 0


@pytest.mark.parametrize(
    "attribute", ["tensmith.appends = 1", "gpu.threads = 1.5", "gpu.native_f16 = false"]
)
def test_what_passes_hand_on_is_verified(attribute):
    result = CliRunner().invoke(main, ["opt"], f"func.func private @f() attributes {{{attribute}}}")
    assert f"wrong kind of value for the attribute '{attribute.split()[0]}'" in result.stderr
