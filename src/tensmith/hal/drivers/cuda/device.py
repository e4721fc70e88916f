"""The CUDA driver, and its devices."""

from functools import partial

from tensmith.hal.command_buffer import Category, CommandBuffer, Limits
from tensmith.hal.counters import Counters, Tally
from tensmith.hal.device import Device, DeviceInfo, Driver
from tensmith.hal.drivers.cuda.api import shared_api
from tensmith.hal.drivers.cuda.command_buffer import CudaCommandBuffer
from tensmith.hal.drivers.cuda.context import Card, Context, shared_context
from tensmith.hal.drivers.cuda.exchange import shared_exchange
from tensmith.hal.drivers.cuda.executable import CudaExecutableCache
from tensmith.hal.drivers.cuda.frame import Frame
from tensmith.hal.drivers.cuda.memory import DeviceBlock, PinnedBlock
from tensmith.hal.drivers.cuda.queue import CudaQueue
from tensmith.hal.drivers.gpu.buffer import GpuAllocator
from tensmith.hal.drivers.gpu.frames import Frames
from tensmith.hal.drivers.gpu.memory import Heap
from tensmith.hal.drivers.gpu.pinned import PinnedPool
from tensmith.hal.errors import HalError, NotFoundError, is_within
from tensmith.hal.executable import ExecutableCache
from tensmith.hal.timeline import TimelineDevice

_MAX_WORKGROUPS = 2**32 - 1
_MAX_PUSH_CONSTANTS = 4000  # All of a kernel's parameters take under 32 KiB.


class CudaDevice(TimelineDevice):
    def __init__(self, context: Context) -> None:
        super().__init__()
        self.context, self.exchange = context, shared_exchange(context)
        self.info = _describe(context.card)
        self.limits = Limits(
            binding_alignment=16,
            max_binding_bytes=context.card.memory_bytes,
            max_binding_table_slots=2**20,
            max_push_constants=_MAX_PUSH_CONSTANTS,
            max_workgroup_count=(_MAX_WORKGROUPS,) * 3,
            max_workgroups=_MAX_WORKGROUPS,
        )
        self._tally = Tally()
        frames = Frames(context, partial(Frame, context))
        heap = Heap(context, partial(DeviceBlock, context))
        pinned = PinnedPool(context, partial(PinnedBlock, context))
        self.allocator = self._allocator = GpuAllocator(frames, heap, pinned, self._tally)
        self._queue = CudaQueue(self._timeline, frames, pinned, self._tally)
        self.queues = (self._queue,)

    @property
    def counters(self) -> Counters:
        return self._tally.snapshot()

    def create_command_buffer(
        self, categories: Category = Category.ANY, *, validate: bool = True
    ) -> CommandBuffer:
        return CudaCommandBuffer(
            self.context, self._allocator, self._tally, self.limits, categories, validate
        )

    def create_executable_cache(self) -> ExecutableCache:
        return CudaExecutableCache(self.context, self._tally)

    def close(self) -> None:
        self._queue.close()
        self._allocator.trim()
        self.exchange.trim()


class CudaDriver(Driver):
    """Numbers its devices as CUDA does, and so as PyTorch does."""

    def list_devices(self) -> list[DeviceInfo]:
        try:
            return list(map(_describe, _cards()))
        except HalError:  # To create a device says why.
            return []

    def create_device(self, ordinal: int = 0, *, threads: int | None = None) -> Device:
        return CudaDevice(open_context(ordinal))


def open_context(ordinal: int) -> Context:
    api = shared_api()
    api.check_not_forked()
    if not is_within(ordinal, 0, api.integer(api.cuDeviceGetCount) - 1):
        names = ", ".join(f"{card.ordinal} ({card.name})" for card in _cards())
        raise NotFoundError(f"there is no CUDA device {ordinal!r}; the devices are: {names}")
    return shared_context(api, int(ordinal))


def _cards() -> list[Card]:
    api = shared_api()
    api.check_not_forked()
    return [Card(api, ordinal) for ordinal in range(api.integer(api.cuDeviceGetCount))]


def _describe(card: Card) -> DeviceInfo:
    return DeviceInfo(
        driver="cuda",
        ordinal=card.ordinal,
        name=card.name,
        kind="gpu",
        platform=card.api.platform,
        features=(f"sm_{card.architecture}",),
        threads=0,
        memory_bytes=card.memory_bytes,
        shares_host_memory=False,
    )
