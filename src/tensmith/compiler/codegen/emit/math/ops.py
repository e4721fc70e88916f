"""Steps of the math library that only some targets have an instruction for."""

from tensmith.compiler.codegen.emit.math.floats import fma, format_of, to_bits
from tensmith.compiler.codegen.emit.math.tables import formulas
from tensmith.compiler.dialects.arith import FloatBinaryOp
from tensmith.compiler.dialects.scalar import Scalar


class ScaleOp(FloatBinaryOp, name="tsm.scale"):
    """`lhs * 2 ** rhs`, rounded once. `rhs` is whole, and half of it is a normal exponent."""


class ProductErrorOp(FloatBinaryOp, name="tsm.product_error"):
    """What rounding takes from `lhs * rhs`."""


def _scale(x: Scalar, n: Scalar) -> Scalar:
    """Multiplies in two halves, so that subnormal results and the largest ones can be reached."""
    format = format_of(x)
    both = to_bits(n + (format.magic + 2 * format.bias))
    first = (both >> 1) << format.mantissa
    second = (both << format.mantissa) - first
    return x * first.bitcast(x.element) * second.bitcast(x.element)


def _product_error(a: Scalar, b: Scalar) -> Scalar:
    """Dekker's method: halves of the operands multiply exactly."""
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    error = a_high * b_high - a * b
    return fma(a_low, b_low, fma(a_low, b_high, fma(a_high, b_low, error)))


def _halves(x: Scalar) -> tuple[Scalar, Scalar]:
    high = (to_bits(x) & -(2 ** (format_of(x).mantissa // 2 + 1))).bitcast(x.element)
    return high, x - high


EXPANSIONS = formulas({ScaleOp: _scale, ProductErrorOp: _product_error})
