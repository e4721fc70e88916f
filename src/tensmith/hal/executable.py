"""Executables, and the caches that prepare them for a device."""

import enum
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import xxhash

from tensmith.formats.flatbuffer import has_identifier
from tensmith.hal.counters import Tally
from tensmith.hal.errors import NotFoundError, UsageError
from tensmith.hal.fork import call_after_fork
from tensmith.hal.layout import ExecutableLayout


class Caching(enum.Flag):
    """What `ExecutableCache.prepare` is allowed to do."""

    NONE = 0
    ALIAS_PROVIDED_DATA = 1
    """The caller will not change the data while the executable lives."""
    ALLOW_PERSISTENT_CACHING = 2
    """Results may be kept in the user's cache directory for other processes."""
    ALLOW_OPTIMIZATION = 4
    """Time may be spent on making the code faster."""
    DEFAULT = 4


class Executable:
    """Kernels that are ready to dispatch on the device that prepared them. Immutable."""

    def __init__(
        self,
        entry_points: Sequence[str],
        layouts: ExecutableLayout | Sequence[ExecutableLayout],
    ) -> None:
        if isinstance(layouts, ExecutableLayout):
            layouts = [layouts] * len(entry_points)
        if len(layouts) != len(entry_points):
            raise UsageError(f"got {len(layouts)} layouts for {len(entry_points)} entry points")
        self.entry_points = tuple(entry_points)
        self.layouts = tuple(layouts)

    def ordinal(self, name: str) -> int:
        """The number by which an entry point is dispatched."""
        if name not in self.entry_points:
            raise NotFoundError(f"the executable has no entry point {name!r}")
        return self.entry_points.index(name)


class ExecutableCache(ABC):
    """Turns bytes into executables, and does so once for equal bytes. Thread-safe.

    Executables stay usable after their cache is gone.
    """

    @abstractmethod
    def infer_format(self, data: bytes | memoryview) -> tuple[str, int]:
        """Validates `data`, and returns its format's name and its size in bytes."""

    @abstractmethod
    def can_prepare_format(self, name: str) -> bool:
        """Whether this device takes executables of that format."""

    @abstractmethod
    def prepare(
        self,
        format: str,
        data: bytes | memoryview,
        layouts: ExecutableLayout | Sequence[ExecutableLayout],
        caching: Caching = Caching.DEFAULT,
    ) -> Executable:
        """Loads an executable, given one layout for each entry point, or one for all.

        Raises `NotFoundError` for an unknown format or a missing symbol, `InvalidExecutableError`
        for damaged data, and `IncompatibleError`, before any code runs, if the device lacks
        something. To choose among variants, try the next one after an `IncompatibleError`.
        """


def check_identifier(data: bytes | memoryview, identifier: str) -> None:
    """For `infer_format`, if the format is a FlatBuffer."""
    if not has_identifier(data, identifier):
        raise NotFoundError(f"unknown executable format: its identifier is {bytes(data[4:8])!r}")


class Prepared:
    """What one cache has prepared. Thread-safe: it loads one executable at a time."""

    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._executables: dict[tuple[object, ...], Executable] = {}
        self._lock = threading.Lock()
        call_after_fork(self)

    def get(
        self,
        format: str,
        data: bytes | memoryview,
        layouts: ExecutableLayout | Sequence[ExecutableLayout],
        load: Callable[[], Executable],
    ) -> Executable:
        key = format, xxhash.xxh3_128_intdigest(data), tuple(layouts)
        with self._lock:
            if key in self._executables:
                self._tally.add(executable_cache_hits=1)
            else:
                self._executables[key] = load()
                self._tally.add(executables_prepared=1)
            return self._executables[key]

    def after_fork(self) -> None:
        self._lock = threading.Lock()
