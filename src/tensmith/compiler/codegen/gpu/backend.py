"""The variants of a Vulkan executable."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from tensmith.compiler.codegen import spirv
from tensmith.compiler.codegen.gpu.limits import check_that_loops_ended, index_bits
from tensmith.compiler.codegen.gpu.schedules import emit_kernel
from tensmith.compiler.codegen.gpu.workgroup import Gpu
from tensmith.compiler.codegen.kernel import Grid, Kernel
from tensmith.compiler.codegen.spirv.emulation import uses_f64
from tensmith.compiler.dialects import func, gpu, hal
from tensmith.compiler.ir import UNIT
from tensmith.formats.spirv import Abi, SpirvExecutable

SUBGROUPS = Gpu(subgroup=32, memory_bytes=48 << 10, most_threads=512, unrolled_steps=16)
MATRICES = replace(SUBGROUPS, has_matrices=True, is_f16=True)


@dataclass(frozen=True)
class GpuBackend:
    """Each kernel is made for `best`, and for any device under either ABI."""

    best: Gpu

    def generate(self, start: Callable[[bool], Kernel]) -> tuple[str, Grid, list[Kernel]]:
        kernels = [start(False)]
        plans = {emit_kernel(kernels[0], self.best)}
        if (
            kernels[0].function.find(gpu.BarrierOp)
            or gpu.SUBGROUP in kernels[0].function.attributes
        ):
            kernels.append(start(False))
            plans.add(emit_kernel(kernels[1], Gpu(is_f16=self.best.is_f16)))
        for kernel in kernels:
            if kernel is kernels[-1] or gpu.SUBGROUP not in kernel.function.attributes:
                check_that_loops_ended(kernel)
            kernel.function.attributes[gpu.INDEX_BITS] = index_bits(kernel)
        if kernels[0].function.find(gpu.MatrixProductOp):
            kernels[0].function.attributes[gpu.NATIVE_F16] = UNIT
        [(schedule, grid)] = plans
        return schedule, grid, kernels

    def compile(self, kernels: Sequence[Sequence[func.FuncOp]]) -> Iterator[hal.ExecutableBinaryOp]:
        best, usual = ([variants[which] for variants in kernels] for which in (0, -1))
        emulating = [*map(_without_f64, usual)]
        name = "vulkan:matrices" if self.best.has_matrices else "vulkan:subgroups"
        choices = [
            *[(name, Abi.ADDRESSES, best)] * (best != usual),
            ("vulkan", Abi.ADDRESSES, usual),
            *[("vulkan:no-f64", Abi.ADDRESSES, emulating)] * (emulating != usual),
            ("vulkan:descriptors", Abi.DESCRIPTORS, emulating),
        ]
        for function in {function for _, _, functions in choices for function in functions}:
            spirv.expand(function)
        printed = cache(spirv.print_kernel)
        for name, abi, functions in choices:
            modules = tuple(printed(function, abi) for function in functions)
            yield hal.ExecutableBinaryOp(name, abi.value, SpirvExecutable(abi, modules).to_bytes())


def _without_f64(kernel: func.FuncOp) -> func.FuncOp:
    if any(map(uses_f64, kernel.walk())):
        kernel = kernel.clone()
        kernel.attributes[gpu.EMULATED_F64] = UNIT
    return kernel
