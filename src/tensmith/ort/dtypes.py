"""Element types, by ONNX's names and numbers. The package `onnx` is slow to import."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tensmith.formats.manifest import named_dtype

_NAMES = (
    *("undefined", "float", "uint8", "int8", "uint16", "int16", "int32", "int64", "string", "bool"),
    *("float16", "double", "uint32", "uint64", "complex64", "complex128", "bfloat16"),
)
_IN_NUMPY = {"float": "float32", "double": "float64", "string": "object"}
_IN_ONNX = {numpy: onnx for onnx, numpy in _IN_NUMPY.items()}


def dtype_of(element: DTypeLike | int) -> np.dtype[Any]:
    """From ONNX's number for it, or as NumPy spells it."""
    if isinstance(element, int):
        element = _IN_NUMPY.get(_NAMES[element], _NAMES[element])
    return named_dtype(element)


def name_of(dtype: np.dtype[Any]) -> str:
    return "string" if dtype.kind in "OSU" else _IN_ONNX.get(dtype.name, dtype.name)


def number_of(dtype: np.dtype[Any]) -> int:
    return _NAMES.index(name_of(dtype))
