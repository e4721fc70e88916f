"""Buffers in the host's own memory."""

from __future__ import annotations

import mmap
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import numpy as np
from numpy.typing import NDArray

from tensmith.formats.pages import ALIGNMENT, HUGE_PAGE, advise
from tensmith.hal.buffer import WHOLE, Allocator, Buffer, HostMemory, as_bytes, check_range
from tensmith.hal.counters import Tally
from tensmith.hal.drivers.dylib.native import address_of
from tensmith.hal.errors import OutOfMemoryError, UsageError


class DylibBuffer(Buffer):
    def __init__(self, memory: NDArray[np.uint8]) -> None:
        self.memory = memory  # The core reads this attribute when a table holds the buffer.
        self.address = address_of(memory)
        self.size = memory.size
        self.writable = memory.flags.writeable

    def subspan(self, offset: int, length: int = WHOLE) -> DylibBuffer:
        return DylibBuffer(self._slice(offset, length))

    def map(
        self, offset: int = 0, length: int = WHOLE
    ) -> AbstractContextManager[NDArray[np.uint8]]:
        return nullcontext(self._slice(offset, length))

    def _slice(self, offset: int, length: int) -> NDArray[np.uint8]:
        return self.memory[offset : offset + check_range(self.size, offset, length)]


class DylibAllocator(Allocator):
    def __init__(self, tally: Tally, memory_bytes: int) -> None:
        self._tally = tally
        self._memory_bytes = memory_bytes

    def allocate(self, size: int) -> DylibBuffer:
        huge = sys.platform == "linux" and size >= HUGE_PAGE
        return self._buffer(size, _huge_pages if huge else _heap)

    def reserve(self, size: int) -> DylibBuffer:
        return self._buffer(size, _small_pages if size > mmap.PAGESIZE else _heap)

    def import_host(self, memory: HostMemory) -> DylibBuffer:
        return DylibBuffer(as_bytes(memory))

    def _buffer(self, size: int, take: Callable[[int], NDArray[np.uint8]]) -> DylibBuffer:
        if size < 0:
            raise UsageError(f"cannot allocate {size} bytes")
        # The system would promise the memory, and kill the process when it is used.
        if size > self._memory_bytes:
            raise OutOfMemoryError(
                f"cannot allocate {size:,} bytes: the device has {self._memory_bytes:,}"
            )
        try:
            memory = take(size)
        except (MemoryError, OSError):
            raise OutOfMemoryError(f"cannot allocate {size:,} bytes: out of memory") from None
        self._tally.add(buffers_allocated=1, bytes_allocated=size)
        return DylibBuffer(memory)


def _heap(size: int) -> NDArray[np.uint8]:
    return _aligned(np.empty(size + ALIGNMENT, np.uint8), size, ALIGNMENT)


def _small_pages(size: int) -> NDArray[np.uint8]:
    """One byte that is written would take a whole huge page."""
    pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    advise(pages, "MADV_NOHUGEPAGE")
    return np.frombuffer(pages, np.uint8)


def _huge_pages(size: int) -> NDArray[np.uint8]:
    """Fewer page faults, and far fewer TLB misses in kernels that stride through an arena."""
    # Room to align the start, and for the last page to be a huge one too.
    pages = mmap.mmap(-1, size + -size % HUGE_PAGE + HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    advise(pages, "MADV_HUGEPAGE")
    return _aligned(np.frombuffer(pages, np.uint8), size, HUGE_PAGE)


def _aligned(memory: NDArray[np.uint8], size: int, alignment: int) -> NDArray[np.uint8]:
    start = -address_of(memory) % alignment
    return memory[start : start + size]
