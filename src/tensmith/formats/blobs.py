"""Weights and code, each kept once under the hash of its bytes."""

from __future__ import annotations

from mmap import mmap
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_hexdigest

from tensmith.formats.pages import ALIGNMENT, allocate

Blob: TypeAlias = "NDArray[np.uint8]"


class Blobs(dict[str, Blob]):
    """Flat, read-only byte arrays by key."""

    def add(self, data: bytes | NDArray[Any]) -> str:
        """Returns the key of `data`, which is not copied if it is contiguous and stays as it is."""
        key, blob = keyed(data)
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


def keyed(data: bytes | NDArray[Any]) -> tuple[str, Blob]:
    """An item for `Blobs`. Threads can make several at once."""
    if isinstance(data, np.ndarray):
        blob = np.ascontiguousarray(data).reshape(-1).view(np.uint8)
    else:
        blob = np.frombuffer(data, np.uint8)
    blob = blob.copy() if _is_borrowed(blob) else blob
    blob.flags.writeable = False
    return xxh3_128_hexdigest(blob.data), blob


def _is_borrowed(array: object) -> bool:
    """Whether others may yet write to it: it maps a source file, or came through DLPack."""
    while (base := getattr(array, "base", None)) is not None:
        array = base
    if isinstance(array, memoryview):
        return isinstance(array.obj, mmap)
    return type(array).__name__ == "PyCapsule"
