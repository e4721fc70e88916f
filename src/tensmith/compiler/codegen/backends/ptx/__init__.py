"""CUDA's back end: each kernel to LLVM IR, as for a CPU, and that to a module of PTX."""

from functools import partial

from tensmith.compiler.codegen.backends.llvm import machine
from tensmith.compiler.codegen.backends.ptx import abi, arithmetic, matrices  # noqa: F401 (printers)
from tensmith.compiler.codegen.backends.ptx.function import GpuFunction, lower_types
from tensmith.compiler.codegen.emit.math import expand_math
from tensmith.compiler.dialects import gpu
from tensmith.compiler.dialects.func import FuncOp
from tensmith.compiler.targets.gpu import GpuTarget
from tensmith.compiler.targets.llvm import LlvmTarget
from tensmith.formats.ptx import Kernel

# By capability: the oldest version of PTX that has the instructions, which old drivers can read.
_ARCHITECTURES = {75: ("sm_75", "ptx65"), 80: ("sm_80", "ptx70"), 90: ("sm_90a", "ptx81")}


def architecture_of(device: GpuTarget) -> str:
    return _ARCHITECTURES[device.capability][0]


def compile_kernel(kernel: FuncOp, device: GpuTarget) -> Kernel:
    """Uses up `kernel`."""
    expand_math(kernel, partial(arithmetic.is_native, device=device))
    lower_types(kernel)
    function = GpuFunction(_for_llvm(device), device)
    code = machine.emit_assembly(abi.print_module(function, kernel), function.target)
    shared_bytes = max((view.end for view in kernel.find(gpu.TileMemoryOp)), default=0)
    fields = {"starts_early": abi.starts_early(device), **kernel.launch}
    return Kernel(kernel.sym_name, code, kernel.threads, shared_bytes, **fields)


def _for_llvm(device: GpuTarget) -> LlvmTarget:
    architecture, version = _ARCHITECTURES[device.capability]
    return LlvmTarget(
        triple="nvptx64-nvidia-cuda",
        baseline=architecture,
        cpu=architecture,
        features=(version,),
        vector_bytes=16,
        has_fma=True,
        has_rounding=True,
        has_f16_conversion=True,
        has_nan_maximum=device.capability >= 80,
    )
