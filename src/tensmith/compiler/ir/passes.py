"""Passes, and the loop that runs a list of them."""

from __future__ import annotations

import gc
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar

from tensmith.compiler import progress
from tensmith.compiler.ir.core import Operation
from tensmith.errors import Error, InternalError

Statistics = Counter[str]


@dataclass(frozen=True)
class Pass:
    """A pass is a frozen dataclass whose fields are its flags. It registers itself by name."""

    registry: ClassVar[dict[str, type[Pass]]] = {}
    name: ClassVar[str]
    needs: ClassVar[tuple[str, ...]] = ()
    """The names of passes: it cannot take an op that one of them `replaces`."""

    def __init_subclass__(cls, name: str, aliases: tuple[str, ...] = ()) -> None:
        cls.name = name
        for spelling in (name, *aliases):
            if spelling in Pass.registry:
                raise TypeError(f"the pass {spelling} is defined twice")
            Pass.registry[spelling] = cls

    def run(self, module: Operation) -> Statistics | None:
        raise NotImplementedError

    def replaces(self, op: Operation) -> bool:
        """Whether this pass leaves no such op outside kernels. Only `tensmith opt` asks."""
        return False


@dataclass(frozen=True)
class PassReport:
    step: Pass
    seconds: float
    statistics: Statistics


Observer = Callable[[Operation, PassReport], None]
"""Called after each pass: to verify, dump or time."""


def run_passes(
    module: Operation, passes: Iterable[Pass], observers: Iterable[Observer] = ()
) -> None:
    observers = list(observers)
    with collector_paused():
        for step in passes:
            progress.report(step.name)
            start = time.perf_counter()
            statistics = _run(step, module)
            report = PassReport(step, time.perf_counter() - start, statistics)
            for observe in observers:
                observe(module, report)


def _run(step: Pass, module: Operation) -> Statistics:
    try:
        return step.run(module) or Counter()
    except (Error, ImportError, MemoryError, OSError):
        raise
    except Exception as error:
        raise InternalError(f"{step.name} failed ({type(error).__name__}: {error})") from error


@contextmanager
def collector_paused() -> Iterator[None]:
    """Work on IR keeps most of what it allocates, so collections would only rescan it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
