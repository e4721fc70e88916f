"""Calls into Vulkan, with its errors turned into the HAL's."""

import ctypes
from collections.abc import Callable
from typing import Any

from tensmith.hal.drivers.vulkan import binding as vk
from tensmith.hal.drivers.vulkan.struct import Struct
from tensmith.hal.errors import HalError, OutOfMemoryError


class Api:
    """The commands of an instance or a device, as attributes. Each is looked up at first use."""

    def __init__(self, find: Callable[[bytes], int | None]) -> None:
        self._find = find

    def __getattr__(self, name: str) -> Any:
        if name not in vk.COMMANDS:
            raise AttributeError(name)
        if not (address := self._find(name.encode())):
            raise HalError(f"this system's Vulkan lacks {name}")
        result, *parameters = vk.COMMANDS[name]
        checked = result is vk.RESULT
        prototype = ctypes.CFUNCTYPE(ctypes.c_int32 if checked else result, *parameters)
        function: Any = prototype(address)
        if checked:
            function.errcheck = lambda code, *_: check(code, name)
        setattr(self, name, function)
        return function


def check(code: int, command: str) -> int:
    if code >= 0:
        return code
    cause = f"{command} gave {vk.ERRORS.get(code, code)}"
    if code in (vk.ERROR_OUT_OF_DEVICE_MEMORY, vk.ERROR_OUT_OF_HOST_MEMORY):
        raise OutOfMemoryError(f"out of memory: {cause}")
    if code == vk.ERROR_DEVICE_LOST:
        raise HalError(
            f"the device was lost, as after a fault, a time-out or a reset, "
            f"and must be opened again: {cause}"
        )
    raise HalError(cause)


def enumerate_all(command: Any, item: Any, *arguments: object) -> list[Any]:
    """Calls a command that lists things twice: for their number, and then for them."""
    count = ctypes.c_uint32()
    command(*arguments, count, None)
    blank = [item()] * count.value if issubclass(item, Struct) else []  # These need their sType.
    items = (item * count.value)(*blank)
    command(*arguments, count, items)
    return list(items[: count.value])
