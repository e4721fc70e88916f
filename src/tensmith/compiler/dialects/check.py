"""The assertions of a test file, spelled as in IREE or, without parentheses, as in StableHLO."""

from typing import ClassVar

import numpy as np

from tensmith.compiler import ir
from tensmith.compiler.ir.kinds import ARRAY, INTEGER, Kind, require_shape
from tensmith.compiler.ir.text import Parser, Parts, Printer
from tensmith.compiler.ir.text.elements import spell_number


class ExpectOp(ir.Operation):
    takes: ClassVar[Kind] = ARRAY
    actual = ir.Operand()
    result_kinds = ()
    syntax = "($actual) attr-dict : type($actual)"

    def verify(self) -> None:
        self.takes.require("its operand", self.actual.type)
        expected: ir.Attribute = (
            self.attributes["value"] if "value" in self.properties else self.operands[-1]
        )
        if self.takes is ARRAY:
            ARRAY.require("the expected value", expected.type)
            ir.require_equal("the element type", expected.type.element, self.actual.shaped.element)
            require_shape("the expected value", expected.type.shape, self.actual.shaped.shape)


class ExpectTrueOp(ExpectOp, name="check.expect_true"):
    takes = INTEGER


class ExpectFalseOp(ExpectOp, name="check.expect_false"):
    takes = INTEGER


class ExpectAllTrueOp(ExpectOp, name="check.expect_all_true"): ...


class ExpectEqOp(ExpectOp, name="check.expect_eq"):
    expected = ir.Operand()
    syntax = "($actual, $expected) attr-dict : type($actual)"
    input_syntax = "$actual, $expected attr-dict : type($actual) attr-dict"


class ExpectEqConstOp(ExpectOp, name="check.expect_eq_const"):
    value = ir.Property[ir.DenseElements]()
    syntax = "($actual, $value) attr-dict : type($actual)"
    input_syntax = "$actual, $value attr-dict"


class _Tolerance(ir.Property[ir.FloatAttr]):
    def adopt(self, attribute: ir.Attribute) -> ir.Attribute:
        return None if attribute == self.default else attribute

    def parse(self, parser: Parser) -> ir.Attribute:
        return parser.attribute(ir.types.f32)

    def print(self, printer: Printer, attribute: ir.FloatAttr) -> str:
        return spell_number(attribute.value, attribute.type)


class ExpectCloseOp(ExpectOp):
    """Holds where `|actual - expected| <= atol + rtol * |expected|`."""

    atol = _Tolerance(default=ir.FloatAttr(float(np.float32(1e-4)), ir.types.f32))
    rtol = _Tolerance(default=ir.FloatAttr(0.0, ir.types.f32))
    tolerance = ir.Property[ir.FloatAttr | None](default=None)
    """StableHLO's name for `atol`."""

    @property
    def absolute(self) -> float:
        """The number as it was written, which an f32 only comes near."""
        return self.tolerance.value if self.tolerance else float(str(np.float32(self.atol.value)))


class ExpectAlmostEqOp(ExpectCloseOp, name="check.expect_almost_eq"):
    expected = ir.Operand()
    syntax = "($actual, $expected{, atol $atol}{, rtol $rtol}) attr-dict : type($actual)"
    input_syntax = "$actual, $expected{, tolerance = custom(tolerance)} : type($actual) attr-dict"

    @classmethod
    def parse_tolerance(cls, parser: Parser, parts: Parts) -> None:
        parts.attributes["tolerance"] = parser.attribute(ir.types.f64)


class ExpectAlmostEqConstOp(ExpectCloseOp, name="check.expect_almost_eq_const"):
    value = ir.Property[ir.DenseElements]()
    syntax = "($actual, $value{, atol $atol}{, rtol $rtol}) attr-dict : type($actual)"
    input_syntax = "$actual, $value{, tolerance = $tolerance} attr-dict"


class ExpectWithinUlpsOp(ExpectOp, name="check.expect_close"):
    """Bounds the distance in steps from one float to the next. Only NaN is near NaN."""

    expected = ir.Operand()
    max_ulp_difference = ir.Property[int](default=3)
    min_ulp_difference = ir.Property[int](default=0)
    syntax = None  # type: ignore[assignment]
    input_syntax = (
        "$actual, $expected{, max_ulp_difference = $max_ulp_difference}"
        "{, min_ulp_difference = $min_ulp_difference} attr-dict : type($actual), type($expected)"
    )
