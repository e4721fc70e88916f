"""Attention with few queries, as in a decode step, has its work in the keys."""

import math
from dataclasses import dataclass
from functools import partial, reduce

from tensmith.compiler import ir
from tensmith.compiler.analysis.heads import heads_sharing_keys
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.codegen.emit import softmax
from tensmith.compiler.dialects import tensor, tsm
from tensmith.compiler.dialects.idioms import Access, cast_to, computed, empty
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir.attributes import dim
from tensmith.compiler.rewriting import permuting

_FEW_QUERIES = 16
_LEAST_KEYS, _MOST_PARTS = 128, 32
_USUAL_BATCH, _MANY_KEYS = 4, 1 << 16  # where they are not known


@dataclass(frozen=True)
class SplitKeys(ir.Pass, name="split-keys"):
    """Heads that share their keys become one, and its keys are dealt out to several workgroups."""

    workgroups: int = 132
    """That keep the device busy."""

    def run(self, module: ir.Operation) -> None:
        shapes = Shapes(module)
        for op in module.find(tsm.AttentionOp):
            *heads, queries, _ = shapes.of(op.query)
            if not isinstance(queries, int) or not 0 < queries <= _FEW_QUERIES or op.in_parts:
                continue
            if (group := heads_sharing_keys(op, shapes, _FEW_QUERIES // queries)) > 1:
                op = _join_heads(op, group, shapes)
            count = max(1, ir.expr.estimate(ir.expr.product(heads), _USUAL_BATCH) // group)
            keys = ir.expr.estimate(shapes.of(op.key)[-2], _MANY_KEYS)
            if (parts := min(self.workgroups // count, keys // _LEAST_KEYS, _MOST_PARTS)) > 1:
                _split(op, parts, shapes)


def _join_heads(op: tsm.AttentionOp, group: int, shapes: Shapes) -> tsm.AttentionOp:
    builder = ir.Builder.before(op)

    def stacked(value: ir.Value) -> ir.Value:
        *outer, heads, rows, columns = shapes.of(value)
        sizes = *outer, heads // group, group * rows, columns
        return builder.emit(tsm.ReshapeOp(value, [shapes.mixed(builder, n) for n in sizes]))

    joined, axis = op.clone(), op.query.shaped.rank - 3
    by_key = op.uses[1:3] + [use for use in op.uses[4:] if use.value is op.lengths]
    for old, new in zip(op.uses, joined.uses, strict=True):
        if old in by_key:
            new.set(permuting.strided(builder, shapes, old.value, axis, group))
        else:
            new.set(stacked(old.value))
    sizes = shapes.sizes(builder, joined.output)
    joined.uses[3].set(empty(builder, sizes, op.output.shaped.element))
    joined.result.type = joined.output.type
    apart = tsm.ReshapeOp(builder.insert(joined).result, shapes.sizes(builder, op.output))
    op.replace_with([cast_to(builder, builder.emit(apart), op.result.type)])
    return joined


def _split(op: tsm.AttentionOp, parts: int, shapes: Shapes) -> None:
    builder, features = ir.Builder.before(op), op.value.shaped.shape[-1]
    *heads, queries, _ = shapes.sizes(builder, op.output)
    rows = [*heads, parts, queries, features + tsm.AttentionOp.TOTALS]
    partly = op.clone()
    partly.uses[3].set(empty(builder, rows, ir.types.f32))
    partly.result.type, partly.in_parts = partly.output.type, True
    *head, query, feature = map(dim, range(len(heads) + 2))
    whole, rank = builder.insert(partly).result, len(rows)
    front = tensor.ExtractSliceOp(whole, [0] * rank, [*rows[:-1], features], [1] * rank)

    def read(source: ir.Value, column: ir.Index) -> list[Access]:
        return [(source, ir.AffineMap(rank - 1, (*head, n, query, column))) for n in range(parts)]

    highest, totals, keys = (read(whole, features + n) for n in range(3))
    inputs = [keys[0], *highest, *totals, *read(builder.emit(front), feature)]
    op.replace_with([computed(builder, op.output, inputs, partial(_merged, op))])


def _merged(op: tsm.AttentionOp, keys: Scalar, *parts: Scalar) -> Scalar:
    """Spelled out for each part, so that all their loads are in flight together."""
    count = len(parts) // 3
    highest, totals, sums = (parts[n : n + count] for n in range(0, len(parts), count))
    top = reduce(softmax.higher, highest, keys.like(-math.inf))
    weights = [softmax.weight(each, top) for each in highest]
    total = reduce(Scalar.__add__, map(Scalar.__mul__, weights, totals))
    factors = (softmax.for_values(op, weight) for weight in weights)
    weighted = reduce(Scalar.__add__, map(Scalar.__mul__, factors, sums))
    return (weighted * softmax.normalizer(op, total, keys.equals(0))).to(op.result.shaped.element)
