"""Tables that say what to do for each kind of op, and that decorators fill."""

from collections.abc import Callable
from typing import Any, TypeVar

Key = TypeVar("Key")
Entry = TypeVar("Entry", bound=Callable[..., Any])


class Table(dict[Key, Callable[..., Any]]):
    def of(self, *keys: Key) -> Callable[[Entry], Entry]:
        """A decorator that makes a function the one rule for each of `keys`."""

        def enter(function: Entry) -> Entry:
            for key in keys:
                if self.setdefault(key, function) is not function:
                    raise TypeError(f"{key} has two rules")
            return function

        return enter
