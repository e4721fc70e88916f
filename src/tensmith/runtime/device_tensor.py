"""Tensors that lie on a CUDA device."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from tensmith.errors import InputError
from tensmith.formats.manifest import describe_tensor, named_dtype
from tensmith.runtime import dlpack
from tensmith.runtime.machine import explaining_failures

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike, NDArray

    from tensmith.hal.drivers.cuda.exchange import Exchange
    from tensmith.hal.drivers.gpu.buffer import GpuBuffer


class DeviceTensor:
    """A contiguous tensor on a CUDA device, which other libraries take through DLPack.

    Its values are complete when it is made. It outlives the model that made it.
    """

    def __init__(
        self, exchange: Exchange, buffer: GpuBuffer, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> None:
        self.shape, self.dtype = shape, dtype
        self._exchange, self._buffer = exchange, buffer

    @staticmethod
    def from_numpy(array: ArrayLike, device: str = "cuda") -> DeviceTensor:
        """A copy, on "cuda" or "cuda:N"."""
        source = np.asarray(array, order="C")
        if source.dtype.kind in "OSUTMm" or not source.dtype.isnative:
            raise InputError(f"a CUDA device cannot hold {source.dtype}")
        if not (named := re.fullmatch(r"cuda(?::(\d{1,9}))?", str(device))):
            raise InputError(f'expected the device "cuda" or "cuda:N", got {device!r}')
        with explaining_failures():
            exchange = exchange_of(int(named[1] or 0))
            buffer = exchange.allocate(source.nbytes)
        tensor = DeviceTensor(exchange, buffer, source.shape, source.dtype)
        tensor.overwrite(source)
        return tensor

    @staticmethod
    def from_dlpack(tensor: object) -> DeviceTensor:
        """Another library's, once its stream has written it. They share their memory."""
        try:
            found = view_of(tensor)
        except BufferError as error:
            raise InputError(f"cannot take the tensor: {error}") from None
        if not found:
            raise InputError(f"expected a tensor on a CUDA device, got a {type(tensor).__name__}")
        with explaining_failures():
            exchange_of(found[0].ordinal).wait_for(found[1])
        return DeviceTensor.over(found[0])

    @staticmethod
    def over(view: dlpack.View) -> DeviceTensor:
        """For Tensmith's own tools."""
        ordinal, address, shape, dtype, owner = view
        exchange = exchange_of(ordinal)
        buffer = exchange.borrow(address, math.prod(shape) * dtype.itemsize, owner)
        return DeviceTensor(exchange, buffer, shape, dtype)

    @property
    def device(self) -> str:
        return f"cuda:{self._exchange.ordinal}"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def numpy(self) -> NDArray[Any]:
        """A copy on the host."""
        with explaining_failures():
            return self._exchange.download(self._buffer.address, self.shape, self.dtype)

    def data_ptr(self) -> int:
        """Its address on the device, which is good while it lives."""
        self._exchange.share(self._buffer)
        return self._buffer.address

    def overwrite(self, source: DeviceTensor | NDArray[Any]) -> None:
        """For Tensmith's own tools: takes the bytes of a tensor that has as many."""
        assert source.nbytes == self.nbytes
        if isinstance(source, DeviceTensor):
            address = source._buffer.address
        else:
            address = (source := np.ascontiguousarray(source)).ctypes.data
        with explaining_failures():
            self._exchange.copy(address, self._buffer.address, self.nbytes)

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: Sequence[int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or (dl_device and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError(f"the tensor is given only as it lies, on {self.device}; see numpy()")
        self._exchange.share(self._buffer)
        return dlpack.write(self._view(), max_version)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self._exchange.ordinal

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError(f"the tensor is on {self.device}, so an array of it is a copy")
        return np.asarray(self.numpy(), dtype)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a DeviceTensor cannot be pickled or copied; use its numpy()")

    def __repr__(self) -> str:
        return f"<tensmith.DeviceTensor {describe_tensor(self.dtype, self.shape)} on {self.device}>"

    def _view(self) -> dlpack.View:
        buffer = self._buffer
        return dlpack.View(self._exchange.ordinal, buffer.address, self.shape, self.dtype, buffer)


def exchange_of(ordinal: int) -> Exchange:
    from tensmith.hal.drivers.cuda.device import open_context
    from tensmith.hal.drivers.cuda.exchange import shared_exchange

    return shared_exchange(open_context(ordinal))


def view_of(value: Any) -> tuple[dlpack.View, int] | None:
    """If it lies on a CUDA device: its memory, and the stream after whose work that is ready."""
    if isinstance(value, DeviceTensor):
        return value._view(), dlpack.DEFAULT_STREAM
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        return _view_of_torch(torch, value) if value.is_cuda else None
    if hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == dlpack.CUDA:
        return dlpack.read(value.__dlpack__(stream=dlpack.DEFAULT_STREAM)), dlpack.DEFAULT_STREAM
    return None


def _view_of_torch(torch: Any, value: Any) -> tuple[dlpack.View, int]:
    """Its `__dlpack__` takes as long as a small model, and refuses tensors that track gradients."""
    if value.layout != torch.strided or value.is_nested:
        raise BufferError("it is sparse or nested")
    if value.is_neg() or value.is_conj() or not value.is_contiguous():
        value = value.detach().resolve_neg().resolve_conj().contiguous()
    ordinal = value.get_device()
    try:
        dtype = named_dtype(str(value.dtype).removeprefix("torch."))
    except TypeError:
        raise BufferError(f"Tensmith lacks {value.dtype}") from None
    view = dlpack.View(ordinal, value.data_ptr(), tuple(value.shape), dtype, value)
    return view, torch.cuda.current_stream(ordinal).cuda_stream or dlpack.DEFAULT_STREAM
