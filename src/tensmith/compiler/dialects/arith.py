"""Constants, arithmetic, comparisons and casts, on scalars and elementwise on vectors."""

from functools import lru_cache
from typing import ClassVar

from tensmith.compiler import ir
from tensmith.compiler.ir.kinds import ANY, BOOL, FLOAT, INDEX, INTEGER, Kind
from tensmith.compiler.ir.text import Parser, Parts, Printer

INTEGERS = (INTEGER | INDEX).elementwise()
FLOATS = FLOAT.elementwise()
_FIXED_INTEGERS = INTEGER.elementwise()


class TypedValue(ir.Property[ir.Attribute]):
    """A number or constant. It has a `type` even where text spells it as a plain i64 or i1."""

    def admits(self, attribute: ir.Attribute) -> bool:
        kinds = (
            ir.IntegerAttr | ir.FloatAttr | ir.DenseElements | ir.ElidedElements | ir.DialectAttr
        )
        return isinstance(attribute, kinds) and attribute.type is not None

    def adopt(self, attribute: ir.Attribute) -> ir.Attribute:
        if not isinstance(attribute, int):
            return attribute
        return ir.IntegerAttr(
            int(attribute), ir.types.i1 if isinstance(attribute, bool) else ir.types.i64
        )


class ConstantOp(ir.Operation, name="arith.constant"):
    pure = True
    value = TypedValue()
    syntax = "attr-dict $value"

    def __init__(self, value: ir.IntegerAttr | ir.FloatAttr | ir.DenseElements) -> None:
        super().__init__((), [value.type], {"value": value})

    def infer_results(self) -> list[ir.Type]:
        return [self.value.type]

    def erase(self) -> None:
        super().erase()
        self.attributes.clear()  # Weights are freed now, and not by the next collection.

    def name_hint(self) -> str:
        match self.attributes.get("value"):
            case ir.IntegerAttr(number, ir.types.i1):
                return "true" if number else "false"
            case ir.IntegerAttr(number, type):
                return f"c{number}" if type == ir.types.index else f"c{number}_{type}"
        return "cst"

    def verify(self) -> None:
        ir.require(
            not isinstance(self.value, ir.DialectAttr), "expects a number or a dense constant"
        )


def constant(builder: ir.Builder, number: float, type: ir.Type = ir.types.index) -> ir.Value:
    """A scalar constant, or a splat of a shaped type."""
    if isinstance(type, ir.ShapedType):
        return builder.emit(ConstantOp(_splat(repr(number), number, type)))
    if isinstance(type, ir.FloatType):
        rounded = float(ir.types.dtype_of(type).type(number))
        return builder.emit(ConstantOp(ir.FloatAttr(rounded, type)))
    return builder.emit(ConstantOp(ir.IntegerAttr(int(number), type)))


@lru_cache(maxsize=1 << 10)
def _splat(spelling: str, number: float, type: ir.ShapedType) -> ir.DenseElements:
    """The spelling tells the two zeros apart."""
    return ir.DenseElements.splat(number, type)


def constant_number(value: ir.Value) -> float | None:
    """The number that a constant scalar is. An integer comes as an `int`."""
    if not isinstance(value.op, ConstantOp) or isinstance(value.type, ir.ShapedType):
        return None
    number: float = value.op.value.value
    return number


def constant_int(value: ir.Value) -> int | None:
    number = constant_number(value)
    return int(number) if isinstance(number, int) else None


def constant_elements(value: ir.Value) -> ir.DenseElements | None:
    is_dense = isinstance(value.op, ConstantOp) and isinstance(value.op.value, ir.DenseElements)
    return value.op.attributes["value"] if value.op and is_dense else None


class ElementwiseOp(ir.Operation):
    """Computes one element from the operands' elements at the same place."""

    pure = True
    takes: ClassVar[Kind] = FLOATS
    fastmath = ir.Choice("arith.fastmath", default="none")
    rough = ir.Flag("tensmith.rough")
    """Whether four digits of the result will do, and zero for a subnormal one."""

    def infer_results(self) -> list[ir.Type]:
        return [self.uses[0].value.type]

    def verify(self) -> None:
        first, *others = self.operands
        self.takes.require("its operands", first.type)
        for other in others:
            ir.require_equal("the type of each operand", other.type, first.type)


class UnaryOp(ElementwiseOp):
    operand = ir.Operand()
    syntax = "$operand {fastmath$fastmath} attr-dict : type($operand)"

    def __init__(self, operand: ir.Value) -> None:
        super().__init__([operand], [operand.type])


class BinaryOp(ElementwiseOp):
    lhs = ir.Operand()
    rhs = ir.Operand()
    syntax = "$lhs, $rhs {fastmath$fastmath} attr-dict : type($lhs)"

    def __init__(self, lhs: ir.Value, rhs: ir.Value) -> None:
        super().__init__([lhs, rhs], [lhs.type])


class IntegerBinaryOp(BinaryOp):
    takes = INTEGERS
    overflow = ir.Choice("arith.overflow", default="none", key="overflowFlags")
    syntax = "$lhs, $rhs {overflow$overflow} attr-dict : type($lhs)"


class FloatBinaryOp(BinaryOp): ...


class DivisionOp(IntegerBinaryOp):
    """A zero divisor, and the lowest integer over -1, fail the run."""


class CastOp(ElementwiseOp):
    operand = ir.Operand()
    gives: ClassVar[Kind] = FLOATS
    widening: ClassVar[int | None] = None
    """Whether the result's elements are wider (1), as wide (0) or narrower (-1)."""
    overflow = ir.Choice("arith.overflow", default="none", key="overflowFlags")
    result_kinds = (ANY,)
    syntax = (
        "$operand {overflow$overflow} {fastmath$fastmath}"
        " attr-dict : type($operand) to type(results)"
    )

    def __init__(self, operand: ir.Value, type: ir.Type) -> None:
        super().__init__([operand], [type])

    def infer_results(self) -> list[ir.Type]:
        return [ir.types.like(self.operand.type, ir.types.element_of(self.result.type))]

    def verify(self) -> None:
        super().verify()
        self.gives.require("its result", self.result.type)
        ir.require("roundingmode" not in self.attributes, "supports only the default rounding mode")
        if self.widening is not None:
            before, after = (_width(value) for value in (self.operand, self.result))
            if (after > before) - (after < before) != self.widening:
                raise ir.InvalidOp(f"cannot cast {self.operand.type} to {self.result.type}")


def _width(value: ir.Value) -> int:
    element = ir.types.element_of(value.type)
    assert isinstance(element, ir.IntegerType | ir.FloatType)
    return element.width


class CompareOp(ElementwiseOp):
    PREDICATES: tuple[str, ...]
    lhs = ir.Operand()
    rhs = ir.Operand()
    predicate_number = ir.Property[int]("predicate")
    syntax = (
        "custom(predicate, $predicate_number), $lhs, $rhs {fastmath$fastmath}"
        " attr-dict : type($lhs)"
    )

    def __init__(self, predicate: str, lhs: ir.Value, rhs: ir.Value) -> None:
        attributes = {"predicate": self.PREDICATES.index(predicate)}
        super().__init__([lhs, rhs], [ir.types.like(lhs.type, ir.types.i1)], attributes)

    @property
    def predicate(self) -> str:
        return self.PREDICATES[self.predicate_number]

    def infer_results(self) -> list[ir.Type]:
        return [ir.types.like(self.lhs.type, ir.types.i1)]

    def verify(self) -> None:
        super().verify()
        ir.require(0 <= self.predicate_number < len(self.PREDICATES), "has an unknown predicate")

    @classmethod
    def parse_predicate(cls, parser: Parser, parts: Parts) -> None:
        start, word = parser.position, parser.name()
        if word not in cls.PREDICATES:
            raise parser.error(f"expected one of {', '.join(cls.PREDICATES)}", start)
        parts.attributes["predicate"] = cls.PREDICATES.index(word)

    def print_predicate(self, printer: Printer) -> str:
        return self.predicate


class CmpIOp(CompareOp, name="arith.cmpi"):
    PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
    takes = INTEGERS


class CmpFOp(CompareOp, name="arith.cmpf"):
    PREDICATES = (
        *("false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord"),
        *("ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true"),
    )


class SelectOp(ElementwiseOp, name="arith.select"):
    condition = ir.Operand(BOOL.elementwise())
    if_true = ir.Operand()
    if_false = ir.Operand()
    syntax = "$condition, $if_true, $if_false attr-dict : custom(types)"

    def __init__(self, condition: ir.Value, if_true: ir.Value, if_false: ir.Value) -> None:
        super().__init__([condition, if_true, if_false], [if_true.type])

    def infer_results(self) -> list[ir.Type]:
        return [self.if_true.type]

    def verify(self) -> None:
        ir.require_equal("the type of both choices", self.if_false.type, self.if_true.type)
        if self.condition.type != ir.types.i1:
            mask = ir.types.like(self.if_true.type, ir.types.i1)
            ir.require_equal("the condition's type", self.condition.type, mask)

    @classmethod
    def parse_types(cls, parser: Parser, parts: Parts) -> None:
        start, stated = parser.position, parser.separated(parser.type)
        stated = [ir.types.i1, *stated] if len(stated) == 1 else stated
        parser.check_types(parts.operands(), [*stated, stated[-1]], start)

    def print_types(self, printer: Printer) -> str:
        shaped_condition = [] if self.condition.type == ir.types.i1 else [self.condition]
        return printer.types([*shaped_condition, self.result])


class AddIOp(IntegerBinaryOp, name="arith.addi"): ...


class SubIOp(IntegerBinaryOp, name="arith.subi"): ...


class MulIOp(IntegerBinaryOp, name="arith.muli"): ...


class AndIOp(IntegerBinaryOp, name="arith.andi"): ...


class OrIOp(IntegerBinaryOp, name="arith.ori"): ...


class XOrIOp(IntegerBinaryOp, name="arith.xori"): ...


class ShLIOp(IntegerBinaryOp, name="arith.shli"): ...


class ShRSIOp(IntegerBinaryOp, name="arith.shrsi"): ...


class ShRUIOp(IntegerBinaryOp, name="arith.shrui"): ...


class MinSIOp(IntegerBinaryOp, name="arith.minsi"): ...


class MaxSIOp(IntegerBinaryOp, name="arith.maxsi"): ...


class MinUIOp(IntegerBinaryOp, name="arith.minui"): ...


class MaxUIOp(IntegerBinaryOp, name="arith.maxui"): ...


class DivSIOp(DivisionOp, name="arith.divsi"): ...


class DivUIOp(DivisionOp, name="arith.divui"): ...


class RemSIOp(DivisionOp, name="arith.remsi"): ...


class RemUIOp(DivisionOp, name="arith.remui"): ...


class FloorDivSIOp(DivisionOp, name="arith.floordivsi"): ...


class CeilDivSIOp(DivisionOp, name="arith.ceildivsi"): ...


class CeilDivUIOp(DivisionOp, name="arith.ceildivui"): ...


class AddFOp(FloatBinaryOp, name="arith.addf"): ...


class SubFOp(FloatBinaryOp, name="arith.subf"): ...


class MulFOp(FloatBinaryOp, name="arith.mulf"): ...


class DivFOp(FloatBinaryOp, name="arith.divf"): ...


class RemFOp(FloatBinaryOp, name="arith.remf"): ...


class MinimumFOp(FloatBinaryOp, name="arith.minimumf"): ...


class MaximumFOp(FloatBinaryOp, name="arith.maximumf"): ...


class MinNumFOp(FloatBinaryOp, name="arith.minnumf"): ...


class MaxNumFOp(FloatBinaryOp, name="arith.maxnumf"): ...


class NegFOp(UnaryOp, name="arith.negf"): ...


class ExtFOp(CastOp, name="arith.extf"):
    widening = 1


class TruncFOp(CastOp, name="arith.truncf"):
    widening = -1


class ExtSIOp(CastOp, name="arith.extsi"):
    takes = gives = _FIXED_INTEGERS
    widening = 1


class ExtUIOp(CastOp, name="arith.extui"):
    takes = gives = _FIXED_INTEGERS
    widening = 1


class TruncIOp(CastOp, name="arith.trunci"):
    takes = gives = _FIXED_INTEGERS
    widening = -1


class SIToFPOp(CastOp, name="arith.sitofp"):
    takes = _FIXED_INTEGERS


class UIToFPOp(CastOp, name="arith.uitofp"):
    takes = _FIXED_INTEGERS


class FPToSIOp(CastOp, name="arith.fptosi"):
    gives = _FIXED_INTEGERS


class FPToUIOp(CastOp, name="arith.fptoui"):
    gives = _FIXED_INTEGERS


class IndexCastLike(CastOp):
    takes = gives = INTEGERS

    def verify(self) -> None:
        super().verify()
        elements = [ir.types.element_of(value.type) for value in (self.operand, self.result)]
        ir.require(elements.count(ir.types.index) == 1, "casts either from or to index")


class IndexCastOp(IndexCastLike, name="arith.index_cast"): ...


class IndexCastUIOp(IndexCastLike, name="arith.index_castui"): ...


class BitcastOp(CastOp, name="arith.bitcast"):
    takes = gives = (INTEGER | FLOAT).elementwise()
    widening = 0
