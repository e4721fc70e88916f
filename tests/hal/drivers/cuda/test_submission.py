import numpy as np
import pytest
from support.hal_kernels import download, upload

from tensmith import hal
from tensmith.hal.drivers.cuda import binding as cu
from tensmith.hal.drivers.cuda.layout import OVERLAPPED_BYTES


@pytest.mark.parametrize("size", [OVERLAPPED_BYTES // 8, OVERLAPPED_BYTES + 3])
@pytest.mark.parametrize("is_pinned", [False, True])
def test_large_slots_arrive_late_and_leave_early(cuda, device, queue, kernels, size, is_pinned):
    commands = device.create_command_buffer()
    kernels.dispatch(commands, "mirror", size, [0, 1])
    commands.barrier()
    kernels.dispatch(commands, "add", size, [1, 2, 3], [size])
    commands.finish()
    empty = device.allocator.empty_result if is_pinned else np.empty
    table = a, early, late, out = [empty((size,), np.int32) for _ in range(4)]
    for seed in range(2):
        a[:], late[:] = np.random.default_rng(seed).integers(0, 1 << 20, (2, size))
        queue.execute(commands, table, (), [1, 3])
        np.testing.assert_array_equal(early, a[::-1] + 1)
        np.testing.assert_array_equal(out, early + late)
    if cuda:
        assert cuda.calls["cuGraphCreate"] == (2 if 4 * size >= OVERLAPPED_BYTES else 1)
        assert cuda.alive("pinned") == 4 * is_pinned


def test_nothing_runs_past_a_checkpoint_after_a_failure(cuda, device, queue, kernels):
    out = upload(device, [0])
    for status, expected in [(5, 0), (0, 1)]:
        commands = device.create_command_buffer()
        kernels.dispatch(commands, "fail", 1, [], [status])
        kernels.dispatch(commands, "number", 1, [out])
        kernels.dispatch(commands, "fail", 1, [], [6])
        commands.finish()
        with pytest.raises(hal.KernelError) as raised:
            queue.execute(commands.with_checkpoint(1))
        assert raised.value.status == (status or 6)
        assert raised.value.commands_begun == (1 if status else None)
        assert download(out) == [expected]


def test_results_do_without_pinning_where_that_is_refused(fake_cuda, device, queue, kernels):
    fake_cuda.failures["cuMemHostRegister_v2"] = cu.ERROR_OUT_OF_MEMORY
    out = device.allocator.empty_result((1 << 17,), np.int32)
    queue.execute(kernels.record("mirror", out.size, [0, 1]), [np.zeros_like(out), out], (), [1])
    assert np.all(out == 1)
