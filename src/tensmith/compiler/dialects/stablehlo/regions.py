"""The ops that hold code: reductions, sorting and control flow."""

from tensmith.compiler.dialects.stablehlo.base import RegionOp, ScalarCodeOp, Sizes
from tensmith.compiler.dialects.stablehlo.elementwise import BinaryOp
from tensmith.compiler.ir import Block, DenseElements, Operands, Operation, Property, Region, Value
from tensmith.compiler.ir.text import Parser, Parts


class ReturnOp(Operation, name="stablehlo.return"):
    terminator = True
    values = Operands()
    syntax = "$values attr-dict {: type($values)}"


class MapOp(ScalarCodeOp, name="stablehlo.map"): ...


class SortOp(ScalarCodeOp, name="stablehlo.sort"):
    dimension = Property[int](default=-1)


class ReduceOp(ScalarCodeOp, name="stablehlo.reduce"):
    dimensions = Sizes()
    input_syntax = (
        "custom(pairs) across dimensions = $dimensions attr-dict : signature custom(reducer)"
    )

    @classmethod
    def parse_pairs(cls, parser: Parser, parts: Parts) -> None:
        """`(%x init: %zero), ...`, and then perhaps `applies` and the name of an op."""

        def pair() -> tuple[Value, Value]:
            parser.expect("(")
            reduced = parser.value()
            parser.expect("init")
            parser.expect(":")
            initial = parser.value()
            parser.expect(")")
            return reduced, initial

        pairs = parser.separated(pair)
        parts.groups["inputs"] = [entry[side] for side in (0, 1) for entry in pairs]
        if parser.accept("applies"):
            start, kind = parser.position, Operation.registry.get(parser.identifier())
            if kind is None or not issubclass(kind, BinaryOp):
                raise parser.error("expected an elementwise op of two operands", start)
            block = Block([pairs[0][1].type] * 2)
            combined = block.insert(kind.create(block.arguments, [pairs[0][1].type]))
            end = block.insert(ReturnOp.create(combined.results))
            combined.location = end.location = parser.location(start)
            parts.regions.append(Region(block))

    @classmethod
    def parse_reducer(cls, parser: Parser, parts: Parts) -> None:
        if parts.regions:
            return
        parser.expect("reducer")
        pairs = []
        while parser.at("("):
            pairs.append(parser.enclosed("(", parser.argument, ")"))
            if len(pairs[-1]) != 2:
                raise parser.error("expected two arguments for each operand")
        parts.regions.append(parser.region(cls, [pair[side] for side in (0, 1) for pair in pairs]))


class WindowOp(ScalarCodeOp):
    window_dimensions = Sizes(required=False)
    window_strides = Sizes(required=False)
    padding = Property[DenseElements | None](default=None)


class ReduceWindowOp(WindowOp, name="stablehlo.reduce_window"):
    base_dilations = Sizes(required=False)
    window_dilations = Sizes(required=False)


class SelectAndScatterOp(WindowOp, name="stablehlo.select_and_scatter"):
    region_count = 2


class IfOp(RegionOp, name="stablehlo.if"):
    region_count = 2


class CaseOp(RegionOp, name="stablehlo.case"):
    region_count = None


class WhileOp(RegionOp, name="stablehlo.while"):
    region_count = 2
    input_syntax = "custom(carried) attr-dict-with-keyword cond body do body"

    @classmethod
    def parse_carried(cls, parser: Parser, parts: Parts) -> None:
        names, parts.groups["inputs"] = parser.assignments()
        if names:
            parser.expect(":")
        parts.results = parser.types_of(parts.groups["inputs"])
        parts.arguments = list(zip(names, parts.results, strict=True))
