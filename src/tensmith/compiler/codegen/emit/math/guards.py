"""Gives a result to the conversions and shifts that back ends leave undefined."""

from tensmith.compiler.codegen.emit.math.floats import format_of, is_nan
from tensmith.compiler.codegen.emit.math.lanes import splat_number
from tensmith.compiler.codegen.emit.math.tables import Rewrites
from tensmith.compiler.dialects import arith
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Builder, IntegerType, types


def _saturate(op: arith.CastOp, builder: Builder) -> Scalar:
    """Numbers out of range give the nearest integer in range, and NaN gives zero."""
    x, width = Scalar(builder, op.operand), types.bit_width(op.result.type)
    is_signed = isinstance(op, arith.FPToSIOp)
    digits, precision = width - is_signed, format_of(x).mantissa + 1
    low = -(2**digits) if is_signed else 0
    high = 2**digits - 2 ** max(digits - precision, 0)  # the largest that is also a float
    clamped = (x > low).select(x, low)
    clamped = (clamped < high).select(clamped, high)
    if width < 32:  # CPUs convert to nothing narrower
        whole = clamped.to(types.i32).apply(lambda value: arith.TruncIOp(value, op.result.type))
    else:
        whole = clamped.to(IntegerType(width), unsigned=not is_signed)
    if digits > precision:
        whole = (x > high).select(2**digits - 1, whole)
    return is_nan(x).select(0, whole) if is_signed else whole


def _shift(op: arith.BinaryOp, builder: Builder) -> Scalar | None:
    """Shifting by the width or more shifts every bit out."""
    x, amount = Scalar(builder, op.lhs), Scalar(builder, op.rhs, unsigned=True)
    last, known = types.bit_width(op.result.type) - 1, splat_number(amount)
    if known is not None and 0 <= known <= last:
        return None
    shifted = x.apply(type(op), amount.minimum(last))
    return shifted if isinstance(op, arith.ShRSIOp) else (amount > last).select(0, shifted)


GUARDS: Rewrites = {
    **dict.fromkeys((arith.FPToSIOp, arith.FPToUIOp), _saturate),
    **dict.fromkeys((arith.ShLIOp, arith.ShRSIOp, arith.ShRUIOp), _shift),
}
