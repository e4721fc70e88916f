"""What both ways of computing attention need: one head's operands, and the online softmax."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from tensmith.compiler.analysis.access import Position
from tensmith.compiler.codegen.emit.elements import Elements
from tensmith.compiler.codegen.emit.emitter import ONE, Lanes
from tensmith.compiler.codegen.emit.epilogue import Epilogue
from tensmith.compiler.codegen.emit.kernel import Kernel
from tensmith.compiler.codegen.emit.memory import Array
from tensmith.compiler.codegen.emit.softmax import for_values, keys_read, normalizer, weight
from tensmith.compiler.codegen.schedules.cpu.machine import Machine
from tensmith.compiler.dialects import tsm
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Index, Value, expr, types

QUERIES = 32  # of one workgroup
KEYS = 256  # whose scores are held at a time

Places = Callable[[Index], tuple[Index, Index]]


class Head:
    """Everything is computed in f32. Its vectors are whole unless lanes are given."""

    def __init__(
        self, kernel: Kernel, machine: Machine, op: tsm.AttentionOp, position: Position
    ) -> None:
        self.kernel, self.e, self.op, self.position = kernel, kernel.emitter, op, position
        self.registers, self.width = machine.target.vector_registers, machine.lanes()
        self.core = machine.target.core
        self._slack = machine.target.cache_line_bytes // types.byte_width(types.f32)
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
        """With slack, so that whole vectors and tiles fit at the end of either axis."""
        shape = rows + self._slack, columns + -columns % self._slack
        return self.kernel.memory.scratch(shape, types.f32)

    def vectors(self, size: int) -> list[tuple[int, Lanes]]:
        """The start and the lanes of each vector in a row."""
        starts = range(0, size, self.width)
        return [(start, Lanes(self.width, min(self.width, size - start))) for start in starts]

    def load(self, array: Array, row: Index, column: Index, lanes: Lanes | None = None) -> Scalar:
        lanes = lanes or self.whole
        return self.e.scalar(self.kernel.memory.load(array, (row, column + lanes.lane), lanes))

    def store(self, value: Scalar, array: Array, row: Index, column: Index) -> None:
        self.kernel.memory.store(value.value, array, (row, column + self.whole.lane), self.whole)

    def splat(self, number: float | Value) -> Scalar:
        value = number if isinstance(number, Value) else self.e.constant(number, types.f32)
        return self.e.scalar(self.e.spread(value, self.whole))

    def weigh(self, scores: Array, places: Places, count: Index, highest: Scalar) -> Scalar:
        """Turns `count` vectors of scores into weights, and returns their sum, lane by lane."""
        carried = [self.splat(0).value]
        for place in map(places, self.e.loop(count, carried)):
            weights = weight(self.load(scores, *place), highest)
            self.store(for_values(self.op, weights), scores, *place)
            carried[0] = (self.e.scalar(carried[0]) + weights).value
        return self.e.scalar(carried[0])

    def finish(self, query: Index, total: Scalar, sums: Callable[[Index], Scalar]) -> None:
        """Divides a query's sums, which are asked for by their first feature, and stores them."""
        e, epilogue = self.e, Epilogue(self.elements, self.op.result)
        has_no_keys = self.splat(e.scalar(e.index(self.keys)).equals(0).value)
        factor = normalizer(self.op, total, has_no_keys)
        for start, lanes in self.vectors(self.features):
            value = (sums(start) * factor).to(self.op.result.shaped.element)
            epilogue.store(value.value, (*self.position, query, start + lanes.lane), lanes)
