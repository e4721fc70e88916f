"""What one call in flight owns: staging memory, native recordings, and a semaphore."""

from __future__ import annotations

import ctypes
import time
from collections import OrderedDict, deque
from collections.abc import Hashable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from tensmith.hal.drivers.vulkan import binding as vk
from tensmith.hal.drivers.vulkan.encoder import HOST, TRANSFER, Encoder
from tensmith.hal.drivers.vulkan.logical import LogicalDevice
from tensmith.hal.drivers.vulkan.memory import Block, MappedBlock, Span, round_up
from tensmith.hal.retention import Retention

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tensmith.hal.drivers.vulkan.recording import Recording

MAX_RECORDINGS = 256
TRANSFER_BYTES = 8 << 20
"""The host moves a large buffer in pieces of this size."""

_STEP_BYTES = 1 << 20
_POLL_SECONDS = 0.005  # Waking from a blocking wait costs tens of microseconds.
_FOREVER = 2**64 - 1


class Frame:
    """One thread holds it at a time. `staging` is mapped; `mirror` is its twin on the device."""

    def __init__(self, device: LogicalDevice, size: int) -> None:
        self.device, api = device, device.api
        self.size = size
        self.staging, self.mirror = MappedBlock(device, size), Block(device, size)
        self.recordings: OrderedDict[Hashable, Recording] = OrderedDict()
        pool = vk.CommandPoolCreateInfo(
            flags=vk.COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
            queueFamilyIndex=device.physical.queue_family,
        )
        self.pool = device.create(api.vkCreateCommandPool, api.vkDestroyCommandPool, pool)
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
        """Copies now, between `staging` and a buffer."""
        self.run(self._encode([(source, target)]))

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


class Frames:
    """A device's idle frames: no more than were ever in use at once. Thread-safe."""

    def __init__(self, device: LogicalDevice) -> None:
        self.device = device
        self.idle: deque[Frame] = deque()
        self._retention = Retention()

    def take(self, size: int) -> Frame:
        """A frame of at least `size` bytes. Put it back in `idle`, unless Vulkan has failed."""
        self.device.instance.check_not_forked()
        if self._retention.has_peak_passed(size):
            self.idle.clear()
        try:
            if (frame := self.idle.pop()).size >= size:
                return frame
            del frame  # Frees it before its successor is allocated.
        except IndexError:
            pass
        # With room to spare, a length that keeps growing does not need a frame each time.
        return Frame(self.device, round_up(size + min(size // 2, 16 * _STEP_BYTES), _STEP_BYTES))

    def upload(self, memory: NDArray[np.uint8], target: Span) -> None:
        for frame, piece, span in self._pieces(memory, target):
            frame.staging.host[: span.size] = piece
            frame.copy(Span(frame.staging, 0, span.size), span)

    def download(self, source: Span) -> NDArray[np.uint8]:
        memory = np.empty(source.size, np.uint8)
        for frame, piece, span in self._pieces(memory, source):
            frame.copy(span, Span(frame.staging, 0, span.size))
            piece[:] = frame.staging.host[: span.size]
        return memory

    def _pieces(
        self, memory: NDArray[np.uint8], span: Span
    ) -> Iterator[tuple[Frame, NDArray[np.uint8], Span]]:
        for start in range(0, span.size, TRANSFER_BYTES):
            piece = memory[start : start + TRANSFER_BYTES]
            frame = self.take(piece.size)
            yield frame, piece, Span(span.block, span.offset + start, piece.size)
            self.idle.append(frame)
