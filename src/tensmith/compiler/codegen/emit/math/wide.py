"""Numbers of twice the precision, for the steps in which rounding errors would grow."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction

from tensmith.compiler.codegen.emit.math.floats import fma
from tensmith.compiler.codegen.emit.math.ops import ProductErrorOp
from tensmith.compiler.dialects import math
from tensmith.compiler.dialects.scalar import Number, Scalar
from tensmith.compiler.ir import types


@dataclass(frozen=True)
class Wide:
    """The unrounded sum `high + low`, of which `high` is the nearest float. Never infinite."""

    high: Scalar
    low: Scalar

    @classmethod
    def of(cls, x: Scalar) -> Wide:
        return Wide(x, x.like(0))

    @classmethod
    def constant(cls, number: Fraction, like: Scalar) -> Wide:
        return Wide(*map(like.like, split_constant(number, like, 2)))

    @classmethod
    def sum(cls, a: Scalar, b: Number) -> Wide:
        total = a + b
        from_b = total - a
        return Wide(total, (a - (total - from_b)) + (b - from_b))

    @classmethod
    def ordered_sum(cls, larger: Scalar, smaller: Scalar) -> Wide:
        total = larger + smaller
        return Wide(total, (larger - total) + smaller)

    @classmethod
    def product(cls, a: Scalar, b: Number) -> Wide:
        return Wide(a * b, a.apply(ProductErrorOp, b))

    @classmethod
    def select(cls, condition: Scalar, if_true: Wide, if_false: Wide) -> Wide:
        high = condition.select(if_true.high, if_false.high)
        return Wide(high, condition.select(if_true.low, if_false.low))

    def __neg__(self) -> Wide:
        return Wide(-self.high, -self.low)

    def __add__(self, other: Wide | Number) -> Wide:
        high, low = (
            (other.high, self.low + other.low) if isinstance(other, Wide) else (other, self.low)
        )
        total = Wide.sum(self.high, high)
        return Wide.ordered_sum(total.high, total.low + low)

    def __sub__(self, other: Wide | Number) -> Wide:
        return self + -other

    def __mul__(self, other: Wide | Number) -> Wide:
        factor = other.high if isinstance(other, Wide) else other
        product = Wide.product(self.high, factor)
        low = fma(self.low, factor, product.low)
        if isinstance(other, Wide):
            low = fma(self.high, other.low, low)
        return Wide.ordered_sum(product.high, low)

    def __truediv__(self, other: Wide) -> Wide:
        quotient = self.high / other.high
        return Wide.ordered_sum(quotient, (self - other * quotient).high / other.high)

    def sqrt(self) -> Wide:
        root = self.high.apply(math.SqrtOp)
        correction = (self - Wide.product(root, root)).high / (root + root)
        return Wide.ordered_sum(root, root.equals(0).select(0, correction))


def split_constant(number: Fraction, like: Scalar, count: int) -> list[float]:
    """Floats of the type of `like` whose sum is as near to `number` as can be."""
    parts = []
    for _ in range(count):
        parts.append(float(types.dtype_of(like.element).type(float(number))))
        number -= Fraction(parts[-1])
    return parts
