"""The hardware abstraction layer: one small API over every kind of device.

    with hal.create_device("dylib") as device:
        executable = device.create_executable_cache().prepare("DLIB", data, layout)
        commands = device.create_command_buffer()
        commands.dispatch(executable, 0, (groups, 1, 1), [hal.BufferRef(0), hal.BufferRef(1)])
        commands.finish()
        device.queues[0].execute(commands, [x, y])

Every object keeps alive what it needs, and is freed when its last reference goes.
"""

from tensmith.hal.buffer import WHOLE, Allocator, Buffer, BufferRef, HostMemory
from tensmith.hal.command_buffer import Category, CommandBuffer, Event, Limits
from tensmith.hal.counters import Counters
from tensmith.hal.device import Device, DeviceInfo, Driver
from tensmith.hal.errors import (
    ClosedError,
    DeadlineError,
    HalError,
    IncompatibleError,
    InvalidExecutableError,
    KernelError,
    NotFoundError,
    OutOfMemoryError,
    UsageError,
)
from tensmith.hal.executable import Caching, Executable, ExecutableCache
from tensmith.hal.layout import Access, DescriptorSet, DescriptorSetLayout, ExecutableLayout
from tensmith.hal.queue import BindingTable, DispatchTime, Queue
from tensmith.hal.registry import create_device, driver_names, get_driver, register_driver
from tensmith.hal.semaphore import Semaphore, Timepoint

__all__ = [
    "WHOLE",
    "Access",
    "Allocator",
    "BindingTable",
    "Buffer",
    "BufferRef",
    "Caching",
    "Category",
    "ClosedError",
    "CommandBuffer",
    "Counters",
    "DeadlineError",
    "DescriptorSet",
    "DescriptorSetLayout",
    "Device",
    "DeviceInfo",
    "DispatchTime",
    "Driver",
    "Event",
    "Executable",
    "ExecutableCache",
    "ExecutableLayout",
    "HalError",
    "HostMemory",
    "IncompatibleError",
    "InvalidExecutableError",
    "KernelError",
    "Limits",
    "NotFoundError",
    "OutOfMemoryError",
    "Queue",
    "Semaphore",
    "Timepoint",
    "UsageError",
    "create_device",
    "driver_names",
    "get_driver",
    "register_driver",
]
