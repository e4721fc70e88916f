"""Rounding to whole numbers, and the remainder. All are exact."""

from collections.abc import Callable
from math import inf, nan

from tensmith.compiler.codegen.emit.math.floats import decompose, format_of, with_sign
from tensmith.compiler.codegen.emit.math.lanes import repeat_while
from tensmith.compiler.codegen.emit.math.ops import ScaleOp
from tensmith.compiler.codegen.emit.math.tables import formulas
from tensmith.compiler.dialects import arith, math
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Operation


def round_even(x: Scalar) -> Scalar:
    whole = 2.0 ** format_of(x).mantissa  # from here on, floats have no fraction
    return (abs(x) < whole).select(with_sign(abs(x) + whole - whole, x), x)


def floor(x: Scalar) -> Scalar:
    nearest = round_even(x)
    return (nearest > x).select(nearest - 1, nearest)


def round_away(x: Scalar) -> Scalar:
    almost_half = 0.5 - 2.0 ** -(format_of(x).mantissa + 2)
    return with_sign((abs(x) + almost_half).apply(math.FloorOp), x)


def remainder(x: Scalar, y: Scalar) -> Scalar:
    """Long division: each trip takes off the largest `y * 2 ** k` that fits."""
    is_defined = (abs(x) < inf) & (abs(y) > 0)
    divisor, _ = decompose(abs(y), 1)

    def subtract(rest: Scalar) -> list[Scalar]:
        m, k = decompose(rest, 1)
        return [rest - divisor.apply(ScaleOp, (divisor > m).select(k - 1, k))]

    [rest] = repeat_while(lambda rest: rest >= abs(y), subtract, is_defined.select(abs(x), nan))
    return with_sign(rest, x)


TO_WHOLE: dict[type[Operation], Callable[..., Scalar]] = {
    math.RoundEvenOp: round_even,
    math.FloorOp: floor,
    math.CeilOp: lambda x: -floor(-x),
    math.TruncOp: lambda x: with_sign(floor(abs(x)), x),
    math.RoundOp: round_away,
}
EXPANSIONS = formulas({**TO_WHOLE, arith.RemFOp: remainder})
