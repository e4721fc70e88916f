"""Index arithmetic written as affine maps."""

from tensmith.compiler import ir
from tensmith.compiler.dialects.bases import IndexValued
from tensmith.compiler.ir.kinds import INDEX
from tensmith.compiler.ir.text import Parser, Parts, Printer


class MapOp(IndexValued):
    """Evaluates `map`, whose dimensions and then symbols are the operands."""

    arguments = ir.Operands(INDEX)
    map = ir.Property[ir.AffineMap]()
    syntax = "custom(call, $map) attr-dict"

    @property
    def variables(self) -> dict[str, ir.Value]:
        """The operands, by the names that the map has for them."""
        dims = (f"d{n}" for n in range(self.map.dims))
        symbols = (f"s{n}" for n in range(self.map.symbols))
        return dict(zip((*dims, *symbols), self.arguments, strict=True))

    def verify(self) -> None:
        ir.require_equal("the number of operands", len(self.uses), self.map.dims + self.map.symbols)
        ir.require(self.map.results, "needs a map with a result")

    @classmethod
    def parse_call(cls, parser: Parser, parts: Parts) -> None:
        map = parts.attributes["map"] = parser.attribute()
        start, dims = parser.position, parser.enclosed("(", parser.value, ")")
        symbols = parser.enclosed("[", parser.value, "]") if parser.at("[") else []
        if isinstance(map, ir.AffineMap) and len(dims) != map.dims:
            raise parser.error(f"the map has {map.dims} dimensions, but got {len(dims)}", start)
        parts.groups["arguments"] = dims + symbols

    def print_call(self, printer: Printer) -> str:
        dims, symbols = self.arguments[: self.map.dims], self.arguments[self.map.dims :]
        text = f"{printer.attribute(self.map)}({printer.values(dims)})"
        return f"{text}[{printer.values(symbols)}]" if symbols else text


class ApplyOp(MapOp, name="affine.apply"):
    def verify(self) -> None:
        super().verify()
        ir.require_equal("the number of results of its map", len(self.map.results), 1)


class MinOp(MapOp, name="affine.min"): ...


class MaxOp(MapOp, name="affine.max"): ...
