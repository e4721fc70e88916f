"""The CPU back end: kernels to LLVM IR, to machine code, to a DLIB executable."""

from collections.abc import Sequence

from tensmith.compiler.codegen.backends.llvm import machine
from tensmith.compiler.codegen.backends.llvm.linker import link
from tensmith.compiler.codegen.backends.llvm.printer import print_module
from tensmith.compiler.dialects.func import FuncOp
from tensmith.compiler.targets.cpu import CpuTarget
from tensmith.compiler.targets.llvm import LlvmTarget
from tensmith.formats.dlib import DylibExecutable


def compile_kernels(kernels: Sequence[FuncOp], target: CpuTarget) -> bytes:
    """A DLIB whose entry points are `kernels`, in order. The kernels are left as they are."""
    source, scratch_bytes = print_module(kernels, target)
    return DylibExecutable(
        entry_points=tuple(kernel.sym_name for kernel in kernels),
        library=link(machine.emit_object(source, target), target),
        platform=target.platform,
        cpu_features=target.features,
        scratch_bytes=scratch_bytes,
    ).to_bytes()


def assembly(kernels: Sequence[FuncOp], target: LlvmTarget) -> str:
    """The machine code of `kernels`, for reading."""
    source, _ = print_module(kernels, target)
    return machine.emit_assembly(source, target)
