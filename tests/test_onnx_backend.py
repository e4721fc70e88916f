import numpy as np
import pytest
from onnx import helper
from support.onnx_models import parse

import tensmith
from tensmith import onnx_backend as backend


def test_prepared_model_takes_inputs_in_each_form():
    prepared = backend.prepare(parse('(float["n"] x) => (float["n"] y) { y = Neg(x) }'))
    x = np.float32([1, -2])
    for inputs in (x, [x], {"x": x}):
        outputs = prepared.run(inputs)
        assert outputs[0].tolist() == outputs["y"].tolist() == [-1, 2]


def test_run_node():
    node = helper.make_node("TopK", ["x", "k"], ["values", "positions"])
    values, positions = backend.run_node(node, [np.uint8([3, 200, 7]), np.int64([2])])
    assert (values.tolist(), positions.tolist()) == ([200, 7], [1, 2])


def test_other_devices_are_refused():
    assert backend.supports_device("CPU")
    assert not backend.supports_device("CUDA")
    with pytest.raises(tensmith.CompileError, match="CUDA"):
        backend.prepare(parse("(float x) => (float y) { y = Neg(x) }"), "CUDA")


def test_a_random_model_goes_on_after_a_failed_call():
    text = """(float[3] x, int64[2] i) => (float[2] y) {
        noise = RandomUniformLike(x)
        y = Gather(noise, i)
    }"""
    prepared, x = backend.prepare(parse(text)), np.zeros(3, np.float32)
    with pytest.raises(tensmith.RunError, match="out of range"):
        prepared.run([x, np.int64([0, 3])])
    [y] = prepared.run([x, np.int64([1, 1])])
    assert 0 <= y[0] == y[1] < 1
