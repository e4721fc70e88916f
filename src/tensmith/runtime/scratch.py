"""The arenas that a model keeps between calls.

Fresh memory costs page faults, so an arena is worth keeping if its size will be needed again. A
small one always stays. A large one goes back at the end of its call, unless a recent call needed as
much. Then it stays for a few times the number of calls that lay between the two.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from typing import NamedTuple
from weakref import WeakKeyDictionary

from tensmith import hal
from tensmith.hal.fork import call_after_fork

ALWAYS_KEPT_BYTES = 16 << 20
_REMEMBERED_CALLS = 256
_LEAST_PATIENCE, _GAPS_OF_PATIENCE = 8, 4


class _Demand(NamedTuple):
    """The last call that needed an arena of some size, and for how many more it is kept."""

    call: int
    patience: int


class Scratch:
    """Thread-safe. It holds no more small arenas, or large ones, than were ever in use at once."""

    def __init__(self, allocate: Callable[[int], hal.Buffer]) -> None:
        self._allocate = allocate
        self.small: deque[hal.Buffer] = deque()
        self.large: list[hal.Buffer] = []
        self.demands: dict[int, _Demand] = {}
        """By the number of bits in the size. While there are none, `end_call` does nothing."""
        self._last_calls: WeakKeyDictionary[hal.Buffer, int] = WeakKeyDictionary()
        self._acquired_in: WeakKeyDictionary[hal.Buffer, int] = WeakKeyDictionary()
        self._call = 0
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
                self._last_calls[buffer] += self._call - self._acquired_in[buffer]
                self.large.append(buffer)

    def end_call(self) -> None:
        """Frees the large arenas whose time is up."""
        if not (self.demands or self.large):
            return
        with self._lock:
            now = self._call = self._call + 1
            self.large[:] = [each for each in self.large if self._last_calls[each] >= now]
            for bits, (call, patience) in list(self.demands.items()):
                if now > call + max(patience, _REMEMBERED_CALLS):
                    del self.demands[bits]

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def _acquire_large(self, size: int) -> hal.Buffer:
        buffer = self._take_closest(size) or self._allocate(size)
        with self._lock:
            self._acquired_in[buffer] = self._call
            last_call = self._call + self._note_demand(size.bit_length())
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

    def _note_demand(self, bits: int) -> int:
        """Returns the patience. The several arenas of one call do not count as a repetition."""
        own = self.demands.get(bits)
        patience = max(own.call + own.patience - self._call, 0) if own else 0
        calls = [demand.call for other, demand in self.demands.items() if other >= bits]
        if gaps := [self._call - call for call in calls if call < self._call]:
            patience = max(patience, _LEAST_PATIENCE, _GAPS_OF_PATIENCE * min(gaps))
        self.demands[bits] = _Demand(self._call, patience)
        return patience
