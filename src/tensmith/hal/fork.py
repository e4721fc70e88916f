"""A forked child has only the thread that forked, and locks that the others may still hold."""

import os
import weakref
from typing import Protocol


class ForkAware(Protocol):
    def after_fork(self) -> None:
        """Runs in the child, before it has other threads, in no order with other objects."""


_objects: weakref.WeakSet[ForkAware] = weakref.WeakSet()


def call_after_fork(target: ForkAware) -> None:
    """Has `target.after_fork` called in each child that is forked while `target` lives."""
    _objects.add(target)


def _notify() -> None:
    for target in list(_objects):
        target.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_notify)
