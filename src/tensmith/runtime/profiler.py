"""Times each dispatch of a call."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from tensmith import hal
from tensmith.runtime.function import Function
from tensmith.runtime.operations import Context, Memory, Recording, Resources


class Span(NamedTuple):
    """One dispatch that ran, in nanoseconds from the start of its call."""

    site: int
    start_ns: int
    duration_ns: int


class _Stopwatch(Context):
    def __init__(self, resources: Resources) -> None:
        super().__init__(resources)
        self.spans: list[Span] = []
        self._origin = time.perf_counter_ns()

    def execute(
        self, recording: Recording, table: tuple[Memory, ...], parameters: tuple[int, ...]
    ) -> None:
        offset = time.perf_counter_ns() - self._origin
        times = self.resources.device.queues[0].profile(recording.commands, table, parameters)
        self.spans += (
            Span(site, offset + each.start_ns, each.end_ns - each.start_ns)
            for site, each in zip(recording.sites, times, strict=True)
        )


def profile_call(function: Function, arrays: Sequence[NDArray[Any]]) -> list[Span]:
    """Calls `function` on arrays from its `prepare`."""
    stopwatch = _Stopwatch(function.state.resources)
    try:
        function.interpret(arrays, stopwatch)
    except (hal.HalError, MemoryError) as error:
        raise function.machine.explain(error) from None
    return stopwatch.spans
