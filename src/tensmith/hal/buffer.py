"""Device memory, and references to ranges of it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from mmap import mmap
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tensmith.hal.errors import UsageError

WHOLE = -1
"""As a length: everything from the offset to the end."""

HostMemory: TypeAlias = "NDArray[Any] | bytes | bytearray | memoryview | mmap"
"""C-contiguous host memory. Only its bytes matter, not its shape or element type."""


class Buffer(ABC):
    """A range of device memory, which lives while anything refers to it.

    Methods may be called from any thread, but nothing orders them against submitted work:
    wait for that first.
    """

    size: int
    writable: bool

    @abstractmethod
    def subspan(self, offset: int, length: int = WHOLE) -> Buffer:
        """A buffer that shares a range of this one's memory."""

    @abstractmethod
    def map(
        self, offset: int = 0, length: int = WHOLE
    ) -> AbstractContextManager[NDArray[np.uint8]]:
        """The range as host bytes, for a `with` block. The device sees writes once it ends."""

    def read(self, offset: int = 0, length: int = WHOLE) -> bytes:
        """A copy of the range."""
        with self.map(offset, length) as memory:
            return memory.tobytes()

    def write(self, data: HostMemory, offset: int = 0) -> None:
        """Copies `data` into the buffer at `offset`."""
        source = as_bytes(data)
        check_writable(self)
        with self.map(offset, source.size) as memory:
            memory[:] = source

    def fill(self, pattern: bytes, offset: int = 0, length: int = WHOLE) -> None:
        """Repeats a pattern of 1, 2 or 4 bytes over a range that is aligned to its length."""
        length = check_range(self.size, offset, length)
        check_pattern(pattern, offset, length)
        check_writable(self)
        word = np.frombuffer(pattern, f"u{len(pattern)}")
        with self.map(offset, length) as memory:
            memory.view(word.dtype)[:] = word


class BufferRef(NamedTuple):
    """A range of a buffer, or, if `target` is an int, of whatever that binding-table slot holds."""

    target: Buffer | int
    offset: int = 0
    length: int = WHOLE


Ref: TypeAlias = tuple[Buffer | int, int, int]
"""A `BufferRef`, or a plain tuple of its three fields, which is quicker to make."""


class Allocator(ABC):
    """Makes a device's buffers. Thread-safe."""

    empty_result: Callable[..., NDArray[Any]] = staticmethod(np.empty)
    """For Tensmith's own runtime: like `np.empty`, in the memory that the device fills fastest."""

    @abstractmethod
    def allocate(self, size: int) -> Buffer:
        """`size` bytes with undefined contents, 64-byte aligned, or an `OutOfMemoryError`."""

    def reserve(self, size: int) -> Buffer:
        """Like `allocate`, but where the device can, it takes memory only as that is written."""
        return self.allocate(size)

    @abstractmethod
    def import_host(self, memory: HostMemory) -> Buffer:
        """A buffer over `memory`, which it keeps alive. It is writable if `memory` is.

        Nothing is copied if the device `shares_host_memory`. Other devices take a copy.
        """


def as_bytes(memory: HostMemory) -> NDArray[np.uint8]:
    """A flat view of the bytes of `memory`."""
    try:
        if not isinstance(memory, np.ndarray):
            return np.frombuffer(memory, np.uint8)
        if memory.flags.c_contiguous:
            return np.asarray(memory).ravel().view(np.uint8)
    except (TypeError, ValueError, BufferError) as error:
        raise UsageError(f"expected C-contiguous host memory: {error}") from None
    raise UsageError(f"expected C-contiguous host memory, got strides {memory.strides}")


def check_range(size: int, offset: int, length: int) -> int:
    """The range's length with `WHOLE` resolved, if the range lies within `size` bytes."""
    if not 0 <= offset <= size:
        raise UsageError(f"offset {offset} is outside a buffer of {size} bytes")
    if length == WHOLE:
        return size - offset
    if not 0 <= length <= size - offset:
        raise UsageError(f"{length} bytes at offset {offset} are outside a buffer of {size} bytes")
    return length


def check_pattern(pattern: bytes, offset: int, length: int) -> None:
    width = len(pattern)
    if width not in (1, 2, 4):
        raise UsageError(f"a fill pattern has 1, 2 or 4 bytes, got {width}")
    if offset % width or length % width:
        raise UsageError(
            f"a fill with a {width}-byte pattern must be aligned to {width} bytes, "
            f"got offset {offset} and length {length}"
        )


def check_writable(buffer: Buffer) -> None:
    if not buffer.writable:
        raise UsageError("cannot write to a read-only buffer")
