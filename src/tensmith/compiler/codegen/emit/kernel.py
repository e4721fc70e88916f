"""A kernel under construction: what every schedule, for every device, starts from."""

from collections.abc import Sequence

from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.codegen.emit.emitter import Emitter, Lanes
from tensmith.compiler.codegen.emit.memory import Array, Memory
from tensmith.compiler.codegen.signature import Signature
from tensmith.compiler.dialects import func, tsm, vector
from tensmith.compiler.ir import (
    DYNAMIC,
    Index,
    MemRefType,
    Operation,
    Value,
    VectorType,
    expr,
    types,
)
from tensmith.compiler.ir.rewrite import erase_dead_ops
from tensmith.compiler.targets.cpu import Core

Grid = tuple[Index, Index, Index]

Failure = tuple[int, str]
"""An op, by its number in a walk of the dispatch, and what went wrong there."""


class Kernel:
    core = Core()
    """What vectors cost. A schedule that uses them sets it."""

    def __init__(
        self,
        name: str,
        dispatch: tsm.DispatchOp,
        signature: Signature,
        failures: list[Failure],
        has_masks: bool,
        parameters: Sequence[int] = (),
    ) -> None:
        """`failures` grows as checks are emitted, and is shared by the variants of a kernel."""
        self.dispatch = dispatch
        self.function = func.FuncOp(name, [], [])
        self.emitter = Emitter(self.function.body)
        self.memory = Memory(self.emitter, has_masks)
        self.counts_on_masks = has_masks
        """In estimates of cost, on which all variants must agree to have the same grid."""
        self._parameters = {name for n, name in enumerate(signature.variables) if n in parameters}
        self.shapes = Shapes(self.function)
        self.arrays: dict[Value, Array] = {}
        self.weights = {dispatch.body.arguments[number] for number in signature.weights}
        self.scalars: dict[Value, Value | Index] = {}
        self._failures = failures
        self._failure_ids: list[Value] = []
        self._declare(signature)

    @property
    def results(self) -> list[Value]:
        return self.dispatch.body.terminator.operands

    @property
    def outputs(self) -> list[Array]:
        arguments = self.dispatch.body.arguments[len(self.dispatch.inputs) :]
        return [self.arrays[argument] for argument in arguments]

    def changes(self, index: Index) -> bool:
        """Whether it may change with every submission, and not only with the inputs' shapes."""
        return any(variable.name in self._parameters for variable in expr.variables(index))

    def workgroup(self, grid: Sequence[Index]) -> list[Index]:
        e = self.emitter
        return [
            0 if size == 1 else e.variable(e.emit(tsm.WorkgroupIdOp(axis)), 0, size)
            for axis, size in enumerate(grid)
        ]

    def check(self, holds: Value, lanes: Lanes, op: Operation, reason: str) -> None:
        """Fails the run unless `holds` in every lane that has an element."""
        e = self.emitter
        broken = (~e.scalar(holds)).value
        if isinstance(holds.type, VectorType):
            active = e.all_of([broken, e.mask(lanes)], lanes) or broken
            broken = e.emit(vector.ReductionOp("or", active))
        failure = list(self.dispatch.walk()).index(op), reason
        if failure not in self._failures:
            self._failures.append(failure)
        self._declare_failures()
        with e.when(broken):
            e.insert(tsm.FailOp(self._failure_ids[self._failures.index(failure)]))

    def finish(self) -> func.FuncOp:
        self._declare_failures()
        self.emitter.insert(func.ReturnOp())
        self.function.update_type()
        erase_dead_ops(self.function)
        return self.function

    def _declare(self, signature: Signature) -> None:
        add, arguments = self.function.body.add_argument, self.dispatch.body.arguments
        for number, strided in signature.tensors.items():
            tensor = arguments[number]
            binding = add(MemRefType((DYNAMIC,), tensor.shaped.element))
            self.arrays[tensor] = Array(binding, strided.offset, strided.strides)
            self.shapes.assume(tensor, strided.shape)
        for name in signature.variables:
            self.emitter.define(name, add(types.index))
        for number, index in signature.indices.items():
            self.scalars[arguments[number]] = index
            self.shapes.assume(arguments[number], index)
        for number in signature.scalars:
            self.scalars[arguments[number]] = add(arguments[number].type)

    def _declare_failures(self) -> None:
        while len(self._failure_ids) < len(self._failures):
            self._failure_ids.append(self.function.body.add_argument(types.i32))
