"""Immutable objects of which only one exists for each value.

They compare and hash by identity. That costs nothing however deeply they nest, so they make cheap
keys, and what is derived from one can be kept with it.
"""

from collections.abc import Hashable
from functools import lru_cache
from threading import Lock
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")

_living: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()
_lock = Lock()


def intern(value: Hashable, candidate: T) -> T:
    """The one object for `value`, which is `candidate` if there was none."""
    with _lock:
        only: T = _living.setdefault(value, candidate)
    return only


class _Interning(type):
    if not TYPE_CHECKING:

        @lru_cache(maxsize=1 << 14)  # noqa: B019 (classes live for ever anyway)
        def __call__(cls, *arguments, **keywords):
            candidate = super().__call__(*arguments, **keywords)
            return intern(candidate.__reduce__(), candidate)


class Interned(metaclass=_Interning):
    """The base of a frozen dataclass that has `eq=False`."""

    __slots__ = ("__weakref__",)
    __match_args__: ClassVar[tuple[str, ...]]

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return type(self), tuple(getattr(self, name) for name in self.__match_args__)
