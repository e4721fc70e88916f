import numpy as np
import pytest
from support.hal_kernels import EXECUTABLES, R, W, download, run, upload

from tensmith import hal

GRIDS = [(1, 1, 1), (2, 1, 1), (1, 1, 5), (3, 5, 7), (257, 33, 2), (0, 4, 4), (4, 4, 0)]


def numbered(grid, times=1):
    """What `number` leaves in a zeroed buffer with one spare element."""
    return [*range(times, times * np.prod(grid) + 1, times), 0]


@pytest.mark.parametrize("grid", GRIDS)
def test_each_workgroup_runs_once(device, queue, kernels, grid):
    buffer = upload(device, [0] * (np.prod(grid) + 1))
    queue.execute(kernels.record("number", grid, [buffer]))
    assert download(buffer) == numbered(grid)


def test_an_indirect_grid_is_read_when_the_command_runs(device, queue, kernels, commands):
    counts = upload(device, [9] * 4)
    commands.copy((1, 0, 12), (counts, 4, 12))
    commands.barrier()
    number = kernels.executable.ordinal("number")
    commands.dispatch_indirect(kernels.executable, number, (counts, 4, 12), [hal.BufferRef(0)])
    commands.finish()
    for grid in GRIDS:
        buffer = upload(device, [0] * (np.prod(grid) + 1))
        queue.execute(commands, [buffer, np.array(grid, np.uint32)])
        assert download(buffer) == numbered(grid)


def test_an_indirect_dispatch_takes_a_slot_and_push_constants(device, kernels, commands):
    out = np.zeros(3, np.int64)
    ordinal = kernels.executable.ordinal("constants")
    refs = hal.BufferRef(0), [hal.BufferRef(1)]
    commands.dispatch_indirect(kernels.executable, ordinal, *refs, [7, 8, 9])
    run(device, commands, [upload(device, [2, 1, 1]), out])
    assert out.tolist() == [7, 8, 0]


def test_push_constants_have_64_bits_and_belong_to_their_dispatch(device, kernels, commands):
    first, second = np.zeros((2, 3), np.int64)
    values = [-(2**63), 2**63 - 1, np.int32(-1)]
    kernels.dispatch(commands, "constants", 3, [0], values)
    values[1] = 5
    kernels.dispatch(commands, "constants", 3, [1], values)
    run(device, commands, [first, second])
    assert first.tolist() == [-(2**63), 2**63 - 1, -1]
    assert second.tolist() == [-(2**63), 5, -1]


def test_parameters_belong_to_their_submission(queue, kernels):
    commands, out = kernels.record("parameters", 2, [0]), np.zeros(2, np.int64)
    for parameters in ([1, -2], [2**62, 4]):
        queue.execute(commands, [out], parameters)
        assert out.tolist() == parameters


def test_bindings_start_at_their_offsets(device, queue, kernels):
    step = max(device.limits.binding_alignment, 16)
    values = np.arange(3 * step // 4, dtype=np.int32)
    buffer = upload(device, values)
    refs = [(buffer, 0, 8), (0, step, 8), (buffer.subspan(step), step, 8)]
    queue.execute(kernels.record("add", 4, refs, [2]), [buffer])
    values[step // 2 :][:2] = values[:2] + values[step // 4 :][:2]
    assert download(buffer) == values.tolist()


def test_descriptor_sets_mix_with_pushed_bindings(device, commands):
    inputs = device.create_descriptor_set_layout([R, R], push_only=False)
    layout = device.create_executable_layout([inputs, device.create_descriptor_set_layout([W])], 1)
    executable = device.create_executable_cache().prepare(
        *EXECUTABLES[device.info.driver](device, ["add"]), layout
    )
    addends = [hal.BufferRef(upload(device, values)) for values in ([1, 2], [30, 40])]
    shared = device.create_descriptor_set(inputs, addends)
    outs = np.zeros((2, 2), np.int32)
    for slot in range(2):
        commands.dispatch(executable, 0, (2, 1, 1), [hal.BufferRef(slot)], [slot + 1], [shared])
    with pytest.raises(hal.UsageError, match="descriptor sets do not match"):
        commands.dispatch(executable, 0, (2, 1, 1), [hal.BufferRef(0)], [2])
    run(device, commands, list(outs))
    assert outs.tolist() == [[31, 0], [31, 42]]


def barrier(device, commands):
    commands.barrier()


def event(device, commands):
    written = device.create_event()
    commands.signal_event(written)
    commands.wait_events([written])


@pytest.mark.parametrize("synchronise", [barrier, event])
@pytest.mark.parametrize("validate", [True, False])
def test_later_commands_see_what_earlier_ones_wrote(device, kernels, synchronise, validate):
    commands = device.create_command_buffer(validate=validate)
    buffers = [upload(device, range(5000)) for _ in range(2)]
    for step in range(100):
        kernels.dispatch(commands, "mirror", 5000, buffers[::-1] if step % 2 else buffers)
        synchronise(device, commands)
    run(device, commands)
    assert download(buffers[0]) == list(range(100, 5100))


def test_one_recording_serves_many_binding_tables(device, queue, kernels):
    commands = kernels.record("add", 2, [0, upload(device, [100, 200]), 2], [2])
    outs = [upload(device, [0, 0]) for _ in range(3)]
    inputs = [upload(device, [1, 2]), np.array([3, 4], np.int32), np.int32([5, 6]).tobytes()]
    for x, out in zip(inputs, outs, strict=True):
        queue.execute(commands, [x, None, out])
    assert list(map(download, outs)) == [[101, 202], [103, 204], [105, 206]]
    assert device.counters.command_buffers_recorded == 1


def test_a_kernel_fails_only_its_own_submission(device, queue, kernels):
    with pytest.raises(hal.KernelError, match="failure 7") as raised:
        queue.execute(kernels.record("fail", 100, [], [7]))
    assert raised.value.status == 7
    queue.execute(kernels.record("fail", 100, [], [0]))


def test_profile_times_each_dispatch(device, queue, kernels, commands):
    a, b = upload(device, [9, 9]), upload(device, [9, 9])
    commands.fill(hal.BufferRef(a), b"\0")
    for name, targets in (("number", [a]), ("mirror", [a, b])):
        commands.barrier()
        kernels.dispatch(commands, name, 2, targets)
    commands.finish()
    first, second = queue.profile(commands)
    assert (first.entry_point, second.entry_point) == ("number", "mirror")
    assert 0 <= first.start_ns <= first.end_ns <= second.start_ns <= second.end_ns
    assert download(b) == [3, 2]
