"""Ops of arith and math that are shorthand for a few simpler ones, which they can expand to."""

import math
from collections.abc import Sequence
from typing import ClassVar

import ml_dtypes

from tensmith.compiler import ir
from tensmith.compiler.dialects import arith
from tensmith.compiler.dialects.rules import types_of
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir.kinds import INTEGER


class CompositeOp(ir.Operation):
    pure = True

    def expand(self, builder: ir.Builder) -> list[ir.Value]:
        results = self.formula(*(Scalar(builder, operand) for operand in self.operands))
        return [result.value for result in results]

    def formula(self, *operands: Scalar) -> Sequence[Scalar]:
        raise NotImplementedError

    def verify(self) -> None:
        stated = types_of(self.operands)
        ir.require_equal("its operands", stated, stated[:1] * len(stated))


class ClassifyOp(CompositeOp):
    operand = ir.Operand(arith.FLOATS)
    fastmath = ir.Choice("arith.fastmath", default="none")
    syntax = "$operand {fastmath$fastmath} attr-dict : type($operand)"

    def infer_results(self) -> list[ir.Type]:
        return [ir.types.like(self.operand.type, ir.types.i1)]


class IsNaNOp(ClassifyOp, name="math.isnan"):
    def formula(self, *operands: Scalar) -> Sequence[Scalar]:
        return [operands[0].differs(operands[0])]


class IsInfOp(ClassifyOp, name="math.isinf"):
    def formula(self, *operands: Scalar) -> Sequence[Scalar]:
        return [abs(operands[0]).equals(math.inf)]


class IsFiniteOp(ClassifyOp, name="math.isfinite"):
    def formula(self, *operands: Scalar) -> Sequence[Scalar]:
        return [abs(operands[0]) < math.inf]


class IsNormalOp(ClassifyOp, name="math.isnormal"):
    def formula(self, *operands: Scalar) -> Sequence[Scalar]:
        size = abs(operands[0])
        limits = ml_dtypes.finfo(ir.types.dtype_of(size.element))  # type: ignore[no-untyped-call]
        least = float(limits.smallest_normal)
        return [(size >= least) & (size < math.inf)]


class ClampFOp(CompositeOp, name="math.clampf"):
    value = ir.Operand(arith.FLOATS)
    low = ir.Operand()
    high = ir.Operand()
    fastmath = ir.Choice("arith.fastmath", default="none")
    syntax = "$value to [$low, $high] {fastmath$fastmath} attr-dict : type($value)"

    def infer_results(self) -> list[ir.Type]:
        return [self.value.type]

    def formula(self, *operands: Scalar) -> Sequence[Scalar]:
        value, low, high = operands
        return [value.minimum(high).maximum(low)]


class AddUIExtendedOp(CompositeOp, name="arith.addui_extended"):
    """The sum, and its carry."""

    lhs = ir.Operand(INTEGER.elementwise())
    rhs = ir.Operand()
    syntax = "$lhs, $rhs attr-dict : type(results)"

    def infer_results(self) -> list[ir.Type]:
        return [self.lhs.type, ir.types.like(self.lhs.type, ir.types.i1)]

    def formula(self, *operands: Scalar) -> Sequence[Scalar]:
        a, b = (x.to(x.element, unsigned=True) for x in operands)
        total = a + b
        return [total, total < a]


class MulExtendedOp(CompositeOp):
    """The low and the high half of the product."""

    signed: ClassVar[bool]
    lhs = ir.Operand(INTEGER.elementwise())
    rhs = ir.Operand()
    syntax = "$lhs, $rhs attr-dict : type($lhs)"

    def infer_results(self) -> list[ir.Type]:
        return [self.lhs.type] * 2

    def formula(self, *operands: Scalar) -> Sequence[Scalar]:
        a, b = operands
        assert isinstance(a.element, ir.IntegerType)
        width = a.element.width
        if width <= 32:
            x, y = (n.to(n.element, not self.signed).to(ir.types.i64) for n in operands)
            return [a * b, ((x * y) >> width).to(a.element)]
        # No wider type is to be had, so this is long multiplication of halves.
        half = width // 2
        mask = (1 << half) - 1
        x, y = (n.to(n.element, unsigned=True) for n in operands)
        middle = (x >> half) * (y & mask) + (((x & mask) * (y & mask)) >> half)
        carry = ((x & mask) * (y >> half) + (middle & mask)) >> half
        high = (x >> half) * (y >> half) + (middle >> half) + carry
        if self.signed:
            high = high - ((a >> (width - 1)) & b) - ((b >> (width - 1)) & a)
        return [a * b, high]


class MulSIExtendedOp(MulExtendedOp, name="arith.mulsi_extended"):
    signed = True


class MulUIExtendedOp(MulExtendedOp, name="arith.mului_extended"):
    signed = False


class ScalingOp(CompositeOp):
    """Converts a float that shares a power of two, the exponent of `scale`, with others."""

    source = ir.Operand(arith.FLOATS)
    scale = ir.Operand(arith.FLOATS)
    result_kinds = (arith.FLOATS,)
    syntax = "$source, $scale attr-dict : type($source), type($scale) to type(results)"

    def verify(self) -> None:
        for other in self.scale, self.result:
            expected = ir.types.like(self.source.type, ir.types.element_of(other.type))
            ir.require_equal("the type of the scale or result", other.type, expected)


class ScalingExtFOp(ScalingOp, name="arith.scaling_extf"):
    def formula(self, *operands: Scalar) -> Sequence[Scalar]:
        source, scale = operands
        element = ir.types.element_of(self.result.type)
        return [source.to(element) * _power_of_two(scale).to(element)]


class ScalingTruncFOp(ScalingOp, name="arith.scaling_truncf"):
    def formula(self, *operands: Scalar) -> Sequence[Scalar]:
        source, scale = operands
        scaled = source / _power_of_two(scale).to(source.element)
        return [scaled.to(ir.types.element_of(self.result.type))]


def _power_of_two(scale: Scalar) -> Scalar:
    return scale.to(ir.types.NAMED["f8E8M0FNU"])
