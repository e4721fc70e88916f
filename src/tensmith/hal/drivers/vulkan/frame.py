"""What one call in flight owns: staging memory, native recordings, and a semaphore."""

from __future__ import annotations

import ctypes
import time
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

from tensmith.hal.drivers.gpu import frames
from tensmith.hal.drivers.gpu.memory import Span
from tensmith.hal.drivers.vulkan import binding as vk
from tensmith.hal.drivers.vulkan.encoder import HOST, TRANSFER, Encoder
from tensmith.hal.drivers.vulkan.logical import LogicalDevice
from tensmith.hal.drivers.vulkan.memory import DeviceBlock, MappedBlock

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from tensmith.hal.drivers.gpu.copier import Copier
    from tensmith.hal.drivers.vulkan.recording import Recording

MAX_RECORDINGS = 256
_MOST_PIECES = 1024
_POLL_SECONDS = 0.005  # Waking from a blocking wait costs tens of microseconds.
_FOREVER = 2**64 - 1


class Frame(frames.Frame):
    def __init__(self, device: LogicalDevice, size: int) -> None:
        self.device, api = device, device.api
        self.size = size
        self.staging, self.mirror = MappedBlock(device, size), DeviceBlock(device, size)
        self.recordings: OrderedDict[Hashable, Recording] = OrderedDict()
        pool = vk.CommandPoolCreateInfo(
            flags=vk.COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
            queueFamilyIndex=device.physical.queue_family,
        )
        self.pool = device.create(api.vkCreateCommandPool, api.vkDestroyCommandPool, pool)
        self._pieces: dict[tuple[int, int], Encoder] = {}
        self._transfers = Encoder(device, self.pool)
        # A software device needs the cores that polling would take.
        self._poll_seconds = _POLL_SECONDS if device.physical.is_gpu else 0
        self._prepare_submissions()

    def remember(self, key: Hashable, recording: Recording) -> None:
        self.recordings[key] = recording
        if len(self.recordings) > MAX_RECORDINGS:
            for encoder in self.recordings.popitem(last=False)[1].encoders:
                encoder.free()

    def copy(self, source: Span, target: Span) -> None:
        self.run(self._encode([(source, target)]))

    def stream(self, memory: NDArray[np.uint8], offset: int, copier: Copier) -> None:
        """Stages it, and has the device copy each piece to the mirror. A `run` must follow."""

        def send(start: int, size: int) -> None:
            place = offset + start, size
            if not (encoder := self._pieces.get(place)):
                encoder = Encoder(self.device, self.pool)
                encoder.begin()
                encoder.copy(Span(self.staging, *place), Span(self.mirror, *place))
                encoder.end()
                self._pieces[place] = encoder
            self._submit(encoder)

        try:
            copier.stream(memory, self.staging.host[offset : offset + memory.size], send)
        except BaseException:
            self.device.drain()
            raise

    def run(self, encoder: Encoder, copies: Sequence[tuple[Span, Span]] = ()) -> None:
        """Runs the commands and then the copies. Whether this returns or raises, both are over."""
        device = self.device
        try:
            self._submit(encoder)
            if copies:  # They are encoded while the device is busy.
                self._submit(self._encode(copies))
            self._poll()
            # After polling too: a lost device's semaphore may have any value, and this tells.
            device.api.vkWaitSemaphores(device.handle, self._completion, _FOREVER)
        except BaseException:  # Such as Ctrl-C. Vulkan cannot cancel work.
            device.drain()
            raise
        while len(self._pieces) > _MOST_PIECES:
            self._pieces.popitem()[1].free()
        device.instance.raise_messages()

    def _encode(self, copies: Sequence[tuple[Span, Span]]) -> Encoder:
        encoder = self._transfers
        encoder.begin()
        for source, target in copies:
            encoder.copy(source, target)
        encoder.barrier(TRANSFER, HOST)
        encoder.end()
        return encoder

    def _submit(self, encoder: Encoder) -> None:
        self._commands.value = encoder.handle.value
        self._value.value += 1
        self.device.submit(self._submission)

    def _poll(self) -> None:
        query, handle = self.device.api.vkGetSemaphoreCounterValue, self.device.handle
        reached, until = ctypes.c_uint64(), time.perf_counter() + self._poll_seconds
        while reached.value < self._value.value and time.perf_counter() < until:
            query(handle, self._semaphore, reached)

    def _prepare_submissions(self) -> None:
        api = self.device.api
        kind = vk.SemaphoreTypeCreateInfo(semaphoreType=vk.SEMAPHORE_TYPE_TIMELINE)
        info = vk.SemaphoreCreateInfo(pNext=kind)
        self._semaphore = self.device.create(api.vkCreateSemaphore, api.vkDestroySemaphore, info)
        self._commands, self._value = ctypes.c_void_p(), ctypes.c_uint64()
        value = ctypes.pointer(self._value)
        self._submission = vk.SubmitInfo(
            pNext=vk.TimelineSemaphoreSubmitInfo(
                signalSemaphoreValueCount=1, pSignalSemaphoreValues=value
            ),
            commandBufferCount=1,
            pCommandBuffers=ctypes.pointer(self._commands),
            pSignalSemaphores=[self._semaphore],
        )
        self._completion = vk.SemaphoreWaitInfo(pSemaphores=[self._semaphore], pValues=value)
