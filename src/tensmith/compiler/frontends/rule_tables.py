"""What the frontends' tables of rules have in common."""

import inspect
from collections.abc import Callable, Hashable, Iterable
from functools import cache
from typing import Any, TypeAlias, TypeVar

Rule: TypeAlias = Callable[..., Any]
R = TypeVar("R", bound=Rule)
K = TypeVar("K", bound=Hashable)


def entered_in(table: dict[K, Rule], keys: Iterable[K]) -> Callable[[R], R]:
    """A decorator that makes a function the one rule for each of `keys`."""

    def enter(function: R) -> R:
        for key in keys:
            if table.setdefault(key, function) is not function:
                raise TypeError(f"{key} has two rules")
        return function

    return enter


@cache
def keywords_of(rule: Rule) -> tuple[str, ...]:
    """The keyword-only parameters, by which a rule asks for more than its operands."""
    parameters = inspect.signature(rule).parameters.values()
    return tuple(p.name for p in parameters if p.kind == p.KEYWORD_ONLY)
