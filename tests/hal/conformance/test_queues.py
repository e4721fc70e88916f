import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.hal_kernels import Kernels, download, generous_deadline, short_deadline, upload

from tensmith import hal

either_way = pytest.mark.parametrize("inline", [False, True])


@pytest.fixture
def gate(device):
    return device.create_semaphore()


@pytest.fixture
def done(device):
    return device.create_semaphore()


@either_way
def test_a_wait_may_be_submitted_before_its_signal(device, queue, kernels, gate, done, inline):
    out = upload(device, [0, 0])
    queue.submit([(gate, 2)], [(done, 1)], kernels.record("number", 2, [out]), inline=inline)
    gate.signal(1)
    with pytest.raises(hal.DeadlineError):
        done.wait(1, short_deadline())
    assert download(out) == [0, 0]
    gate.signal(2)
    done.wait(1, generous_deadline())
    assert download(out) == [1, 2]


@either_way
def test_only_semaphores_order_submissions(device, queue, kernels, done, inline):
    commands = kernels.record("mirror", 1, [0, 1])
    chain = [upload(device, [0]) for _ in range(21)]
    for step in reversed(range(20)):
        queue.submit([(done, step)], [(done, step + 1)], commands, chain[step:], inline=inline)
    done.wait(20, generous_deadline())
    assert download(chain[-1]) == [20]


def test_many_waits_and_signals_without_commands(device, queue):
    waits, signals = ([(device.create_semaphore(), n) for n in (1, 2)] for _ in range(2))
    queue.submit(waits, signals)
    for semaphore, value in waits:
        with pytest.raises(hal.DeadlineError):
            device.wait_any(signals, short_deadline())
        semaphore.signal(value)
    device.wait_all(signals, generous_deadline())


def test_wait_idle_takes_a_deadline(queue, gate, done):
    queue.wait_idle(deadline=0)
    queue.submit([(gate, 1)], [(done, 1)])
    with pytest.raises(hal.DeadlineError):
        queue.wait_idle(short_deadline())
    gate.signal(1)
    queue.wait_idle(generous_deadline())
    assert done.query() == 1


@either_way
def test_errors_arrive_through_the_semaphores(device, queue, kernels, inline):
    for commands, error in (
        (kernels.record("fail", 1, [], [3]), hal.KernelError),
        (kernels.record("number", 1, [0]), hal.UsageError),
    ):
        signals = [(device.create_semaphore(), 1) for _ in range(2)]
        queue.submit([], signals, commands, inline=inline)
        for semaphore, value in signals:
            with pytest.raises(error):
                semaphore.wait(value, generous_deadline())
    queue.wait_idle(generous_deadline())


def test_an_error_with_no_semaphore_goes_to_wait_idle_once(queue, kernels):
    queue.submit([], [], kernels.record("fail", 1, [], [3]))
    with pytest.raises(hal.KernelError):
        queue.wait_idle(generous_deadline())
    queue.wait_idle(generous_deadline())


@either_way
@pytest.mark.parametrize("early", [False, True])
def test_a_failure_passes_on_to_work_that_waited(device, queue, kernels, gate, done, inline, early):
    never, middle, out = device.create_semaphore(), device.create_semaphore(), upload(device, [0])
    commands = kernels.record("number", 1, [out])
    if early:
        gate.fail(ValueError("upstream"))
    queue.submit([(never, 1), (gate, 1)], [(middle, 1)], commands, inline=inline)
    queue.submit([(middle, 1)], [(done, 1)], commands, inline=inline)
    gate.fail(ValueError("upstream"))
    with pytest.raises(ValueError, match="upstream"):
        done.wait(1, generous_deadline())
    assert download(out) == [0]


def test_a_signal_that_would_go_backwards_fails_its_semaphore(queue, done):
    done.signal(5)
    queue.submit([], [(done, 4)])
    queue.wait_idle(generous_deadline())
    with pytest.raises(hal.UsageError, match="only grows"):
        done.query()


def test_a_submission_keeps_what_it_uses_alive(device, queue, gate, done):
    kernels, out = Kernels(device), upload(device, [0, 0])
    direct, indirect = upload(device, [1, 2]), upload(device, [10, 20])
    commands, table = kernels.record("add", 2, [direct, 0, 1], [2]), [indirect, out]
    used = list(map(weakref.ref, (commands, kernels.executable, direct, indirect)))
    queue.submit([(gate, 1)], [(done, 1)], commands, table)
    table.clear()
    del kernels, commands, direct, indirect
    gc.collect()
    assert all(each() for each in used)
    gate.signal(1)
    done.wait(1, generous_deadline())
    assert download(out) == [11, 22]


def test_execute_lets_go_of_its_table(queue, kernels):
    memory = bytearray(4)
    queue.execute(kernels.record("number", 1, [0]), [memory])
    memory += b"more"  # Resizing fails while anything has a view.
    assert memory == b"\1\0\0\0more"


def test_threads_share_a_command_buffer(device, queue, kernels):
    commands = kernels.record("number", (50, 4, 1), [0], times=5)

    def work(calls):
        out, done = np.zeros(200, np.int32), device.create_semaphore()
        for call in range(1, calls + 1):
            queue.execute(commands, [out])
            queue.submit([], [(done, call)], commands, [out], inline=call % 2)
            done.wait(call, generous_deadline())
        return out

    with ThreadPoolExecutor(8) as threads:
        for calls, out in enumerate(threads.map(work, range(20, 28)), 20):
            np.testing.assert_array_equal(out, np.arange(1, 201) * 10 * calls)
