"""Rounding real numbers to the codes of a quantised tensor."""

from tensmith.compiler.frontends.builder import dtypes
from tensmith.compiler.frontends.builder.arithmetic import round_even, trunc, where
from tensmith.compiler.frontends.builder.dtypes import DType
from tensmith.compiler.frontends.builder.tensor import Tensor
from tensmith.compiler.frontends.refusals import Unsupported


def requantize(scaled: Tensor, zero: Tensor | None, dtype: DType | None = None) -> Tensor:
    """Rounds, shifts and saturates a float tensor that is already divided by its scale."""
    dtype = dtype or (dtypes.uint8 if zero is None else zero.dtype)
    if dtype.kind not in "iu":
        raise Unsupported(f"quantising to {dtype} is not supported")
    rounded = round_even(scaled.widened())
    if zero is not None and (zero.constant is None or zero.constant.any()):
        rounded += zero.astype(rounded.dtype)
    return rounded.astype(dtype)  # which saturates


def round_away(x: Tensor) -> Tensor:
    """To the nearest whole number, and from a tie away from zero."""
    return trunc(where(x < 0, x - 0.5, x + 0.5))
