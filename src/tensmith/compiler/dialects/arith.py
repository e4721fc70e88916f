"""Constants, arithmetic, comparisons and casts, on scalars and elementwise on vectors."""

from tensmith.compiler.ir import (
    Attribute,
    Builder,
    DenseElements,
    FloatAttr,
    FloatType,
    IntegerAttr,
    Operand,
    Operation,
    Property,
    ShapedType,
    Type,
    Value,
    types,
)


class ConstantOp(Operation, name="arith.constant"):
    pure = True
    value = Property[Attribute]()

    def __init__(self, value: IntegerAttr | FloatAttr | DenseElements) -> None:
        super().__init__((), [value.type], {"value": value})


def constant(builder: Builder, number: float, type: Type = types.index) -> Value:
    """A scalar constant, or a splat of a shaped type."""
    if isinstance(type, ShapedType):
        return builder.emit(ConstantOp(DenseElements.splat(number, type)))
    if isinstance(type, FloatType):
        rounded = float(types.dtype_of(type).type(number))
        return builder.emit(ConstantOp(FloatAttr(rounded, type)))
    return builder.emit(ConstantOp(IntegerAttr(int(number), type)))


def constant_number(value: Value) -> float | None:
    """The number that a constant scalar is. An integer comes as an `int`."""
    if not isinstance(value.op, ConstantOp) or isinstance(value.type, ShapedType):
        return None
    attribute = value.op.value
    return attribute if isinstance(attribute, int) else attribute.value  # type: ignore[no-any-return]


def constant_int(value: Value) -> int | None:
    number = constant_number(value)
    return int(number) if isinstance(number, int) else None


def constant_elements(value: Value) -> DenseElements | None:
    is_dense = isinstance(value.op, ConstantOp) and isinstance(value.op.value, DenseElements)
    return value.op.attributes["value"] if value.op and is_dense else None


class ElementwiseOp(Operation):
    """Computes one element from the operands' elements at the same place."""

    pure = True


class UnaryOp(ElementwiseOp):
    operand = Operand()

    def __init__(self, operand: Value) -> None:
        super().__init__([operand], [operand.type])


class BinaryOp(ElementwiseOp):
    lhs = Operand()
    rhs = Operand()

    def __init__(self, lhs: Value, rhs: Value) -> None:
        super().__init__([lhs, rhs], [lhs.type])


class IntegerBinaryOp(BinaryOp): ...


class FloatBinaryOp(BinaryOp): ...


class DivisionOp(IntegerBinaryOp):
    """A zero divisor, and the lowest integer over -1, fail the run."""


class CastOp(ElementwiseOp):
    operand = Operand()

    def __init__(self, operand: Value, type: Type) -> None:
        super().__init__([operand], [type])


class CompareOp(ElementwiseOp):
    PREDICATES: tuple[str, ...]
    lhs = Operand()
    rhs = Operand()
    predicate_number = Property[int]("predicate")

    def __init__(self, predicate: str, lhs: Value, rhs: Value) -> None:
        attributes = {"predicate": self.PREDICATES.index(predicate)}
        super().__init__([lhs, rhs], [types.like(lhs.type, types.i1)], attributes)

    @property
    def predicate(self) -> str:
        return self.PREDICATES[self.predicate_number]


class CmpIOp(CompareOp, name="arith.cmpi"):
    PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")


class CmpFOp(CompareOp, name="arith.cmpf"):
    PREDICATES = (
        *("false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord"),
        *("ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true"),
    )


class SelectOp(ElementwiseOp, name="arith.select"):
    condition = Operand()
    if_true = Operand()
    if_false = Operand()

    def __init__(self, condition: Value, if_true: Value, if_false: Value) -> None:
        super().__init__([condition, if_true, if_false], [if_true.type])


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


class ExtFOp(CastOp, name="arith.extf"): ...


class TruncFOp(CastOp, name="arith.truncf"): ...


class ExtSIOp(CastOp, name="arith.extsi"): ...


class ExtUIOp(CastOp, name="arith.extui"): ...


class TruncIOp(CastOp, name="arith.trunci"): ...


class SIToFPOp(CastOp, name="arith.sitofp"): ...


class UIToFPOp(CastOp, name="arith.uitofp"): ...


class FPToSIOp(CastOp, name="arith.fptosi"): ...


class FPToUIOp(CastOp, name="arith.fptoui"): ...


class IndexCastOp(CastOp, name="arith.index_cast"): ...


class IndexCastUIOp(CastOp, name="arith.index_castui"): ...


class BitcastOp(CastOp, name="arith.bitcast"): ...
