"""StableHLO and CHLO, rewritten in the core ops.

`prepare` leaves flat functions of ops that have rules, or refuses the module. `translate` then
builds each such function anew. Ops of other dialects may be mixed in, and are carried over.
"""

from tensmith.compiler.dialects import func, sdy, tsm
from tensmith.compiler.dialects.builtin import ModuleOp
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder.complex import Complex
from tensmith.compiler.frontends.refusals import plain_errors
from tensmith.compiler.frontends.signatures import input_of
from tensmith.compiler.frontends.stablehlo import rules
from tensmith.compiler.frontends.stablehlo.calls import resolve_calls
from tensmith.compiler.frontends.stablehlo.importer import Importer
from tensmith.compiler.frontends.stablehlo.support import refuse_unsupported_ops
from tensmith.compiler.frontends.stablehlo.values import holds_hlo, leaves
from tensmith.compiler.rewriting.inline import Inline

__all__ = ["prepare", "resolve_calls", "rules", "translate"]


def prepare(module: ModuleOp) -> None:
    for mesh in module.find(sdy.MeshOp):
        mesh.erase()
    resolve_calls(module)
    Inline().run(module)
    refuse_unsupported_ops(module)


def translate(module: ModuleOp) -> None:
    """The functions must have the names of their inputs and outputs already."""
    for function in module.body:
        if isinstance(function, func.FunctionLike) and holds_hlo(function):
            with plain_errors():
                module.body.insert(_translated(function), before=function)
            function.erase()


def _translated(function: func.FunctionLike) -> func.FuncOp:
    def body(*arguments: tb.Tensor) -> list[tuple[str, tb.Tensor]]:
        outputs = []
        for n, result in enumerate(Importer().run(function.body, arguments)):
            name = function.result_attributes(n)[tsm.NAME]
            if isinstance(result, tuple):
                outputs += [(f"{name}.{k}", x) for k, x in enumerate(leaves(result))]
            elif isinstance(result, Complex):
                outputs += [(f"{name}.real", result.real), (f"{name}.imag", result.imag)]
            else:
                outputs += [(name, x) for x in leaves([result])]
        return outputs

    inputs = [input_of(function, argument) for argument in function.body.arguments]
    return tb.entry_point(function.sym_name, inputs, body)
