"""What one model keeps between calls: its own values of the program's mutable globals.

A call works on a draft of the globals, which takes their place only if the call ends well. So a
failure undoes its changes to lengths, scalars and small tensors, and whatever it appended lies past
the length. Only a large tensor that it had begun to overwrite is lost, and then the state says so.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from tensmith.errors import RunError
from tensmith.formats.manifest import StateSpec
from tensmith.hal.buffer import as_bytes
from tensmith.hal.fork import call_after_fork
from tensmith.hal.retention import ALWAYS_KEPT_BYTES
from tensmith.runtime import state_tensors
from tensmith.runtime.operations import Context, Watch, array_of_bits, bits_of
from tensmith.runtime.state_tensors import size_of
from tensmith.runtime.vm import Machine

if TYPE_CHECKING:
    from numpy.typing import NDArray

_Result = TypeVar("_Result")

_DRAFTED_BYTES = 64 << 10  # of small tensors in all, which lie on the host and each call copies


class State:
    """Thread-safe. Clones share the machine, whose globals stay as its initializers left them."""

    def __init__(self, machine: Machine, specs: Sequence[StateSpec]) -> None:
        self.machine, self.resources, self.specs = machine, machine.resources, specs
        self.lock = threading.Lock()
        self._values = machine.resources.globals.copy()
        self._numbers = {each.name: n for n, each in enumerate(machine.module.globals)}
        self._mutable = [n for n, each in enumerate(machine.module.globals) if each.mutable]
        self._tensors = {self._numbers[spec.variable]: spec for spec in specs if not spec.scalar}
        appends = self.resources.family.appends
        self._small = _smallest(self._tensors, {v for each in appends.values() for v in each})
        self._large = {n: spec for n, spec in self._tensors.items() if n not in self._small}
        self._exposed = {
            each.name: self._not_among(appends.get(each.name, ()))
            for each in machine.module.functions
        }
        self._growing: dict[int, list[int]] = {}
        for number, spec in self._large.items():
            if spec.length is not None:
                self._growing.setdefault(self._numbers[spec.length], []).append(number)
        self._is_only_random = len(self._mutable) == 1 and any(s.is_random_counter for s in specs)
        self._callers: list[Context] = []
        self._unfinished: Watch | None = None
        for number in self._tensors:
            self._values[number] = self._allocate(number)
        self._restart()
        call_after_fork(self)

    def call(self, function: str, context: Context, run: Callable[[], _Result]) -> _Result:
        """Has `run` work on the state, through `context`."""
        if not self._is_only_random:
            return self._take_turn(function, context, run)
        try:
            self._callers.append(context)
            if self._callers[0] is context:
                return self._take_turn(function, context, run)
            # Rather than wait for the counter, this call draws from a place of its own, far away.
            context.globals = self._values.copy()
            context.globals[self._mutable[0]] = as_bytes(bytearray(os.urandom(8)))
            return run()
        finally:
            if context in self._callers:
                self._callers.remove(context)

    def reset(self) -> None:
        with self._replacing():
            self._restart()

    def clone(self) -> State:
        clone = State(self.machine, self.specs)
        with self.lock:
            self._check_whole()
            for number in set(self._mutable) - self._tensors.keys():
                clone._values[number] = self._values[number]
            for spec in self._tensors.values():
                clone._write(spec, self._read(spec))
        return clone

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Copies, by name. A tensor that grows has its present length."""
        with self.lock:
            self._check_whole()
            return {spec.name: self._read(spec) for spec in self.specs}

    def restore(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        """Changes nothing unless all of `arrays` fit."""
        state_tensors.check_fit(self.specs, arrays)
        with self._replacing():
            for spec in self.specs:
                self._write(spec, arrays[spec.name])

    def after_fork(self) -> None:
        """A call that another thread was making is one that never finishes."""
        self.lock, self._callers = threading.Lock(), []

    def _take_turn(self, function: str, context: Context, run: Callable[[], _Result]) -> _Result:
        with self.lock:
            self._check_whole()
            draft = context.globals = self._values.copy()
            for number in self._small:
                memory = draft[number]  # A store may have left a buffer of the device here.
                is_array = isinstance(memory, np.ndarray)
                draft[number] = memory.copy() if is_array else as_bytes(memory.read()).copy()
            if self._large:
                exposed = self._exposed[function]
                ids = {id(draft[n]) for n in exposed if self._length(self._large[n])}
                self._unfinished = context.watch = Watch(ids, self._growing)
            result = run()
            self._values, self._unfinished = draft, None
            return result

    def _not_among(self, appended: Sequence[str]) -> list[int]:
        return [number for number, spec in self._large.items() if spec.variable not in appended]

    def _check_whole(self) -> None:
        if self._unfinished and self._unfinished.has_written:
            raise RunError(
                "the state cannot be trusted: a call failed midway, or this process was forked, "
                "while it was being overwritten; call reset() or load_state() to go on"
            )

    @contextmanager
    def _replacing(self) -> Iterator[None]:
        with self.lock:
            self._unfinished = Watch(set(), has_written=not self._is_only_random)
            self._free_long_caches()
            yield
            self._unfinished = None

    def _free_long_caches(self) -> None:
        """The pages that a long conversation has touched would stay for all later ones."""
        growing = [(n, spec, spec.axis) for n, spec in self._large.items() if spec.axis is not None]
        used = sum(size_of(s) // s.shape[axis] * self._length(s) for _, s, axis in growing)
        if used > ALWAYS_KEPT_BYTES and self.resources.device.info.shares_host_memory:
            for number, _, _ in growing:
                self._values[number] = self._allocate(number)

    def _allocate(self, number: int) -> Any:
        spec, allocator = self._tensors[number], self.resources.device.allocator
        size = self.resources.checked(size_of(spec), f"the state {spec.name!r}")
        if number in self._small:
            return np.zeros(size, np.uint8)
        return allocator.allocate(size) if spec.axis is None else allocator.reserve(size)

    def _restart(self) -> None:
        initial = self.machine.resources.globals
        for number in self._mutable:
            if (spec := self._tensors.get(number)) is None:
                self._values[number] = initial[number] or 0
            elif number in self._small:
                contents = size_of(spec) if initial[number] is None else initial[number].read()
                self._values[number] = as_bytes(bytearray(contents))
            elif initial[number] is not None:
                self._values[number].write(initial[number].read())
            elif spec.axis is None:
                self._values[number].fill(b"\0")

    def _length(self, spec: StateSpec) -> int:
        """How far it has grown, or 1 if its size is fixed."""
        return 1 if spec.length is None else int(self._values[self._numbers[spec.length]])

    def _read(self, spec: StateSpec) -> NDArray[Any]:
        value = self._values[self._numbers[spec.variable]]
        if spec.scalar:
            return array_of_bits(value, spec.dtype)
        return state_tensors.read(value, spec, self._length(spec))

    def _write(self, spec: StateSpec, array: NDArray[Any]) -> None:
        number = self._numbers[spec.variable]
        if spec.scalar:
            self._values[number] = bits_of(array)
            return
        if spec.length is not None and spec.axis is not None:
            self._values[self._numbers[spec.length]] = array.shape[spec.axis]
        state_tensors.write(self._values[number], spec, array)


def _smallest(tensors: Mapping[int, StateSpec], appended: set[str]) -> list[int]:
    """The tensors that a draft copies. There is no need to copy one that is appended to."""
    sizes = sorted(
        (size_of(spec), n) for n, spec in tensors.items() if spec.variable not in appended
    )
    totals = accumulate(size for size, _ in sizes)
    return [n for (_, n), total in zip(sizes, totals, strict=True) if total <= _DRAFTED_BYTES]
