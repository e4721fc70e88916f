"""Large results lie in host memory that the device copies straight into, with no staging.

The memory is NumPy's, and is only lent to the driver, so a result outlives its device and a fork.
"""

from __future__ import annotations

import math
import os
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from tensmith.hal.drivers.dylib.native import address_of
from tensmith.hal.drivers.gpu.memory import Block, Gpu
from tensmith.hal.errors import HalError
from tensmith.hal.retention import Retention

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

LEAST_BYTES = 256 << 10
"""A smaller result is as quickly copied out of the staging memory."""
MOST_BYTES = 512 << 20
"""Of all blocks together. The system cannot page them out."""
MOST_OF_A_SIZE = 8
"""A caller who keeps more results than this would only pay for pinning each."""

_ALIGNMENT = 64 << 10  # No device asks more of an import.
_pools: weakref.WeakSet[PinnedPool] = weakref.WeakSet()


def pages(size: int) -> NDArray[np.uint8]:
    """Memory that a driver can pin."""
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % _ALIGNMENT :][:size]


class PinnedPool:
    """Blocks whose sizes are powers of two, each lent to one array at a time. Thread-safe."""

    def __init__(self, device: Gpu, pin: Callable[[int], Block], can_pin: bool = True) -> None:
        self._device, self._pin, self._may_grow = device, pin, can_pin
        self._lock = threading.Lock()
        self._retention = Retention()
        self.clear()
        _pools.add(self)

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """Like `np.empty`, which it is for a small array, and when no block can be had."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if self._retention.has_peak_passed(size):
            self.clear()
        if size < LEAST_BYTES or not (loan := self._borrow(1 << (size - 1).bit_length())):
            return np.empty(shape, dtype)
        host, idle = loan
        lent = np.frombuffer(host.data, np.uint8)  # Every view keeps this array alive, not `host`.
        weakref.finalize(lent, idle.append, host).atexit = False
        return np.ndarray(shape, dtype, lent)

    def find(self, memory: NDArray[np.uint8]) -> Block | None:
        """The block that `memory` starts, if any."""
        return self._blocks.get(address_of(memory)) if memory.size >= LEAST_BYTES else None

    def clear(self) -> None:
        """Arrays that are alive keep their memory, which the device then no longer reaches."""
        self._idle: dict[int, deque[NDArray[np.uint8]]] = defaultdict(deque)
        self._blocks: dict[int, Block] = {}

    def _borrow(self, size: int) -> tuple[NDArray[np.uint8], deque[NDArray[np.uint8]]] | None:
        """Memory, and where to put it back."""
        self._device.check_not_forked()
        with self._lock:
            idle = self._idle[size]
            if not idle and self._has_room(size):
                try:
                    block = self._pin(size)
                except HalError:  # The system limits pinning, and staging does without it.
                    self._may_grow = False
                else:
                    self._blocks[block.host.ctypes.data] = block
                    idle.append(block.host)
            return (idle.pop(), idle) if idle else None

    def _has_room(self, size: int) -> bool:
        sizes = [block.size for block in self._blocks.values()]
        is_within = sizes.count(size) < MOST_OF_A_SIZE and sum(sizes) + size <= MOST_BYTES
        return self._may_grow and is_within


def _clear_pools() -> None:
    """A write after a fork may move a page away from where the device would copy to."""
    for pool in list(_pools):
        pool.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_parent=_clear_pools)
