"""`OrtValue`, which here is always in the host's memory."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tensmith.ort import dtypes


def require_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise RuntimeError(f"tensmith.ort has only the device 'cpu', not {device_type!r}")


class OrtValue:
    """An array, or an output that is none, such as a sequence."""

    def __init__(self, contents: Any) -> None:
        self.contents = contents

    @classmethod
    def ortvalue_from_numpy(
        cls, array: NDArray[Any], /, device_type: str = "cpu", device_id: int = 0
    ) -> Self:
        """It shares the memory of a contiguous array."""
        require_cpu(device_type)
        return cls(np.asarray(array, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, data: NDArray[Any], /, onnx_element_type: int
    ) -> Self:
        return cls.ortvalue_from_numpy(data.view(dtypes.dtype_of(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: DTypeLike | int,
        device_type: str = "cpu",
        device_id: int = 0,
    ) -> Self:
        return cls.ortvalue_from_numpy(np.zeros(shape, dtypes.dtype_of(element_type)), device_type)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> Self:
        return cls.ortvalue_from_numpy(np.from_dlpack(data))

    @classmethod
    def at_address(cls, address: int, shape: Sequence[int], element_type: DTypeLike | int) -> Self:
        """A view of memory that the caller keeps alive."""
        dtype = dtypes.dtype_of(element_type)
        memory = (ctypes.c_byte * (math.prod(shape) * dtype.itemsize)).from_address(address)
        return cls(np.ndarray(tuple(shape), dtype, memoryview(memory)))

    def numpy(self) -> NDArray[Any]:
        if not isinstance(self.contents, np.ndarray):
            raise RuntimeError("Only OrtValues that are Tensors are convertible to Numpy objects")
        return self.contents

    def update_inplace(self, data: NDArray[Any] | OrtValue) -> None:
        own, new = self.numpy(), np.asarray(data)
        if (own.size, own.dtype) != (new.size, new.dtype):
            raise RuntimeError(
                f"cannot update {own.size} elements of {own.dtype} with {new.size} of {new.dtype}"
            )
        own[...] = new.reshape(own.shape)

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        return f"tensor({dtypes.name_of(self.numpy().dtype)})"

    def element_type(self) -> int:
        return dtypes.number_of(self.numpy().dtype)

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self.contents is not None

    def is_tensor(self) -> bool:
        return isinstance(self.contents, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self.contents, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()
