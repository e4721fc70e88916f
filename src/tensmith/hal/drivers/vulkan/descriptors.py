"""The descriptor sets of one native recording."""

import ctypes
import struct
from collections.abc import Sequence

from tensmith.formats.spirv import Abi
from tensmith.hal.drivers.gpu.memory import Span, round_up
from tensmith.hal.drivers.vulkan import binding as vk
from tensmith.hal.drivers.vulkan.logical import LogicalDevice
from tensmith.hal.drivers.vulkan.pipeline import Pipeline
from tensmith.hal.errors import UsageError


class DescriptorSets:
    """One for each of `pipelines` that takes descriptors, to be written in that order."""

    def __init__(self, device: LogicalDevice, pipelines: Sequence[Pipeline]) -> None:
        self._device, api = device, device.api
        self._most_bytes = device.physical.limits.maxStorageBufferRange
        pipelines = [each for each in pipelines if each.abi is Abi.DESCRIPTORS]
        if not pipelines:
            return
        size = vk.DescriptorPoolSize(
            type=vk.DESCRIPTOR_TYPE_STORAGE_BUFFER,
            descriptorCount=sum(each.buffer_count for each in pipelines),
        )
        info = vk.DescriptorPoolCreateInfo(maxSets=len(pipelines), pPoolSizes=[size])
        self._pool = device.create(api.vkCreateDescriptorPool, api.vkDestroyDescriptorPool, info)
        request = vk.DescriptorSetAllocateInfo(
            descriptorPool=self._pool, pSetLayouts=[each.layout.set_layout for each in pipelines]
        )
        sets = (ctypes.c_uint64 * len(pipelines))()
        api.vkAllocateDescriptorSets(device.handle, request, sets)
        self._unwritten = iter(sets)
        self._write = vk.WriteDescriptorSet(descriptorType=vk.DESCRIPTOR_TYPE_STORAGE_BUFFER)

    def write(self, pipeline: Pipeline, spans: Sequence[Span]) -> int:
        """The next set, bound to `spans`."""
        words: list[int] = []
        for span in spans:
            self._check(pipeline, span)
            words += (
                span.block.handle.value,
                span.offset,
                min(round_up(span.size, 16), self._most_bytes),
            )
        infos = struct.pack(f"={len(words)}Q", *words)  # Far quicker than a structure for each.
        write = self._write
        write.dstSet, write.descriptorCount = next(self._unwritten), len(spans)
        write.pBufferInfo = (vk.DescriptorBufferInfo * len(spans)).from_buffer_copy(infos)
        self._device.api.vkUpdateDescriptorSets(self._device.handle, 1, write, 0, None)
        return int(write.dstSet)

    def _check(self, pipeline: Pipeline, span: Span) -> None:
        if span.size > self._most_bytes:
            raise UsageError(
                f"{pipeline.name} binds {span.size:,} bytes, but this device's descriptors reach "
                f"{self._most_bytes:,}; only {Abi.ADDRESSES} executables go further"
            )
        if span.offset % self._device.binding_alignment:
            raise UsageError(
                f"a binding of {pipeline.name} is not aligned to "
                f"{self._device.binding_alignment} bytes, as this device's descriptors must be"
            )
