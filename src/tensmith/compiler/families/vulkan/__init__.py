"""GPUs, through Vulkan."""

from dataclasses import dataclass, replace
from typing import Any

from tensmith.compiler.codegen.kernels import Backend
from tensmith.compiler.codegen.schedules.gpu import attention
from tensmith.compiler.dialects import tsm
from tensmith.compiler.families.family import Family
from tensmith.compiler.families.vulkan.limits import GuardSizes
from tensmith.compiler.families.vulkan.narrowing import NarrowActivations
from tensmith.compiler.families.vulkan.packing import PackGpuWeights
from tensmith.compiler.ir import Pass
from tensmith.compiler.layout.split_reductions import SplitReductions
from tensmith.compiler.targets.gpu import H100, GpuTarget
from tensmith.errors import CompileError

LEAST = GpuTarget(H100, memory_bytes=16 << 10, most_threads=128)
"""What Vulkan guarantees."""
USUAL = GpuTarget(H100, memory_bytes=32 << 10, most_threads=256)
SUBGROUPS = GpuTarget(H100, memory_bytes=48 << 10, most_threads=512, subgroup=32, unrolled_steps=16)
MATRICES = replace(SUBGROUPS, has_matrices=True)


@dataclass(frozen=True)
class Vulkan(Family):
    name = "vulkan"
    examples = ("vulkan",)

    def __post_init__(self) -> None:
        if unknown := [name for name in self.targets if name != self.name]:
            raise CompileError(f"unknown target {unknown[0]!r}; vulkan serves every Vulkan device")

    @property
    def _is_f16(self) -> bool:
        return self.precision == "f16"

    @property
    def weight_format(self) -> str | None:
        return self.weights or ("f16" if self._is_f16 else None)

    def can_schedule(self, op: tsm.AttentionOp) -> bool:
        return attention.can_schedule(op)

    def splitting(self) -> list[Pass]:
        return [SplitReductions(USUAL.card.most_pieces, USUAL.card.few_reductions)]

    def after_layouts(self) -> list[Pass]:
        packing = PackGpuWeights(USUAL.card.cache_line_bytes)
        return [packing, NarrowActivations()] if self._is_f16 else [packing]

    def before_kernels(self) -> list[Pass]:
        return [GuardSizes()]

    def backend(self) -> Backend[Any]:
        # Other families start sooner without the printer of SPIR-V.
        from tensmith.compiler.families.vulkan.backend import VulkanBackend

        variants = MATRICES if self._is_f16 else SUBGROUPS, USUAL, LEAST
        return VulkanBackend(*(replace(each, is_f16=self._is_f16) for each in variants))
