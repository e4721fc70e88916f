"""Copies weights into panels, on other cores, while this one goes on with the next passes."""

from collections.abc import Iterator
from concurrent.futures import Executor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith.compiler.ir import DenseElements, ShapedType
from tensmith.compiler.ir.attributes import PendingElements

Array = NDArray[Any]

_BYTES_WORTH_A_THREAD = 1 << 20
# After each copy a thread waits some milliseconds for Python's lock, so copies are few and large.
_BYTES_AT_ONCE = 32 << 20


def in_panels(
    array: Array, axis: int, width: int, like: ShapedType, threads: Executor
) -> DenseElements:
    """Cuts `axis` into panels, the last one filled up with zeros, whose columns go second last."""
    batch, columns, (*depth, group) = array.shape[:axis], array.shape[axis], array.shape[axis + 1 :]
    panels = np.zeros((*batch, -(-columns // width), *depth, width, group), array.dtype)
    copies = _copies(np.moveaxis(panels, (axis, -2), (0, 1)), np.moveaxis(array, axis, 0))
    type = like.with_shape(panels.shape)
    if panels.nbytes >= _BYTES_WORTH_A_THREAD:
        return PendingElements(panels, type, [threads.submit(np.copyto, *pair) for pair in copies])
    for target, source in copies:
        target[...] = source
    return DenseElements(panels, type)


def _copies(panels: Array, columns: Array) -> Iterator[tuple[Array, Array]]:
    """Targets and their sources, given `[panel, column, ...]` and `[column, ...]`."""
    word = columns.shape[-1] * columns.itemsize
    if word in (2, 4, 8) and columns.strides[-1] == columns.itemsize:  # A group moves as one.
        panels, columns = panels.view(f"u{word}"), columns.view(f"u{word}")
    whole, rest = divmod(len(columns), panels.shape[1])
    filled = panels[:whole]
    sources = columns[: len(columns) - rest].reshape(filled.shape)
    step = -(-_BYTES_AT_ONCE // panels[0].nbytes)
    for start in range(0, whole, step):
        yield filled[start : start + step], sources[start : start + step]
    if rest:
        yield panels[-1, :rest], columns[-rest:]
