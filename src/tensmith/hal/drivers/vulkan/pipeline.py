"""One kernel, compiled by the device's driver."""

import ctypes
import math
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

from tensmith.formats import spirv
from tensmith.hal.drivers.vulkan import binding as vk
from tensmith.hal.drivers.vulkan.logical import Handle, LogicalDevice


class PipelineLayout:
    def __init__(self, device: LogicalDevice, descriptors: int, on_failure: ExitStack) -> None:
        api, stage = device.api, vk.SHADER_STAGE_COMPUTE_BIT
        bindings = [
            vk.DescriptorSetLayoutBinding(
                binding=number,
                descriptorType=vk.DESCRIPTOR_TYPE_STORAGE_BUFFER,
                descriptorCount=1,
                stageFlags=stage,
            )
            for number in range(descriptors)
        ]
        self.set_layout = device.create(
            api.vkCreateDescriptorSetLayout,
            api.vkDestroyDescriptorSetLayout,
            vk.DescriptorSetLayoutCreateInfo(pBindings=bindings),
        )
        on_failure.callback(self.set_layout.destroy)
        pushed = vk.PushConstantRange(
            stageFlags=stage, size=spirv.CONSTANTS_OFFSET + 8 * spirv.PUSHED_CONSTANTS
        )
        info = vk.PipelineLayoutCreateInfo(
            pSetLayouts=[self.set_layout] if descriptors else [], pPushConstantRanges=[pushed]
        )
        self.handle = device.create(api.vkCreatePipelineLayout, api.vkDestroyPipelineLayout, info)
        on_failure.callback(self.handle.destroy)


class Pipeline(NamedTuple):
    name: str
    abi: spirv.Abi
    writes: tuple[bool, ...]
    """Whether it may write to each of its bindings."""
    layout: PipelineLayout
    handle: Handle
    threads: int
    """In a workgroup."""
    steps: tuple[spirv.Steps, ...]
    is_divisible: bool
    """Whether its grid may be cut to keep submissions short."""

    @property
    def buffer_count(self) -> int:
        return spirv.FIRST_BINDING + len(self.writes)


def compile_kernel(
    device: LogicalDevice,
    cache: Handle,
    kernel: spirv.Kernel,
    workgroup_size: Sequence[int],
    layout: PipelineLayout,
    optimize: bool,
) -> Handle:
    api = device.api
    words = (ctypes.c_uint32 * (len(kernel.code) // 4)).from_buffer_copy(kernel.code)
    source = vk.ShaderModuleCreateInfo(codeSize=len(kernel.code), pCode=words)
    module = device.create(api.vkCreateShaderModule, api.vkDestroyShaderModule, source)
    try:
        info = vk.ComputePipelineCreateInfo(
            flags=0 if optimize else vk.PIPELINE_CREATE_DISABLE_OPTIMIZATION_BIT,
            layout=layout.handle,
        )
        info.stage = stage = _stage(device, module, kernel.subgroup_size, workgroup_size)
        pipeline = device.create(
            api.vkCreateComputePipelines, api.vkDestroyPipeline, cache, 1, info
        )
        del stage  # Its chain had to last until here.
        return pipeline
    finally:
        module.destroy()


def _stage(
    device: LogicalDevice, module: Handle, subgroup_size: int, workgroup_size: Sequence[int]
) -> vk.PipelineShaderStageCreateInfo:
    stage = vk.PipelineShaderStageCreateInfo(
        stage=vk.SHADER_STAGE_COMPUTE_BIT, module=module, pName=b"main"
    )
    if subgroup_size in device.physical.pinnable_subgroup_sizes(math.prod(workgroup_size)):
        stage.extend(
            vk.PipelineShaderStageRequiredSubgroupSizeCreateInfo(requiredSubgroupSize=subgroup_size)
        )
    whole = subgroup_size and workgroup_size[0] % subgroup_size == 0
    if whole and "computeFullSubgroups" in device.physical.features:
        stage.flags = vk.PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT
    return stage
