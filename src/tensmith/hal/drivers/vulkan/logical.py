"""An open device, and the lifetimes of its objects."""

import ctypes
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tensmith.formats.spirv import Abi
from tensmith.hal.drivers.vulkan import binding as vk
from tensmith.hal.drivers.vulkan.api import Api
from tensmith.hal.drivers.vulkan.instance import Instance
from tensmith.hal.drivers.vulkan.pacing import INTEGRATED, SPEEDS
from tensmith.hal.drivers.vulkan.physical import PhysicalDevice
from tensmith.hal.errors import HalError


class Handle(ctypes.c_uint64):
    """A Vulkan object, which goes by `destroy` or with its last reference, before its device."""

    destroy: Callable[[], object]
    keeps: object
    """What must outlive it."""


class LogicalDevice:
    """Thread-safe. It must hold no `Handle`, or neither would ever be destroyed."""

    def __init__(self, physical: PhysicalDevice) -> None:
        self.physical, self.instance = physical, physical.instance
        self.instance.check_not_forked()
        self.has_addresses = Abi.ADDRESSES in physical.abis
        self.binding_alignment = max(16, int(physical.limits.minStorageBufferOffsetAlignment))
        self.speed = SPEEDS.get(physical.properties.deviceType, INTEGRATED)
        instance_api = self.instance.api
        self.handle = handle = ctypes.c_void_p()
        instance_api.vkCreateDevice(physical.handle, physical.create_info(), None, handle)
        self.api = Api(lambda name: instance_api.vkGetDeviceProcAddr(handle, name))
        _when_dropped(self, _destroy, self.instance, self.api.vkDestroyDevice, handle)
        self._queue = ctypes.c_void_p()
        self._queue_lock = threading.Lock()
        self.api.vkGetDeviceQueue(handle, physical.queue_family, 0, self._queue)

    def create(self, create: Any, destroy: Any, *arguments: object) -> Handle:
        """Calls a command that makes one object. `arguments` are those before the allocator."""
        handle = Handle()
        create(self.handle, *arguments, None, handle)
        handle.destroy = _when_dropped(handle, self._destroy, destroy, handle.value)
        return handle

    def check_not_forked(self) -> None:
        self.instance.check_not_forked()

    def submit(self, info: vk.SubmitInfo) -> None:
        with self._queue_lock:
            self.api.vkQueueSubmit(self._queue, 1, info, 0)

    def drain(self) -> None:
        """Waits for all submitted work, or for the device's loss."""
        with self._queue_lock, suppress(HalError):
            self.api.vkQueueWaitIdle(self._queue)

    def _destroy(self, command: Any, handle: int) -> None:
        _destroy(self.instance, command, self.handle, handle)


def _destroy(instance: Instance, command: Any, *handles: object) -> None:
    if not instance.forked:  # The parent process still uses them.
        command(*handles, None)


def _when_dropped(owner: object, *call: Any) -> Callable[[], object]:
    finalizer = weakref.finalize(owner, *call)
    finalizer.atexit = False  # Daemon threads may still be using the device.
    return finalizer
