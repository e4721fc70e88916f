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
