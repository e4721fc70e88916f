"""The C core, loaded and declared. In a source checkout it is built on first use."""

import ctypes
import enum
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from tensmith.formats.cache_folder import cache_folder
from tensmith.hal.buffer import HostMemory
from tensmith.hal.drivers.dylib import build
from tensmith.hal.errors import HalError
from tensmith.hal.queue import BindingTable


class Outcome(enum.IntEnum):
    """The ways in which `execute` fails, numbered as in replay.h and python.c."""

    KERNEL_FAILED = 2
    OUT_OF_MEMORY = 3
    GRID_TOO_LARGE = 4
    BAD_SLOT = 5
    BAD_PARAMETER = 6


class DeviceState(ctypes.Structure):
    """replay.h's `tsm_queue`. Each total has the name of its field in `Counters`."""

    _fields_ = (
        ("pool", ctypes.c_void_p),
        ("submissions", ctypes.c_int64),
        ("dispatches_run", ctypes.c_int64),
        ("command_buffers_recorded", ctypes.c_int64),
        ("buffers_allocated", ctypes.c_int64),
        ("bytes_allocated", ctypes.c_int64),
    )


def address_of_symbol(library: ctypes.CDLL, name: str) -> int:
    return ctypes.cast(library[name], ctypes.c_void_p).value or 0


def _find_or_build() -> Path:
    name = build.library_name()
    for folder in (build.SOURCES, cache_folder()):
        if os.path.exists(folder / name):
            return folder / name
    if not os.access(build.SOURCES, os.W_OK):
        return build.build(cache_folder())
    with suppress(OSError):
        build.remove_stale()
    return build.build(build.SOURCES)


try:
    _path = str(_find_or_build())
    core = ctypes.CDLL(_path)
except (build.BuildError, OSError) as error:
    raise HalError(f"the CPU driver's core is not usable: {error}") from None

core.tsm_pool_create.argtypes = (ctypes.c_uint32,)
core.tsm_pool_create.restype = ctypes.c_void_p
for _function in (core.tsm_pool_stop, core.tsm_pool_destroy):
    _function.argtypes = (ctypes.c_void_p,)
    _function.restype = None
core.tsm_stage.argtypes = (*[ctypes.c_void_p] * 3, ctypes.c_int64, ctypes.c_bool)
core.tsm_stage.restype = ctypes.c_bool

FILL_KERNEL = address_of_symbol(core, "tsm_fill")
COPY_KERNEL = address_of_symbol(core, "tsm_copy")

execute: Callable[[int, bytes, BindingTable, Sequence[int], int], tuple[int, int, int] | None]
"""Takes the address of a `DeviceState`, a recording, a table, parameters, and the address at which
to store times, or 0. On failure it returns an `Outcome`; a status, slot or parameter number; and
how many commands had begun."""

address_of: Callable[[HostMemory], int]

execute, address_of = ctypes.PYFUNCTYPE(ctypes.py_object)(("tsm_python_functions", core))()
