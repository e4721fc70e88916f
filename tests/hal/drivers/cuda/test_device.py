import gc
import os

import numpy as np
import pytest
from support import ptx_kernels
from support.hal_kernels import Kernels, W, upload

from tensmith import hal
from tensmith.hal.drivers.cuda import FORMAT, PtxExecutable
from tensmith.hal.drivers.cuda import binding as cu


def refused(message):
    assert hal.get_driver("cuda").list_devices() == []
    with pytest.raises(hal.NotFoundError, match=message):
        hal.create_device("cuda")


def test_a_missing_driver(no_cuda):
    refused("CUDA needs .*; install NVIDIA's driver 525 or later")


def test_an_old_driver(fake_cuda):
    fake_cuda.version = 11080
    refused("too old: it has CUDA 11.8; install NVIDIA's driver 525")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (cu.ERROR_NO_DEVICE, "no CUDA device, or CUDA_VISIBLE_DEVICES hides all"),
        (cu.ERROR_NOT_INITIALIZED, 'the "spawn" method'),
        (803, "did not start: cuInit gave"),
    ],
)
def test_a_driver_that_does_not_start(fake_cuda, code, message):
    fake_cuda.failures["cuInit"] = code
    refused(message)


def test_exhausted_memory_is_an_error_and_passes(fake_cuda, device):
    fake_cuda.failures["cuMemAlloc_v2"] = cu.ERROR_OUT_OF_MEMORY
    with pytest.raises(hal.OutOfMemoryError, match="out of memory: 30,000,128 more bytes"):
        device.allocator.allocate(30_000_000)
    fake_cuda.failures.clear()
    assert upload(device, b"fine").read() == b"fine"


def test_a_fault_is_explained(fake_cuda, queue, kernels):
    fake_cuda.failures["cuStreamSynchronize"] = cu.ERROR_ILLEGAL_ADDRESS
    with pytest.raises(hal.HalError, match=r"a kernel failed .* CUDA_ERROR_ILLEGAL_ADDRESS"):
        queue.execute(kernels.record("fail", 1, [], [0]))


def prepare(device, kernel, bindings=(W,), push_constants=0):
    layout = device.create_executable_layout(
        [device.create_descriptor_set_layout(bindings)], push_constants
    )
    data = PtxExecutable((kernel,)).to_bytes()
    return device.create_executable_cache().prepare(FORMAT, data, layout)


@pytest.mark.parametrize(
    ("target", "fields", "message"),
    [
        ("sm_100", {}, "needs sm_100 or later, and the card is sm_90"),
        ("sm_80a", {}, "needs sm_80, and"),
        ("sm_75", {"shared_bytes": 300_000}, "needs 300,000 bytes of shared memory"),
        ("sm_75", {"threads": 2000}, "does not fit this card"),
    ],
)
def test_a_kernel_for_another_card_is_incompatible(fake_cuda, device, target, fields, message):
    kernel = ptx_kernels.named("number")
    with pytest.raises(hal.IncompatibleError, match=message):
        prepare(device, kernel._replace(code=kernel.code.replace("sm_75", target), **fields))


@pytest.mark.parametrize(
    ("old", "new", "code", "error", "message"),
    [
        ("6.3", "9.9", cu.ERROR_UNSUPPORTED_PTX_VERSION, hal.IncompatibleError, "a newer driver"),
        ("red.", "bad.", cu.ERROR_INVALID_PTX, hal.InvalidExecutableError, "does not compile"),
        (".entry", ".func", 0, hal.InvalidExecutableError, "one entry"),
        ("zero ", "zero, .param .u64 more", 0, hal.UsageError, "10 parameters, but .* gives it 9"),
    ],
)
def test_a_module_that_does_not_load(cuda, device, old, new, code, error, message):
    kernel = ptx_kernels.named("number")
    if cuda:
        cuda.failures["cuLibraryGetModule"] = code
    with pytest.raises(error, match=message):
        prepare(device, kernel._replace(code=kernel.code.replace(old, new)))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_is_told_to_spawn_and_keeps_its_results(cuda, device, queue, kernels):
    out = device.allocator.empty_result((1 << 17,), np.int32)
    commands = kernels.record("mirror", out.size, [0, 1])
    queue.execute(commands, [np.zeros_like(out), out], (), [1])
    if not (child := os.fork()):
        try:
            queue.execute(commands, [np.ones_like(out), out])
        except hal.HalError as error:
            os._exit(not ("spawn" in str(error) and np.all(out == 1)))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    queue.execute(commands, [np.ones_like(out), out], (), [1])
    assert np.all(out == 2)


def test_a_dropped_device_gives_back_its_memory_streams_and_graphs(fake_cuda):
    kinds = "device", "mapped", "pinned", "stream", "event", "module", "graph", "instance"
    gc.disable()
    try:
        device = hal.create_device("cuda")
        out, commands = upload(device, [0]), Kernels(device).record("number", 1, [0])
        device.queues[0].execute(commands, [out])
        device.allocator.empty_result((1 << 20,), np.uint8)
        assert all(map(fake_cuda.alive, kinds))
        del device, out, commands
        assert not fake_cuda.alive(*kinds)
    finally:
        gc.enable()
