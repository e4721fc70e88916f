"""The arenas that a model keeps between calls."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from weakref import WeakKeyDictionary

from tensmith import hal
from tensmith.hal.fork import call_after_fork
from tensmith.hal.retention import ALWAYS_KEPT_BYTES, Retention


class Scratch:
    """Thread-safe. It holds no more small arenas, or large ones, than were ever in use at once."""

    def __init__(self, allocate: Callable[[int], hal.Buffer]) -> None:
        self._allocate = allocate
        self.small: deque[hal.Buffer] = deque()
        self.large: list[hal.Buffer] = []
        self.retention = Retention()
        self._last_calls: WeakKeyDictionary[hal.Buffer, int] = WeakKeyDictionary()
        self._acquired_in: WeakKeyDictionary[hal.Buffer, int] = WeakKeyDictionary()
        self._lock = threading.Lock()
        call_after_fork(self)

    def acquire(self, size: int) -> hal.Buffer:
        if size > ALWAYS_KEPT_BYTES:
            return self._acquire_large(size)
        try:
            if (buffer := self.small.pop()).size >= size:
                return buffer
            del buffer  # Frees it before its successor is allocated.
        except IndexError:
            pass
        return self._allocate(size)

    def release(self, buffer: hal.Buffer) -> None:
        if buffer.size <= ALWAYS_KEPT_BYTES:
            self.small.append(buffer)
        else:
            with self._lock:
                # The calls that other threads ended meanwhile do not count against it.
                self._last_calls[buffer] += self.retention.call - self._acquired_in[buffer]
                self.large.append(buffer)

    def end_call(self) -> None:
        """Frees the large arenas whose time is up."""
        if not (self.retention.demands or self.large):
            return
        with self._lock:
            self.retention.end_call()
            now = self.retention.call
            self.large[:] = [each for each in self.large if self._last_calls[each] >= now]

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def _acquire_large(self, size: int) -> hal.Buffer:
        buffer = self._take_closest(size) or self._allocate(size)
        with self._lock:
            self._acquired_in[buffer] = self.retention.call
            last_call = self.retention.note_demand(size)
            if 2 * size > buffer.size:  # A much smaller call is no reason to keep it.
                self._last_calls[buffer] = max(last_call, self._last_calls.get(buffer, 0))
        return buffer

    def _take_closest(self, size: int) -> hal.Buffer | None:
        """If none is large enough, this frees one, whose place the new arena will take."""
        with self._lock:
            self.large.sort(key=lambda each: (each.size, -self._last_calls[each]))
            for place, each in enumerate(self.large):
                if each.size >= size:
                    return self.large.pop(place)
            del self.large[-1:]
        return None
