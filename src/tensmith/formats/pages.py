"""Keeps weights on huge pages, in memory and in the system's file cache, where it has them.

At batch 1 every weight streams from memory once a call, and small pages cost misses in the TLB.
"""

import io
import mmap
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

ALIGNMENT = 64
HUGE_PAGE = 2 << 20
_RESIDENT_WHILE_PASSING = 8 << 20


def allocate(sizes: list[int]) -> list[NDArray[np.uint8]]:
    """Aligned, writable arrays that share one allocation."""
    starts = [0]
    for size in sizes:
        starts.append(starts[-1] + size + -size % ALIGNMENT)
    # To Linux, a length in whole huge pages asks for an address at the start of one.
    length = starts[-1] + HUGE_PAGE - starts[-1] % HUGE_PAGE
    pages = mmap.mmap(-1, length, access=mmap.ACCESS_COPY)
    if length > HUGE_PAGE:
        advise(pages, "MADV_HUGEPAGE")
    memory = np.frombuffer(pages, np.uint8)
    return [memory[start : start + size] for start, size in zip(starts, sizes, strict=False)]


class MappedFile:
    """A file as read-only `memory`. What is not in the cache yet is read in as huge pages."""

    def __init__(self, file: BinaryIO) -> None:
        self._pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._passed = 0
        self.memory = np.frombuffer(self._pages, np.uint8)
        advise(self._pages, "MADV_HUGEPAGE")

    def pass_over(self, chunks: Iterable[memoryview]) -> Iterator[memoryview]:
        """For reading `memory` once, so that weights that are never used do not stay resident."""
        for chunk in chunks:
            yield chunk
            self._passed += len(chunk)
            if self._passed > _RESIDENT_WHILE_PASSING:
                self.forget()

    def forget(self) -> None:
        """Takes the pages out of this process, until they are next read. The cache keeps them."""
        self._passed = 0
        advise(self._pages, "MADV_DONTNEED")


class PageWriter(io.RawIOBase):
    """Writes whole huge pages, because Linux caches a file in the pieces it was written in."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._page = bytearray()

    def write(self, data: Any) -> int:
        rest = memoryview(data)
        while len(rest) >= (room := HUGE_PAGE - len(self._page)):
            self._file.write(self._page + rest[:room] if self._page else rest[:room])
            self._page, rest = bytearray(), rest[room:]
        self._page += rest
        return len(data)

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is None:
            self._file.write(self._page)


def advise(pages: mmap.mmap, advice: str) -> None:
    with suppress(AttributeError, OSError):  # Not every system takes it.
        pages.madvise(getattr(mmap, advice))
