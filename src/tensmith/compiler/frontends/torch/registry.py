"""The table of rules, each of which says what one ATen op computes.

A rule takes the op's arguments as its schema lists them, with the defaults filled in. Sizes are
`Index` expressions. A keyword parameter named `dtype` gets the type that PyTorch gives the result,
and one named `node` the `fx.Node`. Results are converted to PyTorch's types afterwards, so a rule
may compute in f32 and leave the rounding to the importer.
"""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from torch._ops import HigherOrderOperator, OpOverload

Rule: TypeAlias = Callable[..., Any]
R = TypeVar("R", bound=Rule)

RULES: dict[object, Rule] = {}
"""By an op's name, such as "add" or just its overload "max.dim"; or by a Python function."""


def rule(*ops: object) -> Callable[[R], R]:
    def register(function: R) -> R:
        for op in ops:
            if RULES.setdefault(op, function) is not function:
                raise TypeError(f"{op} has two rules")
        return function

    return register


def rule_for(target: object) -> Rule | None:
    if isinstance(target, OpOverload):
        if target._schema.is_mutable:
            return None
        overload = str(target).removeprefix("aten.")
        return RULES.get(overload) or RULES.get(overload.rpartition(".")[0])
    if isinstance(target, HigherOrderOperator):
        return RULES.get(f"higher_order.{target.name()}")
    return RULES.get(target)
