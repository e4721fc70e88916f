"""Ops that work element by element. Where StableHLO leaves a result open, it is XLA's."""

import math as reals
import operator
from collections.abc import Callable
from typing import Any

from tensmith.compiler.dialects import math
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import bits, dtypes, sizes, special
from tensmith.compiler.frontends.builder.arithmetic import Elementwise
from tensmith.compiler.frontends.builder.nests import dtype_of
from tensmith.compiler.frontends.builder.tensor import known_elements
from tensmith.compiler.frontends.stablehlo.registry import POINTWISE, Pointwise
from tensmith.compiler.frontends.stablehlo.values import dtype_in
from tensmith.compiler.ir import TensorType, types
from tensmith.errors import CompileError

_COMPARISONS = {
    "EQ": tb.equal,
    "NE": tb.not_equal,
    "LT": tb.less,
    "LE": tb.less_equal,
    "GT": tb.greater,
    "GE": tb.greater_equal,
}


def _shared(operation: Elementwise) -> Pointwise:
    return Pointwise(operation.on_scalars, operation, operation.kinds)


def _real(formula: Callable[..., Scalar]) -> Pointwise:
    return Pointwise(formula, kinds="f")


def _integral(formula: Callable[..., Scalar]) -> Pointwise:
    return Pointwise(formula, kinds="iu")


def _logical_on_bool(numeric: Elementwise, logical: Elementwise) -> Pointwise:
    def on_scalars(a: Scalar, b: Scalar) -> Scalar:
        return (logical if a.element == types.i1 else numeric).on_scalars(a, b)

    return Pointwise(on_scalars, lambda a, b: (logical if a.dtype.kind == "b" else numeric)(a, b))


def _extreme(operation: Elementwise, neutral: float) -> Pointwise:
    """JAX's softmax takes a maximum with -inf, which would hide it from attention's pattern."""

    def on_tensors(a: tb.Tensor, b: tb.Tensor) -> tb.Tensor:
        for x, other in ((a, b), (b, a)):
            if x.is_float and x.constant is not None and not x.rank and x.constant == neutral:
                return other
        return operation(a, b)

    return Pointwise(operation.on_scalars, on_tensors)


def _divisor(a: Scalar, b: Scalar) -> Scalar:
    """1 in the place of what would trap."""
    lowest = dtypes.limits(dtype_of(a))[0]
    traps = b.equals(0) if a.unsigned else b.equals(0) | (a.equals(lowest) & b.equals(-1))
    return traps.select(1, b)


def _quotient(a: Scalar, b: Scalar) -> Scalar:
    return a / b if a.is_float else b.equals(0).select(-1, a / _divisor(a, b))


def _remainder(a: Scalar, b: Scalar) -> Scalar:
    return a.remainder(b) if a.is_float else b.equals(0).select(a, a.remainder(_divisor(a, b)))


def _division(guarded: Callable[..., Scalar], plain: Callable[..., tb.Tensor]) -> Pointwise:
    def on_tensors(a: tb.Tensor, b: tb.Tensor) -> tb.Tensor:
        if a.is_float or (known_elements(b) and all(sizes.at_most(1, n) for n in b.integers())):
            return plain(a, b)
        return tb.elementwise(guarded, a, b)

    return Pointwise(guarded, on_tensors, "fiu")


def _power(base: Scalar, exponent: Scalar) -> Scalar:
    if base.is_float:
        return base.apply(math.PowFOp, exponent)
    # Halving keeps the exponent positive, even an unsigned one with its top bit set.
    root = base.apply(math.IPowIOp, bits.as_unsigned(exponent) >> 1)
    powered = root * root * (exponent & 1).equals(1).select(base, 1)
    return ((exponent < 0) & abs(base).differs(1)).select(0, powered)


def _power_of_tensors(base: tb.Tensor, exponent: tb.Tensor) -> tb.Tensor:
    is_square = exponent.constant is not None and not exponent.rank and exponent.constant == 2
    return base * base if is_square else tb.elementwise(_power, base, exponent)


def _sign_of_tensor(x: tb.Tensor) -> tb.Tensor:
    return tb.clip(x, -1, 1) if x.dtype.kind == "i" else tb.sign(x)


def _logistic(x: Scalar) -> Scalar:
    wide = tb.convert(x, dtypes.widened(dtype_of(x)))
    return tb.convert(1 / (1 + (-wide).apply(math.ExpOp)), dtype_of(x))


def _shift_right(view: Callable[[Scalar], Scalar]) -> Pointwise:
    return _integral(lambda x, n: bits.viewed(tb.shift_right.on_scalars(view(x), n), dtype_of(x)))


def _compare(a: Scalar, b: Scalar, *, comparison_direction: str, compare_type: str) -> Scalar:
    if a.is_float and compare_type == "TOTALORDER":
        a, b = bits.total_order(a), bits.total_order(b)
    return _COMPARISONS[comparison_direction].on_scalars(a, b)


def _compare_tensors(
    a: tb.Tensor, b: tb.Tensor, *, comparison_direction: str, compare_type: str
) -> tb.Tensor:
    if a.is_float and compare_type == "TOTALORDER":
        a, b = tb.elementwise(bits.total_order, a), tb.elementwise(bits.total_order, b)
    return _COMPARISONS[comparison_direction](a, b)


def _convert(x: Scalar, *, result: TensorType) -> Scalar:
    return tb.convert(x, dtype_in(result))


def _convert_tensor(x: tb.Tensor, *, result: TensorType) -> tb.Tensor:
    return x.astype(dtype_in(result))


def _bitcast(x: Scalar, *, result: TensorType) -> Scalar:
    if bits.width_of(dtype_of(x)) != bits.width_of(dtype_in(result)):
        raise CompileError(f"a scalar of {dtype_of(x)} does not have the width of {result}")
    return bits.viewed(x, dtype_in(result))


def _reduce_precision(x: Scalar, *, exponent_bits: int, mantissa_bits: int) -> Scalar:
    return bits.reduce_precision(x, exponent_bits, mantissa_bits)


def _same(x: Any) -> Any:
    return x


_STABLEHLO = {
    "abs": _shared(tb.absolute),
    "add": _logical_on_bool(tb.add, tb.maximum),
    "and": Pointwise(operator.and_, tb.bitwise_and, "iub"),
    "atan2": _shared(tb.atan2),
    "bitcast_convert": Pointwise(_bitcast),
    "cbrt": _shared(tb.cbrt),
    "ceil": _shared(tb.ceil),
    "clamp": Pointwise(
        lambda low, x, high: x.maximum(low).minimum(high),
        lambda low, x, high: tb.clip(x, low, high),
    ),
    "compare": Pointwise(_compare, _compare_tensors),
    "convert": Pointwise(_convert, _convert_tensor),
    "cosine": _shared(tb.cos),
    "count_leading_zeros": _integral(lambda x: x.apply(math.CtlzOp)),
    "divide": _division(_quotient, tb.divide),
    "exponential": _shared(tb.exp),
    "exponential_minus_one": _shared(tb.expm1),
    "floor": _shared(tb.floor),
    "imag": _real(lambda x: x.like(0)),
    "is_finite": _real(lambda x: abs(x) < reals.inf),
    "log": _shared(tb.log),
    "log_plus_one": _shared(tb.log1p),
    "logistic": _real(_logistic),
    "maximum": _extreme(tb.maximum, -reals.inf),
    "minimum": _extreme(tb.minimum, reals.inf),
    "multiply": _logical_on_bool(tb.multiply, tb.minimum),
    "negate": _shared(tb.negative),
    "not": Pointwise(operator.invert, tb.invert, "iub"),
    "or": Pointwise(operator.or_, tb.bitwise_or, "iub"),
    "popcnt": _integral(lambda x: x.apply(math.CtPopOp)),
    "power": Pointwise(_power, _power_of_tensors, "fiu"),
    "real": Pointwise(_same, _same, "f"),
    "reduce_precision": _real(_reduce_precision),
    "remainder": _division(_remainder, tb.fmod),
    "round_nearest_afz": _real(lambda x: x.apply(math.RoundOp)),
    "round_nearest_even": _shared(tb.round_even),
    "rsqrt": _shared(tb.rsqrt),
    "select": Pointwise(Scalar.select, tb.where, conditions=1),
    "shift_left": _shared(tb.shift_left),
    "shift_right_arithmetic": _shift_right(bits.as_signed),
    "shift_right_logical": _shift_right(bits.as_unsigned),
    "sign": Pointwise(tb.sign.on_scalars, _sign_of_tensor, "fi"),
    "sine": _shared(tb.sin),
    "sqrt": _shared(tb.sqrt),
    "subtract": _shared(tb.subtract),
    "tan": _shared(tb.tan),
    "tanh": _shared(tb.tanh),
    "xor": Pointwise(operator.xor, tb.bitwise_xor, "iub"),
}
_CHLO = {
    "acos": _shared(tb.acos),
    "acosh": _shared(tb.acosh),
    "asin": _shared(tb.asin),
    "asinh": _shared(tb.asinh),
    "atan": _shared(tb.atan),
    "atanh": _shared(tb.atanh),
    "bessel_i1e": _real(special.bessel_i1e),
    "conj": Pointwise(_same, _same, "f"),
    "cosh": _shared(tb.cosh),
    "digamma": _real(special.digamma),
    "erf": _shared(tb.erf),
    "erf_inv": _real(special.erfinv),
    "erfc": _shared(tb.erfc),
    "is_inf": _real(lambda x: abs(x).equals(reals.inf)),
    "is_neg_inf": _real(lambda x: x.equals(-reals.inf)),
    "is_pos_inf": _real(lambda x: x.equals(reals.inf)),
    "lgamma": _real(special.lgamma),
    "mulhi": _integral(bits.high_product),
    "next_after": _real(bits.next_after),
    "polygamma": _real(special.polygamma),
    "sinh": _shared(tb.sinh),
    "square": Pointwise(lambda x: x * x, kinds="fiu"),
    "tan": _shared(tb.tan),
    "zeta": _real(special.zeta),
}
POINTWISE.update({f"stablehlo.{name}": entry for name, entry in _STABLEHLO.items()})
POINTWISE.update({f"chlo.{name}": entry for name, entry in _CHLO.items()})
