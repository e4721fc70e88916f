"""The variants of a CUDA executable."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from tensmith.compiler.codegen.backends.ptx import architecture_of, compile_kernel
from tensmith.compiler.codegen.emit.kernel import Grid, Kernel
from tensmith.compiler.codegen.schedules.cuda.schedules import emit_kernel
from tensmith.compiler.dialects import func, hal
from tensmith.compiler.families.gpu.limits import index_bits
from tensmith.compiler.targets.gpu import GpuTarget
from tensmith.formats import ptx


@dataclass(frozen=True)
class CudaBackend:
    devices: Sequence[GpuTarget]
    """The best one first."""

    def generate(self, start: Callable[[bool], Kernel]) -> tuple[str, Grid, list[Kernel]]:
        kernels, names, grids = [start(False) for _ in self.devices], [], set()
        for kernel, device in zip(kernels, self.devices, strict=True):
            name, grid = emit_kernel(kernel, device)
            names.append(name)
            if "grid" not in kernel.function.launch:
                grids.add(grid)
            kernel.function.index_bits = index_bits(kernel)
        [shared] = grids
        return names[0], shared, kernels

    def compile(self, variants: Sequence[func.FuncOp]) -> list[ptx.Kernel]:
        return list(map(compile_kernel, variants, self.devices))

    def link(self, kernels: Sequence[list[ptx.Kernel]]) -> Iterator[hal.ExecutableBinaryOp]:
        for device, variants in zip(self.devices, zip(*kernels, strict=True), strict=True):
            name, binary = f"cuda:{architecture_of(device)}", ptx.PtxExecutable(variants)
            yield hal.ExecutableBinaryOp(name, ptx.FORMAT, binary.to_bytes())
