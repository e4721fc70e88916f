"""Holds a kernel against a device. A driver that is given what it cannot run may simply crash."""

import math
from collections.abc import Iterator

from tensmith.formats.spirv import FIRST_BINDING, Abi, Kernel
from tensmith.formats.spirv_module import Requirements
from tensmith.hal.drivers.vulkan.physical import PhysicalDevice

_SPIRV_VERSION = (1, 5)  # Vulkan 1.2's.


def shortfalls(
    device: PhysicalDevice, abi: Abi, kernel: Kernel, needs: Requirements, bindings: int
) -> Iterator[str]:
    """What the kernel needs and the device lacks."""
    limits, invocations = device.limits, math.prod(needs.workgroup_size)
    if needs.version > _SPIRV_VERSION:
        yield "SPIR-V {}.{}, where {}.{} is the latest".format(*needs.version, *_SPIRV_VERSION)
    yield from sorted(needs.features - device.features)
    if needs.matrices and "cooperativeMatrix" in device.features:
        yield from map(str, sorted(needs.matrices - device.matrices()))
    if kernel.subgroup_size not in {
        0,
        device.fixed_subgroup_size(),
        *device.pinnable_subgroup_sizes(invocations),
    }:
        usual = device.properties11.subgroupSize
        yield f"subgroups of {kernel.subgroup_size}, where they have {usual}"

    sizes = zip("xyz", needs.workgroup_size, limits.maxComputeWorkGroupSize, strict=True)
    amounts = [
        *((f"invocations along {axis}", size, most) for axis, size, most in sizes),
        ("invocations", invocations, limits.maxComputeWorkGroupInvocations),
        ("bytes of workgroup memory", needs.workgroup_bytes, limits.maxComputeSharedMemorySize),
    ]
    if abi is Abi.DESCRIPTORS:
        most = min(
            limits.maxPerStageDescriptorStorageBuffers, limits.maxDescriptorSetStorageBuffers
        )
        amounts.append(("descriptors", FIRST_BINDING + bindings, most))
    for what, amount, most in amounts:
        if amount > most:
            yield f"{amount:,} {what}, where the limit is {most:,}"
