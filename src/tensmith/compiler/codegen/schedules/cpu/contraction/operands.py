"""Reads a contraction's operands by row, column and step, whatever their maps and layouts."""

from collections.abc import Iterable
from dataclasses import dataclass

from tensmith.compiler.analysis.access import Element, Position, is_windowed
from tensmith.compiler.analysis.contraction import Contraction
from tensmith.compiler.codegen.emit.elements import Elements
from tensmith.compiler.codegen.emit.emitter import ONE, Lanes
from tensmith.compiler.codegen.emit.memory import Array
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Index, Use, Value, expr


@dataclass(frozen=True)
class Operands:
    """Those of one batch."""

    contraction: Contraction
    elements: Elements
    batch: Position

    def locate_rows(self, rows: Iterable[Index]) -> None:
        """Finds rows in an image of dynamic size once, since that takes divisions."""
        c, e = self.contraction, self.elements.kernel.emitter
        sizes = c.sizes(c.rows)
        if is_windowed(c.op) and not all(isinstance(size, int) for size in sizes[1:]):
            for row in rows:
                e.known["row", row] = tuple(map(e.named, expr.delinearize(row, sizes), sizes))

    def element(self, use: Use, row: Index, column: Index, step: Position) -> Element:
        c, located = self.contraction, self.elements.kernel.emitter.known.get(("row", row))
        position = located or expr.delinearize(row, c.sizes(c.rows))
        return Element(use.value, c.op.maps[use.index](c.point(self.batch, position, column, step)))

    def weight(self, column: Index, step: Position) -> Element:
        return self.element(self.contraction.right, 0, column, step)

    def weight_place(self, column: Index, step: Position) -> tuple[Array, Index] | None:
        """Where the bulk of a weight is stored, unless it is computed from no array."""
        weight = self.weight(column, step)
        return next(iter(self.elements.places(weight.tensor, weight.position)), None)

    def read(self, element: Element, lanes: Lanes) -> Value:
        """A vector, even if all lanes agree."""
        value = self.elements.at(element.tensor, element.position, lanes)
        return self.elements.kernel.emitter.spread(value, lanes)

    def words(
        self, use: Use, row: Index, column: Index, columns: Lanes, step: Position, steps: int
    ) -> Value:
        """For each of some columns, from `column` on, a few steps side by side."""
        lanes, (*outer, first) = Lanes(columns.width * steps, columns.count * steps), step
        position = column + lanes.lane // steps, (*outer, first + lanes.lane % steps)
        return self.read(self.element(use, row, *position), lanes)

    def left(self, row: Index, step: Position) -> Value:
        return self._factor(self.contraction.left, row, 0, step, ONE)

    def right(self, column: Index, step: Position, lanes: Lanes) -> Value:
        return self._factor(self.contraction.right, 0, column, step, lanes)

    def _factor(self, use: Use, row: Index, column: Index, step: Position, lanes: Lanes) -> Value:
        c, value = self.contraction, self.read(self.element(use, row, column, step), lanes)
        return Scalar(self.elements.kernel.emitter, value, c.is_unsigned(use)).to(c.sum_type).value
