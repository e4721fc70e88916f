"""Makes a finished kernel read some of its scalars from the parameter buffer."""

from collections.abc import Sequence
from typing import NamedTuple

from tensmith.compiler.analysis.varying import EXACT, FIXED, Varying
from tensmith.compiler.codegen.emit.kernel import Grid
from tensmith.compiler.codegen.signature import Signature
from tensmith.compiler.dialects import arith, func, scf, tsm
from tensmith.compiler.dialects.indices import emit_index
from tensmith.compiler.ir import Builder, Index, expr, types


class Parameters(NamedTuple):
    numbers: tuple[int, ...]
    """The push constants that hold a place in the parameter buffer, instead of a value."""
    rounded: tuple[str, ...]
    """The variables for which a grid may be larger than it need be."""


def parameters_of(dispatch: tsm.DispatchOp, signature: Signature, varying: Varying) -> Parameters:
    steps = {name: varying.step_of(index) for name, index in signature.variables.items()}
    changes = [step != FIXED for step in steps.values()]
    changes += [varying.is_parameter(dispatch.operands[number]) for number in signature.scalars]
    return Parameters(
        tuple(number for number, flag in enumerate(changes) if flag),
        tuple(name for name, step in steps.items() if step > EXACT),
    )


def read_parameters(
    kernel: func.FuncOp, signature: Signature, grid: Grid, parameters: Parameters
) -> None:
    if "grid" not in kernel.launch:  # else it has a grid of its own
        _skip_spare_workgroups(kernel, signature, grid, parameters.rounded)
    builder = Builder.at_start(kernel.body)
    for number in parameters.numbers:
        constant = kernel.body.arguments[len(signature.tensors) + number]
        uses, type, constant.type = list(constant.uses), constant.type, types.index
        if uses:
            value = builder.emit(tsm.ParameterOp(constant, type))
            for use in uses:
                use.set(value)
    kernel.update_type()


def _skip_spare_workgroups(
    kernel: func.FuncOp, signature: Signature, grid: Grid, rounded: Sequence[str]
) -> None:
    """All threads of a workgroup decide alike, so none waits at a barrier for one that left."""

    def is_rounded(size: Index) -> bool:
        return any(variable.name in rounded for variable in expr.variables(size))

    arguments = kernel.body.arguments[len(signature.tensors) :]
    variables = dict(zip(signature.variables, arguments, strict=False))
    for axis, size in enumerate(grid):
        if is_rounded(size):
            *ops, end = kernel.body.ops
            builder = Builder.before(end)
            count = emit_index(builder, size, variables.__getitem__)
            is_needed = arith.CmpIOp("slt", builder.emit(tsm.WorkgroupIdOp(axis)), count)
            branch = builder.insert(scf.IfOp(builder.emit(is_needed), has_else=False))
            for op in [*ops, scf.YieldOp()]:
                branch.body.insert(op)
