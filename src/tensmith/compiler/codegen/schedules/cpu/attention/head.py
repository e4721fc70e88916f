"""What both ways of computing attention need: one head's operands, and the online softmax."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from copy import copy

from tensmith.compiler.analysis.access import Element, Position, locate
from tensmith.compiler.codegen.emit.elements import Elements
from tensmith.compiler.codegen.emit.emitter import ONE, Lanes
from tensmith.compiler.codegen.emit.epilogue import Epilogue
from tensmith.compiler.codegen.emit.kernel import Kernel
from tensmith.compiler.codegen.emit.memory import SECOND_LEVEL, Array
from tensmith.compiler.codegen.emit.softmax import keys_read, normalizer
from tensmith.compiler.codegen.schedules.cpu.machine import Machine
from tensmith.compiler.dialects import tsm
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Index, Type, Value, expr, types

QUERIES = 32  # of one workgroup
KEYS = 256  # whose scores are held at a time
LEAST_IN_A_PART = 64  # keys; shorter runs stream badly


def parts_of(kernel: Kernel, op: tsm.AttentionOp) -> Index:
    return kernel.shapes.of(op.output)[-3] if op.in_parts else 1


class Head:
    """Its vectors are whole, and of f32, unless it is told otherwise."""

    def __init__(
        self, kernel: Kernel, machine: Machine, op: tsm.AttentionOp, position: Position, part: Index
    ) -> None:
        self.kernel, self.e, self.op, self.position = kernel, kernel.emitter, op, position
        self.registers, self.width = machine.target.vector_registers, machine.lanes()
        self.core = machine.target.core
        self._line_bytes = machine.target.cache_line_bytes
        self.whole = Lanes(self.width, self.width)
        self.elements = Elements(kernel, self.width)
        self._part, self._length = part, keys_read(self.elements, op, position)
        self.first_key, self.keys = self._share_of_keys() if op.in_parts else (0, self._length)
        self.depth, self.features = op.query.shaped.shape[-1], op.value.shaped.shape[-1]

    def _share_of_keys(self) -> tuple[Index, Index]:
        """The first and their number. A short row leaves parts empty, as it would do alone."""
        e, length = self.e, self._length
        parts = expr.minimum(parts_of(self.kernel, self.op), length // LEAST_IN_A_PART)
        size = expr.ceildiv(length, expr.maximum(parts, 1) * self.width) * self.width
        first = e.variable(e.index(expr.minimum(self._part * size, length)), 0)
        return first, e.variable(e.index(expr.minimum(size, length - first)), 0)

    def neighbour(self, distance: Index) -> Head:
        """A later head, which has the same keys."""
        other = copy(self)
        if distance != 0:
            other.position = *self.position[:-1], self.position[-1] + distance
        return other

    def key_blocks(self) -> Iterator[tuple[Index, Index]]:
        for number in self.e.loop(expr.ceildiv(self.keys, KEYS)):
            yield self.first_key + number * KEYS, expr.minimum(KEYS, self.keys - number * KEYS)

    def read(self, tensor: Value, row: Index, column: Index, lanes: Lanes = ONE) -> Value:
        value = self.e.scalar(self._element(tensor, row, column, lanes))
        return self.e.spread(value.to(types.f32).value, lanes)

    def read_narrow(self, tensor: Value, row: Index, column: Index, lanes: Lanes) -> Value:
        """In the tensor's own type, with zeros in the lanes that hold no element."""
        e = self.e
        value, mask = e.spread(self._element(tensor, row, column, lanes), lanes), e.mask(lanes)
        return value if mask is None else e.scalar(mask).select(e.scalar(value), 0).value

    def _element(self, tensor: Value, row: Index, column: Index, lanes: Lanes) -> Value:
        return self.elements.at(tensor, (*self.position, row, column + lanes.lane), lanes)

    def prefetch(
        self, tensor: Value, first: Index, count: Index, locality: int = SECOND_LEVEL
    ) -> None:
        """Rows lie far apart, and mostly in other cores' caches, so the hardware does not guess."""
        size, length = types.byte_width(self.stored_type(tensor)), tensor.shaped.shape[-1]
        for row in self.e.loop(count):
            for column in range(0, length, self._line_bytes // size):
                for place in self.elements.places(*self._stored(tensor, first + row, column)):
                    self.kernel.memory.prefetch(*place, locality)

    def stored_type(self, tensor: Value) -> Type:
        """A cache may be narrower in memory than it is read."""
        return self._stored(tensor, 0, 0).tensor.shaped.element

    def _stored(self, tensor: Value, row: Index, column: Index) -> Element:
        element = locate(Element(tensor, (*self.position, row, column)), self.kernel.shapes)
        is_state = isinstance(element.tensor.op, tsm.ReadStateOp)
        return self.elements.in_state(element) if is_state else element

    def scratch(self, rows: int, columns: int, element: Type = types.f32) -> Array:
        """With slack, so that whole vectors and tiles fit at the end of either axis."""
        slack = self._line_bytes // types.byte_width(element)
        return self.kernel.memory.scratch((rows + slack, columns + -columns % slack), element)

    def vectors(self, size: int) -> list[tuple[int, Lanes]]:
        """The start and the lanes of each vector in a row."""
        starts = range(0, size, self.width)
        return [(start, Lanes(self.width, min(self.width, size - start))) for start in starts]

    def load(self, array: Array, row: Index, column: Index, lanes: Lanes | None = None) -> Scalar:
        lanes = lanes or self.whole
        return self.e.scalar(self.kernel.memory.load(array, (row, column + lanes.lane), lanes))

    def store(self, value: Scalar, array: Array, row: Index, column: Index) -> None:
        lanes = Lanes(value.value.shaped.size, value.value.shaped.size)
        self.kernel.memory.store(value.value, array, (row, column + lanes.lane), lanes)

    def splat(self, number: float | Value) -> Scalar:
        value = number if isinstance(number, Value) else self.e.constant(number, types.f32)
        return self.e.scalar(self.e.spread(value, self.whole))

    def finish(
        self, query: Index, highest: Scalar, total: Scalar, sums: Callable[[Index], Scalar]
    ) -> None:
        """Divides a query's sums, which are asked for by their first feature, and stores them."""
        e, epilogue = self.e, Epilogue(self.elements, self.op.result)
        length, row = e.scalar(e.index(self._length)), (*self.position, query)
        if self.op.in_parts:
            row, factor = (*self.position, self._part, query), self.splat(1)
            keys = self.splat(length.to(types.f32).value)
            for column, value in enumerate((highest, total, keys, keys), self.features):
                with e.scope():
                    epilogue.store(value.value, (*row, column), Lanes(self.width, 1))
        else:
            factor = normalizer(self.op, total, self.splat(length.equals(0).value))
        for start, lanes in self.vectors(self.features):
            value = (sums(start) * factor).to(self.op.result.shaped.element)
            epilogue.store(value.value, (*row, start + lanes.lane), lanes)
