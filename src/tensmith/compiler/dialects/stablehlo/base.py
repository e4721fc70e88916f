"""What the ops of StableHLO and CHLO share: their operands, types and attributes."""

import re
from typing import ClassVar, TypeAlias

from tensmith.compiler import ir
from tensmith.compiler.ir.text import Parser, Parts, Printer

Axes: TypeAlias = tuple[int, ...]

_NUMBER = r"-?[0-9]{1,18}"
_FIELD = rf"\s*(\w+)\s*=\s*({_NUMBER}|\[(?:\s*{_NUMBER}\s*,?)*+\s*\])\s*,?"


class HloOp(ir.Operation):
    pure = True
    arity: ClassVar[int | None] = None
    """The number of operands, where it is fixed."""
    inputs = ir.Operands()

    def verify(self) -> None:
        if self.arity is not None:
            ir.require_equal("the number of operands", len(self.uses), self.arity)

    @classmethod
    def parse_types(cls, parser: Parser, parts: Parts) -> None:
        """A signature, or one type for everything, which `select` leads with its condition's."""
        start, operands = parser.position, parts.operands()
        if parser.at("("):
            signature = parser.signature()
            inputs, results = signature.inputs, signature.results
        else:
            *first, last = parser.separated(parser.type)
            inputs, results = (*first, *[last] * (len(operands) - len(first))), (last,)
        parser.check_types(operands, inputs, start)
        parts.results = list(results)

    def print_types(self, printer: Printer) -> str:
        kinds = {value.type for value in (*self.operands, *self.results)}
        is_short = len(kinds) == len(self.results) == 1
        return str(self.result.type) if is_short else printer.signature(self)


class RegionOp(HloOp):
    region_count: ClassVar[int | None] = 1
    ends_with = ("stablehlo.return",)


class ScalarCodeOp(RegionOp):
    """Its regions work on single elements."""


def define(dialect: str, base: type[ir.Operation], names: str) -> None:
    """Registers ops that differ from `base` only in their names."""
    for name in names.split():
        type(name, (base,), {}, name=f"{dialect}.{name}")


class Sizes(ir.Integers):
    """`array<i64: ...>`, which older files spell as a tensor."""

    def __init__(self, required: bool = True) -> None:
        super().__init__(default=self.REQUIRED if required else ())

    def adopt(self, attribute: ir.Attribute) -> ir.Attribute:
        is_list = isinstance(attribute, ir.DenseElements) and attribute.type.rank <= 1
        if is_list and attribute.type.element == ir.types.i64 and attribute.type.size <= 64:
            return ir.DenseArray(tuple(attribute.array.ravel().tolist()))
        return attribute


class Int32(ir.Property[int]):
    def decode(self, attribute: ir.IntegerAttr) -> int:
        return attribute.value

    def admits(self, attribute: ir.Attribute) -> bool:
        return isinstance(attribute, ir.IntegerAttr)

    def parse(self, parser: Parser) -> ir.Attribute:
        return ir.IntegerAttr(parser.integer(), ir.types.i32)

    def print(self, printer: Printer, attribute: ir.IntegerAttr) -> str:
        return str(attribute.value)


class Case(ir.Property[str]):
    """`#dialect<family CASE>`, which a custom form spells `CASE`."""

    def __init__(
        self, family: str, cases: str, default: str | None = None, dialect: str = "stablehlo"
    ) -> None:
        super().__init__(default=default or self.REQUIRED)
        self.dialect, self.family, self.cases = dialect, family, cases.split()

    def decode(self, attribute: ir.DialectAttr) -> str:
        return (attribute.body or "").split()[-1]

    def admits(self, attribute: ir.Attribute) -> bool:
        words = (attribute.body or "").split() if isinstance(attribute, ir.DialectAttr) else []
        return len(words) == 2 and words[0] == self.family and words[1] in self.cases

    def parse(self, parser: Parser) -> ir.Attribute:
        return ir.DialectAttr(self.dialect, f"{self.family} {parser.identifier()}")

    def print(self, printer: Printer, attribute: ir.DialectAttr) -> str:
        return self.decode(attribute)


def direction(dialect: str = "stablehlo") -> Case:
    return Case("comparison_direction", "EQ NE GE GT LE LT", dialect=dialect)


def ordering(dialect: str = "stablehlo") -> Case:
    return Case("comparison_type", "NOTYPE FLOAT TOTALORDER SIGNED UNSIGNED", "NOTYPE", dialect)


class Record(ir.Property[dict[str, Axes]]):
    """`#stablehlo.gather<offset_dims = [1], index_vector_dim = 1>`

    Each field is read as a tuple, even a single number, and is empty if it is left out.
    """

    def __init__(self, family: str, fields: str) -> None:
        super().__init__()
        self.family, self.fields = family, fields.split()

    def decode(self, attribute: ir.DialectAttr) -> dict[str, Axes]:
        return dict.fromkeys(self.fields, ()) | _fields(attribute.body or "")

    def admits(self, attribute: ir.Attribute) -> bool:
        if not isinstance(attribute, ir.DialectAttr) or attribute.name != self.family:
            return False
        body = attribute.body or ""
        return bool(re.fullmatch(f"(?:{_FIELD})*+", body)) and {*_fields(body)} <= {*self.fields}


def _fields(text: str) -> dict[str, Axes]:
    found = re.findall(_FIELD, text)
    return {key: tuple(map(int, re.findall(_NUMBER, numbers))) for key, numbers in found}
