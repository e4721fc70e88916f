"""NVIDIA's GPUs, through their own driver."""

from dataclasses import dataclass, replace
from typing import Any

from tensmith.compiler.codegen.kernels import Backend
from tensmith.compiler.families.gpu import Gpu
from tensmith.compiler.ir import types
from tensmith.compiler.targets.gpu import H100, GpuTarget

_LARGEST, *_SMALLER = H100.for_matrix_units
# Through Vulkan, the memory for so deep a stage would leave room for one workgroup on a core.
_CARD = replace(H100, for_matrix_units=(replace(_LARGEST, depth=64), *_SMALLER))

TURING = GpuTarget(
    _CARD,
    memory_bytes=64 << 10,
    most_threads=1024,
    subgroup=32,
    unrolled_steps=16,
    matrix_elements=(types.f16,),
    capability=75,
)
AMPERE = replace(
    TURING, memory_bytes=99 << 10, matrix_elements=(types.f16, types.bf16), capability=80
)
"""Later cards can run this too."""
HOPPER = replace(AMPERE, memory_bytes=227 << 10, capability=90)


@dataclass(frozen=True)
class Cuda(Gpu):
    name = "cuda"
    examples = ("cuda",)
    fills_lines = True
    gathered_channels = 8

    def backend(self) -> Backend[Any]:
        # Other families start sooner without the printer of PTX.
        from tensmith.compiler.families.cuda.backend import CudaBackend

        return CudaBackend(self.variants(HOPPER, AMPERE, TURING))
