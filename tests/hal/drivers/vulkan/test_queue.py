import os

import numpy as np
import pytest
from support.hal_kernels import PORTABLE, RW, Kernels, R, W, download, run, upload

from tensmith import hal
from tensmith.formats.spirv import PUSHED_CONSTANTS
from tensmith.hal.drivers.gpu import copier
from tensmith.hal.drivers.vulkan import Abi, frame, placement
from tensmith.hal.drivers.vulkan import binding as vk
from tensmith.hal.drivers.vulkan.api import check

SIGNATURES = PORTABLE | {
    "spilled": ((W,), PUSHED_CONSTANTS + 40),
    "count": ((RW,), 0),
    "pick": ((R, W), 1),
}


@pytest.fixture
def kernels(abi_device):
    return Kernels(abi_device, SIGNATURES)


@pytest.fixture
def queue(abi_device):
    return abi_device.queues[0]


def test_constants_past_the_push_limit_are_spilled(abi_device, kernels):
    commands, outs = abi_device.create_command_buffer(), np.zeros((2, 40), np.int64)
    for slot, sign in enumerate((1, -1)):
        constants = [sign * n << 40 for n in range(-PUSHED_CONSTANTS, 40)]
        kernels.dispatch(commands, "spilled", 40, [slot], constants)
    run(abi_device, commands, list(outs))
    assert outs.tolist() == [[sign * n << 40 for n in range(40)] for sign in (1, -1)]


@pytest.mark.parametrize("axis", range(3))
def test_a_grid_past_the_limits_runs_in_pieces(queue, kernels, axis):
    grid, out = [1, 1, 1], np.zeros(2 * 65535 + 9, np.int32)
    grid[axis] = out.size - 1
    queue.execute(kernels.record("count", grid, [0]), [out])
    assert np.array_equal(out, np.arange(out.size) < out.size - 1)


def test_only_addresses_reach_past_the_range_of_a_descriptor(abi, abi_device, queue, kernels):
    size = abi_device.logical.physical.limits.maxStorageBufferRange + 64 & ~3
    if size > abi_device.limits.max_binding_bytes:
        pytest.skip("this device's descriptors reach as far as its buffers")
    table, out = abi_device.allocator.allocate(size), np.zeros(1, np.int32)
    table.write(np.int32(42).tobytes(), size - 4)
    commands = kernels.record("pick", 1, [table, 0], [size // 4 - 1])
    if abi is Abi.ADDRESSES:
        queue.execute(commands, [out])
        assert out == 42
    else:
        with pytest.raises(hal.UsageError, match=f"pick binds {size:,} bytes"):
            queue.execute(commands, [out])


def test_new_host_arrays_cost_one_submission_and_nothing_else(spy, queue, kernels):
    commands = kernels.record("add", 2, [0, 1, 2], [2], times=3)
    for n in range(3):
        x, out = np.int32([n, 10 * n]), np.empty(2, np.int32)
        spy.calls.clear()
        queue.execute(commands, [x, x, out])
        assert out.tolist() == [2 * n, 20 * n]
    assert set(spy.calls) - {"vkGetSemaphoreCounterValue"} == {"vkQueueSubmit", "vkWaitSemaphores"}
    assert spy.count("vkQueueSubmit") == 1


def test_only_descriptors_need_a_native_recording_for_each_table(spy, abi, queue, kernels):
    commands = kernels.record("number", 2, [0])
    buffers = [upload(kernels.device, [0, 0]) for _ in range(3)]
    for buffer in buffers * 2:
        queue.execute(commands, [buffer])
    assert spy.count("vkCmdDispatch") == (1 if abi is Abi.ADDRESSES else 3)
    assert list(map(download, buffers)) == [[2, 4]] * 3


def test_a_recording_is_not_reused_for_memory_that_was_freed(queue, kernels):
    commands = kernels.record("number", 2, [0])
    for _ in range(3):
        buffer = kernels.device.allocator.allocate(20 << 20)
        buffer.write(bytes(8))
        queue.execute(commands, [buffer])
        assert buffer.read(0, 8) == np.int32([1, 2]).tobytes()
        del buffer


def test_old_recordings_are_freed(spy, queue, kernels, monkeypatch):
    monkeypatch.setattr(frame, "MAX_RECORDINGS", 2)
    commands = kernels.record("number", 1, [0])
    for size in (1, 2, 3, 4, 1):
        out = np.zeros(size, np.int32)
        queue.execute(commands, [out])
        assert out[0] == 1
    assert spy.count("vkFreeCommandBuffers") == 3
    assert spy.alive("DescriptorPool") <= 2


def test_undefined_slots_are_not_uploaded(spy, queue, kernels):
    x, out = np.int32([1, 2]), np.empty(10_000, np.int32)
    queue.execute(kernels.record("mirror", 2, [1, 0]), [out, x], (), {0})
    up, down = (call[-1].size for call in spy.calls["vkCmdCopyBuffer"])
    assert up < 5000 and down == out.nbytes
    assert out[:2].tolist() == [3, 2]


def test_host_memory_that_is_written_must_not_overlap(queue, kernels):
    x = np.zeros(3, np.int32)
    with pytest.raises(hal.UsageError, match=r"slot 1 .* is written, and overlaps slot 0"):
        queue.execute(kernels.record("mirror", 2, [0, 1]), [x[:2], x[1:]])


def test_an_input_that_grows_is_seldom_recorded_again(spy, queue, kernels):
    commands, out = kernels.record("pick", 1, [0, 1], [0]), np.zeros(1, np.int32)
    for size in range(1, 2000, 50):
        queue.execute(commands, [np.full(size, size, np.int32), out])
        assert out == size
    assert spy.count("vkCmdDispatch") == 2


def test_a_large_input_goes_up_in_pieces(spy, queue, kernels, monkeypatch):
    monkeypatch.setattr(placement, "STREAMED_BYTES", 2000)
    monkeypatch.setattr(copier, "SENT_BYTES", 1024)
    monkeypatch.setattr(frame, "_MOST_PIECES", 6)
    commands, total = kernels.record("add", 1001, [0, 1, 1], [1001]), np.zeros(1001, np.int32)
    for step in (1, 2, 3):
        queue.execute(commands, [np.arange(1001, dtype=np.int32) * step, total])
    assert np.array_equal(total, 6 * np.arange(1001))
    assert spy.count("vkQueueSubmit") == 3 * 9


def test_the_earliest_failure_is_reported(abi_device, kernels):
    commands = abi_device.create_command_buffer()
    for failure in (0, 5, 9, 2):
        kernels.dispatch(commands, "fail", 1, [], [failure])
    with pytest.raises(hal.KernelError, match="failure 5"):
        run(abi_device, commands)


def test_empty_bindings_can_be_bound(abi_device, queue, kernels):
    empty = [np.zeros(0), abi_device.allocator.allocate(0), upload(abi_device, [1] * 4).subspan(16)]
    queue.execute(kernels.record("add", 1, [0, 1, 2], [0]), empty)
    assert abi_device.counters.dispatches_run == 1


def test_a_fill_keeps_its_phase_in_a_subspan_that_is_not_aligned(device):
    for start in range(4):
        buffer, commands = upload(device, b"." * 16), device.create_command_buffer()
        commands.fill((0, 0, 12), b"WXYZ")
        run(device, commands, [buffer.subspan(start)])
        assert buffer.read() == b"." * start + b"WXYZ" * 3 + b"." * (4 - start)


def test_a_lost_device_is_an_error(spy, queue, kernels):
    spy.replace["vkWaitSemaphores"] = lambda *_: check(vk.ERROR_DEVICE_LOST, "vkWaitSemaphores")
    with pytest.raises(hal.HalError, match="the device was lost"):
        queue.execute(kernels.record("fail", 1, [], [0]))


def test_an_interrupted_call_waits_for_the_device_and_the_next_one_works(spy, queue, kernels):
    def interrupt(*_):
        raise KeyboardInterrupt

    commands, out = kernels.record("number", 2, [0]), np.zeros(2, np.int32)
    spy.replace["vkWaitSemaphores"] = interrupt
    with pytest.raises(KeyboardInterrupt):
        queue.execute(commands, [out])
    assert spy.count("vkQueueWaitIdle") == 1
    spy.replace.clear()
    queue.execute(commands, [out])
    assert out.tolist() == [1, 2]


def test_a_gpu_is_polled_before_the_thread_blocks(spy, device, monkeypatch):
    monkeypatch.setattr(type(device.logical.physical), "is_gpu", True)
    monkeypatch.setattr(frame.time, "perf_counter", iter(np.arange(0, 9, 0.002)).__next__)
    spy.replace["vkGetSemaphoreCounterValue"] = lambda *_: None  # The work seems to go on.
    upload(device, [1])
    assert (spy.count("vkGetSemaphoreCounterValue"), spy.count("vkWaitSemaphores")) == (2, 1)


@pytest.mark.skipif(os.environ.get("TENSMITH_VULKAN_VALIDATION") != "1", reason="needs validation")
def test_validation_catches_a_missing_barrier(device):
    buffer, commands = upload(device, [0] * 4), device.create_command_buffer()
    commands.fill((buffer, 0, 8), b"\1")
    commands.copy((buffer, 0, 8), (buffer, 8, 8))
    with pytest.raises(hal.HalError, match="SYNC-HAZARD-READ-AFTER-WRITE"):
        run(device, commands)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_an_error_and_spares_the_parent(device):
    buffer = upload(device, [7])
    if not (child := os.fork()):
        try:
            buffer.read()
        except hal.HalError as error:
            del buffer
            os._exit(0 if "spawn" in str(error) else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert download(buffer) == [7]
