"""Rounding real numbers to the codes of a quantised tensor."""

import numpy as np

from tensmith.compiler.frontends.builder import dtypes
from tensmith.compiler.frontends.builder.arithmetic import round_even, trunc, where
from tensmith.compiler.frontends.builder.dtypes import DType
from tensmith.compiler.frontends.builder.tensor import Tensor, as_tensor
from tensmith.compiler.frontends.refusals import Unsupported


def requantize(scaled: Tensor, zero: Tensor | None, dtype: DType | None = None) -> Tensor:
    """Rounds, shifts and saturates a float tensor that is already divided by its scale.

    NaN gets the lowest code of 8 or 16 bits.
    """
    dtype = dtype or (dtypes.uint8 if zero is None else zero.dtype)
    if dtype.kind not in "iu":
        raise Unsupported(f"quantising to {dtype} is not supported")
    # Narrow codes are counted from the lowest, since saturating is cheaper without a sign.
    lowest = int(dtypes.limits(dtype)[0]) if dtype.itemsize <= 2 else 0
    rounded = round_even(scaled.widened())
    shift = as_tensor(0 if zero is None else zero, dtype).astype(rounded.dtype) - lowest
    if shift.constant is None or shift.constant.any():
        rounded += shift
    if not lowest:
        return rounded.astype(dtype)  # which saturates
    return rounded.astype(np.dtype(f"u{dtype.itemsize}")).astype(dtype) ^ lowest


def round_away(x: Tensor) -> Tensor:
    """To the nearest whole number, and from a tie away from zero."""
    return trunc(where(x < 0, x - 0.5, x + 0.5))
