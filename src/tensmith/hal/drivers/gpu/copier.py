"""One core copies far less than the bus to a GPU carries, so several share a large copy."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

LEAST_BYTES_FOR_A_THREAD = 2 << 20
_SENT_BYTES = 1 << 20
_MOST_THREADS = min(8, os.cpu_count() or 1)


class Copier:
    """Its threads start with the first large copy, and end when it is closed or dropped."""

    def __init__(self) -> None:
        self._helpers = ThreadPoolExecutor(_MOST_THREADS, "tensmith-copier")

    def close(self) -> None:
        """Later copies run on their callers alone."""
        self._helpers.shutdown()

    def copy(
        self,
        source: NDArray[np.uint8],
        target: NDArray[np.uint8],
        send: Callable[[int, int], None] | None = None,
    ) -> None:
        """Whether this returns or raises, it is done with both arrays.

        Any of its threads may call `send` with the start and the size of a piece that has arrived.
        """
        ways = min(source.size // LEAST_BYTES_FOR_A_THREAD, _MOST_THREADS)
        if ways < 2 and not send:
            target[:] = source
            return
        step = _SENT_BYTES if send else -(-source.size // ways)
        starts = iter(range(0, source.size, step))

        def work() -> None:
            for start in starts:
                piece = source[start : start + step]
                target[start : start + step] = piece
                if send:
                    send(start, piece.size)

        started = []
        try:
            with suppress(RuntimeError):  # There are no threads to be had, as after `close`.
                for _ in range(ways - 1):
                    started.append(self._helpers.submit(work))
            work()
            for future in started:
                future.result()
        finally:
            wait(started)
