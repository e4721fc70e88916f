"""PyTorch's tensors and element types as NumPy's, and back, without copies."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tensmith.compiler.frontends.builder import dtypes
from tensmith.compiler.frontends.builder.dtypes import DType
from tensmith.errors import CompileError

_NAMES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64"
NUMPY_DTYPES = {getattr(torch, name): np.dtype(name) for name in _NAMES.split()}


def numpy_dtype(dtype: torch.dtype) -> DType:
    if dtype not in NUMPY_DTYPES:
        raise CompileError(f"the type {dtype} is not supported")
    return NUMPY_DTYPES[dtype]


def torch_dtype(dtype: DType) -> torch.dtype:
    found: torch.dtype = getattr(torch, dtype.name)
    return found


def as_array(tensor: torch.Tensor) -> NDArray[Any]:
    """A view, unless the tensor is on another device. Tensors that share memory go on doing so."""
    dtype = numpy_dtype(tensor.dtype)
    if tensor.layout != torch.strided or tensor.is_nested:
        raise CompileError("sparse and nested tensors are not supported")
    if tensor.is_meta or type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        kind = "tensor on the meta device" if tensor.is_meta else type(tensor).__name__
        raise CompileError(f"a {kind} has no plain values to read")
    plain = tensor.detach().resolve_neg().cpu()
    if dtype == dtypes.bfloat16:  # NumPy takes only its own types through DLPack.
        plain = plain.view(torch.int16)
    return np.from_dlpack(plain).view(dtype)


def as_torch(array: NDArray[Any]) -> torch.Tensor:
    if array.dtype == dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
