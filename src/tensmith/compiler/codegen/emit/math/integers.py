"""Integer divisions that round up or down, and integer powers."""

from tensmith.compiler.codegen.emit.math.lanes import repeat_while
from tensmith.compiler.codegen.emit.math.tables import formulas
from tensmith.compiler.dialects import arith, math
from tensmith.compiler.dialects.scalar import Scalar


def floor_divide(a: Scalar, b: Scalar) -> Scalar:
    is_inexact = a.remainder(b).differs(0)
    return a / b - (is_inexact & ((a ^ b) < 0)).to(a.element)


def ceil_divide(a: Scalar, b: Scalar) -> Scalar:
    is_inexact = a.remainder(b).differs(0)
    return a / b + (is_inexact & ((a ^ b) >= 0)).to(a.element)


def ceil_divide_unsigned(a: Scalar, b: Scalar) -> Scalar:
    return a.apply(arith.DivUIOp, b) + a.apply(arith.RemUIOp, b).differs(0).to(a.element)


def power(base: Scalar, exponent: Scalar) -> Scalar:
    """A negative power rounds towards zero, which leaves nothing of any base but 1 and -1."""

    def step(total: Scalar, square: Scalar, bits: Scalar) -> list[Scalar]:
        return [(bits & 1).differs(0).select(total * square, total), square * square, bits >> 1]

    is_negative = exponent < 0
    bits = is_negative.select(exponent & 1, exponent)
    total, _, _ = repeat_while(lambda *state: state[2].differs(0), step, base.like(1), base, bits)
    return (is_negative & abs(base).differs(1)).select(0, total)


EXPANSIONS = formulas(
    {
        arith.FloorDivSIOp: floor_divide,
        arith.CeilDivSIOp: ceil_divide,
        arith.CeilDivUIOp: ceil_divide_unsigned,
        math.IPowIOp: power,
    }
)
