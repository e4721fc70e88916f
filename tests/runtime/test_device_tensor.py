"""Inputs and outputs that lie on a CUDA device."""

import numpy as np
import pytest
from support.fake_cuda import memory
from support.programs import assemble, copier, program_of, scalar, tensor

import tensmith
from tensmith import DeviceTensor
from tensmith.formats.manifest import Signature, named_dtype
from tensmith.runtime import dlpack

X = np.arange(24, dtype=np.float32).reshape(4, 6)


def load(*specs):
    return tensmith.load(copier(*specs, family="cuda"), "auto")


class Foreign:
    """Another library's tensor, whose capsule has the given fields."""

    def __init__(self, array, **fields):
        self.tensor, self.fields, self.streams = DeviceTensor.from_numpy(array), fields, []

    def __dlpack_device__(self):
        return dlpack.CUDA, self.fields.get("device_id", 0)

    def __dlpack__(self, stream):
        self.streams.append(stream)
        capsule = self.tensor.__dlpack__()
        for name, value in self.fields.items():
            if isinstance(value, tuple):
                for axis, each in enumerate(value):
                    getattr(dlpack._inside(capsule), name)[axis] = each
            else:
                setattr(dlpack._inside(capsule), name, value)
        return capsule


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "bfloat16", "float64", "complex128"])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 1, 3)])
def test_outputs_stay_where_an_input_lies(cuda, dtype, shape):
    x = np.arange(np.prod(shape)).reshape(shape).astype(named_dtype(dtype))
    with load(tensor("x", dtype, *[None] * x.ndim), tensor("y", "int64", 2)) as model:
        assert type(model(x, [1, 2])[0]) is np.ndarray
        first, second = model(*model(Foreign(x), [1, 2]))
    assert (first.device, first.shape, first.dtype) == ("cuda:0", shape, x.dtype)
    np.testing.assert_array_equal(first.numpy(), x, strict=True)
    assert np.asarray(second).tolist() == [1, 2]


def test_an_input_is_read_in_place_after_its_stream(fake_cuda):
    model, x = load(tensor("x", "float32", 4, 6)), Foreign(X)
    model(x)
    address = x.tensor.data_ptr()
    fake_cuda.legacy.work.append(lambda: memory(address, X.size, np.float32).fill(7))
    fake_cuda.calls.clear()
    y = model(x)
    assert not fake_cuda.calls["cuMemcpyAsync"]
    assert x.streams == [1, 1]
    assert np.all(y.numpy() == 7)


def test_a_misaligned_input_is_copied(cuda):
    x = Foreign(X.ravel(), byte_offset=4, shape=(23,))
    np.testing.assert_array_equal(load(tensor("x", "float32", "n"))(x).numpy(), X.ravel()[1:])


@pytest.mark.parametrize(
    ("array", "fields", "message"),
    [
        (X, {"strides": (1, 4)}, r"the strides \(1, 4\); pass a contiguous copy"),
        (X, {"device_id": 1}, "a tensor on cuda:1, but the model is on cuda:0"),
        (X, {"code": 99}, "DLPack's code 99"),
        (X.astype(np.float16), {}, r"float16\[4, 6\]; a tensor on the GPU is not converted"),
        (X.T, {}, "axis 0 is 6, not 4"),
    ],
)
def test_an_input_that_does_not_fit(cuda, array, fields, message):
    with pytest.raises(tensmith.InputError, match=f"input 'x': expected float32.*{message}"):
        load(tensor("x", "float32", 4, 6))(Foreign(array, **fields))


def test_the_host_program_reads_inputs_and_returns_them(cuda):
    code = "first = LOAD x 8 8 \n total = ADD first n \n RETURN total x"
    specs = tensor("x", "int64", 2), scalar("n")
    signature = Signature("main", specs, (scalar("total"), tensor("same", "int64", 2)))
    program = program_of([signature], [assemble("main", "x n", code)], family="cuda")
    x, n = DeviceTensor.from_numpy([3, 4]), DeviceTensor.from_numpy(10)
    total, same = tensmith.load(program, "cuda")(x, n)
    assert (total.numpy(), same.numpy().tolist()) == (14, [3, 4])
    assert same.data_ptr() != x.data_ptr()


def test_memory_is_reused_only_after_whoever_took_it(fake_cuda):
    model, seen = load(tensor("x", "float32", 4, 6)), []
    x, zeros = DeviceTensor.from_numpy(X), DeviceTensor.from_numpy(0 * X)
    for _ in range(3):
        model(x)
    assert not fake_cuda.calls["cuCtxSynchronize"]
    taken = dlpack.read(model(x).__dlpack__(max_version=(1, 0)))
    address = taken.address
    kept = model(zeros)
    assert kept.data_ptr() != address
    del taken
    fake_cuda.theirs.append(lambda: seen.append(memory(address, 24, np.float32).sum()))
    assert model(zeros).data_ptr() == address
    assert seen == [X.sum()]


def test_a_model_on_the_cpu_takes_a_copy(cuda):
    model = tensmith.load(copier(tensor("x", "float32", 4, 6)))
    np.testing.assert_array_equal(model(DeviceTensor.from_numpy(X)), X)


def test_what_is_no_tensor_of_a_card_is_refused(cuda):
    with pytest.raises(tensmith.InputError, match="on a CUDA device, got a ndarray"):
        DeviceTensor.from_dlpack(X)
    with pytest.raises(tensmith.InputError, match="cannot hold <U1"):
        DeviceTensor.from_numpy(["a"])
    with pytest.raises(tensmith.InputError, match='"cuda" or "cuda:N", got'):
        DeviceTensor.from_numpy(X, "cpu")
    with pytest.raises(tensmith.RunError, match="no CUDA device 99"):
        DeviceTensor.from_numpy(X, "cuda:99")


def test_pytorch_on_streams_of_its_own(cuda_card):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    model, side = load(tensor("x", "bfloat16", None, None)), torch.cuda.Stream()
    x = torch.zeros(64, 48, dtype=torch.bfloat16, device="cuda")
    torch.cuda.synchronize()
    sums = []
    with torch.cuda.stream(side):
        for step in range(1, 4):
            torch.cuda._sleep(20_000_000)
            x.fill_(step)
            y = torch.from_dlpack(model(x))
            torch.cuda._sleep(20_000_000)
            sums.append(y.float().mean())
            del y
            model(DeviceTensor.from_numpy(np.zeros((64, 48), named_dtype("bfloat16"))))
        assert [each.item() for each in sums] == [1, 2, 3]
    x = torch.randn(64, 48, device="cuda").bfloat16().requires_grad_()
    for view in (x, x.T, x[::2, 1:], x.ravel()[1:50].view(7, 7), x[:0]):
        assert torch.equal(torch.from_dlpack(model(view)), view)
