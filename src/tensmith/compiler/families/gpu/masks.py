"""Looks at each attention mask once, so that the kernels of all layers can skip what it hides."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, reduce

from tensmith.compiler import ir
from tensmith.compiler.analysis import access
from tensmith.compiler.analysis.heads import heads_sharing_keys
from tensmith.compiler.analysis.shapes import Shape, Shapes
from tensmith.compiler.dialects import arith, linalg, tsm
from tensmith.compiler.dialects.idioms import computed, empty, filled, loop_position
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir.attributes import dim
from tensmith.compiler.ir.rewrite import erase_dead_ops
from tensmith.compiler.rewriting import permuting
from tensmith.compiler.rewriting.cse import CommonSubexpressions

_MANY_QUERIES = 512
_HIDDEN, _TAME = -1e30, 1e9  # No score of tame keys makes up for a mask that is so low.
_FAR = 2**31 - 1

Read = tuple[ir.Value, Sequence[ir.Index]]
"""A tensor, and its position in terms of the loops."""


@dataclass(frozen=True)
class SurveyMasks(ir.Pass, name="survey-masks"):
    """Also stores a mask only along the axes where it varies."""

    def run(self, module: ir.Operation) -> None:
        if not (ops := [op for op in module.find(tsm.AttentionOp) if op.masks]):
            return
        shapes = Shapes(module)
        shrink = cache(lambda mask: _shrink(mask, shapes))
        for op in ops:
            for mask in op.masks:
                shrink(_beneath_views(mask))
            queries = shapes.of(op.query)[-2]
            if (count := ir.expr.minimum(1, queries // _MANY_QUERIES)) != 0 and op.spans is None:
                _Survey(op, count, shapes).attach()
        CommonSubexpressions().run(module)
        erase_dead_ops(module)


def _beneath_views(value: ir.Value) -> ir.Value:
    while value.op and access.is_view(value.op):
        value = value.op.operands[0]
    return value


def _varying_axes(values: Sequence[ir.Value], shapes: Shapes) -> list[bool]:
    """Whether any of these tensors of one shape can differ along each axis."""
    position, variables = access.counters("axis", shapes.of(values[0])), set[ir.expr.Var]()
    traced = (
        x for value in values for x, _ in access.trace(access.Element(value, position), shapes)
    )
    for element in traced:
        op = element.tensor.op
        is_plain = isinstance(op, linalg.GenericOp) and not op.find(linalg.IndexOp)
        if not (is_plain or access.is_view(op)):
            variables |= element.variables
    return [ir.expr.as_var(index) in variables for index in position]


def _shrink(mask: ir.Value, shapes: Shapes) -> None:
    if not isinstance(mask.op, linalg.GenericOp):
        return
    shape, uses, varies = shapes.of(mask), list(mask.uses), _varying_axes([mask], shapes)
    kept = [axis for axis in range(len(shape)) if varies[axis] or shape[axis] == 1]
    if len(kept) < len(shape):
        builder = ir.Builder.after(mask.op)
        position = tuple(dim(kept.index(n)) if n in kept else 0 for n in range(len(shape)))
        sizes = permuting.permuted(shape, kept)
        small = permuting.copy(builder, shapes, mask, ir.AffineMap(len(kept), position), sizes)
        small.stored = True
        spread = ir.AffineMap.select(len(shape), kept)
        whole = permuting.copy(builder, shapes, small.result, spread, shape).result
        for use in uses:
            use.set(whole)


@dataclass
class _Survey:
    op: tsm.AttentionOp
    count: ir.Index
    """The size of the first axis of all its tensors: 0 if there are too few queries to gain."""
    shapes: Shapes

    def attach(self) -> None:
        op, self._builder = self.op, ir.Builder.before(self.op)
        operands = op.query, op.key, op.value, op.output, op.mask, op.keep, op.lengths
        surveyed = tsm.AttentionOp(
            *operands, self._spans(), self._wild(), scale=op.scale.value, fill=op.fill.value
        )
        surveyed.zero_masked_rows, surveyed.zero_nan_rows = op.zero_masked_rows, op.zero_nan_rows
        op.replace_with(self._builder.insert(surveyed).results)

    def _spans(self) -> ir.Value:
        op, shapes, builder = self.op, self.shapes, self._builder
        rows = shapes.of(op.masks[0])[:-1]
        *varies, _ = _varying_axes(op.masks, shapes)
        kept = [axis for axis, flag in enumerate(varies) if flag]
        shape, key_loop = (self.count, *permuting.permuted(rows, kept)), len(kept) + 1
        position = [dim(1 + kept.index(n)) if n in kept else 0 for n in range(len(rows))]
        reads = [(mask, (*position, dim(key_loop))) for mask in op.masks]

        def over_keys(
            start: int, combine: Callable[..., Scalar], term: Callable[..., Scalar]
        ) -> ir.Value:
            def step(total: Scalar, *elements: Scalar) -> Scalar:
                masks = dict(zip(op.masks, elements, strict=True))
                zero = Scalar(builder, arith.constant(builder, 0, ir.types.f32))
                added = op.masked(zero, masks.__getitem__)
                is_clear = added.equals(0) if op.keep is None else added.equals(0) & masks[op.keep]
                key = loop_position(builder, key_loop + 1)[-1].to(ir.types.i32)
                return combine(total, term(key, ~(added <= _HIDDEN), is_clear))

            return self._reduced(start, ir.types.i32, shape, reads, step)

        def span(start: Scalar, end: Scalar, first: Scalar, last: Scalar, count: Scalar) -> Scalar:
            bounds = start, end, first, count.equals(last - first).select(last, 0)
            which = loop_position(builder, key_loop + 1)[-1]
            return reduce(lambda x, n: which.equals(n).select(bounds[n], x), (1, 2, 3), start)

        reductions = [
            over_keys(_FAR, Scalar.minimum, lambda key, seen, _: seen.select(key, _FAR)),
            over_keys(0, Scalar.maximum, lambda key, seen, _: seen.select(key + 1, 0)),
            over_keys(_FAR, Scalar.minimum, lambda key, _, clear: clear.select(key, _FAR)),
            over_keys(0, Scalar.maximum, lambda key, _, clear: clear.select(key + 1, 0)),
            over_keys(0, Scalar.__add__, lambda _, __, clear: clear.to(ir.types.i32)),
        ]
        by_row = ir.AffineMap.select(key_loop + 1, range(key_loop))
        output = empty(builder, self._sizes((*shape, 4)), ir.types.i32)
        spans = computed(builder, output, [(x, by_row) for x in reductions], span)
        spread = ir.AffineMap.select(len(rows) + 2, [0, *(n + 1 for n in kept), len(rows) + 1])
        return permuting.copy(builder, shapes, spans, spread, (self.count, *rows, 4)).result

    def _wild(self) -> ir.Value:
        op, shapes, builder = self.op, self.shapes, self._builder
        *heads, keys, _ = shapes.of(op.key)
        group, rank = heads_sharing_keys(op, shapes, _FAR), len(heads)
        groups = (self.count, *heads[:-1], *(n // group for n in heads[-1:]))
        head = [dim(1 + n) for n in range(rank)]
        *tensors, length = (
            x and permuting.strided(builder, shapes, x, rank - 1, group)
            for x in (op.key, op.value, op.lengths)
        )
        lengths = [] if length is None else [(length, head)]

        def add_number(is_wild: Scalar, x: Scalar, *length: Scalar) -> Scalar:
            key = loop_position(builder, rank + 2)[-1].to(ir.types.i64)
            are_wild = ~(abs(x.to(ir.types.f32)) < _TAME), *(key < n for n in length)
            return is_wild | reduce(Scalar.__and__, are_wild).to(ir.types.i32)

        position = *head, dim(rank + 1), dim(rank + 2)
        by_key = [
            self._reduced(0, ir.types.i32, (*groups, keys), [(x, position), *lengths], add_number)
            for x in filter(None, tensors)
        ]
        same = ir.AffineMap.identity(rank + 2)
        output = empty(builder, self._sizes((*groups, keys)), ir.types.i32)
        either = computed(builder, output, [(x, same) for x in by_key], Scalar.__or__)
        assert isinstance(either.op, linalg.GenericOp)
        either.op.stored = True
        wild = self._reduced(0, ir.types.i32, groups, [(either, same.results)], Scalar.__or__)
        spread = (*map(dim, range(rank)), dim(rank) // group)
        shape = self.count, *heads
        return permuting.copy(builder, shapes, wild, ir.AffineMap(rank + 1, spread), shape).result

    def _reduced(
        self,
        start: int,
        element: ir.Type,
        shape: Shape,
        reads: Sequence[Read],
        step: Callable[..., Scalar],
    ) -> ir.Value:
        """Folds away one loop, which follows those of `shape`."""
        builder, loops = self._builder, len(shape) + 1
        output = filled(builder, arith.constant(builder, start, element), self._sizes(shape))
        maps = [ir.AffineMap(loops, tuple(position)) for _, position in reads]
        maps.append(ir.AffineMap.select(loops, range(len(shape))))

        def body(*elements: ir.Value) -> ir.Value:
            *terms, total = (Scalar(builder, x) for x in elements)
            return step(total, *terms).value

        inputs = [x for x, _ in reads]
        return linalg.generic(builder, inputs, [output], maps, body, [loops - 1]).result

    def _sizes(self, shape: Shape) -> list[int | ir.Value]:
        return [self.shapes.mixed(self._builder, n) for n in shape]
