"""The few ops of IREE's flow dialect that its tests use to make and retype tensors."""

from collections.abc import Sequence

from tensmith.compiler import ir
from tensmith.compiler.dialects.rules import require_dynamic, require_element
from tensmith.compiler.ir.kinds import INDEX, TENSOR, require_shape
from tensmith.compiler.ir.text import Parser, Parts, Printer


class DynamicConstantOp(ir.Operation, name="flow.tensor.dynamic_constant"):
    """A constant whose result type hides some of its sizes."""

    value = ir.Property[ir.DenseElements]()
    result_kinds = (TENSOR,)
    syntax = "attr-dict $value -> type(results)"

    def verify(self) -> None:
        ir.require_equal("the element type", self.result.shaped.element, self.value.type.element)
        require_shape("its result", self.result.shaped.shape, self.value.type.shape)


class TieShapeOp(ir.Operation, name="flow.tensor.tie_shape"):
    """Passes a tensor on, and says what its dynamic sizes are."""

    pure = True
    source = ir.Operand(TENSOR)
    dynamic_sizes = ir.Operands(INDEX)
    syntax = "$source attr-dict : type($source)custom(sizes)"

    def infer_results(self) -> list[ir.Type]:
        return [self.source.type]

    def verify(self) -> None:
        require_dynamic("sizes", self.source.shaped.shape, self.dynamic_sizes)

    @classmethod
    def parse_sizes(cls, parser: Parser, parts: Parts) -> None:
        parts.groups["dynamic_sizes"] = _parse_sizes(parser)

    def print_sizes(self, printer: Printer) -> str:
        return _print_sizes(printer, self.dynamic_sizes)


class RetypeOp(ir.Operation):
    pure = True
    source = ir.Operand(TENSOR)
    source_sizes = ir.Operands(INDEX)
    result_sizes = ir.Operands(INDEX)
    result_kinds = (TENSOR,)
    syntax = "$source : custom(types) attr-dict-with-keyword"

    def verify(self) -> None:
        before, after = self.source.shaped, self.result.shaped
        require_dynamic("sizes of the source", before.shape, self.source_sizes)
        require_dynamic("sizes of the result", after.shape, self.result_sizes)
        if before.is_static and after.is_static:
            ir.require_equal("the result's size in bits", _bits(after), _bits(before))

    @classmethod
    def parse_types(cls, parser: Parser, parts: Parts) -> None:
        parser.types_of(parts.groups["source"])
        parts.groups["source_sizes"] = _parse_sizes(parser)
        parser.expect("->")
        parts.results = [parser.type()]
        parts.groups["result_sizes"] = _parse_sizes(parser)

    def print_types(self, printer: Printer) -> str:
        source = f"{self.source.type}{_print_sizes(printer, self.source_sizes)}"
        return f"{source} -> {self.result.type}{_print_sizes(printer, self.result_sizes)}"


class BitcastOp(RetypeOp, name="flow.tensor.bitcast"):
    """The same bytes under another shape and element type."""


class ReshapeOp(RetypeOp, name="flow.tensor.reshape"):
    def verify(self) -> None:
        super().verify()
        require_element(self.result, self.source)


def _bits(type: ir.ShapedType) -> int:
    return type.size * ir.types.bit_width(type)


def _parse_sizes(parser: Parser) -> list[ir.Value]:
    return parser.enclosed("{", parser.value, "}") if parser.at("{") else []


def _print_sizes(printer: Printer, sizes: Sequence[ir.Value]) -> str:
    return f"{{{printer.values(sizes)}}}" if sizes else ""
