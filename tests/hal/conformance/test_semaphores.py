import math
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.hal_kernels import generous_deadline, short_deadline

from tensmith import hal


@pytest.fixture
def pair(device):
    return device.create_semaphore(), device.create_semaphore()


def test_query_and_signal(device):
    semaphore = device.create_semaphore(3)
    assert semaphore.query() == 3
    semaphore.signal(2**63)
    assert semaphore.query() == 2**63


@pytest.mark.parametrize("value", [3, 2, -1, 2**64, 4.5])
def test_a_value_only_grows_and_fits_64_bits(device, value):
    semaphore = device.create_semaphore(3)
    with pytest.raises(hal.UsageError):
        semaphore.signal(value)
    assert semaphore.query() == 3


def test_a_reached_value_beats_a_passed_deadline(device):
    semaphore = device.create_semaphore(3)
    semaphore.wait(2, deadline=0)
    semaphore.wait(3, deadline=0)
    with pytest.raises(hal.DeadlineError):
        semaphore.wait(4, deadline=0)


@pytest.mark.parametrize("deadline", [None, math.inf])
def test_a_signal_ends_a_wait(device, deadline):
    semaphore = device.create_semaphore()
    with pytest.raises(TimeoutError):
        semaphore.wait(1, short_deadline())
    threading.Timer(0.01, semaphore.signal, [5]).start()
    semaphore.wait(1, deadline)
    assert semaphore.query() == 5


def test_wait_all(device, pair):
    timepoints = [(pair[0], 1), (pair[1], 2)]
    device.wait_all([], deadline=0)
    pair[0].signal(1)
    pair[1].signal(1)
    with pytest.raises(hal.DeadlineError):
        device.wait_all(timepoints, short_deadline())
    threading.Timer(0.01, pair[1].signal, [2]).start()
    device.wait_all(timepoints, generous_deadline())
    assert pair[1].query() == 2


def test_wait_any(device, pair):
    timepoints = [(pair[0], 1), (pair[1], 1)]
    with pytest.raises(hal.DeadlineError):
        device.wait_any(timepoints, short_deadline())
    threading.Timer(0.01, pair[1].signal, [1]).start()
    assert device.wait_any(timepoints, generous_deadline()) == 1
    with pytest.raises(hal.UsageError):
        device.wait_any([])


def test_the_first_failure_wins(device):
    semaphore = device.create_semaphore(1)
    semaphore.fail(ValueError("first"))
    semaphore.fail(ValueError("second"))
    for use in (semaphore.query, lambda: semaphore.signal(2), lambda: semaphore.wait(0)):
        with pytest.raises(ValueError, match="first"):
            use()


def test_a_failure_wakes_every_waiter(device, pair):
    healthy, doomed = pair
    timepoints, deadline, error = [(healthy, 1), (doomed, 1)], generous_deadline(), ValueError()
    with ThreadPoolExecutor(4) as threads:
        waiters = [
            threads.submit(doomed.wait, 1, deadline),
            threads.submit(doomed.wait, 9, deadline),
            threads.submit(device.wait_all, timepoints, deadline),
            threads.submit(device.wait_any, timepoints, deadline),
        ]
        with pytest.raises(TimeoutError):
            waiters[0].result(0.02)
        doomed.fail(error)
        assert [waiter.exception(10) for waiter in waiters] == [error] * 4
    assert healthy.query() == 0


def test_a_semaphore_belongs_to_its_device(driver, device, queue):
    with driver.create_device() as other:
        foreign = [(other.create_semaphore(1), 1)]
        with pytest.raises(hal.UsageError, match="of this device"):
            device.wait_all(foreign)
        with pytest.raises(hal.UsageError, match="of this device"):
            queue.submit(foreign, [])
