"""The GPU back end: each kernel to a SPIR-V module."""

from functools import partial

from tensmith.compiler.codegen.backends.spirv import floats, vectors  # noqa: F401 (registers printers)
from tensmith.compiler.codegen.backends.spirv.abi import Prologue
from tensmith.compiler.codegen.backends.spirv.emulation import WithoutF64
from tensmith.compiler.codegen.backends.spirv.function import Function
from tensmith.compiler.codegen.backends.spirv.opacity import hide_operands
from tensmith.compiler.codegen.backends.spirv.refinement import refine_quotients_and_roots
from tensmith.compiler.codegen.backends.spirv.steps import count_steps
from tensmith.compiler.codegen.backends.spirv.workgroups import declare_workgroup
from tensmith.compiler.codegen.emit.math import expand_math
from tensmith.compiler.dialects.func import FuncOp
from tensmith.formats.spirv import Abi, Kernel


def expand(kernel: FuncOp) -> None:
    """Leaves only ops that can be printed."""
    hide_operands(kernel)  # before expansions add arithmetic that is safe from folding
    refine_quotients_and_roots(kernel, _printer(kernel).floats)
    expand_math(kernel, partial(floats.is_native, kernel=kernel))


def print_kernel(kernel: FuncOp, abi: Abi) -> Kernel:
    """`kernel` must have been expanded."""
    function = _printer(kernel)(kernel)
    declare_workgroup(function)
    Prologue(function, abi).emit()
    function.print_block(kernel.body)
    code = function.module.finish(kernel.threads)
    return Kernel(kernel.sym_name, code, kernel.subgroup, count_steps(function))


def _printer(kernel: FuncOp) -> type[Function]:
    return WithoutF64 if kernel.emulated_f64 else Function
