"""Drivers and their devices."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Self

from tensmith.hal.buffer import Allocator, Ref
from tensmith.hal.command_buffer import Category, CommandBuffer, Event, Limits, check_ref
from tensmith.hal.counters import Counters
from tensmith.hal.errors import UsageError
from tensmith.hal.executable import ExecutableCache
from tensmith.hal.layout import Access, DescriptorSet, DescriptorSetLayout, ExecutableLayout
from tensmith.hal.queue import Queue
from tensmith.hal.semaphore import Semaphore, Timepoint


class DeviceInfo(NamedTuple):
    """What a driver knows about a device."""

    driver: str
    ordinal: int
    name: str
    kind: str
    """Either "cpu" or "gpu"."""
    platform: str
    features: tuple[str, ...]
    threads: int
    """How many host threads run workgroups; 0 on a GPU."""
    memory_bytes: int
    shares_host_memory: bool


class Device(ABC):
    """One device, ready for work. Thread-safe. What it creates works with this device alone."""

    info: DeviceInfo
    limits: Limits
    allocator: Allocator
    queues: Sequence[Queue]

    @property
    @abstractmethod
    def counters(self) -> Counters:
        """What the device has done so far."""

    @abstractmethod
    def create_command_buffer(
        self, categories: Category = Category.ANY, *, validate: bool = True
    ) -> CommandBuffer:
        """An empty command buffer, ready to record.

        Without `validate`, recording is several times faster, and the caller vouches for ranges,
        alignment, layouts, and that no read-only memory is written.
        """

    @abstractmethod
    def create_executable_cache(self) -> ExecutableCache:
        """An empty cache."""

    @abstractmethod
    def create_semaphore(self, value: int = 0) -> Semaphore:
        """A timeline semaphore that starts at `value`."""

    @abstractmethod
    def wait_all(self, timepoints: Sequence[Timepoint], deadline: float | None = None) -> None:
        """Blocks until every timepoint is reached. Deadlines are as for `Semaphore.wait`."""

    @abstractmethod
    def wait_any(self, timepoints: Sequence[Timepoint], deadline: float | None = None) -> int:
        """Blocks until some timepoint is reached, and returns the index of the first such."""

    @abstractmethod
    def close(self) -> None:
        """Releases the device's threads. Running work finishes; waiting and later work fails."""

    def create_event(self) -> Event:
        return Event()

    def create_descriptor_set_layout(
        self, bindings: Sequence[Access], *, push_only: bool = True
    ) -> DescriptorSetLayout:
        return DescriptorSetLayout(tuple(map(Access, bindings)), push_only)

    def create_descriptor_set(
        self, layout: DescriptorSetLayout, bindings: Sequence[Ref]
    ) -> DescriptorSet:
        if layout.push_only:
            raise UsageError("a push-only layout has no descriptor sets")
        if len(bindings) != len(layout.bindings):
            raise UsageError(f"the layout has {len(layout.bindings)} bindings, got {len(bindings)}")
        for ref, access in zip(bindings, layout.bindings, strict=True):
            check_ref(ref, access, self.limits, self.limits.binding_alignment)
        return DescriptorSet(layout, tuple(bindings))

    def create_executable_layout(
        self, set_layouts: Sequence[DescriptorSetLayout], push_constants: int = 0
    ) -> ExecutableLayout:
        most = self.limits.max_push_constants
        if not 0 <= push_constants <= most:
            raise UsageError(f"a layout has 0 to {most} push constants, got {push_constants}")
        return ExecutableLayout(tuple(set_layouts), push_constants)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Driver(ABC):
    """Finds and opens the devices of one kind. Thread-safe."""

    @abstractmethod
    def list_devices(self) -> list[DeviceInfo]:
        """The devices that this machine has, by ordinal."""

    @abstractmethod
    def create_device(self, ordinal: int = 0, *, threads: int | None = None) -> Device:
        """Opens a device. On a CPU, `threads` counts the caller, and defaults to all it may use."""
