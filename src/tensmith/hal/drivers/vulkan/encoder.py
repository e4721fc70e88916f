"""Writes a `VkCommandBuffer`."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import NamedTuple

from tensmith.hal.drivers.gpu.memory import Span
from tensmith.hal.drivers.vulkan import binding as vk
from tensmith.hal.drivers.vulkan.logical import Handle, LogicalDevice


class Stage(NamedTuple):
    """One side of a barrier."""

    stages: int
    reads: int
    writes: int

    def __or__(self, other: Stage) -> Stage:
        return Stage(*(mine | theirs for mine, theirs in zip(self, other, strict=True)))


COMPUTE = Stage(
    vk.PIPELINE_STAGE_COMPUTE_SHADER_BIT, vk.ACCESS_SHADER_READ_BIT, vk.ACCESS_SHADER_WRITE_BIT
)
TRANSFER = Stage(
    vk.PIPELINE_STAGE_TRANSFER_BIT, vk.ACCESS_TRANSFER_READ_BIT, vk.ACCESS_TRANSFER_WRITE_BIT
)
INDIRECT = Stage(vk.PIPELINE_STAGE_DRAW_INDIRECT_BIT, vk.ACCESS_INDIRECT_COMMAND_READ_BIT, 0)
HOST = Stage(vk.PIPELINE_STAGE_HOST_BIT, vk.ACCESS_HOST_READ_BIT, 0)


class Encoder:
    """One thread at a time may use a pool and its encoders. They go with the pool, or by `free`."""

    def __init__(self, device: LogicalDevice, pool: Handle) -> None:
        self.device = device
        self.handle = ctypes.c_void_p()
        self._pool = pool
        self._api = device.api
        self._barriers: dict[tuple[Stage, Stage], vk.MemoryBarrier] = {}
        info = vk.CommandBufferAllocateInfo(commandPool=pool, commandBufferCount=1)
        self._api.vkAllocateCommandBuffers(device.handle, info, self.handle)

    def begin(self) -> None:
        """Forgets any earlier commands."""
        self._api.vkBeginCommandBuffer(self.handle, vk.CommandBufferBeginInfo())

    def end(self) -> None:
        self._api.vkEndCommandBuffer(self.handle)

    def free(self) -> None:
        self._api.vkFreeCommandBuffers(self.device.handle, self._pool, 1, self.handle)

    def barrier(self, before: Stage, after: Stage) -> None:
        if not (memory := self._barriers.get((before, after))):
            memory = self._barriers[before, after] = vk.MemoryBarrier(
                srcAccessMask=before.writes, dstAccessMask=after.reads | after.writes
            )
        self._api.vkCmdPipelineBarrier(
            self.handle, before.stages, after.stages, 0, 1, memory, 0, None, 0, None
        )

    def copy(self, source: Span, target: Span) -> None:
        """`target` gives the size."""
        if target.size:
            region = vk.BufferCopy(
                srcOffset=source.offset, dstOffset=target.offset, size=target.size
            )
            self._api.vkCmdCopyBuffer(
                self.handle, source.block.handle, target.block.handle, 1, region
            )

    def fill(self, target: Span, pattern: bytes, stored: Span) -> None:
        """Vulkan fills only whole words. The ends come from `stored`, which holds `pattern`.

        `pattern` is repeated to 8 bytes, so that a word of it can start at any of its phases.
        """
        block, start, size = target
        head = min(-start % 4, size)
        tail = (size - head) % 4
        if words := size - head - tail:
            word = int.from_bytes(pattern[head : head + 4], "little")
            self._api.vkCmdFillBuffer(self.handle, block.handle, start + head, words, word)
        self.copy(stored, Span(block, start, head))
        phase = stored._replace(offset=stored.offset + head)
        self.copy(phase, Span(block, start + size - tail, tail))

    def bind(self, pipeline: Handle, layout: Handle, descriptor_set: int) -> None:
        self._api.vkCmdBindPipeline(self.handle, vk.PIPELINE_BIND_POINT_COMPUTE, pipeline)
        if descriptor_set:
            sets = ctypes.c_uint64(descriptor_set)
            self._api.vkCmdBindDescriptorSets(
                self.handle, vk.PIPELINE_BIND_POINT_COMPUTE, layout, 0, 1, sets, 0, None
            )

    def push(self, layout: Handle, data: bytes) -> None:
        stage = vk.SHADER_STAGE_COMPUTE_BIT
        self._api.vkCmdPushConstants(self.handle, layout, stage, 0, len(data), data)

    def dispatch(self, grid: Sequence[int]) -> None:
        self._api.vkCmdDispatch(self.handle, *grid)

    def dispatch_indirect(self, grid: Span) -> None:
        self._api.vkCmdDispatchIndirect(self.handle, grid.block.handle, grid.offset)

    def reset_timestamps(self, pool: Handle, count: int) -> None:
        self._api.vkCmdResetQueryPool(self.handle, pool, 0, count)

    def timestamp(self, pool: Handle, index: int) -> None:
        """Notes when the commands so far are done."""
        self._api.vkCmdWriteTimestamp(
            self.handle, vk.PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, pool, index
        )
