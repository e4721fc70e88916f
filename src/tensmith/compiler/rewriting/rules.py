"""Tables of rewrite rules that may ask about shapes."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.ir import Operation
from tensmith.compiler.ir.rewrite import Replacement, Rule

Rewrite = Callable[..., Replacement]
"""Takes an op, a builder in front of it, and `shapes`."""

RewriteT = TypeVar("RewriteT", bound=Rewrite)


class Rules(list[tuple[type[Operation], Rewrite]]):
    def on(self, *roots: type[Operation]) -> Callable[[RewriteT], RewriteT]:
        def register(rewrite: RewriteT) -> RewriteT:
            self.extend((root, rewrite) for root in roots)
            return rewrite

        return register


def bind(shapes: Shapes, *tables: Rules) -> list[Rule]:
    return [
        Rule(root, partial(rewrite, shapes=shapes)) for table in tables for root, rewrite in table
    ]
