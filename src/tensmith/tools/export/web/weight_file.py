"""The file of weights, which is the very bytes that kernels read."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tensmith.formats.blobs import Blob
from tensmith.tools.export import weights

MOST_BYTES = 4 * 10**9
"""WebAssembly has 4 GiB, and a call needs some of it too."""

_CHUNK_BYTES = 1 << 20


class Stored(NamedTuple):
    ranges: list[tuple[int, int]]
    """The offset and the size of each weight."""
    size: int
    checksum: tuple[int, int]


def write(blobs: Sequence[Blob], path: Path) -> Stored:
    weights.check_size(blobs, MOST_BYTES, "WebAssembly")
    with open(path, "wb") as file:
        file.writelines(weights.padded(blobs))
    return Stored(weights.ranges(blobs), path.stat().st_size, _checksum(path))


def _checksum(path: Path) -> tuple[int, int]:
    """As `core/web.c` computes it: the sum of the words, and the sum of its running values."""
    total = total_of_totals = 0
    with open(path, "rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            running = np.frombuffer(chunk, "<u8").cumsum()
            total_of_totals += total * len(running) + int(running.sum())
            total += int(running[-1])
    return total % 2**64, total_of_totals % 2**64
