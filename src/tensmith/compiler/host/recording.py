"""Turns a batch into a memoized command buffer, and its submission."""

from dataclasses import dataclass, field

from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import arith, hal, hal_commands, memref, tsm, util
from tensmith.compiler.host.hazards import Accesses, accesses_of
from tensmith.compiler.ir import Builder, Index, Operation, SymbolRef, Type, Value, types


@dataclass
class Kernels:
    """What the batches of a module share."""

    exports: dict[SymbolRef, hal.ExecutableExportOp]
    failures: dict[str, int] = field(default_factory=dict)
    """The id that a kernel reports for each message."""

    @classmethod
    def of(cls, module: Operation) -> "Kernels":
        executables = (op for op in module.body if isinstance(op, hal.ExecutableOp))
        pairs = ((each, export) for each in executables for export in each.exports)
        return cls({SymbolRef(each.sym_name, (ex.sym_name,)): ex for each, ex in pairs})

    def failure_id(self, message: str) -> int:
        return self.failures.setdefault(message, len(self.failures) + 1)


class Recorder:
    """Weights are recorded as themselves. Every other buffer is a slot of the binding table."""

    def __init__(
        self, batch: hal_commands.BatchOp, device: Value, kernels: Kernels, shapes: Shapes
    ) -> None:
        self._shapes = shapes
        self._batch, self._device, self._kernels = batch, device, kernels
        self._outside = Builder.before(batch)
        affinity = arith.constant(self._outside, hal.ANY_QUEUE, types.i64)
        self._memoize = self._outside.insert(hal.MemoizeOp(device, affinity, [hal.COMMAND_BUFFER]))
        self._inside = Builder(self._memoize.body, location=batch.location)
        self._commands = self._inside.emit(hal_commands.CreateOp(device, affinity))
        self._slots: dict[Value, int] = {}
        self._parameters: dict[Index | Value, tuple[int, Value]] = {}
        self._numbers: dict[tuple[int, Type], Value] = {}
        self._resources: dict[str, Value] = {}
        self._arena = None
        if batch.arena_size is not None:
            self._arena = self._outside.emit(hal_commands.AcquireOp(device, batch.arena_size))
            self._slots[self._arena] = 0

    def replace_batch(self) -> None:
        pending, barrier_step = Accesses(), 0
        for step, launch in enumerate(self._batch.find(tsm.LaunchOp)):
            if any(_is_hazard(*access, pending, barrier_step) for access in accesses_of(launch)):
                self._inside.insert(hal_commands.BarrierOp(self._commands))
                pending, barrier_step = Accesses(), step
            pending.add(launch)
            self._dispatch(launch)
        self._inside.insert(hal_commands.FinalizeOp(self._commands))
        self._inside.insert(hal.ReturnOp([self._commands]))
        arguments = list(self._slots), [value for _, value in self._parameters.values()]
        self._outside.insert(hal_commands.ExecuteOp(self._device, self._memoize.result, *arguments))
        if self._arena is not None:
            self._outside.insert(hal_commands.ReleaseOp(self._arena))
        self._batch.erase()

    def _dispatch(self, launch: tsm.LaunchOp) -> None:
        export = self._kernels.exports[launch.kernel]
        name = launch.kernel.name
        executable = self._resource(name, hal.ExecutableLookupOp(self._device, name))
        grid = [*launch.grid, *[self._number(1)] * (3 - len(launch.grid))]
        failures = [self._number(self._kernels.failure_id(m), types.i32) for m in launch.failures]
        bindings = [self._binding(base) for base, _ in accesses_of(launch)]
        ordinal, constants = self._number(export.ordinal), [*launch.constants, *failures]
        for number in launch.parameters:
            constants[number] = self._place_of(constants[number])
        op = hal_commands.DispatchOp(self._commands, executable, ordinal, grid, constants, bindings)
        op.location, op.kernel_name, op.work = launch.location, export.sym_name, launch.work
        self._inside.insert(op)

    def _place_of(self, parameter: Value) -> Value:
        key = self._shapes.index(parameter) if parameter.type == types.index else parameter
        place, _ = self._parameters.setdefault(key, (len(self._parameters), parameter))
        return self._number(place)

    def _binding(self, base: Value) -> hal_commands.Binding:
        match op := base.op:
            case hal_commands.ArenaSliceOp():
                return hal_commands.Binding(self._number(0), op.offset, op.size)
            case memref.GetGlobalOp():
                name = op.symbol.name
                target = self._resource(name, util.GlobalLoadOp(name, hal.BUFFER, immutable=True))
            case _:
                target = self._number(self._slots.setdefault(base, len(self._slots)))
        return hal_commands.Binding(target, self._number(0), self._number(hal_commands.WHOLE))

    def _resource(self, name: str, lookup: Operation) -> Value:
        if name in self._resources:
            lookup.erase()
        else:
            self._resources[name] = self._inside.emit(lookup)
        return self._resources[name]

    def _number(self, number: int, type: Type = types.index) -> Value:
        if (number, type) not in self._numbers:
            self._numbers[number, type] = arith.constant(self._inside, number, type)
        return self._numbers[number, type]


def _is_hazard(base: Value, writes: bool, pending: Accesses, barrier_step: int) -> bool:
    reuses = base.op.reuses if isinstance(base.op, hal_commands.ArenaSliceOp) else None
    return (reuses is not None and reuses >= barrier_step) or pending.conflict_with(base, writes)
