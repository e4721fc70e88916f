"""The kinds of block that CUDA's memory comes in. Host and device share one space of addresses."""

import ctypes

import numpy as np
from numpy.typing import NDArray

from tensmith.hal.drivers.cuda import binding as cu
from tensmith.hal.drivers.cuda.context import Context
from tensmith.hal.drivers.gpu.memory import Block
from tensmith.hal.drivers.gpu.pinned import pages
from tensmith.hal.errors import OutOfMemoryError

_EXTENT = (ctypes.c_int * 3)(
    cu.POINTER_ATTRIBUTE_MEMORY_TYPE,
    cu.POINTER_ATTRIBUTE_RANGE_START_ADDR,
    cu.POINTER_ATTRIBUTE_RANGE_SIZE,
)


class DeviceBlock(Block):
    def __init__(self, context: Context, size: int) -> None:
        super().__init__(size)
        api, most = context.api, context.card.memory_bytes
        refusal = f"out of memory: {size:,} more bytes are needed on a GPU that has {most:,} in all"
        if size > most:
            raise OutOfMemoryError(refusal)
        try:
            self.handle = context.create(api.cuMemAlloc_v2, api.cuMemFree_v2, size)
        except OutOfMemoryError:
            raise OutOfMemoryError(refusal) from None
        self.address = self.handle.value


class MappedBlock(Block):
    """One in the host's memory, which kernels reach too. `host` is valid only while it lives."""

    def __init__(self, context: Context, size: int) -> None:
        super().__init__(size)
        self.handle = context.create(context.api.cuMemHostAlloc, context.api.cuMemFreeHost, size, 0)
        self.address = self.handle.value
        self.host = np.asarray((ctypes.c_uint8 * size).from_address(self.address))


class PinnedBlock(Block):
    """Its `host` stays valid without it."""

    def __init__(self, context: Context, size: int) -> None:
        super().__init__(size)
        self.host = pages(size)
        self.address = self.host.ctypes.data
        with context as api:
            api.cuMemHostRegister_v2(self.address, size, 0)
        context.when_dropped(self, api.cuMemHostUnregister, self.address, self.host)


def is_pinned(context: Context, memory: NDArray[np.uint8]) -> bool:
    """Whether anyone has pinned all of it in one piece, as PyTorch's `pin_memory` does."""
    answers = (ctypes.c_uint64 * len(_EXTENT))()
    first, address = ctypes.addressof(answers), memory.ctypes.data
    places = (ctypes.c_void_p * len(answers))(first, first + 8, first + 16)
    with context as api:
        api.cuPointerGetAttributes(len(answers), _EXTENT, places, address)
    kind, start, size = answers
    return bool(kind == cu.MEMORYTYPE_HOST and start <= address <= start + size - memory.size)
