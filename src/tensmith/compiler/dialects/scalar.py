"""Arithmetic on IR values with Python's operators, so that a body reads like its formula."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from tensmith.compiler.dialects import arith, math
from tensmith.compiler.ir import Builder, FloatType, IntegerType, Operation, Type, Value, types

Number: TypeAlias = "Scalar | float"
Binary: TypeAlias = Callable[[Value, Value], Operation]


@dataclass(eq=False, slots=True)
class Scalar:
    """A scalar, or a vector treated lane by lane. A Python number takes the other side's type."""

    builder: Builder
    value: Value
    unsigned: bool = False

    @property
    def element(self) -> Type:
        return types.element_of(self.value.type)

    @property
    def is_float(self) -> bool:
        return isinstance(self.element, FloatType)

    @property
    def _zero_extends(self) -> bool:
        return self.unsigned or self.element == types.i1

    def like(self, number: Number) -> Scalar:
        if isinstance(number, Scalar):
            return number
        constant = arith.constant(self.builder, number, self.value.type)
        return Scalar(self.builder, constant, self.unsigned)

    def apply(self, op: Callable[..., Operation], *others: Number) -> Scalar:
        """Emits `op(self, *others)`, as in `x.apply(math.ExpOp)`."""
        operands = [self.value, *[self.like(other).value for other in others]]
        return Scalar(self.builder, self.builder.emit(op(*operands)), self.unsigned)

    def roughly(self, op: Callable[[Value], arith.ElementwiseOp]) -> Scalar:
        """Emits `op(self)`, marked as `rough`."""
        made = op(self.value)
        made.rough = True
        return Scalar(self.builder, self.builder.emit(made))

    def _binary(self, other: Number, real: Binary, signed: Binary, unsigned: Binary) -> Scalar:
        if self.is_float:
            return self.apply(real, other)
        return self.apply(unsigned if self._zero_extends else signed, other)

    def __add__(self, other: Number) -> Scalar:
        return self._binary(other, arith.AddFOp, arith.AddIOp, arith.AddIOp)

    def __sub__(self, other: Number) -> Scalar:
        return self._binary(other, arith.SubFOp, arith.SubIOp, arith.SubIOp)

    def __mul__(self, other: Number) -> Scalar:
        return self._binary(other, arith.MulFOp, arith.MulIOp, arith.MulIOp)

    def __truediv__(self, other: Number) -> Scalar:
        """Integers round towards zero."""
        return self._binary(other, arith.DivFOp, arith.DivSIOp, arith.DivUIOp)

    def remainder(self, other: Number) -> Scalar:
        """Has the sign of `self`."""
        return self._binary(other, arith.RemFOp, arith.RemSIOp, arith.RemUIOp)

    def minimum(self, other: Number) -> Scalar:
        return self._binary(other, arith.MinimumFOp, arith.MinSIOp, arith.MinUIOp)

    def maximum(self, other: Number) -> Scalar:
        return self._binary(other, arith.MaximumFOp, arith.MaxSIOp, arith.MaxUIOp)

    def add_with_loss(self, other: Scalar) -> tuple[Scalar, Scalar]:
        """A sum of floats, and what of `other` it rounded away: nothing, if it is not finite."""
        total = self + other
        lost = other - (total - self)
        return total, (abs(lost) < float("inf")).select(lost, -0.0)

    def __radd__(self, other: float) -> Scalar:
        return self + other

    def __rsub__(self, other: float) -> Scalar:
        return self.like(other) - self

    def __rmul__(self, other: float) -> Scalar:
        return self * other

    def __rtruediv__(self, other: float) -> Scalar:
        return self.like(other) / self

    def __neg__(self) -> Scalar:
        return self.apply(arith.NegFOp) if self.is_float else 0 - self

    def __abs__(self) -> Scalar:
        if self.unsigned:
            return self
        return self.apply(math.AbsFOp if self.is_float else math.AbsIOp)

    def __and__(self, other: Number) -> Scalar:
        return self.apply(arith.AndIOp, other)

    def __or__(self, other: Number) -> Scalar:
        return self.apply(arith.OrIOp, other)

    def __xor__(self, other: Number) -> Scalar:
        return self.apply(arith.XOrIOp, other)

    def __invert__(self) -> Scalar:
        return self ^ (1 if self.element == types.i1 else -1)

    def __lshift__(self, other: Number) -> Scalar:
        return self.apply(arith.ShLIOp, other)

    def __rshift__(self, other: Number) -> Scalar:
        return self.apply(arith.ShRUIOp if self.unsigned else arith.ShRSIOp, other)

    def _compare(self, relation: str, other: Number) -> Scalar:
        operands = self.value, self.like(other).value
        op: Operation
        if self.is_float:
            op = arith.CmpFOp("une" if relation == "ne" else f"o{relation}", *operands)
        elif relation in ("eq", "ne"):
            op = arith.CmpIOp(relation, *operands)
        else:
            sign = "u" if self._zero_extends else "s"
            op = arith.CmpIOp(sign + relation, *operands)
        return Scalar(self.builder, self.builder.emit(op))

    def equals(self, other: Number) -> Scalar:
        return self._compare("eq", other)

    def differs(self, other: Number) -> Scalar:
        return self._compare("ne", other)

    def __lt__(self, other: Number) -> Scalar:
        return self._compare("lt", other)

    def __le__(self, other: Number) -> Scalar:
        return self._compare("le", other)

    def __gt__(self, other: Number) -> Scalar:
        return self._compare("gt", other)

    def __ge__(self, other: Number) -> Scalar:
        return self._compare("ge", other)

    def __bool__(self) -> bool:
        raise TypeError("an IR value has no truth at compile time; use select")

    def select(self, if_true: Number, if_false: Number) -> Scalar:
        """`if_true` where this condition holds, else `if_false`. One of them must be a Scalar."""
        typed = if_true if isinstance(if_true, Scalar) else if_false
        assert isinstance(typed, Scalar)
        op = arith.SelectOp(self.value, typed.like(if_true).value, typed.like(if_false).value)
        return Scalar(self.builder, self.builder.emit(op), typed.unsigned)

    def bitcast(self, element: Type, unsigned: bool = False) -> Scalar:
        return self._cast(arith.BitcastOp, element, unsigned)

    def to(self, element: Type, unsigned: bool = False) -> Scalar:
        """Converts the number as C does; to i1, it asks whether the number is not zero."""
        source, zero_extends = self.element, self._zero_extends
        if source == element:
            return Scalar(self.builder, self.value, unsigned)
        if element == types.i1:
            return self.differs(0)
        if types.index in (source, element):
            if self.is_float or isinstance(element, FloatType):
                return self.to(types.i64).to(element, unsigned)
            cast = arith.IndexCastUIOp if zero_extends else arith.IndexCastOp
            return self._cast(cast, element, unsigned)
        assert isinstance(source, FloatType | IntegerType)
        assert isinstance(element, FloatType | IntegerType)
        op: type[arith.CastOp]
        if self.is_float and isinstance(element, FloatType):
            if source.width == element.width:
                return self.to(types.f32).to(element)
            op = arith.ExtFOp if source.width < element.width else arith.TruncFOp
        elif self.is_float:
            op = arith.FPToUIOp if unsigned else arith.FPToSIOp
        elif isinstance(element, FloatType):
            op = arith.UIToFPOp if zero_extends else arith.SIToFPOp
        elif source.width > element.width:
            op = arith.TruncIOp
        else:
            op = arith.ExtUIOp if zero_extends else arith.ExtSIOp
        return self._cast(op, element, unsigned)

    def _cast(self, op: type[arith.CastOp], element: Type, unsigned: bool) -> Scalar:
        cast = op(self.value, types.like(self.value.type, element))
        return Scalar(self.builder, self.builder.emit(cast), unsigned)
