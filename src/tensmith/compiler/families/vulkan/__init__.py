"""GPUs, through Vulkan."""

from dataclasses import dataclass, replace
from typing import Any

from tensmith.compiler.codegen.kernels import Backend
from tensmith.compiler.families.gpu import Gpu
from tensmith.compiler.ir import types
from tensmith.compiler.targets.gpu import H100, GpuTarget

LEAST = GpuTarget(H100, memory_bytes=16 << 10, most_threads=128)
"""What Vulkan guarantees."""
USUAL = GpuTarget(H100, memory_bytes=32 << 10, most_threads=256)
SUBGROUPS = GpuTarget(H100, memory_bytes=48 << 10, most_threads=512, subgroup=32, unrolled_steps=16)
MATRICES = replace(SUBGROUPS, matrix_elements=(types.f16,))


@dataclass(frozen=True)
class Vulkan(Gpu):
    name = "vulkan"
    examples = ("vulkan",)

    def backend(self) -> Backend[Any]:
        # Other families start sooner without the printer of SPIR-V.
        from tensmith.compiler.families.vulkan.backend import VulkanBackend

        best = MATRICES if self.rounds_to in MATRICES.matrix_elements else SUBGROUPS
        return VulkanBackend(*self.variants(best, USUAL, LEAST))
