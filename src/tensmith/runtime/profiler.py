"""Times each dispatch of a call."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from tensmith.runtime.function import Function


class Span(NamedTuple):
    """One dispatch that ran, in nanoseconds from the start of its call."""

    site: int
    start_ns: int
    duration_ns: int


def profile_call(function: Function, arrays: Sequence[NDArray[Any]]) -> list[Span]:
    """Calls `function` on arrays from its `prepare`."""
    spans: list[Span] = []
    origin = time.perf_counter_ns()

    def note(dispatches: Sequence[tuple[int, int, int]], elapsed_ns: int) -> None:
        offset = time.perf_counter_ns() - elapsed_ns - origin
        spans.extend(Span(site, offset + start, duration) for site, start, duration in dispatches)

    function.observe(arrays, note)
    return spans
