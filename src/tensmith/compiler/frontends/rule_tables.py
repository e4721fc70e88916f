"""What the frontends' tables of rules have in common."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

Rule: TypeAlias = Callable[..., Any]


@cache
def keywords_of(rule: Rule) -> tuple[str, ...]:
    """The keyword-only parameters, by which a rule asks for more than its operands."""
    parameters = inspect.signature(rule).parameters.values()
    return tuple(p.name for p in parameters if p.kind == p.KEYWORD_ONLY)
