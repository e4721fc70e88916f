"""Compiles modules for tests, verifying the IR after every pass."""

import tensmith
from tensmith.compiler.ir.verifier import verify
from tensmith.compiler.pipeline import compile_module


def compile_verified(module, targets="cpu", **options):
    """Leaves `module` as it is."""
    return compile_module(
        module.clone(), targets=targets, observers=[lambda ir, _: verify(ir)], **options
    )


def run_compiled(module, *arrays, name="main", targets="cpu"):
    with tensmith.load(compile_verified(module, targets), "auto") as model:
        results = model.functions[name](*arrays)
    return list(results) if isinstance(results, tuple) else [results]
