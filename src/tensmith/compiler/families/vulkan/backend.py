"""The variants of a Vulkan executable."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from tensmith.compiler.codegen.backends import spirv
from tensmith.compiler.codegen.backends.spirv.emulation import uses_f64
from tensmith.compiler.codegen.emit.kernel import Grid, Kernel
from tensmith.compiler.codegen.schedules.gpu.schedules import emit_kernel
from tensmith.compiler.dialects import func, gpu, hal
from tensmith.compiler.families.gpu.limits import index_bits
from tensmith.compiler.families.vulkan.long_loops import check_that_loops_ended
from tensmith.compiler.targets.gpu import GpuTarget
from tensmith.formats.spirv import Abi, SpirvExecutable
from tensmith.formats.spirv import Kernel as Module


class _Modules(NamedTuple):
    """One kernel, for each variant of the executable."""

    best: Module
    usual: Module
    without_f64: Module
    least: Module


@dataclass(frozen=True)
class VulkanBackend:
    """Each kernel is made for the best device, a usual one and the least. Often one serves all."""

    best: GpuTarget
    usual: GpuTarget
    least: GpuTarget

    def generate(self, start: Callable[[bool], Kernel]) -> tuple[str, Grid, list[Kernel]]:
        kernels, plans = [], set()
        for device in self.best, self.usual, self.least:
            kernels.append(kernel := start(False))
            plans.add(emit_kernel(kernel, device))
            _complete(kernel)
            if _fits(kernel, self.least) and not (device is self.best and _cooperates(kernel)):
                break
        [(schedule, grid)] = plans
        return schedule, grid, kernels

    def compile(self, variants: Sequence[func.FuncOp]) -> _Modules:
        # The last variant that was made of a kernel also serves all lesser devices.
        best, usual, least = (variants[min(n, len(variants) - 1)] for n in range(3))
        without_f64 = cache(_without_f64)
        functions = best, usual, without_f64(usual), without_f64(least)
        for function in set(functions):
            spirv.expand(function)
        abis = Abi.ADDRESSES, Abi.ADDRESSES, Abi.ADDRESSES, Abi.DESCRIPTORS
        return _Modules(*map(cache(spirv.print_kernel), functions, abis))

    def link(self, kernels: Sequence[_Modules]) -> Iterator[hal.ExecutableBinaryOp]:
        best, usual, emulating, least = zip(*kernels, strict=True)
        choices = []
        if best != usual:
            name = "vulkan:matrices" if self.best.matrix_elements else "vulkan:subgroups"
            choices.append((name, Abi.ADDRESSES, best))
        choices.append(("vulkan", Abi.ADDRESSES, usual))
        if emulating != usual:
            choices.append(("vulkan:no-f64", Abi.ADDRESSES, emulating))
        choices.append(("vulkan:descriptors", Abi.DESCRIPTORS, least))
        for name, abi, modules in choices:
            yield hal.ExecutableBinaryOp(name, abi.value, SpirvExecutable(abi, modules).to_bytes())


def _complete(kernel: Kernel) -> None:
    kernel.function.index_bits = index_bits(kernel)
    if not kernel.function.subgroup:
        check_that_loops_ended(kernel)
    kernel.function.native_f16 = bool(kernel.function.find(gpu.MatrixProductOp))


def _cooperates(kernel: Kernel) -> bool:
    return bool(kernel.function.find(gpu.BarrierOp) or kernel.function.subgroup)


def _fits(kernel: Kernel, device: GpuTarget) -> bool:
    ends = [view.end for view in kernel.function.find(gpu.TileMemoryOp)]
    threads = kernel.function.threads
    return threads <= device.most_threads and max(ends, default=0) <= device.memory_bytes


def _without_f64(kernel: func.FuncOp) -> func.FuncOp:
    if any(map(uses_f64, kernel.walk())):
        kernel = kernel.clone()
        kernel.emulated_f64 = True
    return kernel
