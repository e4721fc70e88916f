"""The dylib driver, and its one device: this machine's CPU."""

from tensmith.hal.command_buffer import Category, CommandBuffer, Limits
from tensmith.hal.counters import Counters, Tally
from tensmith.hal.device import Device, DeviceInfo, Driver
from tensmith.hal.drivers.dylib import features, resources
from tensmith.hal.drivers.dylib.buffer import DylibAllocator
from tensmith.hal.drivers.dylib.build import ARCHITECTURE, SYSTEM
from tensmith.hal.drivers.dylib.command_buffer import DylibCommandBuffer
from tensmith.hal.drivers.dylib.executable import DylibExecutableCache
from tensmith.hal.drivers.dylib.queue import MAX_WORKGROUPS, DylibQueue
from tensmith.hal.errors import NotFoundError, UsageError, is_within
from tensmith.hal.executable import ExecutableCache
from tensmith.hal.timeline import TimelineDevice

_MAX_THREADS = 1024


class DylibDevice(TimelineDevice):
    limits = Limits(
        binding_alignment=1,
        max_binding_bytes=2**62,
        max_binding_table_slots=2**20,
        max_push_constants=2**20,
        max_workgroup_count=(MAX_WORKGROUPS,) * 3,
        max_workgroups=MAX_WORKGROUPS,
    )

    def __init__(self, info: DeviceInfo) -> None:
        super().__init__()
        self._tally = Tally()
        self._queue = DylibQueue(self._timeline, info.threads)
        self.info = info
        self.state = self._queue.state
        self.allocator = DylibAllocator(self._tally, info.memory_bytes)
        self.queues = (self._queue,)

    @property
    def counters(self) -> Counters:
        in_python, in_c = self._tally.snapshot()._asdict(), self.state
        return Counters(*(total + getattr(in_c, name, 0) for name, total in in_python.items()))

    def create_command_buffer(
        self, categories: Category = Category.ANY, *, validate: bool = True
    ) -> CommandBuffer:
        return DylibCommandBuffer(self._tally, self.limits, categories, validate)

    def create_executable_cache(self) -> ExecutableCache:
        return DylibExecutableCache(self.info, self._tally)

    def close(self) -> None:
        self._queue.close()


class DylibDriver(Driver):
    def list_devices(self) -> list[DeviceInfo]:
        return [_describe(resources.default_threads())]

    def create_device(self, ordinal: int = 0, *, threads: int | None = None) -> Device:
        if ordinal != 0:
            raise NotFoundError(f"the dylib driver has only device 0, got {ordinal!r}")
        if threads is None:
            threads = resources.default_threads()
        elif not is_within(threads, 1, _MAX_THREADS):
            raise UsageError(f"threads is a number from 1 to {_MAX_THREADS}, got {threads!r}")
        return DylibDevice(_describe(int(threads)))


def _describe(threads: int) -> DeviceInfo:
    return DeviceInfo(
        driver="dylib",
        ordinal=0,
        name=features.brand(),
        kind="cpu",
        platform=f"{SYSTEM}-{ARCHITECTURE}",
        features=features.host_features(),
        threads=threads,
        memory_bytes=resources.memory_bytes(),
        shares_host_memory=True,
    )
