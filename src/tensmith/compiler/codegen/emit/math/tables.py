"""Tables that say what each op is rewritten to."""

from collections.abc import Callable
from typing import Any, TypeAlias

from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Builder, Operation

Rewrite: TypeAlias = Callable[[Any, Builder], Scalar | None]
"""Gets an op and a builder in front of it. Gives the new result, or None to keep the op."""
Rewrites: TypeAlias = dict[type[Operation], Rewrite]


def formulas(table: dict[type[Operation], Callable[..., Scalar]]) -> Rewrites:
    """Makes rewrites of functions that need nothing but the operands."""

    def rewrite(op: Operation, builder: Builder) -> Scalar:
        return table[type(op)](*(Scalar(builder, value) for value in op.operands))

    return dict.fromkeys(table, rewrite)
