"""The variants of a CPU executable."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from tensmith.compiler.codegen.backends.llvm import ObjectFile, compile_kernel, link_kernels
from tensmith.compiler.codegen.emit.kernel import Grid, Kernel
from tensmith.compiler.codegen.schedules.cpu.machine import Machine
from tensmith.compiler.codegen.schedules.cpu.schedules import emit_kernel
from tensmith.compiler.dialects import func, hal
from tensmith.compiler.targets.cpu import CpuTarget
from tensmith.formats import dlib


@dataclass(frozen=True)
class CpuBackend:
    targets: Sequence[CpuTarget]
    """The best one first."""

    def generate(self, start: Callable[[bool], Kernel]) -> tuple[str, Grid, list[Kernel]]:
        kernels = [start(target.has_masks) for target in self.targets]
        [(schedule, grid)] = {
            emit_kernel(kernel, Machine(target, self.targets[0]))
            for kernel, target in zip(kernels, self.targets, strict=True)
        }
        return schedule, grid, kernels

    def compile(self, variants: Sequence[func.FuncOp]) -> list[ObjectFile]:
        return list(map(compile_kernel, variants, self.targets))

    def link(self, kernels: Sequence[list[ObjectFile]]) -> Iterator[hal.ExecutableBinaryOp]:
        for n, target in enumerate(self.targets):
            binary = link_kernels([variants[n] for variants in kernels], target)
            yield hal.ExecutableBinaryOp(target.name, dlib.FORMAT, binary)
