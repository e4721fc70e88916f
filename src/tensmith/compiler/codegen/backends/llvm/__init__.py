"""The CPU back end: kernels to LLVM IR, to machine code, to a DLIB executable."""

from collections.abc import Sequence
from typing import NamedTuple

from tensmith.compiler.codegen.backends.llvm import machine
from tensmith.compiler.codegen.backends.llvm.linker import link
from tensmith.compiler.codegen.backends.llvm.printer import print_module
from tensmith.compiler.dialects.func import FuncOp
from tensmith.compiler.targets.cpu import CpuTarget
from tensmith.compiler.targets.llvm import LlvmTarget
from tensmith.formats.dlib import DylibExecutable


class ObjectFile(NamedTuple):
    """The machine code of one kernel."""

    name: str
    code: bytes
    scratch_bytes: int


def compile_kernel(kernel: FuncOp, target: LlvmTarget) -> ObjectFile:
    """Uses up `kernel`."""
    source, scratch_bytes = print_module(kernel, target)
    return ObjectFile(kernel.sym_name, machine.emit_object(source, target), scratch_bytes)


def link_kernels(kernels: Sequence[ObjectFile], target: CpuTarget) -> bytes:
    """A DLIB whose entry points are `kernels`, in order."""
    return DylibExecutable(
        entry_points=tuple(kernel.name for kernel in kernels),
        library=link([kernel.code for kernel in kernels], target),
        platform=target.platform,
        cpu_features=target.features,
        scratch_bytes=tuple(kernel.scratch_bytes for kernel in kernels),
    ).to_bytes()


def compile_kernels(kernels: Sequence[FuncOp], target: CpuTarget) -> bytes:
    """Compiles and links copies of `kernels`."""
    return link_kernels([compile_kernel(kernel.clone(), target) for kernel in kernels], target)


def assembly(kernels: Sequence[FuncOp], target: LlvmTarget) -> str:
    """The machine code of `kernels`, for reading."""
    sources = (print_module(kernel.clone(), target)[0] for kernel in kernels)
    return "".join(machine.emit_assembly(source, target) for source in sources)
