"""Prints kernels as one module of LLVM IR."""

from collections.abc import Sequence
from functools import partial

# Importing a module registers the printers of its ops.
from tensmith.compiler.codegen.backends.llvm import (  # noqa: F401
    abi,
    arithmetic,
    control,
    dot,
    matrices,
    memory,
    vectors,
)
from tensmith.compiler.codegen.backends.llvm.function import Function
from tensmith.compiler.codegen.backends.llvm.terms import quote
from tensmith.compiler.codegen.emit.math import expand_math
from tensmith.compiler.dialects.func import FuncOp
from tensmith.compiler.targets.llvm import LlvmTarget


def print_module(kernels: Sequence[FuncOp], target: LlvmTarget) -> tuple[str, tuple[int, ...]]:
    """The module's text, and how many bytes of scratch memory each kernel needs."""
    lines = [f"target triple = {quote(target.triple)}", _attributes(target)]
    is_windows = "windows" in target.triple
    if is_windows:
        lines.append("@_fltused = global i32 0")  # expected of the C library by any use of floats
    scratch_bytes = []
    for kernel in kernels:
        function = _print_body(kernel.clone(), target)
        signature = f"void @{quote(kernel.sym_name)}({abi.PARAMETERS})"
        lines.append(f"define {'dllexport ' if is_windows else ''}{signature} #0 {{")
        lines += ["entry:", *function.scope.lines, "ret void", "}"]
        scratch_bytes.append(function.scratch_bytes)
    return "\n".join(lines), tuple(scratch_bytes)


def _print_body(kernel: FuncOp, target: LlvmTarget) -> Function:
    expand_math(kernel, partial(arithmetic.is_native, target=target))
    function = Function(target)
    function.print_block(kernel.body, abi.load_arguments(function, kernel.body.arguments))
    return function


def _attributes(target: LlvmTarget) -> str:
    bits = 8 * target.vector_bytes
    return (
        f'attributes #0 = {{ nounwind "no-builtins" "no-stack-arg-probe" "tune-cpu"="{target.cpu}" '
        f'"prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}" }}'
    )
