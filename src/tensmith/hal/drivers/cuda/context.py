"""A card, its primary context, and the lifetimes of the objects in that."""

import ctypes
import weakref
from contextlib import suppress
from functools import cache
from typing import Any

from tensmith.hal.drivers.cuda import binding as cu
from tensmith.hal.drivers.cuda.api import Api
from tensmith.hal.errors import HalError

_EARLY_STARTS_VERSION = 12030


class Card:
    """What is known of a device without opening it."""

    def __init__(self, api: Api, ordinal: int) -> None:
        self.api, self.ordinal = api, ordinal
        self.handle = api.integer(api.cuDeviceGet, ordinal)
        name, memory = ctypes.create_string_buffer(256), ctypes.c_size_t()
        api.cuDeviceGetName(name, len(name), self.handle)
        api.cuDeviceTotalMem_v2(memory, self.handle)
        self.name, self.memory_bytes = name.value.decode(errors="replace"), memory.value
        self.cores = self._attribute(cu.DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
        self.shared_bytes = self._attribute(cu.DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)
        major = self._attribute(cu.DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
        minor = self._attribute(cu.DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
        self.architecture = 10 * major + minor
        self.has_early_starts = major >= 9 and api.version >= _EARLY_STARTS_VERSION

    def _attribute(self, number: int) -> int:
        return self.api.integer(self.api.cuDeviceGetAttribute, number, self.handle)


class Handle(ctypes.c_void_p):
    """An object of CUDA's, which goes with its last reference."""

    keeps: object


class Context:
    """The one that PyTorch and all other users of the card share. Thread-safe.

    A thread may call CUDA inside `with context`, which leaves its current device as it was.
    """

    def __init__(self, card: Card) -> None:
        self.card, self.api = card, card.api
        self.check_not_forked = self.api.check_not_forked
        self._handle = ctypes.c_void_p()
        self.api.cuDevicePrimaryCtxRetain(self._handle, card.handle)

    def __enter__(self) -> Api:
        self.check_not_forked()
        self.api.cuCtxPushCurrent_v2(self._handle)
        return self.api

    def __exit__(self, *exception: object) -> None:
        self.api.cuCtxPopCurrent_v2(ctypes.c_void_p())

    def create(self, create: Any, destroy: Any, *arguments: object) -> Handle:
        """Calls a function whose first parameter is the object that it makes."""
        handle = Handle()
        with self:
            create(handle, *arguments)
        self.when_dropped(handle, destroy, handle.value)
        return handle

    def create_event(self, flags: int) -> Handle:
        return self.create(self.api.cuEventCreate, self.api.cuEventDestroy_v2, flags)

    def when_dropped(self, owner: object, destroy: Any, handle: object, *keeps: object) -> None:
        # At exit, daemon threads may still be using the device.
        weakref.finalize(owner, self._destroy, destroy, handle, keeps).atexit = False

    def _destroy(self, destroy: Any, handle: object, keeps: object) -> None:
        with suppress(HalError), self:  # After a fork or a failed kernel, nothing can be freed.
            destroy(handle)


@cache
def shared_context(api: Api, ordinal: int) -> Context:
    """It lasts as long as the process, since making one takes a good part of a second."""
    return Context(Card(api, ordinal))
