"""Turns each dispatch into the launch of a kernel, and compiles the kernels into one executable."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol, cast

from tensmith.compiler.analysis.formulas import formula_of
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.analysis.varying import Varying
from tensmith.compiler.codegen.emit.kernel import Failure, Grid, Kernel
from tensmith.compiler.codegen.parameters import Parameters, parameters_of, read_parameters
from tensmith.compiler.codegen.signature import Signature, kernel_key, signature_of
from tensmith.compiler.codegen.work import count_work, layers_of
from tensmith.compiler.dialects import func, hal, tsm
from tensmith.compiler.ir import Builder, Index, Operation, SymbolRef, expr
from tensmith.compiler.ir.rewrite import erase_dead_ops

EXECUTABLE = "kernels"


class Backend(Protocol):
    """What makes the kernels of a family of devices."""

    def generate(self, start: Callable[[bool], Kernel]) -> tuple[str, Grid, list[Kernel]]:
        """Schedules a dispatch's variants, each in a kernel from `start(has_masks)`."""

    def compile(self, kernels: Sequence[Sequence[func.FuncOp]]) -> Iterator[hal.ExecutableBinaryOp]:
        """Gets the variants of each kernel, and gives those of the executable, best first."""


@dataclass(frozen=True)
class _Generated:
    variants: list[func.FuncOp]
    grid: Grid
    parameters: Parameters
    failures: list[Failure]
    schedule: str
    work: dict[str, Index]

    @property
    def name(self) -> str:
        return self.variants[0].sym_name


def generate_kernels(module: Operation, backend: Backend) -> int:
    """Returns how many there are."""
    shapes, executable = Shapes(module), hal.ExecutableOp(EXECUTABLE)
    varying = Varying(module, shapes)
    kernels: dict[Hashable, _Generated] = {}
    for dispatch in module.find(tsm.DispatchOp):
        signature = signature_of(dispatch, shapes)
        parameters = parameters_of(dispatch, signature, varying)
        key = kernel_key(dispatch, signature), parameters
        if key not in kernels:
            kernels[key] = _generate(len(kernels), dispatch, signature, parameters, backend)
            executable.body.insert(_export(kernels[key], len(kernels) - 1, signature))
        _launch(dispatch, signature, kernels[key], shapes, varying)
    if kernels:
        for binary in backend.compile([kernel.variants for kernel in kernels.values()]):
            executable.body.insert(binary)
        Builder.at_start(module.body).insert(executable)
    erase_dead_ops(module)
    return len(kernels)


def _generate(
    ordinal: int,
    dispatch: tsm.DispatchOp,
    signature: Signature,
    parameters: Parameters,
    backend: Backend,
) -> _Generated:
    failures: list[Failure] = []
    start = partial(Kernel, f"kernel{ordinal}", dispatch, signature, failures)
    schedule, grid, kernels = backend.generate(start)
    work = count_work(dispatch, signature, kernels[0].shapes)
    variants = [kernel.finish() for kernel in kernels]
    for variant in variants:
        read_parameters(variant, signature, grid, parameters)
    return _Generated(variants, grid, parameters, failures, schedule, work)


def _export(kernel: _Generated, ordinal: int, signature: Signature) -> hal.ExecutableExportOp:
    bindings = len(signature.buffers)
    constants = len(kernel.variants[0].body.arguments) - bindings
    return hal.ExecutableExportOp(kernel.name, ordinal, bindings, constants)


def _launch(
    dispatch: tsm.DispatchOp,
    signature: Signature,
    kernel: _Generated,
    shapes: Shapes,
    varying: Varying,
) -> None:
    builder, ops, layers = Builder.before(dispatch), list(dispatch.walk()), layers_of(dispatch)
    sizes = [varying.most(expr.substitute(size, signature.variables)) for size in kernel.grid]
    grid = [shapes.emit(builder, size) for size in sizes]
    constants = [shapes.emit(builder, index) for index in signature.variables.values()]
    constants += [dispatch.operands[number] for number in signature.scalars]
    written = range(len(signature.buffers) - len(dispatch.outputs), len(signature.buffers))
    failures = [f"{_layer_of(ops[number])}: {reason}" for number, reason in kernel.failures]
    symbol = SymbolRef(EXECUTABLE, (kernel.name,))
    launch = tsm.LaunchOp(symbol, grid, constants, signature.buffers, written, failures)
    if kernel.parameters.numbers:
        launch.parameters = kernel.parameters.numbers
    counts = {
        name: formula_of(expr.substitute(count, signature.variables), shapes)
        for name, count in kernel.work.items()
    }
    launch.work = cast(tsm.Work, counts) | {"layers": layers, "schedule": kernel.schedule}
    builder.insert(launch)
    dispatch.erase()


def _layer_of(op: Operation) -> str:
    return str(next((a.location for a in op.ancestors() if a.location.layer), op.location))
