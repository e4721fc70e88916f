"""Lets attention read a cache where it lies: in its own row, at its own length and width."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from tensmith.compiler import ir
from tensmith.compiler.analysis.access import Element, Position, counters, locate, loops_at
from tensmith.compiler.analysis.shapes import Shape, Shapes
from tensmith.compiler.dialects import arith, linalg, tensor, tsm, util
from tensmith.compiler.dialects.idioms import (
    Access,
    cast_to,
    computed,
    empty,
    filled,
    is_elementwise,
    loop_position,
)
from tensmith.compiler.dialects.indices import emit_index
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.dialects.slicing import Mixed
from tensmith.compiler.ir.attributes import dim
from tensmith.compiler.ir.rewrite import erase_dead_ops
from tensmith.compiler.rewriting import permuting

_HIDING = -1e20  # A score this far below another has a weight of exactly 0.
_EACH = ir.AffineMap.identity(1)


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
            starts = padding = Element(key.padding, key.position[:1])
            if skipped := self._hidden_keys(padding):
                each = [(x, _EACH) for x in (key.padding, skipped)]
                sums = computed(self.builder, self._by_row(padding), each, Scalar.__add__)
                starts = Element(sums, padding.position)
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
        if is_widened and isinstance(
            read, util.GlobalLoadOp | tensor.InsertSliceOp | tsm.ProcedureOp
        ):
            return _Cached(element.tensor, None, None, 0, element.position)
        return None

    def _can_skip_padding(self, key: _Cached, value: _Cached) -> bool:
        """Whether the keys are those of one whole row, in order, and the values likewise."""
        *head, number, _ = counters("axis", self.shapes.of(self.op.key))
        heads = Element(key.source, tuple(head)).variables

        def is_whole_row(cached: _Cached) -> bool:
            at, axis = cached.position, cached.axis
            return (
                (at[axis], self.shapes.of(cached.source)[axis]) == (number, self.keys)
                and (cached.padding, at[0]) == (key.padding, key.position[0])
                and set(ir.expr.variables(at[0])) <= heads
                and not any(ir.expr.depends_on(i, number) for i in (*at[:axis], *at[axis + 1 :]))
            )

        return self.op.lengths is None and is_whole_row(key) and is_whole_row(value)

    def _hidden_keys(self, padding: Element) -> ir.Value | None:
        """For each row, how many of its own first keys no query sees."""
        op, builder = self.op, self.builder
        if len(op.masks) != 1 or (op.keep and op.fill.value > _HIDING):
            return None
        shape, [row] = self.shapes.of(op.masks[0]), padding.position
        *leading, key = position = counters("axis", shape)
        mask, sizes = (
            locate(Element(op.masks[0], position), self.shapes),
            dict(zip(position, shape, strict=True)),
        )
        known = {ir.expr.as_var(i) for i in position}
        if (
            ir.expr.as_var(key) not in mask.variables
            or not mask.variables <= known
            or row not in (0, *leading)
        ):
            return None
        loops = row, *(i for i in leading if i != row and ir.expr.as_var(i) in mask.variables)
        extents = [self.shapes.mixed(builder, 1 if i == 0 else sizes[i]) for i in loops]
        keys = Scalar(builder, self.shapes.emit(builder, self.keys)).to(ir.types.i64)

        def if_seen(element: Scalar) -> Scalar:
            is_hidden = ~element if op.keep else element.to(ir.types.f32) < _HIDING
            return is_hidden.select(
                keys, loop_position(builder, len(loops) + 1)[-1].to(ir.types.i64)
            )

        def least(source: Access, sizes: list[Mixed], term: Callable[[Scalar], Scalar]) -> ir.Value:
            def step(element: ir.Value, so_far: ir.Value) -> ir.Value:
                return Scalar(builder, so_far).minimum(term(Scalar(builder, element))).value

            count, start = source[1].dims, filled(builder, keys.value, sizes)
            maps = [source[1], ir.AffineMap.select(count, range(len(sizes)))]
            return linalg.generic(
                builder, source[:1], [start], maps, step, range(len(sizes), count)
            ).result

        firsts = least((mask.tensor, _map((*loops, key), mask.position)), extents, if_seen)
        # A query that sees no key weighs all alike.
        first = least(
            (firsts, ir.AffineMap.identity(len(loops))),
            extents[:1],
            lambda n: (n < keys).select(n, 0),
        )
        each = [(first, _EACH), (padding.tensor, _EACH)]
        return computed(builder, self._by_row(padding), each, lambda n, pad: (n - pad).maximum(0))

    def _by_row(self, padding: Element) -> ir.Value:
        return empty(self.builder, self.shapes.sizes(self.builder, padding.tensor), ir.types.i64)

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
        of_row = padding.tensor, _map(tuple(varying), padding.position)
        return self._view(Element(computed(builder, output, [of_row], body), tuple(varying)), shape)

    def _view(self, element: Element, shape: Shape) -> ir.Value:
        indexing = _map(counters("axis", shape), element.position)
        return permuting.copy(self.builder, self.shapes, element.tensor, indexing, shape).result


def _map(loops: Position, position: Position) -> ir.AffineMap:
    dims = {str(counter): dim(n) for n, counter in enumerate(loops)}
    return ir.AffineMap(len(loops), tuple(ir.expr.substitute(i, dims) for i in position))


def _widens(op: ir.Operation | None) -> bool:
    if op is None or not is_elementwise(op) or len(op.operands) != 2:
        return False
    step = op.body.terminator.operands[0].op
    return isinstance(step, arith.ExtFOp) and step.operands == op.body.arguments[:1]
