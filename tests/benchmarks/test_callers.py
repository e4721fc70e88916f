import click
import numpy as np
import pytest
from click.testing import CliRunner
from support.onnx_models import normal, parse

import tensmith
from benchmarks import callers


@pytest.fixture(scope="module")
def program():
    text = "(float[256, 256] x) => (y) { y = MatMul(x, w) }"
    return tensmith.compile(parse(text, w=normal(256, 256)))


def test_there_is_a_row_for_the_processes_and_for_each_number_of_callers(program, tmp_path):
    files = tmp_path / "model.tsm", tmp_path / "inputs.npz"
    program.save(files[0])
    np.savez(files[1], x=normal(256, 256))
    result = CliRunner().invoke(callers.main, [*map(str, files), "-t", "3", "--seconds", "0"])
    assert result.exit_code == 0, result.output
    labels = [line[:28].strip() for line in result.output.splitlines()[2:]]
    assert labels == ["3 one-thread processes", "1 caller", "2 callers", "3 callers"]


def test_a_wrong_output_gets_no_figure(program):
    with tensmith.load(program) as model, pytest.raises(click.ClickException, match="differ"):
        callers.rate_of_callers(2, model, {"x": normal(256, 256)}, [b"other"], seconds=0)
