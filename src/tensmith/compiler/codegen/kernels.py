"""Turns each dispatch into the launch of a kernel, and compiles the kernels into one executable."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from tensmith.compiler.codegen.cpu.machine import Machine
from tensmith.compiler.codegen.cpu.schedules import emit_kernel
from tensmith.compiler.codegen.kernel import Failure, Grid, Kernel
from tensmith.compiler.codegen.llvm import compile_kernels
from tensmith.compiler.codegen.signature import Signature, kernel_key, signature_of
from tensmith.compiler.codegen.targets import CpuTarget, parse_target
from tensmith.compiler.codegen.work import count_work, layers_of
from tensmith.compiler.dialects import func, hal, tsm
from tensmith.compiler.ir import Attribute, Builder, Operation, Pass, Statistics, SymbolRef, expr
from tensmith.compiler.ir.rewrite import erase_dead_ops
from tensmith.compiler.optimize.shapes import Shapes
from tensmith.formats import dlib

EXECUTABLE = "kernels"


@dataclass(frozen=True)
class _Generated:
    variants: list[func.FuncOp]
    grid: Grid
    failures: list[Failure]
    work: dict[str, Attribute]

    @property
    def name(self) -> str:
        return self.variants[0].sym_name


@dataclass(frozen=True)
class GenerateKernels(Pass, name="generate-kernels"):
    targets: tuple[str, ...] = ("cpu",)
    """The best one first."""

    def run(self, module: Operation) -> Statistics:
        shapes, targets = Shapes(module), [parse_target(name) for name in self.targets]
        executable = hal.ExecutableOp(EXECUTABLE)
        kernels: dict[Hashable, _Generated] = {}
        for dispatch in module.find(tsm.DispatchOp):
            signature = signature_of(dispatch, shapes)
            key = kernel_key(dispatch, signature)
            if key not in kernels:
                kernels[key] = _generate(len(kernels), dispatch, signature, targets)
                executable.body.insert(_export(kernels[key], len(kernels) - 1, signature))
            _launch(dispatch, signature, kernels[key], shapes)
        if kernels:
            for n, target in enumerate(targets):
                binary = compile_kernels(
                    [kernel.variants[n] for kernel in kernels.values()], target
                )
                executable.body.insert(hal.ExecutableBinaryOp(target.name, dlib.FORMAT, binary))
            Builder.at_start(module.body).insert(executable)
        erase_dead_ops(module)
        return Statistics({"num-kernels": len(kernels)})


def _generate(
    ordinal: int, dispatch: tsm.DispatchOp, signature: Signature, targets: list[CpuTarget]
) -> _Generated:
    failures: list[Failure] = []
    kernels = [
        Kernel(f"kernel{ordinal}", dispatch, signature, failures, t.has_masks) for t in targets
    ]
    plans = {
        emit_kernel(kernel, Machine(target, targets[0]))
        for kernel, target in zip(kernels, targets, strict=True)
    }
    [(schedule, grid)] = plans
    work = {"schedule": schedule, **count_work(dispatch, signature, kernels[0].shapes)}
    return _Generated([kernel.finish() for kernel in kernels], grid, failures, work)


def _export(kernel: _Generated, ordinal: int, signature: Signature) -> hal.ExecutableExportOp:
    bindings = len(signature.buffers)
    constants = len(kernel.variants[0].body.arguments) - bindings
    return hal.ExecutableExportOp(kernel.name, ordinal, bindings, constants)


def _launch(
    dispatch: tsm.DispatchOp, signature: Signature, kernel: _Generated, shapes: Shapes
) -> None:
    builder, ops = Builder.before(dispatch), list(dispatch.walk())
    grid = [
        shapes.emit(builder, expr.substitute(size, signature.variables)) for size in kernel.grid
    ]
    constants = [shapes.emit(builder, index) for index in signature.variables.values()]
    constants += [dispatch.operands[number] for number in signature.scalars]
    written = range(len(signature.buffers) - len(dispatch.outputs), len(signature.buffers))
    failures = [f"{_layer_of(ops[number])}: {reason}" for number, reason in kernel.failures]
    symbol = SymbolRef(EXECUTABLE, (kernel.name,))
    launch = tsm.LaunchOp(symbol, grid, constants, signature.buffers, written, failures)
    launch.attributes[tsm.WORK] = {"layers": layers_of(dispatch), **kernel.work}
    builder.insert(launch)
    dispatch.erase()


def _layer_of(op: Operation) -> str:
    return str(next((a.location for a in op.ancestors() if a.location.layer), op.location))
