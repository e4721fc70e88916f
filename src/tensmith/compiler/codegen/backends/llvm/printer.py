"""Prints a kernel as a module of LLVM IR."""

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


def print_module(kernel: FuncOp, target: LlvmTarget) -> tuple[str, int]:
    """The module's text, and how many bytes of scratch memory it needs. Uses up `kernel`."""
    expand_math(kernel, partial(arithmetic.is_native, target=target))
    function = Function(target)
    function.print_block(kernel.body, abi.load_arguments(function, kernel.body.arguments))
    lines = [f"target triple = {quote(target.triple)}", _attributes(target)]
    is_windows = "windows" in target.triple
    if is_windows:  # Any use of floats expects this of the C library.
        lines.append("@_fltused = common global i32 0")
    signature = f"void @{quote(kernel.sym_name)}({abi.PARAMETERS})"
    lines.append(f"define {'dllexport ' if is_windows else ''}{signature} #0 {{")
    lines += ["entry:", *function.scope.lines, "ret void", "}"]
    return "\n".join(lines), function.scratch_bytes


def _attributes(target: LlvmTarget) -> str:
    bits = 8 * target.vector_bytes
    return (
        f'attributes #0 = {{ nounwind "no-builtins" "no-stack-arg-probe" "tune-cpu"="{target.cpu}" '
        f'"prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}" }}'
    )
