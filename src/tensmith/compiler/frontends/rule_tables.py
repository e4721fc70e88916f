"""What the frontends' tables of rules have in common."""

import inspect
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeAlias, TypeVar

from tensmith.compiler.frontends.refusals import Unsupported
from tensmith.errors import CompileError

T = TypeVar("T")
Rule: TypeAlias = Callable[..., Any]


signature_of = cache(inspect.signature)


@cache
def keywords_of(rule: Rule) -> tuple[str, ...]:
    """The keyword-only parameters, by which a rule asks for more than its operands."""
    parameters = signature_of(rule).parameters.values()
    return tuple(p.name for p in parameters if p.kind == p.KEYWORD_ONLY)


def apply_rule(rule: Rule, inputs: list[Any], keywords: dict[str, Any]) -> Sequence[Any]:
    """Omitted inputs are None. Any misfit is the model's fault."""
    while inputs and inputs[-1] is None:
        inputs.pop()
    try:
        signature_of(rule).bind(*inputs, **keywords)
    except TypeError as error:
        raise Unsupported(f"its inputs or attributes are not supported: {error}") from None
    try:
        results = rule(*inputs, **keywords)
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        # Rules read like formulas, so a node of the wrong rank or kind trips over Python itself.
        raise CompileError(f"it cannot be applied to {inputs}: {error}") from error
    return results if isinstance(results, tuple | list) else [results]


def option(name: str, value: object, choices: dict[Any, T]) -> T:
    """What an attribute's value selects."""
    if value not in choices:
        raise Unsupported(
            f"{name} is {value!r}, but must be one of {', '.join(map(repr, choices))}"
        )
    return choices[value]
