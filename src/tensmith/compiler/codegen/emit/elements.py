"""Computes any element of any tensor in a dispatch, from the elements that it depends on.

This is all that fusion needs of code generation: a schedule decides which elements to ask for, and
in what order, and the ops between them and memory dissolve.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tensmith.compiler.analysis import access
from tensmith.compiler.analysis.access import Element, Position
from tensmith.compiler.codegen.emit.bodies import Body, in_range
from tensmith.compiler.codegen.emit.emitter import ONE, Lanes
from tensmith.compiler.codegen.emit.kernel import Kernel
from tensmith.compiler.codegen.emit.memory import Array
from tensmith.compiler.codegen.emit.reductions import reduce
from tensmith.compiler.dialects import arith, linalg, tensor, tsm
from tensmith.compiler.ir import Index, Value, expr, types


@dataclass
class Elements:
    kernel: Kernel
    width: int
    """How many lanes a reduction may use for its own steps."""

    def at(self, tensor: Value, position: Sequence[Index], lanes: Lanes = ONE) -> Value:
        """A vector if `position` depends on the lane and the value does too; else a scalar."""
        e = self.kernel.emitter
        element = access.locate(Element(tensor, tuple(position)), self.kernel.shapes)
        if (given := e.known.get(("given", element.tensor))) is not None:
            return given  # type: ignore[no-any-return]
        lanes = lanes if any(map(e.varies, element.position)) else ONE
        if (element, lanes) not in e.known:
            e.known[element, lanes] = self._compute(element, lanes)
        return e.known[element, lanes]  # type: ignore[no-any-return]

    def reduce_together(self, wanted: Sequence[Element], lanes: Lanes) -> None:
        """Computes several elements of one reduction, ahead of their being asked for."""
        op = wanted[0].tensor.op
        assert isinstance(op, linalg.GenericOp)
        for element, values in zip(wanted, reduce(self, op, wanted, lanes), strict=True):
            self._remember(op, element, lanes, values)

    def give(self, tensor: Value, value: Value) -> None:
        """Says that the element of `tensor` that is asked for next is `value`."""
        self.kernel.emitter.known["given", tensor] = value

    def fetch(self, element: Element, lanes: Lanes, guard: Value | None) -> Value:
        """Reads a tensor that is in memory or made of constants, or a view of one."""
        element = access.locate(element, self.kernel.shapes)
        op, e = element.tensor.op, self.kernel.emitter
        if op is None:
            array = self.kernel.arrays[element.tensor]
            return self.kernel.memory.load(array, element.position, lanes, guard)
        if isinstance(op, linalg.FillOp):
            return self.body(lanes).value(op.inputs[0])
        if isinstance(op, linalg.GenericOp | tsm.ReadStateOp):
            return self.at(element.tensor, self._nearest(element, lambda _: True).position, lanes)
        splat = arith.constant_elements(element.tensor)
        number = splat.array.flat[0] if splat else 0  # else it is a tensor.empty
        kind = float if isinstance(element.tensor.shaped.element, types.FloatType) else int
        return e.constant(kind(number), element.tensor.shaped.element)

    def places(self, tensor: Value, position: Sequence[Index]) -> list[tuple[Array, Index]]:
        """The arrays and addresses that are read for an element, the largest array first."""
        shapes, arrays = self.kernel.shapes, self.kernel.arrays
        traced = access.trace(Element(tensor, tuple(position)), shapes)
        read = [element for element, _ in traced if element.tensor in arrays]
        read.sort(key=lambda element: -expr.estimate(expr.product(shapes.of(element.tensor))))
        return [(arrays[r.tensor], arrays[r.tensor].address(r.position)) for r in read]

    def body(self, lanes: Lanes, loops: Position = ()) -> Body:
        return Body(self.kernel, self.fetch, lanes, loops)

    def step(
        self, op: linalg.GenericOp, loops: Position, lanes: Lanes, carried: Sequence[Value] = ()
    ) -> list[Value]:
        """Runs the body of `op` at one point of its loops, on what earlier steps left."""
        arguments: list[Value | Index | None] = [None] * len(op.uses)
        for use in op.uses[: len(op.uses) - len(carried)]:
            if not isinstance(use.value.type, types.TensorType):
                arguments[use.index] = self.body(lanes).value(use.value)
            elif op.reads(use):
                arguments[use.index] = self.at(use.value, op.maps[use.index](loops), lanes)
        arguments[len(op.uses) - len(carried) :] = carried
        return self.body(lanes, loops).run(op.body, arguments)

    def _compute(self, element: Element, lanes: Lanes) -> Value:
        op = element.tensor.op
        if isinstance(op, tensor.PadOp):
            return self._padded(op, element, lanes)
        if isinstance(op, tsm.ReadStateOp):
            return self._from_state(op, element, lanes)
        if not isinstance(op, linalg.GenericOp):
            return self.fetch(element, lanes, None)
        if op.reduction_dims:
            self.reduce_together([element], lanes)
        else:
            self._remember(op, element, lanes, self.step(op, access.loops_at(element), lanes))
        return self.kernel.emitter.known[element, lanes]  # type: ignore[no-any-return]

    def _remember(
        self, op: linalg.GenericOp, element: Element, lanes: Lanes, values: Sequence[Value]
    ) -> None:
        loops = access.loops_at(element, [0] * len(op.reduction_dims))
        for result, value in zip(op.results, values, strict=True):
            position = op.maps[len(op.inputs) + result.index](loops)
            self.kernel.emitter.known[Element(result, position), lanes] = value

    def _nearest(self, element: Element, clamps: Callable[[Index], bool]) -> Element:
        axes = zip(element.position, self.kernel.shapes.of(element.tensor), strict=True)
        position = (expr.maximum(0, expr.minimum(i, n - 1)) if clamps(i) else i for i, n in axes)
        return Element(element.tensor, tuple(position))

    def in_state(self, element: Element, lanes: Lanes = ONE) -> Element:
        """Where an element of a `tsm.read_state` lies in its source, padding aside."""
        op, (row, *_) = element.tensor.op, element.position
        assert isinstance(op, tsm.ReadStateOp)
        position, shape = list(element.position), self.kernel.shapes.of(op.source)
        if op.rows is not None:
            position[0] = self._of_row(op.rows, row, lanes, shape[0])
        if op.skipped is not None:
            moved = position[op.axis] + self._of_row(op.skipped, row, lanes)
            position[op.axis] = expr.minimum(moved, shape[op.axis] - 1)
        return Element(op.source, tuple(position))

    def _of_row(self, numbers: Value, row: Index, lanes: Lanes, end: Index | None = None) -> Index:
        """The same variable each time, so that equal addresses are seen to be equal."""
        e = self.kernel.emitter
        number = e.scalar(self.at(numbers, [row], lanes)).to(types.index).value
        if ("of row", number) not in e.known:
            e.known["of row", number] = e.variable(number, 0, end)
        return e.known["of row", number]  # type: ignore[no-any-return]

    def _from_state(self, op: tsm.ReadStateOp, element: Element, lanes: Lanes) -> Value:
        e, position = self.kernel.emitter, list(self.in_state(element, lanes).position)
        if op.padding is None:
            value = self.at(op.source, position, lanes)
        else:
            own = position[op.axis] - self._of_row(op.padding, element.position[0], lanes)
            position[op.axis] = expr.maximum(own, 0)
            zero = e.constant(0, op.source.shaped.element)
            choices = [e.less(own, 0, lanes), zero, self.at(op.source, position, lanes)]
            value = e.emit(arith.SelectOp(*e.alike(choices, lanes)))
        return e.scalar(value).to(op.result.shaped.element).value

    def _padded(self, op: tensor.PadOp, element: Element, lanes: Lanes) -> Value:
        e = self.kernel.emitter
        source = access.source_of(element, self.kernel.shapes)
        inside = in_range(self.kernel, source, lanes)
        if inside is None:
            return self.at(source.tensor, source.position, lanes)
        [fill] = self.body(lanes).run(op.body, element.position)
        # A masked-off load from an unmapped page is harmless, but takes hundreds of cycles.
        value = self.fetch(self._nearest(source, lambda i: not e.varies(i)), lanes, inside)
        choices = e.alike([inside, value, fill], lanes)
        return e.emit(arith.SelectOp(*choices))
