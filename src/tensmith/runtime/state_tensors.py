"""A state's tensors as arrays. Of one that grows, only the part in use is read or written."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith import hal
from tensmith.errors import LoadError
from tensmith.formats.manifest import StateSpec, describe_tensor
from tensmith.hal.buffer import as_bytes

_SKIPPED_BYTES = 64 << 10  # A smaller gap costs a GPU less to copy than another transfer does.


def size_of(spec: StateSpec) -> int:
    return math.prod(spec.shape) * spec.dtype.itemsize


def read(memory: hal.Buffer | NDArray[np.uint8], spec: StateSpec, length: int) -> NDArray[Any]:
    """A copy. `length` is along the axis that grows, if there is one."""
    shape = [length if axis == spec.axis else size for axis, size in enumerate(spec.shape)]
    array = np.empty(shape, spec.dtype)
    if not array.size:
        return array
    runs, stride = _runs(array, spec)
    if isinstance(memory, np.ndarray):
        runs[:] = _in_use(memory, runs)
    elif stride - runs[0].size > _SKIPPED_BYTES:
        for number, run in enumerate(runs):
            run[:] = as_bytes(memory.read(number * stride, run.size))
    else:
        with memory.map(0, size_of(spec)) as mapped:
            runs[:] = _in_use(mapped, runs)
    return array


def write(memory: hal.Buffer | NDArray[np.uint8], spec: StateSpec, array: NDArray[Any]) -> None:
    if not array.size:
        return
    runs, stride = _runs(np.ascontiguousarray(array), spec)
    if isinstance(memory, np.ndarray):
        _in_use(memory, runs)[:] = runs
    elif stride - runs[0].size > _SKIPPED_BYTES:
        for number, run in enumerate(runs):
            memory.write(run, number * stride)
    else:
        with memory.map(0, size_of(spec)) as mapped:
            _in_use(mapped, runs)[:] = runs


def _runs(array: NDArray[Any], spec: StateSpec) -> tuple[NDArray[np.uint8], int]:
    """The pieces of `array` that are contiguous in the state too, and their distance there."""
    count = math.prod(spec.shape[: spec.axis or 0])
    return as_bytes(array).reshape(count, -1), size_of(spec) // count


def _in_use(whole: NDArray[np.uint8], runs: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return whole.reshape(len(runs), -1)[:, : runs.shape[1]]


def check_fit(specs: Sequence[StateSpec], arrays: Mapping[str, NDArray[Any]]) -> None:
    if strange := arrays.keys() ^ {spec.name for spec in specs}:
        name = min(strange)
        raise LoadError(
            f"the model has no state {name!r}" if name in arrays else f"it lacks {name!r}"
        )
    lengths: dict[str | None, tuple[int, str]] = {}
    for spec in specs:
        array = arrays[spec.name]
        sizes = [size for n, size in enumerate(array.shape) if n != spec.axis]
        wanted = [size for n, size in enumerate(spec.shape) if n != spec.axis]
        if (array.dtype, array.ndim, sizes) != (spec.dtype, len(spec.shape), wanted):
            expected = tuple(None if n == spec.axis else size for n, size in enumerate(spec.shape))
            raise LoadError(
                f"{spec.name!r}: expected {describe_tensor(spec.dtype, expected)}, "
                f"got {describe_tensor(array.dtype, array.shape)}"
            )
        if spec.axis is not None:
            length, capacity = array.shape[spec.axis], spec.shape[spec.axis]
            if length > capacity:
                raise LoadError(f"{spec.name!r} is {length} long, past the capacity of {capacity}")
            known, other = lengths.setdefault(spec.length, (length, spec.name))
            if length != known:
                raise LoadError(f"{spec.name!r} is {length} long, but {other!r} is {known} long")
