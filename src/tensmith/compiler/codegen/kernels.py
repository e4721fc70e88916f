"""Turns each dispatch into the launch of a kernel, and compiles the kernels into one executable."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeVar, cast

from tensmith.compiler import progress
from tensmith.compiler.analysis.formulas import formula_of
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.analysis.varying import Varying
from tensmith.compiler.codegen.emit.kernel import Failure, Grid, Kernel
from tensmith.compiler.codegen.parameters import Parameters, parameters_of, read_parameters
from tensmith.compiler.codegen.signature import (
    Signature,
    buffers_of,
    signature_of,
    with_offsets_passed,
)
from tensmith.compiler.codegen.work import count_work, layers_of
from tensmith.compiler.dialects import func, hal, linalg, tsm
from tensmith.compiler.ir import Block, Builder, Index, Location, Operation, SymbolRef, Type, expr
from tensmith.compiler.ir.outline import Outline, outline_of, rebuild
from tensmith.compiler.ir.rewrite import erase_dead_ops
from tensmith.compiler.targets.cpu_names import cores_here
from tensmith.compiler.workers import one_standing_by, run_tasks

EXECUTABLE = "kernels"
_OPS_WORTH_A_WORKER = 100
_MOST_COPIES = 8  # of a kernel, that differ only in the offsets that are compiled into them

Code = TypeVar("Code")


class Backend(Protocol[Code]):
    """What makes the kernels of a family of devices. It and its `Code` can be pickled."""

    def generate(self, start: Callable[[bool], Kernel]) -> tuple[str, Grid, list[Kernel]]:
        """Schedules a dispatch's variants, each in a kernel from `start(has_masks)`."""

    def compile(self, variants: Sequence[func.FuncOp]) -> Code:
        """Uses up the variants of one kernel."""

    def link(self, kernels: Sequence[Code]) -> Iterator[hal.ExecutableBinaryOp]:
        """The variants of the executable, best first."""


@dataclass(frozen=True)
class _Generated:
    name: str
    code: Any
    constants: int
    grid: Grid
    failures: list[Failure]
    schedule: str
    work: dict[str, Index]


@dataclass(frozen=True)
class _Task:
    """Makes one kernel, in this process or in another."""

    name: str
    backend: Backend[Any]
    dispatch: Outline
    operands: list[Type]
    locations: list[Location]
    signature: Signature
    parameters: Parameters

    def __call__(self) -> _Generated:
        operands, signature = Block(self.operands).arguments, self.signature
        dispatch = cast(tsm.DispatchOp, rebuild(self.dispatch, operands, self.locations))
        failures: list[Failure] = []
        changing = self.parameters.numbers
        start = partial(Kernel, self.name, dispatch, signature, failures, parameters=changing)
        schedule, grid, kernels = self.backend.generate(start)
        work = count_work(dispatch, signature, kernels[0].shapes)
        variants = [kernel.finish() for kernel in kernels]
        for variant in variants:
            read_parameters(variant, signature, grid, self.parameters)
        constants = len(variants[0].body.arguments) - len(signature.tensors)
        code = self.backend.compile(variants)
        for op in dispatch, *variants:
            op.dispose()
        return _Generated(self.name, code, constants, grid, failures, schedule, work)


def getting_ready(module: Operation, backend: Backend[Any]) -> AbstractContextManager[None]:
    """For the passes before `generate_kernels`, which leave all other cores idle."""
    is_large = len(module.find(linalg.GenericOp)) >= _OPS_WORTH_A_WORKER
    return one_standing_by(type(backend).__module__, cores_here() if is_large else 1)


def generate_kernels(module: Operation, backend: Backend[Any]) -> int:
    """Returns how many there are. Dispatches that differ only in their operands share one."""
    shapes = Shapes(module)
    varying = Varying(module, shapes)
    tasks: list[_Task] = []
    ordinals: dict[Hashable, int] = {}
    launches = []
    outlines = {dispatch: outline_of(dispatch) for dispatch in module.find(tsm.DispatchOp)}
    for dispatch, signature in _signatures(outlines, shapes).items():
        outline = outlines[dispatch]
        parameters = parameters_of(dispatch, signature, varying)
        key = outline.regions, len(dispatch.outputs), signature.key, parameters
        ordinal = ordinals.setdefault(key, len(tasks))
        if ordinal == len(tasks):
            types = [operand.type for operand in dispatch.operands]
            locations = [op.location for op in dispatch.walk()]
            name = f"kernel{ordinal}"
            tasks.append(_Task(name, backend, outline, types, locations, signature, parameters))
        launches.append((dispatch, signature, parameters, ordinal))
    kernels = run_tasks(tasks, cores_here(), partial(progress.report, "kernels", total=len(tasks)))
    for dispatch, signature, parameters, ordinal in launches:
        _launch(dispatch, signature, parameters, kernels[ordinal], shapes, varying)
    if kernels:
        executable = Builder.at_start(module.body).insert(hal.ExecutableOp(EXECUTABLE))
        for ordinal, (task, kernel) in enumerate(zip(tasks, kernels, strict=True)):
            bindings = len(task.signature.tensors)
            executable.body.insert(
                hal.ExecutableExportOp(task.name, ordinal, bindings, kernel.constants)
            )
        for binary in backend.link([kernel.code for kernel in kernels]):
            executable.body.insert(binary)
    erase_dead_ops(module)
    return len(kernels)


def _signatures(
    outlines: dict[tsm.DispatchOp, Outline], shapes: Shapes
) -> dict[tsm.DispatchOp, Signature]:
    """Many dispatches may differ only in where they start, as the parts of a concatenation do."""
    signatures = {dispatch: signature_of(dispatch, shapes) for dispatch in outlines}
    groups = defaultdict(list)
    for dispatch, signature in signatures.items():
        groups[outlines[dispatch].regions, signature.key_without_offsets].append(dispatch)
    for group in groups.values():
        alike = [signatures[dispatch] for dispatch in group]
        if len({signature.key for signature in alike}) > _MOST_COPIES:
            signatures.update(zip(group, with_offsets_passed(alike), strict=True))
    return signatures


def _launch(
    dispatch: tsm.DispatchOp,
    signature: Signature,
    parameters: Parameters,
    kernel: _Generated,
    shapes: Shapes,
    varying: Varying,
) -> None:
    builder, ops, layers = Builder.before(dispatch), list(dispatch.walk()), layers_of(dispatch)
    sizes = [varying.most(expr.substitute(size, signature.variables)) for size in kernel.grid]
    grid = [shapes.emit(builder, size) for size in sizes]
    constants = [shapes.emit(builder, index) for index in signature.variables.values()]
    constants += [dispatch.operands[number] for number in signature.scalars]
    buffers = buffers_of(dispatch, signature)
    written = range(len(buffers) - len(dispatch.outputs), len(buffers))
    failures = [f"{_layer_of(ops[number])}: {reason}" for number, reason in kernel.failures]
    symbol = SymbolRef(EXECUTABLE, (kernel.name,))
    launch = tsm.LaunchOp(symbol, grid, constants, buffers, written, failures)
    if parameters.numbers:
        launch.parameters = parameters.numbers
    counts = {
        name: formula_of(expr.substitute(count, signature.variables), shapes)
        for name, count in kernel.work.items()
    }
    launch.work = cast(tsm.Work, counts) | {"layers": layers, "schedule": kernel.schedule}
    builder.insert(launch)
    dispatch.detach().dispose()


def _layer_of(op: Operation) -> str:
    return str(next((a.location for a in op.ancestors() if a.location.layer), op.location))
