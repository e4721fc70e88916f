"""Constants, and the ops that work element by element."""

import re
from typing import ClassVar

from tensmith.compiler.dialects.stablehlo.base import HloOp, Int32, define, direction, ordering
from tensmith.compiler.ir import Attribute, IntegerAttr, Property, types
from tensmith.compiler.ir.kinds import TENSOR
from tensmith.compiler.ir.text import Parser, Parts, Printer

_FORMAT = re.compile(r"e([0-9]{1,4})m([0-9]{1,4})")


class ConstantOp(HloOp, name="stablehlo.constant"):
    arity = 0
    value = Property[Attribute]()
    result_kinds = (TENSOR,)
    syntax = "attr-dict custom(value, $value)"

    @classmethod
    def parse_value(cls, parser: Parser, parts: Parts) -> None:
        parts.attributes["value"] = value = parser.attribute()
        parts.results = [getattr(value, "type", None) or types.i64]

    def print_value(self, printer: Printer) -> str:
        return printer.attribute(self.value)


class ElementwiseOp(HloOp):
    result_kinds = (TENSOR,)
    syntax: ClassVar[str | None] = "$inputs attr-dict : custom(types)"


class UnaryOp(ElementwiseOp):
    arity = 1


class BinaryOp(ElementwiseOp):
    arity = 2


class ClampOp(ElementwiseOp, name="stablehlo.clamp"):
    arity = 3


class SelectOp(ElementwiseOp, name="stablehlo.select"):
    arity = 3
    syntax = None
    input_syntax = ElementwiseOp.syntax


define(
    "stablehlo",
    UnaryOp,
    """abs cbrt ceil convert cosine count_leading_zeros exponential exponential_minus_one floor log
    log_plus_one logistic negate not popcnt round_nearest_afz round_nearest_even rsqrt sign sine
    sqrt tan tanh""",
)
define(
    "stablehlo",
    BinaryOp,
    """add and atan2 divide maximum minimum multiply or power remainder shift_left
    shift_right_arithmetic shift_right_logical subtract xor""",
)


class RetypingOp(UnaryOp):
    """Has no short form for its types, though one is read."""

    syntax = None
    input_syntax = UnaryOp.syntax


define(
    "stablehlo",
    RetypingOp,
    "bitcast_convert imag is_finite real uniform_dequantize uniform_quantize",
)


class ComplexOp(BinaryOp, name="stablehlo.complex"):
    syntax = None
    input_syntax = "$inputs attr-dict : custom(parts)"

    @classmethod
    def parse_parts(cls, parser: Parser, parts: Parts) -> None:
        if parser.at("("):
            cls.parse_types(parser, parts)
        else:
            parts.results = [parser.type()]


class CompareOp(BinaryOp, name="stablehlo.compare"):
    comparison_direction = direction()
    compare_type = ordering()
    syntax = "$comparison_direction, $inputs{, $compare_type} attr-dict : signature"


class ReducePrecisionOp(UnaryOp, name="stablehlo.reduce_precision"):
    exponent_bits = Int32()
    mantissa_bits = Int32()
    syntax = (
        "$inputs, format = custom(format, $exponent_bits, $mantissa_bits) attr-dict : custom(types)"
    )

    @classmethod
    def parse_format(cls, parser: Parser, parts: Parts) -> None:
        widths = parser.take(_FORMAT, "a format such as e5m10").groups()
        for key, width in zip(("exponent_bits", "mantissa_bits"), widths, strict=True):
            parts.attributes[key] = IntegerAttr(int(width), types.i32)

    def print_format(self, printer: Printer) -> str:
        return f"e{self.exponent_bits}m{self.mantissa_bits}"
