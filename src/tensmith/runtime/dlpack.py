"""DLPack's capsules, for memory on a CUDA device."""

import ctypes
from typing import Any, NamedTuple

import numpy as np

from tensmith.formats.manifest import named_dtype

CUDA = 2
DEFAULT_STREAM = 1

_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5, "bool": 6}
_KINDS = {code: kind for kind, code in _CODES.items()}
_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class View(NamedTuple):
    """Contiguous memory on a card."""

    ordinal: int
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    owner: object


def read(capsule: object) -> View:
    """The capsule stays unused, and so frees the tensor itself. Raises a `BufferError`."""
    tensor = _inside(capsule)
    if tensor.code not in _KINDS or tensor.lanes != 1 or tensor.bits % 8:
        raise BufferError(f"its type has DLPack's code {tensor.code}, which Tensmith lacks")
    kind, shape = _KINDS[tensor.code], tuple(tensor.shape[: tensor.ndim])
    if tensor.strides and all(shape):
        strides, step = tuple(tensor.strides[: tensor.ndim]), 1
        for size, stride in zip(shape[::-1], strides[::-1], strict=True):
            if size > 1 and stride != step:
                raise BufferError(f"it has the strides {strides}; pass a contiguous copy")
            step *= size
    dtype = named_dtype(kind if kind == "bool" else f"{kind}{tensor.bits}")
    return View(tensor.device_id, tensor.data + tensor.byte_offset, shape, dtype, capsule)


def write(view: View, max_version: tuple[int, int] | None) -> object:
    """NumPy makes the capsule, of an array that nothing reads, since a deleter must be C's."""
    kind = view.dtype.name.rstrip("0123456789")
    if kind not in _CODES:
        raise BufferError(f"DLPack does not take {view.dtype}")
    capsule = np.asarray(_Stand(view)).__dlpack__(max_version=max_version)
    tensor = _inside(capsule)
    tensor.device_type, tensor.device_id, tensor.code = CUDA, view.ordinal, _CODES[kind]
    tensor.data, tensor.byte_offset = view.address, 0
    return capsule


class _Stand:
    """The base of an array that stands for a view."""

    def __init__(self, view: View) -> None:
        self._view, width = view, view.dtype.itemsize
        self.__array_interface__ = {
            "version": 3,
            "data": (view.address or 1, False),  # NumPy takes no NULL, which an empty one may be.
            "shape": view.shape,
            "typestr": f"={'c' if width > 8 else 'u'}{width}",
        }


def _inside(capsule: object) -> _Tensor:
    name = _name_of(capsule)
    return _Tensor.from_address(_pointer_of(capsule, name) + _TENSOR_OFFSETS[name])
