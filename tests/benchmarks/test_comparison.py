import numpy as np
import onnx
import pytest

from benchmarks import export, measure, quantise, report


def figures(ms, correct=True):
    return {"ms": ms, "correct": correct}


def markdown(**rows):
    versions = dict.fromkeys(["tensmith", "onnxruntime", "openvino"], "1")
    rows = {name: dict(zip(versions, row, strict=True)) for name, row in rows.items()}
    return report.markdown(
        {
            "precision": "f32",
            "machine": "",
            "versions": versions,
            "compiles": {},
            "runs": {"2": rows},
        }
    )


def test_the_mean_is_over_the_main_workloads_and_the_fastest_peer():
    text = markdown(
        minilm=map(figures, (1, 8, 2)), gpt2=map(figures, (2, 1, 16)), mlp=map(figures, (1, 99, 99))
    )
    assert "| **Geometric mean of these 2** |  |  |  | 2.00× | 4.00× | 1.00× |" in text


@pytest.mark.parametrize("ours", [figures(1, correct=False), {"failure": "no"}])
def test_a_wrong_or_missing_answer_has_no_ratio_and_no_mean(ours):
    text = markdown(minilm=map(figures, (1, 2, 2)), gpt2=[ours, figures(2), figures(2)])
    assert "| **Geometric mean of these 2** |  |  |  | - | - | - |" in text


def test_workers_check_outputs_and_survive_one_that_fails(tmp_path, monkeypatch, pytestconfig):
    monkeypatch.chdir(pytestconfig.rootpath)
    case = tmp_path / "mlp"
    export.export(case)
    np.savez(case / "expected.npz", output=1.001 * np.load(case / "expected.npz")["output"])
    models = {"onnxruntime": case / "model.onnx", "tensmith": tmp_path / "absent.tsm"}
    row = measure.time_case(models, case, threads=1, rounds=1, seconds=0)
    assert row["onnxruntime"]["error"] == pytest.approx(1e-3, rel=0.01)
    assert not row["onnxruntime"]["correct"]
    assert "absent.tsm" in row["tensmith"]["failure"]


def test_onnx_runtimes_quantiser_makes_integer_products(tmp_path):
    export.export(tmp_path / "mlp")
    quantise.quantise(tmp_path / "mlp/model.onnx", tmp_path / "int8.onnx")
    ops = [node.op_type for node in onnx.load(tmp_path / "int8.onnx").graph.node]
    assert ops.count("MatMulInteger") == 3
