"""Timeline semaphores that live on the host."""

import threading
import time
from collections.abc import Callable, Sequence

from tensmith.hal.device import Device
from tensmith.hal.errors import DeadlineError, UsageError, is_within
from tensmith.hal.fork import call_after_fork
from tensmith.hal.semaphore import Semaphore, Timepoint


class Timeline:
    """What one device's semaphores and queues share: a lock, and the news that one has changed."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        call_after_fork(self)

    def wait_until(self, ready: Callable[[], object], deadline: float | None, what: str) -> None:
        """Blocks until `ready`, which is called under the lock, returns something true."""
        timeout = None
        if deadline is not None:
            timeout = min(deadline - time.monotonic(), threading.TIMEOUT_MAX)
        with self.changed:
            if not self.changed.wait_for(ready, timeout):
                raise DeadlineError(f"the deadline passed while waiting for {what}")

    def wait_all(self, timepoints: Sequence[Timepoint], deadline: float | None) -> None:
        self.check(timepoints)
        self.wait_until(lambda: all(reached(timepoints)), deadline, "a semaphore")

    def wait_any(self, timepoints: Sequence[Timepoint], deadline: float | None) -> int:
        if not timepoints:
            raise UsageError("cannot wait for any of no timepoints")
        self.check(timepoints)
        with self.changed:
            self.wait_until(lambda: any(reached(timepoints)), deadline, "any semaphore")
            return reached(timepoints).index(True)

    def check(self, timepoints: Sequence[Timepoint]) -> None:
        for semaphore, value in timepoints:
            if not isinstance(semaphore, HostSemaphore) or semaphore.timeline is not self:
                raise UsageError(f"expected a semaphore of this device, got {semaphore!r}")
            _check_value(value)

    def after_fork(self) -> None:
        self.changed = threading.Condition()


class HostSemaphore(Semaphore):
    def __init__(self, timeline: Timeline, value: int) -> None:
        _check_value(value)
        self.timeline = timeline
        self._value = value
        self._failure: BaseException | None = None

    def query(self) -> int:
        if self._failure is not None:
            raise self._failure.with_traceback(None)  # Or it would grow with every raise.
        return self._value

    def signal(self, value: int) -> None:
        _check_value(value)
        with self.timeline.changed:
            if value <= self.query():
                raise UsageError(f"a semaphore only grows: it is {self._value}, got {value}")
            self._value = value
            self.timeline.changed.notify_all()

    def fail(self, error: BaseException) -> None:
        with self.timeline.changed:
            if self._failure is None:
                self._failure = error
                self.timeline.changed.notify_all()

    def wait(self, value: int, deadline: float | None = None) -> None:
        self.timeline.wait_all([(self, value)], deadline)


class TimelineDevice(Device):
    """A device whose semaphores live on the host."""

    def __init__(self) -> None:
        self._timeline = Timeline()

    def create_semaphore(self, value: int = 0) -> Semaphore:
        return HostSemaphore(self._timeline, value)

    def wait_all(self, timepoints: Sequence[Timepoint], deadline: float | None = None) -> None:
        self._timeline.wait_all(timepoints, deadline)

    def wait_any(self, timepoints: Sequence[Timepoint], deadline: float | None = None) -> int:
        return self._timeline.wait_any(timepoints, deadline)


def reached(timepoints: Sequence[Timepoint]) -> list[bool]:
    """Whether each timepoint is reached. If any semaphore has failed, raises its failure."""
    return [semaphore.query() >= value for semaphore, value in timepoints]


def _check_value(value: int) -> None:
    if not is_within(value, 0, 2**64 - 1):
        raise UsageError(f"a semaphore's value is an unsigned 64-bit integer, got {value!r}")
