"""Running totals of what a device has done."""

import threading
from collections import Counter
from typing import NamedTuple

from tensmith.hal.fork import call_after_fork


class Counters(NamedTuple):
    """A snapshot of one device's totals since it was created."""

    command_buffers_recorded: int = 0
    submissions: int = 0
    dispatches_run: int = 0
    executables_prepared: int = 0
    executable_cache_hits: int = 0
    buffers_allocated: int = 0
    bytes_allocated: int = 0


class Tally:
    """Where a driver keeps its `Counters`. Thread-safe."""

    def __init__(self) -> None:
        self._totals: Counter[str] = Counter()
        self._lock = threading.Lock()
        call_after_fork(self)

    def add(self, **amounts: int) -> None:
        with self._lock:
            for name, amount in amounts.items():
                self._totals[name] += amount

    def snapshot(self) -> Counters:
        with self._lock:
            return Counters(**self._totals)

    def after_fork(self) -> None:
        self._lock = threading.Lock()
