import pytest
from support.hal_kernels import R, W, generous_deadline, upload

from tensmith import hal


def test_a_driver_creates_the_devices_that_it_lists(driver):
    for ordinal, info in enumerate(driver.list_devices()):
        assert info.ordinal == ordinal
        assert info.name
        assert info.memory_bytes > 0
        with hal.create_device(info.driver, ordinal) as device:
            assert device.info == info


def test_a_device_that_is_not_listed_is_not_found(driver):
    with pytest.raises(hal.NotFoundError, match="99"):
        driver.create_device(99)


def test_layouts_compare_by_value(device):
    def layout(accesses, push_constants):
        return device.create_executable_layout(
            [device.create_descriptor_set_layout(accesses)], push_constants
        )

    assert layout([R, W], 1) == layout([R, W], 1)
    assert len({layout([R, W], 1), layout([R, W], 2), layout([W, R], 1)}) == 3


def test_push_constants_are_limited(device):
    for count in (-1, device.limits.max_push_constants + 1):
        with pytest.raises(hal.UsageError, match="push constants"):
            device.create_executable_layout([], count)


def test_a_descriptor_set_is_checked_against_its_layout(device):
    ref = hal.BufferRef(upload(device, [1]))
    layout = device.create_descriptor_set_layout([W], push_only=False)
    with pytest.raises(hal.UsageError, match="1 bindings, got 2"):
        device.create_descriptor_set(layout, [ref, ref])
    with pytest.raises(hal.UsageError, match="outside"):
        device.create_descriptor_set(layout, [ref._replace(length=5)])
    with pytest.raises(hal.UsageError, match="push-only"):
        device.create_descriptor_set(device.create_descriptor_set_layout([W]), [ref])


def test_counters(device, queue, kernels):
    commands = kernels.record("number", 4, [upload(device, [0] * 4)], times=3)
    queue.execute(commands)
    queue.execute(commands)
    assert device.counters == hal.Counters(
        command_buffers_recorded=1,
        submissions=2,
        dispatches_run=6,
        executables_prepared=1,
        buffers_allocated=1,
        bytes_allocated=16,
    )


def test_closing_fails_waiting_and_later_work(device, queue, commands):
    commands.finish()
    never, waiting, later = (device.create_semaphore() for _ in range(3))
    queue.submit([(never, 1)], [(waiting, 1)], commands)
    device.close()
    queue.submit([], [(later, 1)], commands)
    for semaphore in (waiting, later):
        with pytest.raises(hal.ClosedError):
            semaphore.wait(1, generous_deadline())
    with pytest.raises(hal.ClosedError):
        queue.execute(commands)
