"""The element types that models compute in. They are NumPy's, which also say what is unsigned."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from tensmith.compiler.frontends.refusals import Unsupported
from tensmith.compiler.ir import Type, types

DType: TypeAlias = np.dtype[Any]

bool_ = np.dtype(np.bool_)
int8, int16, int32, int64 = (np.dtype(f"int{width}") for width in (8, 16, 32, 64))
uint8, uint16, uint32, uint64 = (np.dtype(f"uint{width}") for width in (8, 16, 32, 64))
float16, float32, float64 = (np.dtype(f"float{width}") for width in (16, 32, 64))
bfloat16 = np.dtype(ml_dtypes.bfloat16)

_FLOATS = frozenset({float16, bfloat16, float32, float64})


def is_float(dtype: DType) -> bool:
    return dtype in _FLOATS


def kind(dtype: DType) -> str:
    """NumPy's letter for it, but "f" for bfloat16 too."""
    return "f" if is_float(dtype) else dtype.kind


def is_supported(dtype: DType) -> bool:
    return dtype.kind in "biu" or dtype in _FLOATS


def element_type(dtype: DType) -> Type:
    if not is_supported(dtype):
        raise Unsupported(f"the type {name_of(dtype)} is not supported")
    return types.element_for(dtype)


def name_of(dtype: DType) -> str:
    return "string" if dtype.kind in "OSU" else str(dtype)


def widened(dtype: DType) -> DType:
    """The type in which sums and long formulas are computed."""
    return float32 if dtype in (float16, bfloat16) else dtype


def limits(dtype: DType) -> tuple[float, float]:
    """The values that nothing is below, and that nothing is above."""
    if is_float(dtype):
        return -np.inf, np.inf
    return (0, 1) if dtype == bool_ else (np.iinfo(dtype).min, np.iinfo(dtype).max)
