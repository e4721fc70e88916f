"""The table of rules, each of which says what one ATen op computes.

A rule takes the op's arguments as its schema lists them, with the defaults filled in. Sizes are
`Index` expressions. A keyword parameter named `dtype` gets the type that PyTorch gives the result,
and one named `node` the `fx.Node`. Results are converted to PyTorch's types afterwards, so a rule
may compute in f32 and leave the rounding to the importer.
"""

from collections.abc import Callable, Sequence
from typing import Any

from torch import fx
from torch._ops import HigherOrderOperator, OpOverload

from tensmith.compiler.frontends.rule_tables import Rule, keywords_of
from tensmith.compiler.frontends.torch.arrays import numpy_dtype
from tensmith.compiler.frontends.torch.complex import is_involved
from tensmith.compiler.ir.tables import Entry, Table

_COMPLEX = "complex:"

RULES = Table[object]()
"""By an op's name, such as "add" or just its overload "max.dim"; or by a Python function."""
rule = RULES.of


def complex_rule(*ops: str) -> Callable[[Entry], Entry]:
    """For where the op takes or gives a complex tensor. Its `dtype` is that of either part."""
    return rule(*(_COMPLEX + op for op in ops))


def rule_for(target: object, prefix: str = "") -> Rule | None:
    if isinstance(target, OpOverload):
        if target._schema.is_mutable:
            return None
        overload = prefix + str(target).removeprefix("aten.")
        return RULES.get(overload) or RULES.get(overload.rpartition(".")[0])
    if isinstance(target, HigherOrderOperator):
        return RULES.get(f"higher_order.{target.name()}")
    return RULES.get(target)


def rule_of(node: fx.Node) -> Rule | None:
    return rule_for(node.target, _COMPLEX if is_involved(node) else "")


def applied(rule: Rule, node: fx.Node, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Calls a rule, with the keywords that it asks for."""
    if "dtype" in keywords_of(rule):
        first = node.meta["val"]
        dtype = (first[0] if isinstance(first, Sequence) else first).dtype
        kwargs = kwargs | {"dtype": numpy_dtype(dtype.to_real())}
    return rule(*args, **kwargs | ({"node": node} if "node" in keywords_of(rule) else {}))
