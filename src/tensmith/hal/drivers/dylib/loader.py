"""Loads a shared library from its bytes."""

import _ctypes
import ctypes
import itertools
import os
import struct
import sys
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

import xxhash

from tensmith.formats.cache_folder import cache_folder, trim
from tensmith.hal.drivers.dylib.build import LIBRARY_SUFFIX
from tensmith.hal.drivers.dylib.native import address_of_symbol
from tensmith.hal.errors import InvalidExecutableError, NotFoundError

MOST_CACHED_BYTES = 256 * 10**6

_loads = itertools.count()


class Library:
    """A loaded library. It is unloaded when the last reference to this object goes."""

    def __init__(self, image: bytes, persistent: bool) -> None:
        _check_complete(image)
        self._temporary: Path | None = None
        self._handle = self._open(image, persistent)
        unload = weakref.finalize(self, _unload, self._handle._handle, self._temporary)
        # Other threads may still run its code at exit, but a file must not be left behind.
        unload.atexit = self._temporary is not None

    def address(self, symbol: str) -> int:
        with suppress(AttributeError, ValueError, TypeError):
            return address_of_symbol(self._handle, symbol)
        raise NotFoundError(f"the library has no symbol for the entry point {symbol!r}")

    def _open(self, image: bytes, persistent: bool) -> ctypes.CDLL:
        with suppress(OSError, AttributeError):  # The system lacks memfds, or forbids running them.
            return _open_in_memory(image)
        if persistent:
            with suppress(OSError):
                return ctypes.CDLL(str(_cached_file(image)))
        try:
            return self._open_temporary(image)
        except OSError as error:
            raise InvalidExecutableError(f"the library cannot be loaded: {error}") from None

    def _open_temporary(self, image: bytes) -> ctypes.CDLL:
        file = _write_new_file(image, folder=None)
        try:
            return ctypes.CDLL(str(file))
        finally:
            try:
                file.unlink()
            except PermissionError:  # Windows locks a library's file until it is unloaded.
                self._temporary = file


def _open_in_memory(image: bytes) -> ctypes.CDLL:
    with open(os.memfd_create("tensmith-kernels"), "wb") as file:
        file.write(image)
        file.flush()
        # `dlopen` answers a path that it has seen with the earlier library, and descriptor numbers
        # are reused. So each load spells its path differently: its number in binary, as / and ./
        detour = f"{next(_loads):b}".replace("0", "/").replace("1", "./")
        return ctypes.CDLL(f"/proc/self/fd/{detour}{file.fileno()}")


def _cached_file(image: bytes) -> Path:
    folder = cache_folder() / "libraries"
    file = folder / f"{xxhash.xxh3_128_hexdigest(image)}{LIBRARY_SUFFIX}"
    if not file.exists() or file.read_bytes() != image:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _write_new_file(image, folder).replace(file)
        trim(folder, f"*{LIBRARY_SUFFIX}", MOST_CACHED_BYTES)
    os.utime(file)
    return file


def _write_new_file(image: bytes, folder: Path | None) -> Path:
    descriptor, name = tempfile.mkstemp(LIBRARY_SUFFIX, f"tensmith-{next(_loads)}-", folder)
    try:
        with open(descriptor, "wb") as file:
            file.write(image)
    except OSError:
        os.unlink(name)
        raise
    return Path(name)


def _unload(handle: int, temporary: Path | None) -> None:
    if sys.platform == "win32":
        _ctypes.FreeLibrary(handle)
    else:
        _ctypes.dlclose(handle)
    if temporary:
        temporary.unlink(missing_ok=True)


def _check_complete(image: bytes) -> None:
    """`dlopen` maps an ELF file's segments unchecked, and then dies on those that are cut off."""
    if not image.startswith(b"\x7fELF\x02\x01"):
        return
    with suppress(struct.error, OverflowError):
        table, entry_size, count = struct.unpack_from("<32xQ14xHH", image)
        segments = (
            struct.unpack_from("<8xQ16xQ", image, table + i * entry_size) for i in range(count)
        )
        if all(offset + size <= len(image) for offset, size in segments):
            return
    raise InvalidExecutableError(f"the library is truncated: it ends after {len(image)} bytes")
