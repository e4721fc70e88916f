"""What both ways of computing attention need: one head's operands, and the online softmax."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from tensmith.compiler.analysis.access import Position
from tensmith.compiler.codegen.emit.elements import Elements
from tensmith.compiler.codegen.emit.emitter import ONE, Lanes
from tensmith.compiler.codegen.emit.epilogue import Epilogue
from tensmith.compiler.codegen.emit.kernel import Kernel
from tensmith.compiler.codegen.emit.memory import Array
from tensmith.compiler.codegen.emit.softmax import keys_read, normalizer
from tensmith.compiler.codegen.schedules.cpu.machine import Machine
from tensmith.compiler.dialects import tsm
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Index, Value, expr, types

QUERIES = 32  # of one workgroup
KEYS = 256  # whose scores are held at a time
_SLACK = 16  # so that whole vectors and tiles fit at the end of any axis


class Head:
    """Everything is computed in f32. Its vectors are whole unless lanes are given."""

    def __init__(
        self, kernel: Kernel, machine: Machine, op: tsm.AttentionOp, position: Position
    ) -> None:
        self.kernel, self.e, self.op, self.position = kernel, kernel.emitter, op, position
        self.registers, self.width = machine.target.vector_registers, machine.lanes()
        self.core = machine.target.core
        self.whole = Lanes(self.width, self.width)
        self.elements = Elements(kernel, self.width)
        self.keys = keys_read(self.elements, op, position)
        self.depth, self.features = op.query.shaped.shape[-1], op.value.shaped.shape[-1]

    def key_blocks(self, carried: list[Value] | None = None) -> Iterator[tuple[Index, Index]]:
        for number in self.e.loop(expr.ceildiv(self.keys, KEYS), carried):
            yield number * KEYS, expr.minimum(KEYS, self.keys - number * KEYS)

    def read(self, tensor: Value, row: Index, column: Index, lanes: Lanes = ONE) -> Value:
        value = self.elements.at(tensor, (*self.position, row, column + lanes.lane), lanes)
        return self.e.spread(self.e.scalar(value).to(types.f32).value, lanes)

    def scratch(self, rows: int, columns: int) -> Array:
        return self.kernel.memory.scratch(
            (rows + _SLACK, -(-columns // _SLACK) * _SLACK), types.f32
        )

    def load(self, array: Array, row: Index, column: Index, lanes: Lanes | None = None) -> Scalar:
        lanes = lanes or self.whole
        return self.e.scalar(self.kernel.memory.load(array, (row, column + lanes.lane), lanes))

    def store(self, value: Scalar, array: Array, row: Index, column: Index) -> None:
        self.kernel.memory.store(value.value, array, (row, column + self.whole.lane), self.whole)

    def splat(self, number: float | Value) -> Scalar:
        value = number if isinstance(number, Value) else self.e.constant(number, types.f32)
        return self.e.scalar(self.e.spread(value, self.whole))

    def finish(self, query: Index, total: Scalar, sums: Callable[[Index], Scalar]) -> None:
        """Divides a query's sums, which are asked for by their first feature, and stores them."""
        e, epilogue = self.e, Epilogue(self.elements, self.op.result)
        factor = normalizer(
            self.op, total, self.splat(e.scalar(e.index(self.keys)).equals(0).value)
        )
        for start in range(0, self.features, self.width):
            lanes = Lanes(self.width, min(self.width, self.features - start))
            value = (sums(start) * factor).to(self.op.result.shaped.element)
            epilogue.store(value.value, (*self.position, query, start + lanes.lane), lanes)
