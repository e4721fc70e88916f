"""Lets attention read a cache where it lies: in its own row, at its own length and width."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from tensmith.compiler import ir
from tensmith.compiler.analysis.access import Element, Position, counters, locate, loops_at, map_of
from tensmith.compiler.analysis.shapes import Shape, Shapes
from tensmith.compiler.dialects import arith, linalg, tensor, tsm, util
from tensmith.compiler.dialects.idioms import (
    cast_to,
    computed,
    empty,
    is_elementwise,
)
from tensmith.compiler.dialects.indices import emit_index
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir.rewrite import erase_dead_ops
from tensmith.compiler.rewriting import permuting
from tensmith.compiler.state.windows import first_keys_seen

_IN_MEMORY = util.GlobalLoadOp | tensor.InsertSliceOp | tsm.ProcedureOp | tsm.AlternativeOp


@dataclass(frozen=True)
class AttendInPlace(ir.Pass, name="attend-in-place"):
    """Makes keys and values that come from the state plain views of a `tsm.read_state`.

    Where that pads its rows, attention gets each row's length instead, and its masks move to match.
    A row's keys are then summed in the same order, whatever the other rows are. Its first keys are
    left out like padding if a mask hides them from all queries, as a sliding window does.
    """

    def run(self, module: ir.Operation) -> None:
        shapes = Shapes(module)
        for op in module.find(tsm.AttentionOp):
            _Attention(op, shapes).read_in_place()
        erase_dead_ops(module)


class _Cached(NamedTuple):
    """An element of the `tsm.read_state` with these operands."""

    source: ir.Value
    rows: ir.Value | None
    padding: ir.Value | None
    axis: int
    position: Position


class _Attention:
    def __init__(self, op: tsm.AttentionOp, shapes: Shapes) -> None:
        self.op, self.shapes, self.builder = op, shapes, ir.Builder.before(op)
        *heads, self.keys, _ = shapes.of(op.key)
        self.heads = tuple(heads)

    def read_in_place(self) -> None:
        op, skipped = self.op, None
        key, value = self._cached(op.key), self._cached(op.value)
        if key and value and key.padding and self._can_skip_padding(key, value):
            starts, skipped = self._window(Element(key.padding, key.position[:1]))
            op = self._from_key(starts)
            key, value = key._replace(padding=None), value._replace(padding=None)
        for use, cached in zip(op.uses[1:3], (key, value), strict=True):
            if cached and not cached.padding:
                read = tsm.ReadStateOp(
                    cached.source,
                    use.value.shaped.element,
                    cached.rows,
                    skipped=skipped,
                    axis=cached.axis,
                )
                self.builder = ir.Builder.before(op)
                element = Element(self.builder.emit(read), cached.position)
                view = self._view(element, self.shapes.of(use.value))
                use.set(cast_to(self.builder, view, use.value.type))

    def _cached(self, operand: ir.Value) -> _Cached | None:
        position = counters("axis", self.shapes.of(operand))
        element = locate(Element(operand, position), self.shapes)
        if is_widened := _widens(widening := element.tensor.op):
            assert isinstance(widening, linalg.GenericOp)
            narrow = Element(widening.inputs[0], widening.maps[0](loops_at(element)))
            element = locate(narrow, self.shapes)
        if not element.variables <= Element(operand, position).variables:
            return None
        if isinstance(read := element.tensor.op, tsm.ReadStateOp):
            return _Cached(read.source, read.rows, read.padding, read.axis, element.position)
        if is_widened and isinstance(read, _IN_MEMORY):
            return _Cached(element.tensor, None, None, 0, element.position)
        return None

    def _can_skip_padding(self, key: _Cached, value: _Cached) -> bool:
        """Whether the keys and the values are those of one row, in order from its first."""
        *head, number, _ = counters("axis", self.shapes.of(self.op.key))
        heads = Element(key.source, tuple(head)).variables

        def is_one_row(cached: _Cached) -> bool:
            at, axis = cached.position, cached.axis
            return (
                at[axis] == number
                and (cached.padding, at[0]) == (key.padding, key.position[0])
                and set(ir.expr.variables(at[0])) <= heads
                and not any(ir.expr.depends_on(i, number) for i in (*at[:axis], *at[axis + 1 :]))
            )

        return self.op.lengths is None and is_one_row(key) and is_one_row(value)

    def _window(self, padding: Element) -> tuple[Element, ir.Value | None]:
        """For each row, the first key to read, and how many of its own come before that."""
        builder, [row], [rows] = self.builder, padding.position, self.shapes.of(padding.tensor)
        if (seen := first_keys_seen(builder, self.op, row, rows, self.shapes)) is None:
            return padding, None
        output = empty(builder, self.shapes.sizes(builder, padding.tensor), ir.types.i64)
        each = [(numbers, ir.AffineMap.identity(1)) for numbers in (seen, padding.tensor)]
        skipped = computed(builder, output, each, lambda first, pad: (first - pad).maximum(0))
        return Element(computed(builder, output, each, Scalar.maximum), padding.position), skipped

    def _from_key(self, padding: Element) -> tsm.AttentionOp:
        """Replaces the op by one for keys that lack this `padding`."""
        op, builder = self.op, self.builder
        keys = self.shapes.emit(builder, self.keys)
        lengths = self._computed(
            padding,
            self.heads,
            set(),
            ir.types.i64,
            lambda missing, _: Scalar(builder, keys).to(ir.types.i64) - missing,
        )
        mask, keep = (each and self._shifted(each, padding) for each in (op.mask, op.keep))
        unpadded = builder.insert(op.with_masks(mask, keep, lengths))
        op.replace_with(unpadded.results)
        return unpadded

    def _shifted(self, mask: ir.Value, padding: Element) -> ir.Value:
        """Each row's elements start with that of its own first key."""
        builder, shape = self.builder, self.shapes.of(mask)
        *_, key = position = counters("axis", shape)
        small = locate(Element(mask, position), self.shapes)
        if ir.expr.as_var(key) not in small.variables:
            return mask
        sizes = small.variables - Element(mask, position).variables
        known = {v.name: self.shapes.emit(builder, ir.expr.alone(v)) for v in sizes}
        last = self.shapes.emit(builder, self.keys - 1)

        def moved(missing: Scalar, loops: dict[str, ir.Value]) -> Scalar:
            own = Scalar(builder, loops[str(key)]) + missing.to(ir.types.index)
            values = known | loops | {str(key): own.minimum(Scalar(builder, last)).value}
            indices = [emit_index(builder, i, values.__getitem__) for i in small.position]
            return Scalar(builder, builder.emit(tensor.ExtractOp(small.tensor, indices)))

        return self._computed(padding, shape, small.variables, mask.shaped.element, moved)

    def _computed(
        self,
        padding: Element,
        shape: Shape,
        variables: set[ir.expr.Var],
        element: ir.Type,
        formula: Callable[[Scalar, dict[str, ir.Value]], Scalar],
    ) -> ir.Value:
        """Computed for each row and along the axes of `variables`, and broadcast along the rest."""
        builder, wanted = self.builder, variables | padding.variables
        axes = zip(counters("axis", shape), shape, strict=True)
        varying = {counter: size for counter, size in axes if ir.expr.as_var(counter) in wanted}

        def body(missing: Scalar) -> Scalar:
            loops = {str(i): builder.emit(linalg.IndexOp(n)) for n, i in enumerate(varying)}
            return formula(missing, loops)

        output = empty(builder, [self.shapes.mixed(builder, n) for n in varying.values()], element)
        of_row = padding.tensor, map_of(tuple(varying), padding.position)
        return self._view(Element(computed(builder, output, [of_row], body), tuple(varying)), shape)

    def _view(self, element: Element, shape: Shape) -> ir.Value:
        indexing = map_of(counters("axis", shape), element.position)
        return permuting.copy(self.builder, self.shapes, element.tensor, indexing, shape).result


def _widens(op: ir.Operation | None) -> bool:
    if op is None or not is_elementwise(op) or len(op.operands) != 2:
        return False
    step = op.body.terminator.operands[0].op
    return isinstance(step, arith.ExtFOp) and step.operands == op.body.arguments[:1]
