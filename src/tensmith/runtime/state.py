"""What one model keeps between calls: its own values of the program's mutable globals."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from tensmith import hal
from tensmith.errors import LoadError, RunError
from tensmith.formats.manifest import StateSpec, describe_tensor
from tensmith.hal.fork import call_after_fork
from tensmith.runtime.operations import Context, array_of_bits, bits_of
from tensmith.runtime.vm import Machine

if TYPE_CHECKING:
    from numpy.typing import NDArray

_REMEDY = "call reset() or load_state() to go on"


class State:
    """Thread-safe. Everything else in `resources` is shared with the machine, and so with clones.

    The machine's own globals stay as its initializers left them.
    """

    def __init__(self, machine: Machine, specs: Sequence[StateSpec]) -> None:
        self.machine, self.specs = machine, specs
        self.resources = machine.resources._replace(globals=list(machine.resources.globals))
        self.lock = threading.Lock()
        self._fault: str | None = None
        self._values = self.resources.globals
        self._numbers = {each.name: n for n, each in enumerate(machine.module.globals)}
        self._mutable = [n for n, each in enumerate(machine.module.globals) if each.mutable]
        for spec in specs:
            if not spec.scalar:
                size = self.resources.checked(_size(spec), f"the state {spec.name!r}")
                self._set(spec.variable, self.resources.device.allocator.allocate(size))
        self.reset()
        call_after_fork(self)

    def call(self, number: int, arguments: Sequence[Any], context: Context) -> list[Any]:
        with self.lock:
            self._check_whole()
            try:
                return self.machine.call(number, arguments, context)
            except BaseException:  # Ctrl-C too
                if context.has_written:
                    self._fault = "a call failed midway, and may have changed only part of it"
                raise

    def reset(self) -> None:
        initial = self.machine.resources.globals
        buffers = {self._numbers[spec.variable]: spec for spec in self.specs if not spec.scalar}
        with self._replacing():
            for number in self._mutable:
                if number not in buffers:
                    self._values[number] = initial[number] or 0
                elif initial[number] is not None:
                    self._values[number].write(initial[number].read())
                elif buffers[number].axis is None:
                    self._values[number].fill(b"\0")

    def clone(self) -> State:
        clone = State(self.machine, self.specs)
        with self.lock:
            self._check_whole()
            buffers = {self._numbers[spec.variable] for spec in self.specs if not spec.scalar}
            for number in set(self._mutable) - buffers:
                clone._values[number] = self._values[number]
            for spec in self.specs:
                clone._write(spec, self._read(spec))
        return clone

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Copies, by name. A tensor that grows has its present length."""
        with self.lock:
            self._check_whole()
            return {spec.name: self._read(spec) for spec in self.specs}

    def restore(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        """Changes nothing unless all of `arrays` fit."""
        _check_fit(self.specs, arrays)
        with self._replacing():
            for spec in self.specs:
                self._write(spec, arrays[spec.name])

    def after_fork(self) -> None:
        if self.lock.locked():
            self.lock = threading.Lock()
            self._fault = "this process was forked while a call was changing it"

    def _check_whole(self) -> None:
        if self._fault:
            raise RunError(f"the state cannot be trusted: {self._fault}; {_REMEDY}")

    @contextmanager
    def _replacing(self) -> Iterator[None]:
        with self.lock:
            self._fault = "it was being replaced when that failed"
            yield
            self._fault = None

    def _get(self, variable: str) -> Any:
        return self._values[self._numbers[variable]]

    def _set(self, variable: str, value: int | hal.Buffer) -> None:
        self._values[self._numbers[variable]] = value

    def _read(self, spec: StateSpec) -> NDArray[Any]:
        if spec.scalar:
            return array_of_bits(self._get(spec.variable), spec.dtype)
        with self._mapped(spec) as live:
            return live.copy()

    def _write(self, spec: StateSpec, array: NDArray[Any]) -> None:
        if spec.scalar:
            self._set(spec.variable, bits_of(array))
            return
        if spec.length is not None and spec.axis is not None:
            self._set(spec.length, array.shape[spec.axis])
        with self._mapped(spec) as live:
            live[...] = array

    @contextmanager
    def _mapped(self, spec: StateSpec) -> Iterator[NDArray[Any]]:
        with self._get(spec.variable).map(0, _size(spec)) as memory:
            whole: NDArray[Any] = np.ndarray(spec.shape, spec.dtype, memory)
            if spec.length is None or spec.axis is None:
                yield whole
            else:
                yield whole[(*[slice(None)] * spec.axis, slice(self._get(spec.length)))]


def _size(spec: StateSpec) -> int:
    return math.prod(spec.shape) * spec.dtype.itemsize


def _check_fit(specs: Sequence[StateSpec], arrays: Mapping[str, NDArray[Any]]) -> None:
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
