"""Vulkan's memory comes in few, large blocks. This makes them, and shares them out."""

import ctypes
import itertools
import threading
import weakref
from bisect import bisect
from collections import deque
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensmith.hal.drivers.vulkan import binding as vk
from tensmith.hal.drivers.vulkan.logical import LogicalDevice
from tensmith.hal.drivers.vulkan.physical import PhysicalDevice
from tensmith.hal.errors import OutOfMemoryError

ALIGNMENT = 256
"""No device asks more of a binding."""
BLOCK_BYTES = 64 << 20

_USAGE = (
    vk.BUFFER_USAGE_STORAGE_BUFFER_BIT
    | vk.BUFFER_USAGE_INDIRECT_BUFFER_BIT
    | vk.BUFFER_USAGE_TRANSFER_SRC_BIT
    | vk.BUFFER_USAGE_TRANSFER_DST_BIT
)
_serials = itertools.count()


def round_up(size: int, step: int) -> int:
    return size + -size % step


class Block:
    """One allocation on the device, with one `VkBuffer` over all of it."""

    address = 0
    """Unless kernels cannot reach it by one."""

    def __init__(self, device: LogicalDevice, size: int) -> None:
        physical = device.physical
        most = min(physical.properties11.maxMemoryAllocationSize, physical.memory_bytes())
        if size > most:
            raise OutOfMemoryError(
                f"out of memory: {size:,} bytes are needed in one piece, "
                f"and the device gives at most {most:,}"
            )
        addressed = vk.BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT * device.has_addresses
        self._create(device, vk.BufferCreateInfo(size=size, usage=_USAGE | addressed))
        if addressed:
            query = vk.BufferDeviceAddressInfo(buffer=self.buffer)
            self.address = device.api.vkGetBufferDeviceAddress(device.handle, query)

    def _create(self, device: LogicalDevice, info: vk.BufferCreateInfo) -> None:
        api, needs = device.api, vk.MemoryRequirements()
        self.size: int = info.size
        self.serial = next(_serials)  # Handles and addresses come back after a block is freed.
        self.buffer = device.create(api.vkCreateBuffer, api.vkDestroyBuffer, info)
        api.vkGetBufferMemoryRequirements(device.handle, self.buffer, needs)
        try:
            request = self._request(device, needs)
            self._memory = device.create(api.vkAllocateMemory, api.vkFreeMemory, request)
        except OutOfMemoryError as error:
            self.buffer.destroy()
            raise OutOfMemoryError(f"{error} for {self.size:,} bytes") from None
        api.vkBindBufferMemory(device.handle, self.buffer, self._memory, 0)

    def _request(
        self, device: LogicalDevice, needs: vk.MemoryRequirements
    ) -> vk.MemoryAllocateInfo:
        flags = vk.MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT * device.has_addresses
        return vk.MemoryAllocateInfo(
            pNext=vk.MemoryAllocateFlagsInfo(flags=flags),
            allocationSize=needs.size,
            memoryTypeIndex=self._type(device.physical, needs.memoryTypeBits),
        )

    def _type(self, physical: PhysicalDevice, allowed: int) -> int:
        return physical.device_type(allowed)


class MappedBlock(Block):
    """One in the host's memory. `host` is valid only while the block lives."""

    def __init__(self, device: LogicalDevice, size: int) -> None:
        super().__init__(device, size)
        pointer = ctypes.c_void_p()
        device.api.vkMapMemory(device.handle, self._memory, 0, size, 0, pointer)
        memory = (ctypes.c_uint8 * size).from_address(pointer.value or 0)
        self.host: NDArray[np.uint8] = np.asarray(memory)

    def _type(self, physical: PhysicalDevice, allowed: int) -> int:
        return physical.host_type(allowed)


class Span(NamedTuple):
    """A range of a block. It does not keep others from being given the range."""

    block: Block
    offset: int
    size: int

    @property
    def address(self) -> int:
        return self.block.address + self.offset


class Allocation:
    """Owns a span, which goes back to its heap with the last reference."""

    def __init__(self, span: Span) -> None:
        self.span = span


class Heap:
    """Device memory, first fit. A large request gets a block of its own. Thread-safe."""

    def __init__(self, device: LogicalDevice) -> None:
        self._device = device
        self._gaps: dict[Block, list[tuple[int, int]]] = {}  # Starts and ends, in order.
        self._returned: deque[Span] = deque()
        self._lock = threading.Lock()

    def allocate(self, size: int) -> Allocation:
        self._device.instance.check_not_forked()
        size = round_up(size + 16, ALIGNMENT)  # Kernels may read a little past the end.
        if size > BLOCK_BYTES // 4:
            return Allocation(Span(Block(self._device, size), 0, size))
        with self._lock:
            self._take_back()
            allocation = Allocation(self._carve(size))
        weakref.finalize(allocation, self._release, allocation.span).atexit = False
        return allocation

    def _carve(self, size: int) -> Span:
        for block, gaps in self._gaps.items():
            for index, (start, end) in enumerate(gaps):
                if end - start >= size:
                    gaps[index : index + 1] = [(start + size, end)] if end - start > size else []
                    return Span(block, start, size)
        block = Block(self._device, BLOCK_BYTES)
        self._gaps[block] = [(size, BLOCK_BYTES)]
        return Span(block, 0, size)

    def _release(self, span: Span) -> None:
        self._returned.append(span)
        # The garbage collector may call this while its thread is inside `allocate`.
        if self._lock.acquire(blocking=False):
            try:
                self._take_back()
            finally:
                self._lock.release()

    def _take_back(self) -> None:
        while self._returned:
            block, start, size = self._returned.popleft()
            gaps, end = self._gaps[block], start + size
            first = last = bisect(gaps, (start, end))
            if first and gaps[first - 1][1] == start:
                first -= 1
                start = gaps[first][0]
            if last < len(gaps) and gaps[last][0] == end:
                end = gaps[last][1]
                last += 1
            gaps[first:last] = [(start, end)]
            # One empty block stays, or a loop could allocate and free a block on every trip.
            if end - start == BLOCK_BYTES and list(self._gaps.values()).count(gaps) > 1:
                del self._gaps[block]

    def trim(self) -> None:
        """Frees the empty block."""
        with self._lock:
            self._gaps = {b: gaps for b, gaps in self._gaps.items() if gaps != [(0, BLOCK_BYTES)]}
