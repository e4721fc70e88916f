"""`CUDAExecutionProvider`."""

import numpy as np
import pytest
from support.onnx_models import normal, parse
from support.programs import copier, tensor

import tensmith.ort as ort
from tensmith.hal.drivers.cuda import binding as cu
from tensmith.ort.source import Source

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
COPIES = parse(
    """(float[n, 2] x, float[n, 2] w) => (float[n, 2] y, float[n, 2] z) {
        y = Identity(x)  z = Identity(w)
    }"""
)
NEGATES = parse("(float[n, 2] x) => (float[n, 2] y) { y = Neg(x) }")
X = normal(3, 2)


@pytest.fixture
def copying(cuda, monkeypatch):
    """The imitation runs none of the compiler's kernels, so it gets a program of plain copies."""
    specs = [tensor(name, "float32", "n", 2) for name in "xw"]
    if cuda:
        monkeypatch.setattr(
            Source, "program", lambda _, case, target: copier(*specs, family=target)
        )


def opened(model, *providers):
    return ort.InferenceSession(model.SerializeToString(), None, *providers or [[CUDA, CPU]])


def test_a_session_takes_the_first_provider_that_it_is_given(copying):
    assert (ort.get_available_providers(), ort.get_device()) == ([CUDA, CPU], "GPU")
    session = opened(COPIES, None)
    for providers, expected in [([CUDA], [CUDA, CPU]), ([CPU, CUDA], [CPU])]:
        assert session.get_providers() != expected
        session.set_providers(providers)
        assert session.get_providers() == expected
        np.testing.assert_array_equal(session.run(["z"], {"x": -X, "w": X})[0], X, strict=True)
    session.set_providers([(CUDA, {"device_id": "0", "gpu_mem_limit": 1 << 30})])
    assert session.get_provider_options() == {CUDA: {"device_id": "0"}, CPU: {}}


@pytest.mark.parametrize(
    "providers", [[[(CUDA, {"device_id": 99})]], [[CUDA], [{"device_id": 99}]]]
)
def test_a_card_that_is_not_there_gives_the_cpu(copying, providers):
    with pytest.warns(UserWarning, match="no CUDA device 99"):
        assert opened(COPIES, *providers).get_providers() == [CPU]


def test_a_model_that_the_card_cannot_load_runs_on_the_cpu(fake_cuda):
    fake_cuda.failures["cuLibraryGetModule"] = cu.ERROR_OUT_OF_MEMORY
    with pytest.warns(UserWarning, match="Falling back to CPUExecutionProvider: .*out of memory"):
        session = opened(NEGATES)
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(X, "cuda", 0))
    binding.bind_output("y", "cuda")
    session.run_with_iobinding(binding)
    [y] = binding.get_outputs()
    assert (y.device_name(), y.numpy().tolist()) == ("cuda", (-X).tolist())


def test_a_value_on_the_card(copying):
    value = ort.OrtValue.ortvalue_from_shape_and_type([3, 2], np.float32, "cuda", 0)
    facts = value.device_name(), value.shape(), value.data_type(), value.tensor_size_in_bytes()
    assert facts == ("cuda", [3, 2], "tensor(float)", 24)
    shared = ort.OrtValue.from_dlpack(value)
    value.update_inplace(X)
    assert shared.data_ptr() == value.data_ptr()
    np.testing.assert_array_equal(
        opened(COPIES).run(None, {"x": shared, "w": -X})[0], X, strict=True
    )
    with pytest.raises(RuntimeError, match="no CUDA device 99"):
        ort.OrtValue.ortvalue_from_numpy(X, "cuda", 99)


@pytest.mark.parametrize("other", ["cpu", "cuda"])
def test_a_binding_puts_each_output_where_it_says(copying, other):
    session = opened(COPIES)
    x, y = (ort.OrtValue.ortvalue_from_numpy(each, "cuda") for each in (X, 0 * X))
    binding = session.io_binding()
    binding.bind_input("x", "cuda", 0, np.float32, [3, 2], x.data_ptr())
    binding.bind_cpu_input("w", X)
    binding.bind_output("y", "cuda", 0, np.float32, [3, 2], y.data_ptr())
    binding.bind_output("z", other)
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    assert [value.device_name() for value in binding.get_outputs()] == ["cuda", other]
    for result in (y.numpy(), *binding.copy_outputs_to_cpu()):
        np.testing.assert_array_equal(result, X, strict=True)


def test_kernels_run_on_the_card(cuda_card):
    np.testing.assert_array_equal(opened(NEGATES).run(None, {"x": X})[0], -X)
