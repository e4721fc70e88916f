"""Buffers in device memory, which the host reaches through staging."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith.hal.buffer import (
    WHOLE,
    Allocator,
    Buffer,
    HostMemory,
    as_bytes,
    check_range,
    check_writable,
)
from tensmith.hal.counters import Tally
from tensmith.hal.drivers.gpu.frames import Frames
from tensmith.hal.drivers.gpu.memory import Heap, Span
from tensmith.hal.drivers.gpu.pinned import PinnedPool
from tensmith.hal.errors import UsageError

_serials = itertools.count(1)


class GpuBuffer(Buffer):
    def __init__(self, frames: Frames[Any], owner: object, span: Span, writable: bool) -> None:
        self.device = frames.device
        self.serial = next(_serials)
        self.span = span
        self.size, self.address = span.size, span.address
        self.writable = writable
        self._frames = frames
        self.owner = owner

    def subspan(self, offset: int, length: int = WHOLE) -> GpuBuffer:
        return GpuBuffer(self._frames, self.owner, self._at(offset, length), self.writable)

    @contextmanager
    def map(self, offset: int = 0, length: int = WHOLE) -> Iterator[NDArray[np.uint8]]:
        memory = self._frames.download(self._at(offset, length))
        memory.flags.writeable = self.writable
        try:
            yield memory
        finally:
            if self.writable:
                self.write(memory, offset)

    def read(self, offset: int = 0, length: int = WHOLE) -> bytes:
        return self._frames.download(self._at(offset, length)).tobytes()

    def write(self, data: HostMemory, offset: int = 0) -> None:
        source = as_bytes(data)
        check_writable(self)
        self._frames.upload(source, self._at(offset, source.size))

    def _at(self, offset: int, length: int) -> Span:
        length = check_range(self.size, offset, length)
        return Span(self.span.block, self.span.offset + offset, length)


class GpuAllocator(Allocator):
    def __init__(self, frames: Frames[Any], heap: Heap, pinned: PinnedPool, tally: Tally) -> None:
        self.heap, self.pinned = heap, pinned
        self.empty_result = self.pinned.empty
        self._frames = frames
        self._tally = tally

    def allocate(self, size: int) -> GpuBuffer:
        if size < 0:
            raise UsageError(f"cannot allocate {size} bytes")
        allocation = self.heap.allocate(int(size))
        self._tally.add(buffers_allocated=1, bytes_allocated=size)
        span = allocation.span._replace(size=int(size))
        return GpuBuffer(self._frames, allocation, span, writable=True)

    def import_host(self, memory: HostMemory) -> GpuBuffer:
        source = as_bytes(memory)
        buffer = self.allocate(source.size)
        buffer.write(source)
        buffer.writable = source.flags.writeable
        return buffer

    def trim(self) -> None:
        """Frees all memory that no buffer or call holds."""
        self._frames.idle.clear()
        self.heap.trim()
        self.pinned.clear()
