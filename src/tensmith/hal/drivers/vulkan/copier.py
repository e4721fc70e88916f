"""One core copies far less than the bus to a GPU carries, so several share a large copy."""

import os
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

LEAST_BYTES_FOR_A_THREAD = 2 << 20
_MOST_THREADS = min(8, os.cpu_count() or 1)


class Copier:
    """Its threads start with the first large copy, and end when it is closed or dropped."""

    def __init__(self) -> None:
        self._helpers = ThreadPoolExecutor(_MOST_THREADS, "tensmith-copier")

    def close(self) -> None:
        """Later copies run on their callers alone."""
        self._helpers.shutdown()

    def copy(self, source: NDArray[np.uint8], target: NDArray[np.uint8]) -> None:
        """Whether this returns or raises, it is done with both arrays."""
        ways = min(source.size // LEAST_BYTES_FOR_A_THREAD, _MOST_THREADS)
        if ways < 2:
            target[:] = source
            return
        pieces = list(zip(np.array_split(target, ways), np.array_split(source, ways), strict=True))
        started = []
        try:
            with suppress(RuntimeError):  # There are no threads to be had, as after `close`.
                for piece in pieces[1:]:
                    started.append(self._helpers.submit(np.copyto, *piece))
            for piece in (pieces[0], *pieces[1 + len(started) :]):
                np.copyto(*piece)
            for future in started:
                future.result()
        finally:
            wait(started)
