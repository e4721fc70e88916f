"""The Vulkan driver, and its devices."""

import os
from collections.abc import Collection
from functools import partial

from tensmith.hal.command_buffer import Category, CommandBuffer, Limits
from tensmith.hal.counters import Counters, Tally
from tensmith.hal.device import Device, DeviceInfo, Driver
from tensmith.hal.drivers.gpu.buffer import GpuAllocator
from tensmith.hal.drivers.gpu.frames import Frames
from tensmith.hal.drivers.gpu.memory import Heap
from tensmith.hal.drivers.gpu.pinned import PinnedPool
from tensmith.hal.drivers.vulkan.command_buffer import VulkanCommandBuffer
from tensmith.hal.drivers.vulkan.executable import VulkanExecutableCache
from tensmith.hal.drivers.vulkan.frame import Frame
from tensmith.hal.drivers.vulkan.instance import INSTALL_A_DRIVER, shared_instance
from tensmith.hal.drivers.vulkan.logical import LogicalDevice
from tensmith.hal.drivers.vulkan.memory import DeviceBlock, PinnedBlock
from tensmith.hal.drivers.vulkan.physical import HOST_IMPORT, OPTIONAL, PhysicalDevice, find_devices
from tensmith.hal.drivers.vulkan.queue import VulkanQueue
from tensmith.hal.errors import HalError, NotFoundError, UsageError, is_within
from tensmith.hal.executable import ExecutableCache
from tensmith.hal.timeline import TimelineDevice

_MAX_WORKGROUPS = 2**32 - 1


class VulkanDevice(TimelineDevice):
    def __init__(self, physical: PhysicalDevice, ordinal: int) -> None:
        super().__init__()
        self.logical = logical = LogicalDevice(physical)
        self.info = _describe(physical, ordinal)
        self.limits = Limits(
            binding_alignment=self.logical.binding_alignment,
            max_binding_bytes=physical.properties11.maxMemoryAllocationSize,
            max_binding_table_slots=2**20,
            max_push_constants=2**20,
            max_workgroup_count=(_MAX_WORKGROUPS,) * 3,
            max_workgroups=_MAX_WORKGROUPS,
        )
        self._tally = Tally()
        frames = Frames(logical, partial(Frame, logical))
        heap = Heap(logical, partial(DeviceBlock, logical))
        pinned = PinnedPool(
            logical, partial(PinnedBlock, logical), HOST_IMPORT in physical.features
        )
        self.allocator = self._allocator = GpuAllocator(frames, heap, pinned, self._tally)
        self._queue = VulkanQueue(self._timeline, frames, pinned, self._tally)
        self.queues = (self._queue,)

    @property
    def counters(self) -> Counters:
        return self._tally.snapshot()

    def create_command_buffer(
        self, categories: Category = Category.ANY, *, validate: bool = True
    ) -> CommandBuffer:
        return VulkanCommandBuffer(self.logical, self._tally, self.limits, categories, validate)

    def create_executable_cache(self) -> ExecutableCache:
        return VulkanExecutableCache(self.logical, self._tally)

    def close(self) -> None:
        self._queue.close()
        self._allocator.trim()


class VulkanDriver(Driver):
    """`disabled` names ABIs and features to leave off, by default from TENSMITH_VULKAN_DISABLE."""

    def __init__(self, disabled: Collection[str] | None = None) -> None:
        if disabled is None:
            disabled = os.environ.get("TENSMITH_VULKAN_DISABLE", "").replace(",", " ").split()
        if unknown := sorted(set(disabled) - OPTIONAL):
            raise UsageError(
                f"cannot disable {', '.join(unknown)} in Vulkan; "
                f"the choices are {', '.join(sorted(OPTIONAL))}"
            )
        self._disabled = disabled

    def list_devices(self) -> list[DeviceInfo]:
        try:
            devices = self._find()
        except HalError:  # To create a device says why.
            return []
        return [_describe(device, ordinal) for ordinal, device in enumerate(devices)]

    def create_device(self, ordinal: int = 0, *, threads: int | None = None) -> Device:
        devices = self._find()
        if not is_within(ordinal, 0, len(devices) - 1):
            names = ", ".join(f"{n} ({_describe(each, n).name})" for n, each in enumerate(devices))
            raise NotFoundError(f"there is no Vulkan device {ordinal!r}; the devices are: {names}")
        return VulkanDevice(devices[ordinal], ordinal)

    def _find(self) -> list[PhysicalDevice]:
        if devices := find_devices(shared_instance(), self._disabled):
            return devices
        raise NotFoundError(f"no device has Vulkan 1.2 or later; {INSTALL_A_DRIVER}")


def _describe(device: PhysicalDevice, ordinal: int) -> DeviceInfo:
    version, driver = device.properties.apiVersion, device.properties12
    names = (device.properties.deviceName, driver.driverName, driver.driverInfo)
    name, driver_name, driver_version = (each.decode(errors="replace") for each in names)
    return DeviceInfo(
        driver="vulkan",
        ordinal=ordinal,
        name=name,
        kind="gpu" if device.is_gpu else "cpu",
        platform=f"Vulkan {version >> 22}.{version >> 12 & 1023}, {driver_name} {driver_version}",
        features=(*sorted(abi.name.lower() for abi in device.abis), *sorted(device.features)),
        threads=0,
        memory_bytes=device.memory_bytes(),
        shares_host_memory=False,
    )
