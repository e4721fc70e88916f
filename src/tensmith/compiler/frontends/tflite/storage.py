"""Weights that a file does not store as plain arrays: those of 4 bits, and sparse ones."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Level: TypeAlias = int | tuple[NDArray[np.int64], NDArray[np.int64]]
"""The size of a dense axis; or where each run of a sparse one starts, and the runs' positions."""


def nibbles(data: NDArray[np.uint8]) -> NDArray[np.int8]:
    """Two signed numbers from each byte, the low one first."""
    return (np.stack([data << 4, data], -1).view(np.int8) >> 4).ravel()


def densified(
    elements: NDArray[Any],
    shape: Sequence[int],
    levels: Sequence[Level],
    order: Sequence[int],
    blocked: Sequence[int],
) -> NDArray[Any]:
    """Levels walk the axes in `order`. Axis `len(shape) + n` is in a block of `blocked[n]`."""
    axes = [*range(len(shape)), *blocked]
    positions = np.zeros((1, len(shape)), np.int64)
    for level, walked in zip(levels, order, strict=True):
        if isinstance(level, int):
            if not 0 <= level <= shape[axes[walked]]:
                raise ValueError(f"a sparse tensor of the shape {shape} has an axis of {level}")
            counts, steps = np.asarray(level), np.tile(np.arange(level), len(positions))
        else:
            counts, steps = np.diff(level[0]), level[1]
            if counts.sum() != len(steps):
                raise ValueError("the runs of a sparse tensor do not fit its positions")
        positions = np.repeat(positions, counts, 0)
        block = level if isinstance(level, int) else 1
        positions[:, axes[walked]] = positions[:, axes[walked]] * block + steps
    dense = np.zeros(shape, elements.dtype)
    dense[tuple(positions.T)] = elements[: len(positions)]
    return dense
