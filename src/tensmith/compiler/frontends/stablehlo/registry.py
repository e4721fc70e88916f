"""The tables of rules, by the name of an op or by `@target` of a custom call.

A rule takes the operands by position. Its keyword-only parameters name properties of the op, or
`result` for the first result's type, `regions` for its code, or `op` for the op itself.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.dialects.stablehlo.calls import CustomCallOp
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder.dtypes import DType, kind
from tensmith.compiler.frontends.rule_tables import Rule, keywords_of
from tensmith.compiler.ir import Operation
from tensmith.compiler.ir.tables import Table
from tensmith.errors import CompileError


@dataclass(frozen=True)
class Pointwise:
    """An op that may also stand in the body of a reduction, a scatter or a sort."""

    on_scalars: Callable[..., Scalar]
    on_tensors: Callable[..., tb.Tensor] | None = None
    """The same, where it can fold what is known or take a cheaper way."""
    kinds: str = "fiub"
    conditions: int = 0
    """How many operands come first that are bool, whatever type the rest have."""

    def check(self, operands: Sequence[DType]) -> None:
        conditions, [dtype, *others] = operands[: self.conditions], operands[self.conditions :]
        agree = all(d == dtype for d in others) and all(d.kind == "b" for d in conditions)
        if kind(dtype) not in self.kinds or not agree:
            raise CompileError(f"it is not defined on {' and '.join(map(str, operands))}")


RULES = Table[str]()
rule = RULES.of
COMPLEX_RULES = Table[str]()
"""For where the op takes or gives a complex tensor."""
complex_rule = COMPLEX_RULES.of
POINTWISE: dict[str, Pointwise] = {}
"""For an op that is in both tables, this one serves only in bodies."""


def key_of(op: Operation) -> str:
    return f"@{op.call_target_name}" if isinstance(op, CustomCallOp) else op.name


def pointwise_of(op: Operation) -> Pointwise | None:
    stem = op.name.removeprefix("chlo.broadcast_")
    names = (op.name, f"stablehlo.{stem}", f"chlo.{stem}")
    return next(filter(None, map(POINTWISE.get, names)), None)


def bound(function: Rule, op: Operation, **extras: Any) -> Callable[..., Any]:
    """The rule with its keyword-only parameters filled in."""
    extras |= {"op": op, "result": op.results[0].type if op.results else None}
    names = keywords_of(function) if inspect.isfunction(function) else ()
    return partial(function, **{n: extras[n] if n in extras else getattr(op, n) for n in names})
