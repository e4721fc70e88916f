"""A GPU's memory comes in few, large blocks. This shares them out."""

import itertools
import threading
import weakref
from bisect import bisect
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

ALIGNMENT = 256
"""No device asks more of a binding."""
BLOCK_BYTES = 64 << 20

_serials = itertools.count()


def round_up(size: int, step: int) -> int:
    return size + -size % step


class Gpu(Protocol):
    """A driver's open device."""

    def check_not_forked(self) -> None: ...


class Block:
    """One allocation of a driver's, which is freed with its last reference."""

    handle: Any
    address = 0
    """Unless kernels cannot reach it by one."""
    host: NDArray[np.uint8]
    """Only if it lies in the host's memory."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.serial = next(_serials)  # Handles and addresses come back after a block is freed.


class Span(NamedTuple):
    """A range of a block. It does not keep others from being given the range."""

    block: Block
    offset: int
    size: int

    @property
    def address(self) -> int:
        return self.block.address + self.offset


class Allocation:
    """Owns a span, which goes back to its heap with the last reference."""

    def __init__(self, span: Span) -> None:
        self.span = span


class Heap:
    """Device memory, first fit. A large request gets a block of its own. Thread-safe."""

    def __init__(self, device: Gpu, create: Callable[[int], Block]) -> None:
        self._device, self._create = device, create
        self._gaps: dict[Block, list[tuple[int, int]]] = {}  # Starts and ends, in order.
        self._returned: deque[Span] = deque()
        self._lock = threading.Lock()

    def allocate(self, size: int) -> Allocation:
        self._device.check_not_forked()
        size = round_up(size + 16, ALIGNMENT)  # Kernels may read a little past the end.
        if size > BLOCK_BYTES // 4:
            return Allocation(Span(self._create(size), 0, size))
        with self._lock:
            self._take_back()
            allocation = Allocation(self._carve(size))
        weakref.finalize(allocation, self._release, allocation.span).atexit = False
        return allocation

    def _carve(self, size: int) -> Span:
        for block, gaps in self._gaps.items():
            for index, (start, end) in enumerate(gaps):
                if end - start >= size:
                    gaps[index : index + 1] = [(start + size, end)] if end - start > size else []
                    return Span(block, start, size)
        block = self._create(BLOCK_BYTES)
        self._gaps[block] = [(size, BLOCK_BYTES)]
        return Span(block, 0, size)

    def _release(self, span: Span) -> None:
        self._returned.append(span)
        # The garbage collector may call this while its thread is inside `allocate`.
        if self._lock.acquire(blocking=False):
            try:
                self._take_back()
            finally:
                self._lock.release()

    def _take_back(self) -> None:
        while self._returned:
            block, start, size = self._returned.popleft()
            gaps, end = self._gaps[block], start + size
            first = last = bisect(gaps, (start, end))
            if first and gaps[first - 1][1] == start:
                first -= 1
                start = gaps[first][0]
            if last < len(gaps) and gaps[last][0] == end:
                end = gaps[last][1]
                last += 1
            gaps[first:last] = [(start, end)]
            # One empty block stays, or a loop could allocate and free a block on every trip.
            if end - start == BLOCK_BYTES and list(self._gaps.values()).count(gaps) > 1:
                del self._gaps[block]

    def trim(self) -> None:
        """Frees the empty block."""
        with self._lock:
            self._gaps = {b: gaps for b, gaps in self._gaps.items() if gaps != [(0, BLOCK_BYTES)]}
