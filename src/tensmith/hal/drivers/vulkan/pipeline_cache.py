"""A `VkPipelineCache`, and its files."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import xxhash

from tensmith.formats.atomic import atomic_write
from tensmith.formats.cache_folder import cache_folder, trim
from tensmith.hal.drivers.vulkan import binding as vk
from tensmith.hal.drivers.vulkan.logical import Handle, LogicalDevice

MOST_BYTES = 256 * 10**6
"""Of the files for all devices and drivers together."""

_FILES = "*/" + "[0-9a-f]" * 32
_CHECKSUM_BYTES = 16
_HEADER_BYTES = 32  # What a driver gives that keeps no data.


class PipelineCache:
    """Any threads may create pipelines with `handle`, but only one may be inside `persisted`."""

    def __init__(self, device: LogicalDevice) -> None:
        self._device = device
        self.handle = self._create(b"")
        properties = device.physical.properties
        self._key = (
            f"{properties.vendorID:04x}-{properties.deviceID:04x}-"
            f"{properties.driverVersion:08x}-{bytes(properties.pipelineCacheUUID).hex()}"
        )

    @contextmanager
    def persisted(self, name: str) -> Iterator[bool]:
        """Loads the file of that name, and saves it afterwards if the block has added to it.

        Each executable has its own, so that no load pays for other models' pipelines.
        Gives whether there was one.
        """
        folder = cache_folder() / "pipelines"
        file = folder / self._key / name
        loaded = self._load(file)
        before = self._size() if loaded else _HEADER_BYTES
        yield loaded
        with suppress(OSError):  # A cache that cannot be written only costs time.
            if before < self._size() <= MOST_BYTES - _CHECKSUM_BYTES:
                self._save(file)
                trim(folder, _FILES, MOST_BYTES)
            elif loaded:
                os.utime(file)

    def _load(self, file: Path) -> bool:
        try:
            contents = file.read_bytes()
        except OSError:
            return False
        # Drivers trust this data. The key is in the checksum, so stale data fails it too.
        checksum, data = contents[:_CHECKSUM_BYTES], contents[_CHECKSUM_BYTES:]
        if checksum != self._checksum(data):
            return False
        device, saved = self._device, self._create(data)
        device.api.vkMergePipelineCaches(device.handle, self.handle, 1, saved)
        return True

    def _save(self, file: Path) -> None:
        size = ctypes.c_size_t(self._size())
        buffer = ctypes.create_string_buffer(size.value)
        self._device.api.vkGetPipelineCacheData(self._device.handle, self.handle, size, buffer)
        data = buffer.raw[: size.value]
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with atomic_write(file) as output:
            output.write(self._checksum(data) + data)

    def _size(self) -> int:
        size = ctypes.c_size_t()
        self._device.api.vkGetPipelineCacheData(self._device.handle, self.handle, size, None)
        return size.value

    def _checksum(self, data: bytes) -> bytes:
        return xxhash.xxh3_128_digest(self._key.encode() + data)

    def _create(self, data: bytes) -> Handle:
        api = self._device.api
        pointer = ctypes.cast(ctypes.c_char_p(data), ctypes.c_void_p)
        info = vk.PipelineCacheCreateInfo(initialDataSize=len(data), pInitialData=pointer)
        return self._device.create(api.vkCreatePipelineCache, api.vkDestroyPipelineCache, info)
