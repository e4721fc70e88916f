"""A program that the virtual machine has started on a device."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

from tensmith import hal
from tensmith.errors import RunError
from tensmith.formats.manifest import Family
from tensmith.formats.program import Program
from tensmith.hal.drivers.dylib.device import DylibDevice
from tensmith.runtime import native
from tensmith.runtime.resources import Resources
from tensmith.runtime.tables import tables_of

DEVICE_ERRORS = (hal.HalError, MemoryError)


class Machine:
    """What a model shares with its clones. Any number of threads may use it.

    No cycle of references passes through it, so its memory is freed as soon as it is dropped.
    """

    def __init__(self, program: Program, family: Family, device: hal.Device) -> None:
        tables, info = tables_of(program, family.name), device.info
        self.resources = Resources(device, family, program.blobs.aligned(), tables)
        cpu = (0, 0)
        if type(device) is DylibDevice:
            cpu = ctypes.addressof(device.state), self.resources.lend_weights()
        self.handle = native.start_machine(
            tables.image, self.resources, info.memory_bytes, info.shares_host_memory, *cpu
        )
        self.resources.keep_blobs(tables.needed_later)

    @property
    def idle_arenas(self) -> tuple[int, int]:
        """How many it keeps for later calls, and their bytes in all."""
        return native.idle_arenas(self.handle)


def explain(error: hal.HalError | MemoryError) -> RunError:
    """What to tell the user about work that the device could not finish."""
    return RunError(str(error) or "out of memory")


@contextmanager
def explaining_failures() -> Iterator[None]:
    try:
        yield
    except DEVICE_ERRORS as error:
        raise explain(error) from None
