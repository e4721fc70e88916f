"""What recording and submitting refuse."""

import numpy as np
import pytest
from support.hal_kernels import download, run, upload

from tensmith import hal


def refused(message):
    return pytest.raises(hal.UsageError, match=message)


@pytest.fixture
def buffer(device):
    return upload(device, [0] * 4)


@pytest.fixture
def transfers(buffer):
    return [
        lambda commands: commands.fill((buffer, 0, 4), b"\0"),
        lambda commands: commands.copy((buffer, 0, 4), (buffer, 4, 4)),
        lambda commands: commands.update(b"\0", buffer),
    ]


@pytest.fixture
def dispatches(kernels, buffer):
    fail = kernels.executable, kernels.executable.ordinal("fail")
    return [
        lambda commands: commands.dispatch(*fail, (1, 1, 1), [], [0]),
        lambda commands: commands.dispatch_indirect(*fail, (buffer, 0, 12), [], [0]),
    ]


@pytest.mark.parametrize("validate", [True, False])
def test_a_finished_command_buffer_takes_no_commands(device, transfers, dispatches, validate):
    commands = device.create_command_buffer(validate=validate)
    commands.finish()
    for record in (*transfers, *dispatches, hal.CommandBuffer.barrier, hal.CommandBuffer.finish):
        with refused("is finished"):
            record(commands)


def test_an_unfinished_command_buffer_cannot_run(queue, commands):
    with refused("must be finished"):
        queue.execute(commands)
    with refused("must be finished"):
        queue.submit([], [], commands)


def test_categories(device, transfers, dispatches):
    for category, allowed, others in (
        (hal.Category.TRANSFER, transfers, dispatches),
        (hal.Category.DISPATCH, dispatches, transfers),
    ):
        commands = device.create_command_buffer(category)
        for record in allowed:
            record(commands)
        for record in others:
            with refused(f"not created for {(~category).name}"):
                record(commands)


@pytest.mark.parametrize(("offset", "length"), [(-4, 4), (16, 4), (0, 20), (20, 0)])
def test_ranges(device, kernels, commands, buffer, offset, length):
    bad, good = (buffer, offset, length), (upload(device, [0] * 8), 0, length)
    for record in (
        lambda: commands.fill(bad, b"\0"),
        lambda: commands.copy(bad, good),
        lambda: commands.copy(good, bad),
        lambda: commands.update(bytes(length), buffer, offset),
        lambda: kernels.dispatch(commands, "number", 1, [bad]),
    ):
        with refused("outside"):
            record()


def test_copies(commands, buffer):
    with refused("4 bytes to a range of 8"):
        commands.copy((buffer, 0, 4), (buffer, 8, 8))
    for target in (buffer, 0):
        with refused("overlap"):
            commands.copy((target, 0, 8), (target, 4, 8))
    with refused("needs the length"):
        commands.copy(hal.BufferRef(0), (buffer, 0, 4))


def test_alignment(kernels, commands, buffer):
    with refused("aligned to 4"):
        commands.fill((buffer, 2, 4), b"WXYZ")
    with refused("aligned to 2"):
        commands.fill((buffer, 0, 3), b"XY")
    with refused("aligned to 4"):
        commands.dispatch_indirect(kernels.executable, 0, (buffer, 2, 12))
    with refused("takes 12 bytes"):
        commands.dispatch_indirect(kernels.executable, 0, (buffer, 0, 8))


def test_binding_offsets_keep_to_the_alignment_of_the_device(device, kernels):
    alignment = max(device.limits.binding_alignment, 16)
    device.limits = device.limits._replace(binding_alignment=alignment)
    kernels.record("number", 1, [(0, alignment, 4)])
    with refused(f"not aligned to {alignment}"):
        kernels.record("number", 1, [(0, alignment // 2, 4)])


def test_layouts(kernels, commands, buffer):
    with refused("add takes 3 bindings, got 2"):
        kernels.dispatch(commands, "add", 1, [buffer] * 2, [1])
    with refused("add takes 1 push constants, got 0"):
        kernels.dispatch(commands, "add", 1, [buffer] * 3)
    for ordinal in (-1, len(kernels.layouts)):
        with refused(f"no entry point {ordinal}"):
            commands.dispatch(kernels.executable, ordinal, (1, 1, 1))
    for constant in (1.5, 2**63):
        with refused("64-bit integer"):
            kernels.dispatch(commands, "fail", 1, [], [constant])
    for target in (-1, "buffer", np.zeros(4)):
        with refused("a buffer or a slot"):
            kernels.dispatch(commands, "number", 1, [target])


@pytest.mark.parametrize("grid", [(1, 1), (-1, 1, 1), (1.5, 1, 1), (2**32, 1, 1), (2**31,) * 3])
def test_grids(kernels, commands, grid):
    with refused("a grid has"):
        kernels.dispatch(commands, "fail", grid, [], [0])


def test_read_only_buffers_are_not_written(device, kernels, commands):
    constant = device.allocator.import_host(bytes(4))
    with refused("read-only"):
        commands.fill(hal.BufferRef(constant), b"\1")
    with refused("read-only"):
        kernels.dispatch(commands, "number", 1, [constant])


def test_a_refused_command_leaves_no_trace(device, kernels, commands, buffer):
    with refused("outside"):
        kernels.dispatch(commands, "add", 1, [0, 0, (buffer, 0, 99)], [1])
    with refused("outside"):
        kernels.dispatch(commands, "mirror", 1, [(buffer, 99, 4), 0])
    kernels.dispatch(commands, "mirror", 1, [0, buffer])
    run(device, commands, [bytes(4)])
    assert download(buffer) == [1, 0, 0, 0]


def test_no_event_carries_over_to_the_next_command_buffer(device, commands):
    event = device.create_event()
    commands.signal_event(event)
    run(device, commands)
    with refused("has not signalled"):
        device.create_command_buffer().wait_events([event])


def test_a_reset_event_cannot_be_waited_for(device, commands):
    event = device.create_event()
    commands.signal_event(event)
    commands.reset_event(event)
    with refused("has not signalled"):
        commands.wait_events([event])


def test_no_binding_or_constant_carries_over(device, queue, kernels, commands, buffer):
    earlier = kernels.record("add", 1, [buffer, buffer, 0], [1])
    queue.execute(earlier, [buffer])
    with refused("takes 1 push constants"):
        kernels.dispatch(commands, "add", 1, [buffer] * 3)
    with refused("takes 3 bindings"):
        kernels.dispatch(commands, "add", 1, [], [1])
    with refused("slot 0 .* is empty"):
        queue.execute(earlier)


@pytest.mark.parametrize(
    ("held", "message"),
    [
        (None, "is empty"),
        (bytearray(11), "holds 11 bytes, but the commands use 12"),
        (bytes(12), "is read-only"),
        (np.zeros((4, 4)).T, "C-contiguous"),
        (3, "C-contiguous"),
    ],
)
def test_a_bad_table_is_refused_before_anything_runs(queue, commands, buffer, held, message):
    commands.fill((0, 0, 16), b"\1")
    commands.fill((1, 4, 8), b"\1")
    commands.finish()
    with refused(f"slot 1 .*{message}"):
        queue.execute(commands, [buffer, held])
    assert download(buffer) == [0] * 4


@pytest.mark.parametrize("parameter", [1.5, 2**63, "1"])
def test_parameters_are_integers(queue, commands, parameter):
    commands.finish()
    with refused("64-bit integer"):
        queue.execute(commands, [], [0, parameter])
