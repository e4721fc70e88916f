from click.testing import CliRunner
from support.onnx_models import normal
from support.tflite_models import Given, one_op

from benchmarks.tflite import main


def test_a_file_gets_a_row_with_both_engines_errors(tmp_path):
    path = tmp_path / "tanh.tflite"
    path.write_bytes(one_op("TANH", Given(normal(2, 8), varies=(0,)))[0])
    result = CliRunner().invoke(main, [str(path), "--rounds", "1"], catch_exceptions=False)
    name, *figures = result.output.splitlines()[-1].strip("| ").split(" | ")
    assert name == "tanh"
    assert all(0 < float(error) < 1e-6 for error in figures[-2:])
