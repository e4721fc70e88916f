"""One core copies far less than the bus to a GPU carries, so several share a large copy."""

import weakref
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from tensmith.hal.drivers.dylib.native import address_of, core
from tensmith.hal.drivers.dylib.resources import default_threads
from tensmith.hal.errors import OutOfMemoryError

SHARED_BYTES = 1 << 20
"""A smaller copy is done before other threads would have woken."""
SENT_BYTES = 2 << 20
MOST_THREADS = 6


class Copier:
    """Its threads start with the first large copy, and end when it is closed or dropped."""

    def __init__(self) -> None:
        self._pool = core.tsm_pool_create(min(MOST_THREADS, default_threads()))
        if not self._pool:
            raise OutOfMemoryError("no memory for the threads that copy to a GPU")
        weakref.finalize(self, core.tsm_pool_destroy, self._pool).atexit = False

    def close(self) -> None:
        """Later copies run on their callers alone."""
        core.tsm_pool_stop(self._pool)

    def copy(
        self, source: NDArray[np.uint8], target: NDArray[np.uint8], is_for_gpu: bool = False
    ) -> None:
        if source.size < SHARED_BYTES:
            target[:] = source
        else:
            self._share(address_of(source), address_of(target), source.size, is_for_gpu)

    def stream(
        self, source: NDArray[np.uint8], target: NDArray[np.uint8], send: Callable[[int, int], None]
    ) -> None:
        """Copies for the GPU, and calls `send` with the start and the size of each piece."""
        origin, destination = address_of(source), address_of(target)
        for start in range(0, source.size, SENT_BYTES):
            size = min(SENT_BYTES, source.size - start)
            self._share(origin + start, destination + start, size, is_for_gpu=True)
            send(start, size)

    def _share(self, source: int, target: int, size: int, is_for_gpu: bool) -> None:
        if not core.tsm_stage(self._pool, source, target, size, is_for_gpu):
            raise OutOfMemoryError("no memory for the threads that copy to a GPU")
