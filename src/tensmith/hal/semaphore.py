"""Timeline semaphores, which order work between queues and the host."""

from abc import ABC, abstractmethod
from typing import TypeAlias


class Semaphore(ABC):
    """A 64-bit value that only grows, or else a failure. Thread-safe.

    Once it has failed, `query`, `signal` and every wait raise that first failure.
    """

    @abstractmethod
    def query(self) -> int:
        """The current value."""

    @abstractmethod
    def signal(self, value: int) -> None:
        """Raises the value to `value`, which must be greater than it is."""

    @abstractmethod
    def fail(self, error: BaseException) -> None:
        """Wakes every waiter with `error`, unless the semaphore has failed already."""

    @abstractmethod
    def wait(self, value: int, deadline: float | None = None) -> None:
        """Blocks until the value is at least `value`.

        `deadline` is a time of `time.monotonic()`; past it, this raises `DeadlineError`.
        """


Timepoint: TypeAlias = tuple[Semaphore, int]
"""The moment at which a semaphore reaches a value."""
