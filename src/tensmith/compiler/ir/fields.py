"""The descriptors with which an op declares its operands and attributes."""

from __future__ import annotations

from typing import Any, Generic, TypeVar, cast

from tensmith.compiler.ir.attributes import DenseArray
from tensmith.compiler.ir.core import Operation, Use, Value

T = TypeVar("T")


def group_uses(op: Operation, group: int) -> list[Use]:
    """The operands of `op` in its `group`-th declared group."""
    sizes = op.group_sizes()
    start = sum(sizes[:group])
    return op.uses[start : start + sizes[group]]


class _Group:
    variadic = True

    def __set_name__(self, owner: type[Operation], name: str) -> None:
        self.group = len(owner.variadic_groups)
        owner.variadic_groups = (*owner.variadic_groups, self.variadic)


class Operand(_Group):
    variadic = False

    def __get__(self, op: Operation, owner: object = None) -> Value:
        return group_uses(op, self.group)[0].value

    def __set__(self, op: Operation, value: Value) -> None:
        group_uses(op, self.group)[0].set(value)


class OptionalOperand(_Group):
    def __get__(self, op: Operation, owner: object = None) -> Value | None:
        return next((use.value for use in group_uses(op, self.group)), None)


class Operands(_Group):
    def __get__(self, op: Operation, owner: object = None) -> list[Value]:
        return [use.value for use in group_uses(op, self.group)]


class Property(Generic[T]):
    """An attribute that is part of the op's definition. Without a default it is required."""

    REQUIRED: Any = object()

    def __init__(self, key: str | None = None, default: T = REQUIRED) -> None:
        self.key = key or ""
        self.default = default

    def __set_name__(self, owner: type[Operation], name: str) -> None:
        self.key = self.key or name
        owner.properties = (*owner.properties, self.key)

    def __get__(self, op: Operation, owner: object = None) -> T:
        if self.key not in op.attributes and self.default is not self.REQUIRED:
            return self.default
        return self.decode(op.attributes[self.key])

    def __set__(self, op: Operation, value: T) -> None:
        op.attributes[self.key] = self.encode(value)

    def decode(self, attribute: Any) -> T:
        return cast(T, attribute)

    def encode(self, value: T) -> Any:
        return value


class Integers(Property[tuple[int, ...]]):
    """A property that is stored as `array<i64: ...>` and read as a tuple."""

    def decode(self, attribute: DenseArray) -> tuple[int, ...]:
        return attribute.values

    def encode(self, value: tuple[int, ...]) -> DenseArray:
        return DenseArray(tuple(value))
