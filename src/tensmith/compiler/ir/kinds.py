"""The kinds of type that an op may ask of its operands and results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tensmith.compiler.ir import types
from tensmith.compiler.ir.diagnostics import InvalidOp
from tensmith.compiler.ir.types import DYNAMIC, Type


@dataclass(frozen=True)
class Kind:
    description: str
    admits: Callable[[Type], bool]

    def __or__(self, other: Kind) -> Kind:
        description = f"{self.description} or {other.description}"
        return Kind(description, lambda type: self.admits(type) or other.admits(type))

    def require(self, what: str, type: Type) -> None:
        if not self.admits(type):
            raise InvalidOp(f"expects {what} to be {self.description}, but found {type}")

    def elementwise(self) -> Kind:
        """This kind of scalar, or a tensor or vector of it."""

        def admits(type: Type) -> bool:
            return not isinstance(type, types.MemRefType) and self.admits(types.element_of(type))

        return Kind(f"{self.description} (or a tensor or vector of that)", admits)


ANY = Kind("any type", lambda type: True)
BOOL = Kind("i1", lambda type: type == types.i1)
INDEX = Kind("an index", lambda type: isinstance(type, types.IndexType))
INTEGER = Kind(
    "a signless integer", lambda type: isinstance(type, types.IntegerType) and not type.sign
)
FLOAT = Kind("a float", lambda type: isinstance(type, types.FloatType))
TENSOR = Kind("a tensor", lambda type: isinstance(type, types.TensorType))
MEMREF = Kind("a memref", lambda type: isinstance(type, types.MemRefType))
VECTOR = Kind("a vector", lambda type: isinstance(type, types.VectorType))
ARRAY = TENSOR | MEMREF


def shapes_agree(a: Sequence[int], b: Sequence[int]) -> bool:
    """Whether the shapes can be equal at run time."""
    if types.UNRANKED in (a, b):
        return True
    return len(a) == len(b) and all(x == y or DYNAMIC in (x, y) for x, y in zip(a, b, strict=True))


def require_shape(what: str, found: Sequence[int], expected: Sequence[int]) -> None:
    if not shapes_agree(found, expected):
        wanted, given = (", ".join(map(types.spell_size, shape)) for shape in (expected, found))
        raise InvalidOp(f"expects {what} to have shape [{wanted}], but found [{given}]")
