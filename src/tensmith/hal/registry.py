"""The drivers, by name. A driver's code is imported when it is first asked for."""

from collections.abc import Callable
from importlib import import_module

from tensmith.hal.device import Device, Driver
from tensmith.hal.errors import NotFoundError, UsageError

_factories: dict[str, Callable[[], Driver]] = {
    "dylib": lambda: import_module("tensmith.hal.drivers.dylib.device").DylibDriver(),
    "cuda": lambda: import_module("tensmith.hal.drivers.cuda.device").CudaDriver(),
    "vulkan": lambda: import_module("tensmith.hal.drivers.vulkan.device").VulkanDriver(),
}


def register_driver(name: str, factory: Callable[[], Driver]) -> None:
    """Adds a driver under a name that is not taken."""
    if name in _factories:
        raise UsageError(f"a driver named {name!r} is registered already")
    _factories[name] = factory


def driver_names() -> list[str]:
    """The names of the registered drivers."""
    return list(_factories)


def get_driver(name: str) -> Driver:
    """The driver of that name."""
    if name not in _factories:
        raise NotFoundError(f"no driver named {name!r}; the drivers are: {', '.join(_factories)}")
    return _factories[name]()


def create_device(driver: str, ordinal: int = 0, *, threads: int | None = None) -> Device:
    """Opens a device of the named driver; "dylib" is the CPU's."""
    return get_driver(driver).create_device(ordinal, threads=threads)
