"""The short cut for a call whose shapes have been seen before.

Most host programs only compute sizes, look up a recording, allocate and submit once. All of that
follows from the shapes of the inputs, so it is traced once, and later calls skip the interpreter.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tensmith import hal
from tensmith.hal.retention import ALWAYS_KEPT_BYTES
from tensmith.runtime.operations import Context, Memory, Recording, Resources

if TYPE_CHECKING:
    from numpy.typing import NDArray

Replay: TypeAlias = "Callable[[Sequence[NDArray[Any]]], list[NDArray[Any]]]"


class Tracer(Context):
    """Notes what a call does, until it does something that cannot be replayed."""

    def __init__(self, resources: Resources) -> None:
        super().__init__(resources)
        self._replayable = True
        self._arena: hal.Buffer | None = None
        self._arena_bytes = 0
        self._submission: tuple[Recording, tuple[Memory, ...], tuple[int, ...]] | None = None

    def acquire(self, size: int) -> hal.Buffer:
        buffer = super().acquire(size)
        if self._arena is not None:
            self.note_data_dependence()
        elif self._replayable:
            self._arena, self._arena_bytes = buffer, size
        return buffer

    def execute(
        self, recording: Recording, table: tuple[Memory, ...], parameters: tuple[int, ...]
    ) -> None:
        if self._submission is not None:
            self.note_data_dependence()
        elif self._replayable:
            self._submission = recording, table, parameters
        super().execute(recording, table, parameters)

    def note_data_dependence(self) -> None:
        self._replayable = False
        self._arena = self._submission = None

    def replay(
        self,
        inputs: Sequence[NDArray[Any]],
        results: Sequence[Memory],
        outputs: Sequence[NDArray[Any]],
    ) -> Replay | None:
        """Repeats the call on other inputs of the same shapes. `outputs` are views of `results`."""
        if self._submission is None:
            return None
        recording, table, parameters = self._submission
        own = [*inputs, *results, self._arena]
        if len(set(map(id, own))) < len(own) or not all(type(r) is np.ndarray for r in results):
            return None
        shared = [each for each in table if not any(each is other for other in own)]
        if any(isinstance(each, np.ndarray) for each in shared):
            return None
        places = {id(each): place for place, each in enumerate([*own, *shared])}
        # With a spare slot at the end, even a table of one entry is picked as a tuple.
        pick = itemgetter(*(places[id(each)] for each in table), 0, 0)
        layouts = [(output.shape, output.dtype) for output in outputs]
        arena_bytes = None if self._arena is None else self._arena_bytes
        fresh = {slot for slot, each in enumerate(table) if any(each is r for r in results)}
        return _replay(
            self.resources, recording, parameters, layouts, arena_bytes, shared, pick, fresh
        )


def _replay(
    resources: Resources,
    recording: Recording,
    parameters: tuple[int, ...],
    layouts: list[tuple[tuple[int, ...], np.dtype[Any]]],
    arena_bytes: int | None,
    shared: list[Memory],
    pick: Callable[[tuple[Any, ...]], Any],
    fresh: set[int],
) -> Replay:
    execute, commands = resources.device.queues[0].execute, recording.commands
    scratch, demands = resources.scratch, resources.scratch.retention.demands
    is_small = (arena_bytes or 0) <= ALWAYS_KEPT_BYTES
    acquire, release = scratch.acquire, scratch.small.append if is_small else scratch.release
    empty = resources.device.allocator.empty_result

    def run(inputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        outputs = []
        for shape, dtype in layouts:
            outputs.append(empty(shape, dtype))
        arena = None if arena_bytes is None else acquire(arena_bytes)
        execute(commands, pick((*inputs, *outputs, arena, *shared)), parameters, fresh)
        if arena is not None:
            release(arena)
        if demands:
            scratch.end_call()
        return outputs

    return run
