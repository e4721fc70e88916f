"""Running totals of what a device has done."""

import threading
from collections import Counter
from typing import NamedTuple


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

    def add(self, **amounts: int) -> None:
        with self._lock:
            self._totals.update(amounts)

    def snapshot(self) -> Counters:
        with self._lock:
            return Counters(**self._totals)

    def after_fork(self) -> None:
        self._lock = threading.Lock()
