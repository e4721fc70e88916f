"""Finds attention that is spelled out in matmuls and a softmax, and names it.

Exporters differ in where they put scales, masks, reshapes and transposes. So the match is on the
formula of one element, with symbolic positions, and the roles of the axes are read off afterwards.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from tensmith.compiler import ir
from tensmith.compiler.analysis.access import Element, counters, map_of
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import linalg, tensor, tsm
from tensmith.compiler.dialects.idioms import cast_to, computed, empty, widened
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir.rewrite import erase_dead_ops
from tensmith.compiler.simplify.raising import masks, matching
from tensmith.compiler.simplify.raising.terms import Reader, Term

Axis = tuple[ir.Index, ir.Index]
"""A counter and its extent. The counter of an axis of size 1 is just 0."""

_UNIT: Axis = (0, 1)


@dataclass(frozen=True)
class RaiseAttention(ir.Pass, name="raise-attention"):
    """Makes a `tsm.attention` of each softmax between two matmuls whose steps have no other use."""

    def run(self, module: ir.Operation) -> ir.Statistics:
        shapes, raised = Shapes(module), 0
        for op in filter(None, map(matching.as_matmul, module.find(linalg.GenericOp))):
            if found := _match(op, 0, shapes) or _match(op, 1, shapes):
                op.result.replace_with(_Emitter(ir.Builder.before(op), shapes).attention(op, found))
                raised += 1
        erase_dead_ops(module)
        return ir.Statistics({"num-raised": raised})


@dataclass(frozen=True)
class _Attention:
    query: Element
    key: Element
    value: Element
    scale: float
    mask: masks.Masks
    zero_nan_rows: bool
    output: list[Axis]  # in the order of the matmul's result
    row: int | None  # which of those count the queries
    column: int | None  # and the values' features
    keys: Axis
    depth: Axis


def _match(op: linalg.GenericOp, weights_at: int, shapes: Shapes) -> _Attention | None:
    extents = shapes.loops(op)
    point = counters("loop", extents)
    axes = list(zip(point, extents, strict=True))
    keys, output = axes[op.reduction_dims[0]], [axes[n] for n in op.maps[-1].used_dims]
    factors, reader = matching.factors_of(op, point), Reader(shapes)
    weight, value = factors[weights_at], _origin(reader, factors[1 - weights_at], scales=False)[0]
    unguarded = matching.without_nan_guard(reader, weight)
    score = matching.softmax_input(reader, unguarded or weight, keys[0])
    scores = score and matching.match_scores(reader, score)
    if not scores or _is_used_elsewhere(reader, op):
        return None
    (query, query_scale), (key, key_scale) = sorted(
        (_origin(reader, factor, scales=True) for factor in scores.factors),
        key=lambda found: _moves(found[0], keys[0]),
    )
    mask = masks.restate(scores.steps)
    if mask is None or _moves(query, keys[0]):
        return None
    mask_parts, depth = masks.elements_read(scores.steps), (scores.depth, scores.depth_size)
    known = {ir.expr.as_var(counter) for counter, _ in (*axes, depth)}
    if not all(part.variables <= known for part in (query, key, value, *mask_parts)):
        return None
    columns = _unmoving(output, [query, key, *mask_parts])
    if sum(output[n] != _UNIT for n in columns) > 1:
        return None
    column = next(iter(columns), None)
    row = next((n for n in _unmoving(output, [key, value]) if n != column), None)
    step_scales = (step.factor for step in scores.steps if isinstance(step, masks.Scale))
    scale = query_scale * key_scale * math.prod(step_scales)
    guarded = unguarded is not None
    return _Attention(query, key, value, scale, mask, guarded, output, row, column, keys, depth)


def _moves(element: Element, counter: ir.Index) -> bool:
    return ir.expr.as_var(counter) in element.variables


def _unmoving(axes: Sequence[Axis], elements: Sequence[Element]) -> list[int]:
    """The axes along which none of `elements` moves: the last first, but those of size 1 last."""
    still = [n for n, (i, _) in enumerate(axes) if not any(_moves(e, i) for e in elements)]
    return sorted(still, key=lambda n: (axes[n] == _UNIT, -n))


def _origin(reader: Reader, term: Term, scales: bool) -> tuple[Element, float]:
    """The earliest tensor that holds `term` under plain indices, up to a constant factor."""
    best, factor = (term.element, 1.0), 1.0
    while True:
        *_, last = aliases = list(reader.aliases(term))
        for alias in aliases:
            if alias.is_tensor and all(isinstance(i, int) or ir.expr.as_var(i) for i in alias.at):
                best = alias.element, factor
        scaled = matching.as_scaled(reader, last) if scales else None
        if scaled is None:
            return best
        term, factor = scaled[0], factor * scaled[1]


def _is_used_elsewhere(reader: Reader, last: ir.Operation) -> bool:
    inside = {value.op for value in reader.passed} | {last}
    users = (user for value in reader.passed for user in value.users)
    return any(user not in inside and not isinstance(user, tensor.DimOp) for user in users)


@dataclass(frozen=True)
class _Emitter:
    builder: ir.Builder
    shapes: Shapes

    def attention(self, op: linalg.GenericOp, found: _Attention) -> ir.Value:
        element, named = widened(op.result.shaped.element), (found.row, found.column)
        batch = [axis for n, axis in enumerate(found.output) if n not in named]
        row, column = (_UNIT if n is None else found.output[n] for n in named)
        added, replaced, scores = found.mask.added, found.mask.replaced, [*batch, row, found.keys]
        emit_mask = partial(masks.emit_mask, self.builder, added, element)
        emit_keep = partial(masks.emit_keep, self.builder, replaced)
        attention = tsm.AttentionOp(
            self._arranged(found.query, [*batch, row, found.depth], element),
            self._arranged(found.key, [*batch, found.keys, found.depth], element),
            self._arranged(found.value, [*batch, found.keys, column], element),
            self._empty([*batch, row, column], element),
            self._mask(added, scores, element, emit_mask),
            self._mask(replaced, scores, ir.types.i1, emit_keep),
            scale=found.scale,
            fill=found.mask.fill,
            zero_nan_rows=found.zero_nan_rows,
        )
        result = Element(self.builder.emit(attention), tuple(i for i, _ in (*batch, row, column)))
        arranged = self._arranged(result, found.output, op.result.shaped.element)
        return cast_to(self.builder, arranged, op.result.type)

    def _mask(
        self,
        steps: Sequence[masks.Step],
        axes: Sequence[Axis],
        element: ir.Type,
        emit: Callable[[masks.Lookup], Scalar],
    ) -> ir.Value | None:
        """Computed along the axes where it varies, and broadcast along the others."""
        if not steps:
            return None
        parts = masks.elements_read(steps)
        varying = [axis for axis in axes if any(_moves(part, axis[0]) for part in parts)]

        def formula(*scalars: Scalar) -> Scalar:
            values = {part: scalar.value for part, scalar in zip(parts, scalars, strict=True)}
            return emit(values.__getitem__)

        small = self._computed(parts, varying, element, formula)
        return self._arranged(Element(small, tuple(i for i, _ in varying)), axes, element)

    def _arranged(self, source: Element, axes: Sequence[Axis], element: ir.Type) -> ir.Value:
        """`source` as a tensor with these axes."""
        type = ir.types.tensor_type([size for _, size in axes], element)
        if source.position == tuple(i for i, _ in axes) and source.tensor.type == type:
            return source.tensor
        return self._computed([source], axes, element, lambda x: x.to(element))

    def _computed(
        self,
        sources: Sequence[Element],
        axes: Sequence[Axis],
        element: ir.Type,
        formula: Callable[..., Scalar],
    ) -> ir.Value:
        loops = tuple(counter for counter, _ in axes)
        inputs = [(source.tensor, map_of(loops, source.position)) for source in sources]
        return computed(self.builder, self._empty(axes, element), inputs, formula)

    def _empty(self, axes: Sequence[Axis], element: ir.Type) -> ir.Value:
        return empty(self.builder, [self.shapes.mixed(self.builder, n) for _, n in axes], element)
