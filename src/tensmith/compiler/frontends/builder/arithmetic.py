"""Elementwise operations. On small known tensors they are done at once, and emit nothing."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith.compiler.dialects import math
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends.builder import dtypes, nests, sizes
from tensmith.compiler.frontends.builder.broadcasting import broadcast_shapes, elementwise
from tensmith.compiler.frontends.builder.dtypes import DType
from tensmith.compiler.frontends.builder.graph import current
from tensmith.compiler.frontends.builder.tensor import (
    SMALL,
    Operand,
    Tensor,
    as_tensor,
    common_dtype,
    constant,
    from_known,
    known_elements,
)
from tensmith.compiler.ir import Index, Operation, expr
from tensmith.errors import CompileError

_LARGEST_UNROLLED_POWER = 8
_LARGE_SIZE = 2**28


@dataclass(frozen=True)
class Elementwise:
    """An operation on operands of one type, as emitted code and as it is done on known elements."""

    on_scalars: Callable[..., Scalar]
    on_arrays: Callable[..., Any] | None = None
    on_indices: Callable[..., Index] | None = None
    kinds: str = "fiub"  # float, signed, unsigned, bool
    result: DType | None = None

    def __call__(self, *operands: Operand) -> Tensor:
        dtype = common_dtype(*operands)
        if dtypes.kind(dtype) not in self.kinds:
            raise CompileError(f"this operation is not defined on {dtype}")
        tensors = [as_tensor(operand, dtype) for operand in operands]
        folded = _fold(tensors, self.on_arrays, self.on_indices, self.result or dtype)
        return elementwise(self.on_scalars, *tensors) if folded is None else folded


def _fold(
    tensors: list[Tensor],
    on_arrays: Callable[..., Any] | None,
    on_indices: Callable[..., Index] | None,
    dtype: DType,
) -> Tensor | None:
    known = known_elements(*tensors)
    if known is None:
        return None
    if not expr.at_most(expr.product(broadcast_shapes(*(x.shape for x in tensors))), SMALL):
        return None
    if known[0].dtype == object:
        if on_indices is None:
            return None
        indices = np.asarray(np.frompyfunc(on_indices, len(known), 1)(*known), object)
        overflows = any(_may_overflow(index, dtype) for index in indices.flat)
        return None if overflows else from_known(indices, dtype)
    with np.errstate(all="ignore"):
        return on_arrays and constant(on_arrays(*known), dtype)


def _may_overflow(index: Index, dtype: DType) -> bool:
    """Symbols have less range than floats, and do not wrap as a hash of a loop's counter must."""
    terms = expr.terms_of(index).items()
    if dtypes.is_float(dtype):
        return any(abs(factor) * _LARGE_SIZE ** len(atoms) >= 2**63 for atoms, factor in terms)
    is_steep = any(atoms and abs(factor) >> 4 * dtype.itemsize for atoms, factor in terms)
    return is_steep and current().depends_on_data(index)


def _same(function: Callable[..., Any]) -> Elementwise:
    """An operator that Python spells alike for all three."""
    return Elementwise(function, function, function, "fiu")


def _real(op: Callable[..., Operation], on_arrays: Callable[..., Any] | None = None) -> Elementwise:
    return Elementwise(lambda x, *others: x.apply(op, *others), on_arrays, kinds="f")


def _rounding(op: Callable[..., Operation], on_arrays: Callable[..., Any]) -> Elementwise:
    return Elementwise(lambda x: x.apply(op) if x.is_float else x, on_arrays, lambda n: n)


def _comparison(
    on_scalars: Callable[..., Any], on_arrays: Callable[..., Any], on_indices: Callable[..., Index]
) -> Elementwise:
    return Elementwise(on_scalars, on_arrays, on_indices, result=dtypes.bool_)


add, subtract = _same(operator.add), _same(operator.sub)
multiply, negative = _same(operator.mul), _same(operator.neg)
absolute = Elementwise(abs, np.abs, lambda n: sizes.maximum(n, -n), "fiu")
maximum = Elementwise(Scalar.maximum, np.maximum, sizes.maximum)
minimum = Elementwise(Scalar.minimum, np.minimum, sizes.minimum)

equal = _comparison(Scalar.equals, operator.eq, sizes.is_equal)
not_equal = _comparison(Scalar.differs, operator.ne, lambda a, b: 1 - sizes.is_equal(a, b))
less = _comparison(operator.lt, operator.lt, sizes.is_less)
greater = _comparison(operator.gt, operator.gt, lambda a, b: sizes.is_less(b, a))
less_equal = _comparison(operator.le, operator.le, lambda a, b: sizes.is_less(a, b + 1))
greater_equal = _comparison(operator.ge, operator.ge, lambda a, b: sizes.is_less(b, a + 1))

floor, ceil = _rounding(math.FloorOp, np.floor), _rounding(math.CeilOp, np.ceil)
trunc, round_even = _rounding(math.TruncOp, np.trunc), _rounding(math.RoundEvenOp, np.rint)
sqrt, rsqrt, cbrt = _real(math.SqrtOp, np.sqrt), _real(math.RsqrtOp), _real(math.CbrtOp)
exp, exp2, expm1 = map(_real, (math.ExpOp, math.Exp2Op, math.ExpM1Op))
log, log2, log10, log1p = map(_real, (math.LogOp, math.Log2Op, math.Log10Op, math.Log1pOp))
sin, cos, tan = map(_real, (math.SinOp, math.CosOp, math.TanOp))
asin, acos, atan, atan2 = map(_real, (math.AsinOp, math.AcosOp, math.AtanOp, math.Atan2Op))
sinh, cosh, tanh = map(_real, (math.SinhOp, math.CoshOp, math.TanhOp))
asinh, acosh, atanh = map(_real, (math.AsinhOp, math.AcoshOp, math.AtanhOp))
erf, erfc, copysign = map(_real, (math.ErfOp, math.ErfcOp, math.CopySignOp))


def _bitwise(
    function: Callable[..., Any], on_truths: Callable[..., Index]
) -> Callable[..., Tensor]:
    logical = Elementwise(function, function, on_truths)
    on_bits = Elementwise(function, function, kinds="iu")
    return lambda *xs: (logical if common_dtype(*xs) == dtypes.bool_ else on_bits)(*xs)


bitwise_and = _bitwise(operator.and_, operator.mul)
bitwise_or = _bitwise(operator.or_, sizes.any_of)
bitwise_xor = _bitwise(operator.xor, lambda a, b: a + b - 2 * a * b)
invert = _bitwise(operator.invert, lambda a: 1 - a)


def _shift(x: Scalar, count: Scalar, left: bool) -> Scalar:
    width = 8 * nests.dtype_of(x).itemsize
    too_far = count.to(count.element, unsigned=True) >= width
    safe = too_far.select(width - 1, count)
    shifted = x << safe if left else x >> safe
    return too_far.select(0, shifted) if left or x.unsigned else shifted


# A count that is negative, or not below the width, shifts every bit out.
shift_left = Elementwise(lambda x, count: _shift(x, count, left=True), kinds="iu")
shift_right = Elementwise(lambda x, count: _shift(x, count, left=False), kinds="iu")


def _truncated(a: Index, b: Index) -> Index:
    return sizes.choose(sizes.is_less(a, 0), -(-a // b), a // b)


def _fmod(a: Scalar, b: Scalar) -> Scalar:
    """The lowest integer over -1 has a remainder, though it has no quotient."""
    return a.remainder(b if a.is_float or a.unsigned else b.equals(-1).select(1, b))


def _remainder(a: Scalar, b: Scalar) -> Scalar:
    rest = _fmod(a, b)
    if a.unsigned:
        return rest
    rest = (rest.differs(0) & (rest < 0).differs(b < 0)).select(rest + b, rest)
    return rest.apply(math.CopySignOp, b) if a.is_float else rest


def _floor_divide_floats(a: Scalar, b: Scalar) -> Scalar:
    """The rest is taken off first, since `a / b` may round up to a whole number."""
    rest = a.remainder(b)
    towards_zero = ((a - rest) / b).apply(math.RoundEvenOp)
    is_above = rest.differs(0) & (rest < 0).differs(b < 0)
    return b.equals(0).select(a / b, is_above.select(towards_zero - 1, towards_zero))


def _floor_divide(a: Scalar, b: Scalar) -> Scalar:
    if a.is_float:
        return _floor_divide_floats(a, b)
    quotient = a / b
    inexact = (quotient * b).differs(a)
    return (inexact & (a < 0).differs(b < 0)).select(quotient - 1, quotient)


def _division(
    on_scalars: Callable[..., Scalar], on_floats: np.ufunc, on_indices: Callable[..., Index]
) -> Callable[[Operand, Operand], Tensor]:
    """Integers are folded only where the divisor cannot be negative, and is not plainly zero."""

    def apply(a: Operand, b: Operand) -> Tensor:
        dtype = common_dtype(a, b)
        divisor = as_tensor(b, dtype)
        if dtypes.is_float(dtype):
            return Elementwise(on_scalars, on_floats)(a, divisor)
        if known_elements(divisor) and all(
            n != 0 and sizes.at_most(0, n) for n in divisor.integers()
        ):
            exact = np.frompyfunc(lambda m, n: on_indices(int(m), int(n)), 2, 1)
            return Elementwise(on_scalars, exact, on_indices, "iu")(a, divisor)
        return Elementwise(on_scalars, kinds="iu")(a, divisor)

    return apply


divide = _division(operator.truediv, np.divide, _truncated)
"""Integers round towards zero."""
floor_divide = _division(_floor_divide, np.floor_divide, operator.floordiv)
remainder = _division(_remainder, np.remainder, operator.mod)
"""Has the sign of the divisor."""
fmod = _division(_fmod, np.fmod, lambda a, b: a - b * _truncated(a, b))
"""Has the sign of the dividend."""


def power(base: Tensor, exponent: Operand) -> Tensor:
    """The result has the base's type, whatever the exponent's is."""
    if not isinstance(exponent, Tensor):
        exponent = as_tensor(
            exponent, dtypes.float64 if isinstance(exponent, float) else dtypes.int64
        )
    if exponent.constant is not None and exponent.size == 1 and exponent.rank <= base.rank:
        number = float(exponent.constant.flat[0])
        if number.is_integer() and 1 <= number <= _LARGEST_UNROLLED_POWER:
            return _unrolled_power(base, int(number))
        if base.is_float and number == 0.5:  # which is no root at -inf, and has no sign at -0
            return where(equal(base, -np.inf), np.inf, abs(sqrt(base)))
        if base.is_float and number in (-1, -2):
            return (1 / _unrolled_power(base.widened(), int(-number))).astype(base.dtype)
    if not base.is_float and not exponent.is_float:
        return elementwise(lambda a, b: a.apply(math.IPowIOp, b), base, exponent.astype(base.dtype))
    dtype = dtypes.widened(base.dtype) if base.is_float else dtypes.float64
    if exponent.dtype == dtypes.float64 and exponent.known is None:
        dtype = dtypes.float64
    real = base.astype(dtype)
    powered = _real(math.PowFOp, np.power)(real, exponent.astype(dtype))
    if not exponent.is_float:  # as a float, a large odd number is even
        powered = where(not_equal(exponent & 1, 0), copysign(powered, real), powered)
    return powered.astype(base.dtype)


def _unrolled_power(base: Tensor, exponent: int) -> Tensor:
    def raised(x: Any, n: int = exponent) -> Any:
        if n == 1:
            return x
        return raised(x, n - 1) * x if n % 2 else raised(x * x, n // 2)

    if exponent <= 2 or not base.is_float:
        return _same(raised)(base)
    return _same(raised)(base.widened()).astype(base.dtype)


def where(condition: Tensor, if_true: Operand, if_false: Operand) -> Tensor:
    dtype = common_dtype(if_true, if_false)
    if condition.dtype != dtypes.bool_:
        raise CompileError(f"a condition must be bool, but is {condition.dtype}")
    operands = [condition, as_tensor(if_true, dtype), as_tensor(if_false, dtype)]
    folded = _fold(operands, np.where, sizes.choose, dtype)
    return elementwise(Scalar.select, *operands) if folded is None else folded


def astype(x: Tensor, dtype: DType) -> Tensor:
    if x.dtype == dtype:
        return x
    dtypes.element_type(dtype)
    if x.constant is not None and (x.constant.size <= SMALL or not dtypes.is_supported(x.dtype)):
        saturates = x.is_float and dtype.kind in "iu"
        return constant(_saturated(x.constant, dtype) if saturates else x.constant, dtype)
    if dtype == dtypes.bool_:
        return not_equal(x, 0)
    if x.known is not None and x.constant is None and dtype.itemsize >= 4 and dtype.kind != "u":
        return Tensor(x.known, x.shape, dtype)
    return elementwise(lambda element: nests.convert(element, dtype), x)


def _saturated(floats: NDArray[Any], dtype: DType) -> NDArray[Any]:
    """Converts to integers as a kernel does. NumPy's own cast would wrap."""
    low, high = dtypes.limits(dtype)
    with np.errstate(all="ignore"):
        wide = np.nan_to_num(floats.astype(np.float64))
        return np.where(wide >= high, dtype.type(high), np.maximum(wide, low).astype(dtype))


def bitcast(x: Tensor, dtype: DType) -> Tensor:
    """The same bits, as another type of the same width."""
    if x.dtype.itemsize != dtype.itemsize:
        raise CompileError(f"cannot reinterpret {x.dtype} as {dtype}, which has another width")
    if dtypes.bool_ in (x.dtype, dtype) or not (x.is_float or dtypes.is_float(dtype)):
        return x.astype(dtype)
    return elementwise(lambda e: e.bitcast(dtypes.element_type(dtype), dtype.kind == "u"), x)


def clip(x: Tensor, low: Operand | None = None, high: Operand | None = None) -> Tensor:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def isnan(x: Tensor) -> Tensor:
    return not_equal(x, x)


sign = Elementwise(lambda x: (x > 0).select(1, (x < 0).select(-1, x)))
