"""A contraction seen as a product of two matrices, whose elements are computed as they are read.

So a convolution needs no im2col buffer, and compressed weights are decoded on their way to a tile.
"""

from collections.abc import Callable

from tensmith.compiler.analysis.access import Element, Position
from tensmith.compiler.analysis.contraction import Contraction
from tensmith.compiler.codegen.emit.emitter import ONE, Lanes
from tensmith.compiler.codegen.emit.epilogue import Epilogue
from tensmith.compiler.codegen.schedules.gpu.workgroup import QUAD, Workgroup
from tensmith.compiler.dialects import arith, gpu
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Index, Type, Use, Value, expr


class Operands:
    """A row or a column past the end repeats the last one, and is never stored."""

    def __init__(self, group: Workgroup, contraction: Contraction) -> None:
        self.group, self.e, self.contraction = group, group.e, contraction
        self.rows = contraction.row_count
        self.columns = contraction.column_count
        self.depths = contraction.sizes(contraction.depth)
        self.depth = expr.product(self.depths)
        self.batches = contraction.sizes(contraction.batch)
        self.batch: Position = ()

    def left(self, row: Index, step: Index, lanes: Lanes) -> Value:
        """The elements of `row` from `step` on, which is a multiple of their number."""
        use, place = self.contraction.left, self._row(self.group.clamped(row, self.rows))
        *outer, last = self.depths
        if last % lanes.width == 0:
            chunks = self.depth // lanes.width
            number = self.group.clamped(step // lanes.width, chunks)
            *steps, chunk = expr.delinearize(number, (*outer, last // lanes.width))
            return self._read(use, place, 0, (*steps, chunk * lanes.width + lanes.lane), lanes)
        return self._each(lanes, lambda n: self._read(use, place, 0, self._step(step + n), ONE))

    def right(self, step: Index, column: Index, lanes: Lanes) -> Value:
        use, place, steps = self.contraction.right, self._row(0), self._step(step)

        def read_one(n: int) -> Value:
            return self._read(use, place, self.group.clamped(column + n, self.columns), steps, ONE)

        if self.columns % lanes.width == 0:
            chunk = self.group.clamped(column // lanes.width, self.columns // lanes.width)
            return self._read(use, place, chunk * lanes.width + lanes.lane, steps, lanes)
        return self._each(lanes, read_one)

    def left_element(self, row: Index, step: Index) -> Element:
        steps = expr.delinearize(step, self.depths)
        point = self.contraction.point(self.batch, self._row(row), 0, steps)
        use = self.contraction.left
        return Element(use.value, self.contraction.op.maps[use.index](point))

    def factor(
        self, value: Value, is_left: bool, step: Index, lanes: Lanes, element: Type
    ) -> Value:
        """What was read at `step`, as an `element`; zero past the end of the sum.

        This is apart from reading, so that a thread can work while its loads are in flight.
        """
        use = self.contraction.left if is_left else self.contraction.right
        x = Scalar(self.e, value, self.contraction.is_unsigned(use)).to(element)
        if is_left and self.depth % lanes.width != 0:
            step += lanes.lane
        if expr.at_most(step + 1, self.depth):
            return x.value
        return self.e.scalar(self.e.less(step, self.depth, lanes)).select(x, 0).value

    def finish(self, sums: Value, row: Index, column: Index) -> None:
        """Takes a quad of sums through the epilogue, if they lie inside the result."""
        group = self.group
        with group.if_below(row, self.rows) as inside:
            if self.columns % QUAD.width == 0:
                with group.if_below(column // QUAD.width, self.columns // QUAD.width) as quad:
                    self._store(sums, inside, quad * QUAD.width + QUAD.lane, QUAD)
            else:
                with group.if_below(column, self.columns) as start:
                    count = self.e.index(expr.minimum(QUAD.width, self.columns - start))
                    lanes = Lanes(QUAD.width, self.e.variable(count, 1, QUAD.width + 1))
                    self._store(sums, inside, start + lanes.lane, lanes)

    def _store(self, sums: Value, row: Index, column: Index, lanes: Lanes) -> None:
        op, elements = self.contraction.op, self.group.elements
        no_step = (0,) * len(self.depths)
        position = op.maps[-1](self.contraction.point(self.batch, self._row(row), column, no_step))
        initial, total = elements.at(op.outputs[0], position, lanes), self.e.scalar(sums)
        if arith.constant_number(initial) != 0:
            total += self.e.scalar(self.e.spread(initial, lanes))
        Epilogue(elements, op.result).store(total.value, position, lanes)

    def _read(self, use: Use, row: Position, column: Index, step: Position, lanes: Lanes) -> Value:
        point = self.contraction.point(self.batch, row, column, step)
        value = self.group.elements.at(use.value, self.contraction.op.maps[use.index](point), lanes)
        unwidened = value.op.operand if isinstance(value.op, arith.ExtFOp) else value
        return self.e.spread(unwidened, lanes)

    def _each(self, lanes: Lanes, read: Callable[[int], Value]) -> Value:
        values = [read(n) for n in range(lanes.width)]
        return values[0] if lanes == ONE else self.e.emit(gpu.PackOp(values))

    def _row(self, number: Index) -> Position:
        return expr.delinearize(number, self.contraction.sizes(self.contraction.rows))

    def _step(self, number: Index) -> Position:
        return expr.delinearize(self.group.clamped(number, self.depth), self.depths)
