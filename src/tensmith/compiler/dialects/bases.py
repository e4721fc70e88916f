"""Base classes for the ops that several dialects have, each under a name of its own."""

from collections.abc import Sequence

from tensmith.compiler.dialects.rules import require_alike, require_dynamic
from tensmith.compiler.dialects.slicing import Mixed, merge
from tensmith.compiler.ir import Operand, Operands, Operation, Type, Value, types


class YieldLike(Operation):
    """Ends a region, and passes values on to the op around it."""

    terminator = True
    values = Operands()
    syntax = "attr-dict {$values : type($values)}"

    def __init__(self, values: Sequence[Value] = ()) -> None:
        super().__init__([values])


class CastLike(Operation):
    """Its source under another type, by default one of the same shape and elements."""

    pure = True
    source: Operand
    syntax = "$source attr-dict : type($source) to type(results)"

    def __init__(self, source: Value, type: Type) -> None:
        super().__init__([source], [type])

    def verify(self) -> None:
        require_alike("its result", self.result, self.source)


class IndexValued(Operation):
    pure = True

    def infer_results(self) -> list[Type]:
        return [types.index]


class Sized(Operation):
    """Takes an operand for each dynamic size of its result."""

    dynamic_sizes: Operands

    @property
    def sizes(self) -> list[Mixed]:
        return merge(self.result.shaped.shape, self.dynamic_sizes)

    def verify(self) -> None:
        require_dynamic("sizes", self.result.shaped.shape, self.dynamic_sizes)
