"""MLIR text as a source model. Each public function is an entry point."""

from pathlib import Path

from tensmith.compiler import mlir
from tensmith.compiler.dialects import func, util
from tensmith.compiler.dialects.builtin import ModuleOp
from tensmith.compiler.dialects.stablehlo.base import HloOp
from tensmith.compiler.dialects.stablehlo.regions import ReturnOp
from tensmith.compiler.frontends import signatures
from tensmith.compiler.frontends.builder.entry import ShapeOverrides
from tensmith.compiler.frontends.mlir.guards import guard_shapes
from tensmith.compiler.frontends.refusals import refuse_unsupported
from tensmith.compiler.ir import UnregisteredOp
from tensmith.compiler.rewriting.normalize import Normalize
from tensmith.errors import CompileError

_SELF_GUARDING = HloOp, ReturnOp, ModuleOp, func.FunctionLike, func.ReturnLike


def import_file(
    path: Path, shapes: ShapeOverrides | None = None, has_siblings: bool = False
) -> ModuleOp:
    module = mlir.read(path, allow_unregistered=True)
    if not entry_points(module):
        raise CompileError(f"{path} has no public function to compile")
    for variable in module.find(util.GlobalOp):
        if has_siblings and variable.is_mutable:
            variable.is_shared = True
    return import_module(module, shapes)


def import_module(module: ModuleOp, shapes: ShapeOverrides | None = None) -> ModuleOp:
    """Turns `module` into core ops that are safe to run on any input."""
    if module.find(HloOp):
        return _import_stablehlo(module, shapes)
    refuse_unsupported((op.name, str(op.location)) for op in module.find(UnregisteredOp))
    for function in entry_points(module):
        signatures.describe(function)
    signatures.drop_signs(module)
    Normalize().run(module)
    signatures.pin_shapes(entry_points(module), shapes or {})
    signatures.pin_values(entry_points(module), shapes or {})
    guard_shapes(module)
    return module


def _import_stablehlo(module: ModuleOp, shapes: ShapeOverrides | None) -> ModuleOp:
    from tensmith.compiler.frontends import stablehlo

    stablehlo.prepare(module)
    # StableHLO's rules assert what they need as they go.
    needs_guards = not all(isinstance(op, _SELF_GUARDING) for op in module.walk())
    for function in entry_points(module):
        signatures.describe(function)
    signatures.pin_shapes(entry_points(module), shapes or {})
    stablehlo.translate(module)
    signatures.drop_signs(module)
    Normalize().run(module)
    signatures.pin_values(entry_points(module), shapes or {})
    if needs_guards:
        guard_shapes(module)
    return module


def entry_points(module: ModuleOp) -> list[func.FunctionLike]:
    functions = (op for op in module.body if isinstance(op, func.FunctionLike))
    return [
        function for function in functions if function.is_public and not function.is_declaration
    ]
