"""Weights and code, each kept once under the hash of its bytes."""

from __future__ import annotations

import mmap
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from xxhash import xxh3_128_hexdigest

if TYPE_CHECKING:
    from numpy.typing import NDArray

Blob: TypeAlias = "NDArray[np.uint8]"

ALIGNMENT = 64


class Blobs(dict[str, Blob]):
    """Flat, read-only byte arrays by key."""

    def add(self, data: bytes | NDArray[Any]) -> str:
        """Returns the key of `data`, which is not copied if it is contiguous."""
        if isinstance(data, np.ndarray):
            blob = np.ascontiguousarray(data).reshape(-1).view(np.uint8)
        else:
            blob = np.frombuffer(data, np.uint8)
        blob.flags.writeable = False
        key = xxh3_128_hexdigest(blob.data)
        self.setdefault(key, blob)
        return key

    def aligned(self) -> Blobs:
        """The same blobs, with those that do not start on a cache line copied."""
        stray = [key for key, blob in self.items() if blob.ctypes.data % ALIGNMENT]
        result = Blobs(self)
        for key, copy in zip(stray, allocate([self[key].size for key in stray]), strict=True):
            copy[:] = self[key]
            copy.flags.writeable = False
            result[key] = copy
        return result


def allocate(sizes: list[int]) -> list[Blob]:
    """Aligned, writable arrays that share one allocation, on huge pages if the system has them."""
    starts = [0]
    for size in sizes:
        starts.append(starts[-1] + size + -size % ALIGNMENT)
    private = {"flags": mmap.MAP_PRIVATE} if hasattr(mmap, "MAP_PRIVATE") else {}
    pages = mmap.mmap(-1, starts[-1] + 1, **private)
    with suppress(AttributeError, OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    memory = np.frombuffer(pages, np.uint8)
    return [memory[start : start + size] for start, size in zip(starts, sizes, strict=False)]
