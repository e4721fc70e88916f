"""The kinds of block that Vulkan's memory comes in."""

import ctypes

import numpy as np

from tensmith.hal.drivers.gpu.memory import Block
from tensmith.hal.drivers.gpu.pinned import pages
from tensmith.hal.drivers.vulkan import binding as vk
from tensmith.hal.drivers.vulkan.logical import LogicalDevice
from tensmith.hal.drivers.vulkan.physical import PhysicalDevice
from tensmith.hal.errors import OutOfMemoryError

_USAGE = (
    vk.BUFFER_USAGE_STORAGE_BUFFER_BIT
    | vk.BUFFER_USAGE_INDIRECT_BUFFER_BIT
    | vk.BUFFER_USAGE_TRANSFER_SRC_BIT
    | vk.BUFFER_USAGE_TRANSFER_DST_BIT
)
_KIND = vk.EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT


class DeviceBlock(Block):
    """One allocation on the device. Its `handle` is a `VkBuffer` over all of it."""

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
            query = vk.BufferDeviceAddressInfo(buffer=self.handle)
            self.address = device.api.vkGetBufferDeviceAddress(device.handle, query)

    def _create(self, device: LogicalDevice, info: vk.BufferCreateInfo) -> None:
        api, needs = device.api, vk.MemoryRequirements()
        Block.__init__(self, info.size)
        self.handle = device.create(api.vkCreateBuffer, api.vkDestroyBuffer, info)
        api.vkGetBufferMemoryRequirements(device.handle, self.handle, needs)
        try:
            request = self._request(device, needs)
            self._memory = device.create(api.vkAllocateMemory, api.vkFreeMemory, request)
        except OutOfMemoryError as error:
            self.handle.destroy()
            raise OutOfMemoryError(f"{error} for {self.size:,} bytes") from None
        api.vkBindBufferMemory(device.handle, self.handle, self._memory, 0)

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


class MappedBlock(DeviceBlock):
    """One in the host's memory. `host` is valid only while the block lives."""

    def __init__(self, device: LogicalDevice, size: int) -> None:
        super().__init__(device, size)
        pointer = ctypes.c_void_p()
        device.api.vkMapMemory(device.handle, self._memory, 0, size, 0, pointer)
        memory = (ctypes.c_uint8 * size).from_address(pointer.value or 0)
        self.host = np.asarray(memory)

    def _type(self, physical: PhysicalDevice, allowed: int) -> int:
        return physical.host_type(allowed)


class PinnedBlock(DeviceBlock):
    """Its `host` stays valid without it."""

    def __init__(self, device: LogicalDevice, size: int) -> None:
        self.host = pages(size)
        external = vk.ExternalMemoryBufferCreateInfo(handleTypes=_KIND)
        usage = vk.BUFFER_USAGE_TRANSFER_DST_BIT
        self._create(device, vk.BufferCreateInfo(pNext=external, size=size, usage=usage))
        self._memory.keeps = self.host

    def _request(
        self, device: LogicalDevice, needs: vk.MemoryRequirements
    ) -> vk.MemoryAllocateInfo:
        pointer, offered = self.host.ctypes.data, vk.MemoryHostPointerPropertiesEXT()
        device.api.vkGetMemoryHostPointerPropertiesEXT(device.handle, _KIND, pointer, offered)
        return vk.MemoryAllocateInfo(
            pNext=vk.ImportMemoryHostPointerInfoEXT(handleType=_KIND, pHostPointer=pointer),
            allocationSize=self.size,
            memoryTypeIndex=device.physical.host_type(
                needs.memoryTypeBits & offered.memoryTypeBits
            ),
        )
