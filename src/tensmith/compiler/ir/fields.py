"""The descriptors with which an op declares its operands and attributes."""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property
from types import UnionType
from typing import TYPE_CHECKING, Any, Generic, TypeVar, get_args, get_origin, is_typeddict

from tensmith.compiler.ir import types
from tensmith.compiler.ir.attributes import (
    UNIT,
    Attribute,
    DenseArray,
    DenseElements,
    DialectAttr,
    ElidedElements,
)
from tensmith.compiler.ir.core import Operation, Use, Value
from tensmith.compiler.ir.kinds import ANY, Kind

if TYPE_CHECKING:
    from tensmith.compiler.ir.text.parser import Parser
    from tensmith.compiler.ir.text.printer import Printer

T = TypeVar("T")


def group_uses(op: Operation, group: int) -> list[Use]:
    """The operands of `op` in its `group`-th declared group."""
    sizes = op.group_sizes()
    start = sum(sizes[:group])
    return op.uses[start : start + sizes[group]]


def declared_uses(op: Operation, name: str) -> list[Use]:
    """The operands of `op` in the group that it declares as `name`."""
    return group_uses(op, op.operand_fields[name].group)


class OperandGroup:
    least: int = 0
    most: int | None = None

    def __init__(self, kind: Kind = ANY) -> None:
        self.kind = kind

    def __set_name__(self, owner: type[Operation], name: str) -> None:
        self.group = len(owner.variadic_groups)
        self.leads = not any(owner.variadic_groups)  # so it starts at operand number `group`
        owner.variadic_groups = (*owner.variadic_groups, self.least != self.most)
        owner.has_segment_sizes = owner.variadic_groups.count(True) > 1
        owner.operand_fields = {**owner.operand_fields, name: self}


class Operand(OperandGroup):
    least = most = 1

    def __get__(self, op: Operation, owner: object = None) -> Value:
        return (op.uses[self.group] if self.leads else group_uses(op, self.group)[0]).value

    def __set__(self, op: Operation, value: Value) -> None:
        group_uses(op, self.group)[0].set(value)


class OptionalOperand(OperandGroup):
    most = 1

    def __get__(self, op: Operation, owner: object = None) -> Value | None:
        return next((use.value for use in group_uses(op, self.group)), None)


class Operands(OperandGroup):
    def __get__(self, op: Operation, owner: object = None) -> list[Value]:
        return [use.value for use in group_uses(op, self.group)]


class Property(Generic[T]):
    """An attribute that is part of the op's definition. Without a default it is required.

    The verifier holds the attribute to `T`. A subclass may store and spell it in its own way.
    A key with a prefix, as in `tensmith.stored`, is printed where MLIR lets any op have extras.
    """

    REQUIRED: Any = object()

    def __init__(self, key: str | None = None, default: T = REQUIRED) -> None:
        self.key = key or ""
        self.default = default

    def __set_name__(self, owner: type[Operation], name: str) -> None:
        self.key = self.key or name
        owner.properties += () if "." in self.key else (self.key,)
        owner.property_fields = {**owner.property_fields, name: self}

    def __get__(self, op: Operation, owner: object = None) -> T:
        if self.key in op.attributes or self.default is self.REQUIRED:
            return self.decode(op.attributes[self.key])
        return self.default

    def __set__(self, op: Operation, value: T) -> None:
        op.attributes[self.key] = self.encode(value)
        if op.attributes[self.key] is None:
            del op.attributes[self.key]

    def decode(self, attribute: Any) -> T:
        decoded: T = attribute
        return decoded

    def encode(self, value: T) -> Any:
        return value

    @cached_property
    def annotation(self) -> Any:
        """`T`, from `Property[T]()` or from a subclass's `Property[T]`."""
        stated = getattr(self, "__orig_class__", None) or self.__orig_bases__[0]  # type: ignore[attr-defined]
        [annotation] = get_args(stated)
        return Any if isinstance(annotation, TypeVar) else annotation

    def admits(self, attribute: Attribute) -> bool:
        return _conforms(attribute, self.annotation)

    def adopt(self, attribute: Attribute) -> Attribute:
        """The form to keep of an attribute that was read from text; None to drop it."""
        return attribute

    def parse(self, parser: Parser) -> Attribute:
        return parser.integer() if self.annotation in (int, int | None) else parser.attribute()

    def print(self, printer: Printer, attribute: Attribute) -> str:
        bare = self.annotation in (int, int | None)
        return str(attribute) if bare else printer.attribute(attribute)


class Flag(Property[bool]):
    """A unit attribute, read as whether the op has it."""

    def __init__(self, key: str | None = None) -> None:
        super().__init__(key, False)

    def decode(self, attribute: Attribute) -> bool:
        return True

    def encode(self, value: bool) -> Attribute:
        return UNIT if value else None

    def admits(self, attribute: Attribute) -> bool:
        return bool(attribute == UNIT)


class Integers(Property[tuple[int, ...]]):
    """A property that is stored as `array<i64: ...>` and read as a tuple."""

    def decode(self, attribute: DenseArray) -> tuple[int, ...]:
        return attribute.values

    def encode(self, value: tuple[int, ...]) -> DenseArray:
        return DenseArray(tuple(value))

    def admits(self, attribute: Attribute) -> bool:
        return isinstance(attribute, DenseArray) and attribute.element == types.i64

    def parse(self, parser: Parser) -> DenseArray:
        return DenseArray(tuple(parser.enclosed("[", parser.integer, "]")))

    def print(self, printer: Printer, attribute: DenseArray) -> str:
        return f"[{', '.join(map(str, attribute.values))}]"


class Choice(Property[DialectAttr]):
    """`#family<case>`, which a custom form spells `<case>`. With no `cases`, any will do."""

    def __init__(
        self,
        family: str,
        cases: Collection[str] = (),
        default: str | None = None,
        key: str | None = None,
    ) -> None:
        super().__init__(key, DialectAttr(family, default) if default else self.REQUIRED)
        self.family = family
        self.cases = cases

    def admits(self, attribute: Attribute) -> bool:
        if not isinstance(attribute, DialectAttr) or attribute.name != self.family:
            return False
        return attribute.body in self.cases if self.cases else bool(attribute.body)

    def adopt(self, attribute: Attribute) -> Attribute:
        return None if attribute == self.default else attribute

    def parse(self, parser: Parser) -> Attribute:
        return DialectAttr(self.family, parser.angled()) if parser.at("<") else parser.attribute()

    def print(self, printer: Printer, attribute: DialectAttr) -> str:
        return f"<{attribute.body}>"


def _conforms(value: object, annotation: Any) -> bool:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation is Any:
        return True
    if annotation is int:
        return isinstance(value, int) and not isinstance(value, bool)
    if annotation is DenseElements:
        return isinstance(value, DenseElements | ElidedElements)
    if origin is tuple and arguments[-1] is ...:
        return isinstance(value, tuple) and all(_conforms(item, arguments[0]) for item in value)
    if is_typeddict(annotation) and isinstance(value, dict):
        fields = annotation.__annotations__
        has_keys = annotation.__required_keys__ <= value.keys() <= fields.keys()
        return has_keys and all(_conforms(item, fields[key]) for key, item in value.items())
    if origin is UnionType:
        return any(_conforms(value, option) for option in arguments)
    return not is_typeddict(annotation) and isinstance(value, origin or annotation)
