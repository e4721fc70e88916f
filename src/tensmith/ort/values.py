"""`OrtValue`, in the host's memory or on a CUDA device."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tensmith.errors import Error
from tensmith.ort import dtypes
from tensmith.runtime import dlpack
from tensmith.runtime.device_tensor import DeviceTensor


def device_of(device_type: str, device_id: int) -> str:
    """As Tensmith names it."""
    if (kind := device_type.lower()) not in ("cpu", "cuda", "gpu"):
        raise RuntimeError(f"tensmith.ort has the devices 'cpu' and 'cuda', not {device_type!r}")
    return "cpu" if kind == "cpu" else f"cuda:{device_id}"


def moved(tensor: Any, device: str) -> Any:
    """Itself if it lies there already, and else a copy."""
    if device == "cpu":
        return tensor.numpy() if isinstance(tensor, DeviceTensor) else tensor
    if isinstance(tensor, DeviceTensor) and tensor.device == device:
        return tensor
    try:
        return DeviceTensor.from_numpy(tensor, device)
    except Error as error:
        raise RuntimeError(f"cannot put a tensor on {device}: {error}") from None


class OrtValue:
    """An array, or an output that is none, such as a sequence."""

    def __init__(self, contents: Any) -> None:
        self.contents = contents

    @classmethod
    def ortvalue_from_numpy(
        cls, array: NDArray[Any], /, device_type: str = "cpu", device_id: int = 0
    ) -> Self:
        """It shares the memory of a contiguous array, on the CPU."""
        return cls(moved(np.asarray(array, order="C"), device_of(device_type, device_id)))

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
        zeros = np.zeros(shape, dtypes.dtype_of(element_type))
        return cls.ortvalue_from_numpy(zeros, device_type, device_id)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> Self:
        if data.__dlpack_device__()[0] == dlpack.CUDA:
            return cls(DeviceTensor.from_dlpack(data))
        return cls.ortvalue_from_numpy(np.from_dlpack(data))

    @classmethod
    def at_address(
        cls, address: int, shape: Sequence[int], element_type: DTypeLike | int, device: str
    ) -> Self:
        """A view of memory that the caller keeps alive."""
        dtype = dtypes.dtype_of(element_type)
        if ordinal := device.partition(":")[2]:
            view = dlpack.View(int(ordinal), address, tuple(map(int, shape)), dtype, None)
            try:
                return cls(DeviceTensor.over(view))
            except Error as error:
                raise RuntimeError(f"cannot bind memory on {device}: {error}") from None
        memory = (ctypes.c_byte * (math.prod(shape) * dtype.itemsize)).from_address(address)
        return cls(np.ndarray(tuple(shape), dtype, memoryview(memory)))

    @property
    def tensor(self) -> NDArray[Any] | DeviceTensor:
        if not isinstance(self.contents, np.ndarray | DeviceTensor):
            raise RuntimeError("Only OrtValues that are Tensors are convertible to Numpy objects")
        return self.contents

    def numpy(self) -> NDArray[Any]:
        own = self.tensor
        return own.numpy() if isinstance(own, DeviceTensor) else own

    def update_inplace(self, data: NDArray[Any] | OrtValue) -> None:
        own, new = self.tensor, data.tensor if isinstance(data, OrtValue) else np.asarray(data)
        if (own.size, own.dtype) != (new.size, new.dtype):
            raise RuntimeError(
                f"cannot update {own.size} elements of {own.dtype} with {new.size} of {new.dtype}"
            )
        if isinstance(own, DeviceTensor):
            own.overwrite(new)
        else:
            own[...] = np.asarray(new).reshape(own.shape)

    def shape(self) -> list[int]:
        return list(self.tensor.shape)

    def data_type(self) -> str:
        return f"tensor({dtypes.name_of(self.tensor.dtype)})"

    def element_type(self) -> int:
        return dtypes.number_of(self.tensor.dtype)

    def data_ptr(self) -> int:
        own = self.tensor
        return own.data_ptr() if isinstance(own, DeviceTensor) else own.ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self.tensor.nbytes

    def device_name(self) -> str:
        return "cuda" if isinstance(self.contents, DeviceTensor) else "cpu"

    def has_value(self) -> bool:
        return self.contents is not None

    def is_tensor(self) -> bool:
        return isinstance(self.contents, np.ndarray | DeviceTensor)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self.contents, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.tensor, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.tensor.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.tensor.__dlpack_device__()
