import json
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from support.onnx_models import normal, parse
from support.tools import require_module

from tensmith.cli.main import main
from tensmith.compiler import pipeline
from tensmith.compiler.dialects import arith, math, tsm
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import quantizing
from tensmith.compiler.frontends.onnx.registry import RULES
from tensmith.compiler.frontends.onnx.rules import resizing

ENCODER = """(int64[batch, seq] ids, int64[batch, seq] mask) => (float[batch, seq, 4] y) {
    [lookup] rows = Gather(table, ids)
    [project] product = MatMul(rows, w)
    [squash] squashed = Tanh(product)
    weight = Cast<to = 1>(mask)
    column = Unsqueeze(weight, last)
    [masked] kept = Mul(squashed, column)
    [activate] y = Softmax(kept)
}"""
MLIR = """
func.func @main(%x: tensor<?x4xf32>, %y: tensor<?x4xf32>) -> tensor<?x4xf32> {
  %sum = arith.addf %x, %y : tensor<?x4xf32> loc("sum")
  %bent = math.tanh %sum : tensor<?x4xf32> loc("squash")
  %z = arith.mulf %bent, %x : tensor<?x4xf32> loc("product")
  return %z : tensor<?x4xf32>
}
func.func @other(%x: tensor<3xui8>) -> tensor<3xui8> { return %x : tensor<3xui8> }
"""


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = parse(ENCODER, table=normal(50, 64), w=normal(64, 4) / 8, last=np.int64([-1]))
    onnx.save(source, "model.onnx", save_as_external_data=True, size_threshold=2000)
    Path("model.mlir").write_text(MLIR)


@pytest.fixture
def without_onnxruntime(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensmith.tools.verification.onnxruntime", None)


def verify(arguments, status=0):
    result = CliRunner().invoke(main, ["verify", *arguments.split()], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return json.loads(result.output) if "--json" in arguments else result.output


def turn_tanh_into_sin(monkeypatch, only_beside=None):
    """Plants the fault in every dispatch, or in those that also hold an op of that kind."""

    class Planted(pipeline.FormDispatches, name=f"planted-{id(monkeypatch)}"):
        def run(self, module):
            super().run(module)
            for dispatch in module.find(tsm.DispatchOp):
                for op in dispatch.find(math.TanhOp) * bool(dispatch.find(only_beside or object)):
                    wrong = op.block.insert(math.SinOp(*op.operands), op)
                    op.replace_with(wrong.results)

    del Planted.registry[Planted.name]
    monkeypatch.setattr(pipeline, "FormDispatches", Planted)


def test_a_right_model_passes_on_several_shapes():
    report = verify("model.onnx --json")
    assert report["passed"] and report["reference"].startswith("ONNX Runtime")
    assert [case["inputs"]["ids"] for case in report["cases"]] == [[1, 32], [3, 17], [2, 70]]
    assert all(0 < case["outputs"]["y"]["relative"] < 1e-5 for case in report["cases"])
    assert (report["notes"], report["first_wrong_layer"]) == ([], None)


def test_a_wrong_rule_is_found_though_it_is_right_for_one_row(monkeypatch):
    monkeypatch.setitem(RULES, ("", "Tanh"), lambda x: tb.tanh(tb.flip(x, 0)))
    printed = verify("model.onnx", status=1)
    assert "the first layer that differs is 'squash' (Tanh)" in printed
    assert printed.endswith("FAILED: 1 of 3 cases match\n")


@pytest.mark.parametrize("only_beside", [None, arith.MulFOp], ids=["always", "when fused"])
def test_a_wrong_lowering_is_found(monkeypatch, only_beside):
    turn_tanh_into_sin(monkeypatch, only_beside)
    report = verify("model.mlir --json", status=1)
    assert report["first_wrong_layer"]["layer"] == ("product" if only_beside else "squash")
    assert "differs in" in report["cases"][0]["outputs"]["output0"]["fault"]


def test_pytorch(monkeypatch):
    torch = require_module("torch")
    layers = torch.nn.Linear(4, 8), torch.nn.LayerNorm(8), torch.nn.Tanh(), torch.nn.Linear(8, 2)
    dynamic = [{0: torch.export.Dim("batch")}]
    module = torch.nn.Sequential(*layers)
    exported = torch.export.export(module, (torch.ones(2, 4),), dynamic_shapes=dynamic)
    torch.export.save(exported, "model.pt2")
    assert "passed: 3 of 3" in verify("model.pt2")
    turn_tanh_into_sin(monkeypatch)
    assert verify("model.pt2 --json", status=1)["first_wrong_layer"]["layer"] == "2/tanh"


def test_given_inputs_are_also_tried_in_a_batch():
    np.savez("all.npz", ids=np.int32([[1, 2, 49]]), mask=np.int64([[1, 1, 0]]))
    report = verify("model.onnx --inputs all.npz --json")
    assert [case["inputs"]["mask"] for case in report["cases"]] == [[1, 3], [3, 3]]


def test_a_fixed_batch_is_noted():
    assert "the model's batch size is fixed" in verify("model.mlir --function other")


def test_a_size_that_only_onnxruntime_rounds_up_is_checked(monkeypatch):
    text = "(float[n, 10] x) => (float[n, ?] y) { t = Tanh(x)  [shrink] y = Resize(t, , scales) }"
    onnx.save(parse(text, scales=np.float32([1, 0.7])), "resize.onnx")
    assert "passed: 3 of 3" in verify("resize.onnx")
    monkeypatch.setattr(resizing, "scaled_length", lambda old, scale, _: old if scale == 1 else 6)
    assert verify("resize.onnx --json", status=1)["first_wrong_layer"]["layer"] == "shrink"


@pytest.mark.parametrize(
    "text",
    [
        "(int16[n] x) => (int16[n] y) { y = Relu(x) }",
        "(bfloat16[n] x) => (bfloat16[n] y) { y = Identity(x) }",
        '(float[n] x) => (float[?] y) { y = Resize<mode = "cubic">(x, , scales) }',
    ],
    ids=["no kernel", "no array type", "fails as it runs"],
)
def test_the_evaluator_stands_in_for_what_onnxruntime_cannot_run(text):
    onnx.save(parse(text, scales=np.float32([2])), "rare.onnx")
    reference = verify("rare.onnx --json")["reference"]
    assert reference.startswith("the reference evaluator") and "cannot run the model" in reference


def test_the_evaluator_names_a_wrong_layer_too(monkeypatch, without_onnxruntime):
    monkeypatch.setitem(RULES, ("", "Tanh"), tb.sin)
    report = verify("model.onnx --json", status=1)
    assert "ONNX Runtime is not installed" in report["reference"]
    assert report["first_wrong_layer"]["layer"] == "squash"


def test_the_interpreter_stands_in_for_ops_that_onnx_lacks(without_onnxruntime):
    source = parse("(float[n, 4] x) => (float[n, 4] y) { y = com.microsoft.FastGelu(x) }")
    onnx.save(source, "fused.onnx")
    reference = verify("fused.onnx --json")["reference"]
    assert "interpreter" in reference and "import goes unchecked" in reference


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("model.tsm", 2, "verify the source"),
        ("absent.onnx", 1, "cannot read absent.onnx"),
        ("model.mlir --function third", 1, "choose one of main, other"),
        ("model.onnx --function other", 2, "has no function 'other'"),
        ("model.onnx --tolerance nan", 2, "nan is not a number"),
        ("model.onnx --input ids=1x2xi64=50", 1, "the reference refuses (ids: int64[1, 2]"),
    ],
)
def test_mistakes(arguments, status, cause):
    assert cause in verify(arguments, status)


def test_an_old_quantized_model_has_onnx_as_its_reference(without_onnxruntime):
    text = "(uint8[n, 4] x) => (float[n, 4] y) { y = DequantizeLinear(x, scale, zero) }"
    onnx.save(parse(text, 11, scale=np.float32(0.5), zero=np.uint8(3)), "old.onnx")
    assert "evaluator of onnx" in verify("old.onnx --json")["reference"]


QUANTIZERS = {
    "static": "[round] codes = QuantizeLinear(bent, scale, zero)",
    "dynamic": "[round] codes, step, offset = DynamicQuantizeLinear(bent)",
    "sum": """first = QuantizeLinear(bent, scale, zero)
        codes = com.microsoft.QLinearAdd(first, scale, zero, zero, scale, zero, scale, zero)""",
    "product": """first = QuantizeLinear(bent, scale, zero)
        [round] codes = QLinearMatMul(first, scale, zero, w, scale, zero, scale, zero)""",
}


def save_quantized(quantizer):
    text = f"""(float[n, 512] x) => (float[n, ?] y) {{
        [squash] bent = Tanh(x)
        {QUANTIZERS[quantizer]}
        y = DequantizeLinear(codes, scale, zero)
    }}"""
    w = np.random.default_rng(0).integers(120, 137, (512, 64), np.uint8)
    onnx.save(parse(text, scale=np.float32(0.008), zero=np.uint8(128), w=w), "codes.onnx")


@pytest.mark.parametrize("quantizer", QUANTIZERS)
def test_an_error_within_the_tolerance_may_change_a_rounding(monkeypatch, quantizer):
    save_quantized(quantizer)
    monkeypatch.setitem(RULES, ("", "Tanh"), lambda x: tb.tanh(x * 1.0003))
    assert "round near-ties the same way" in verify("codes.onnx")


def test_the_evaluator_settles_ties_too(monkeypatch, without_onnxruntime):
    test_an_error_within_the_tolerance_may_change_a_rounding(monkeypatch, "product")


@pytest.mark.parametrize("quantizer", ["static", "dynamic"])
def test_a_quantizer_that_rounds_wrongly_is_found(monkeypatch, quantizer):
    save_quantized(quantizer)
    monkeypatch.setattr(quantizing, "round_even", lambda x: tb.floor(x + 0.45))
    assert verify("codes.onnx --json", status=1)["first_wrong_layer"]["layer"] == "round"


def test_a_wrong_layer_is_found_behind_a_changed_rounding(monkeypatch):
    save_quantized("static")
    monkeypatch.setitem(RULES, ("", "Tanh"), lambda x: tb.tanh(x * 1.0003))
    monkeypatch.setitem(RULES, ("", "DequantizeLinear"), lambda x, scale, _: x.astype(scale.dtype))
    assert verify("codes.onnx --json", status=1)["first_wrong_layer"]["op"] == "DequantizeLinear"


def test_exact_byte_products_pass_even_where_onnxruntime_saturates():
    source = parse(
        "(uint8[4, 64] x) => (int32[4, 8] y) { big = Max(x, least)  y = MatMulInteger(big, w) }",
        least=np.uint8(250),
        w=np.full((64, 8), 127, np.int8),
    )
    onnx.save(source, "bytes.onnx")
    result = CliRunner().invoke(main, ["verify", "bytes.onnx", "--json"])
    assert json.loads(result.stdout)["passed"]
