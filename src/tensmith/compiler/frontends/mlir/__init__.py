"""MLIR text as a source model. Each public function is an entry point."""

from pathlib import Path

from tensmith.compiler import mlir
from tensmith.compiler.dialects import func
from tensmith.compiler.dialects.builtin import ModuleOp
from tensmith.compiler.frontends.builder.entry import ShapeOverrides
from tensmith.compiler.frontends.mlir import signatures
from tensmith.compiler.frontends.mlir.guards import guard_shapes
from tensmith.compiler.optimize.normalize import Normalize
from tensmith.errors import CompileError


def import_file(path: Path, shapes: ShapeOverrides | None = None) -> ModuleOp:
    module = mlir.read(path)
    if not entry_points(module):
        raise CompileError(f"{path} has no public function to compile")
    return import_module(module, shapes)


def import_module(module: ModuleOp, shapes: ShapeOverrides | None = None) -> ModuleOp:
    """Turns `module` into core ops that are safe to run on any input."""
    for function in entry_points(module):
        signatures.describe(function)
    signatures.drop_signs(module)
    Normalize().run(module)
    signatures.pin_shapes(entry_points(module), shapes or {})
    guard_shapes(module)
    return module


def entry_points(module: ModuleOp) -> list[func.FunctionLike]:
    functions = (op for op in module.body if isinstance(op, func.FunctionLike))
    return [
        function for function in functions if function.is_public and not function.is_declaration
    ]
