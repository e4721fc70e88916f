"""Operations on the bits of numbers. All but `reinterpret` are for the body of a `compute`."""

import math as reals
from functools import reduce

import ml_dtypes
import numpy as np

from tensmith.compiler.dialects import math
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends.builder import dtypes, nests, sizes
from tensmith.compiler.frontends.builder.dtypes import DType, element_type
from tensmith.compiler.frontends.builder.tensor import Tensor
from tensmith.errors import CompileError


def width_of(dtype: DType) -> int:
    return 1 if dtype == dtypes.bool_ else 8 * dtype.itemsize


def _integer_like(dtype: DType, kind: str) -> DType:
    return dtype if dtype == dtypes.bool_ else np.dtype(f"{kind}{dtype.itemsize}")


def viewed(x: Scalar, dtype: DType) -> Scalar:
    """The same bits, as another type of the same width."""
    if x.is_float != dtypes.is_float(dtype):
        return x.bitcast(element_type(dtype), dtype.kind == "u")
    if x.is_float and nests.dtype_of(x) != dtype:
        return viewed(as_signed(x), dtype)
    return nests.convert(x, dtype)


def as_signed(x: Scalar) -> Scalar:
    return viewed(x, _integer_like(nests.dtype_of(x), "i"))


def as_unsigned(x: Scalar) -> Scalar:
    return viewed(x, _integer_like(nests.dtype_of(x), "u"))


def total_order(x: Scalar) -> Scalar:
    """An integer that orders floats from -NaN over -0 and 0 to NaN."""
    bits = as_signed(x)
    return (bits < 0).select(bits ^ np.iinfo(nests.dtype_of(bits)).max, bits)


def next_after(x: Scalar, goal: Scalar) -> Scalar:
    dtype, bits = nests.dtype_of(x), as_signed(x)
    stepped = viewed((x < goal).equals(x > 0).select(bits + 1, bits - 1), dtype)
    smallest = viewed(bits.like(1), dtype).apply(math.CopySignOp, goal)
    moved = x.equals(goal).select(goal, x.equals(0).select(smallest, stepped))
    return (x.differs(x) | goal.differs(goal)).select(reals.nan, moved)


def reduce_precision(x: Scalar, exponent_bits: int, mantissa_bits: int) -> Scalar:
    """Rounds to a narrower format that has no subnormals, ties to even."""
    if exponent_bits < 1 or mantissa_bits < 0:
        raise CompileError(f"e{exponent_bits}m{mantissa_bits} is no format")
    dtype, y = nests.dtype_of(x), x
    own = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    if (dropped := own.nmant - mantissa_bits) > 0:
        bits = as_signed(x)
        rounded = bits + ((bits >> dropped) & 1) + (2 ** (dropped - 1) - 1)
        y = viewed(rounded & -(2**dropped), dtype)
    if exponent_bits < own.nexp:
        bias = 2 ** (exponent_bits - 1) - 1
        size = (abs(y) >= 2.0 ** (bias + 1)).select(reals.inf, abs(y))
        y = (size < 2.0 ** (1 - bias)).select(0, size).apply(math.CopySignOp, x)
    # A format with no mantissa has no NaN.
    return x.differs(x).select(x if mantissa_bits else reals.inf, y)


def high_product(a: Scalar, b: Scalar) -> Scalar:
    """The upper half of the full product of two integers."""
    dtype = nests.dtype_of(a)
    half = width_of(dtype) // 2
    (a1, a0), (b1, b0) = ((x >> half, x & (2**half - 1)) for x in map(as_unsigned, (a, b)))
    middle = a1 * b0 + ((a0 * b0) >> half)
    high = a1 * b1 + (middle >> half) + ((a0 * b1 + (middle & (2**half - 1))) >> half)
    high = nests.convert(high, dtype)
    return high if a.unsigned else high - (a < 0).select(b, 0) - (b < 0).select(a, 0)


def reinterpret(x: Tensor, dtype: DType) -> Tensor:
    """Splits elements along a new last axis, or joins those of the last axis. Low bits go first."""
    old, new = width_of(x.dtype), width_of(dtype)
    bits = _integer_like(dtype, "u")

    def part(i: nests.Position) -> Scalar:
        whole = as_unsigned(x.at(*i[:-1]))
        shifted = whole >> nests.scalar(i[-1] * new, nests.dtype_of(whole))
        return viewed(nests.convert(shifted & 1 if new == 1 else shifted, bits), dtype)

    def whole(i: nests.Position) -> Scalar:
        parts = (nests.convert(as_unsigned(x.at(*i, n)), bits) for n in range(new // old))
        shifted = (each << nests.literal(n * old, bits) for n, each in enumerate(parts))
        return viewed(reduce(Scalar.__or__, shifted), dtype)

    if new == old:
        return nests.compute(x.shape, lambda i: viewed(x.at(*i), dtype))
    if new < old:
        return nests.compute((*x.shape, old // new), part)
    sizes.same_size(x.shape[x.axis(-1)], new // old, f"the last size and the parts of one {dtype}")
    return nests.compute(x.shape[:-1], whole)
