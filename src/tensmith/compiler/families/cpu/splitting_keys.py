"""In a decode step, a model with few heads of keys would keep only as many cores busy."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tensmith.compiler import ir
from tensmith.compiler.analysis.access import Element, Position, counters, locate, map_of
from tensmith.compiler.analysis.heads import heads_sharing_keys
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.codegen.emit import softmax
from tensmith.compiler.codegen.schedules.cpu.attention import FEW_QUERIES, LARGEST_GROUP
from tensmith.compiler.codegen.schedules.cpu.attention.head import LEAST_IN_A_PART
from tensmith.compiler.dialects import arith, linalg, tensor, tsm, util
from tensmith.compiler.dialects.idioms import computed, empty, filled
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.dialects.slicing import Mixed
from tensmith.compiler.ir.attributes import dim

_Read = tuple[ir.Value, Position]
_PART = ir.expr.var("part", 0)


@dataclass(frozen=True)
class SplitCaches(ir.Pass, name="split-caches"):
    """Attention over the state goes in parts, whose number follows its keys and its queries."""

    cores: int = 16

    def run(self, module: ir.Operation) -> None:
        shapes = Shapes(module)
        for op in module.find(tsm.AttentionOp):
            *heads, queries, _ = shapes.of(op.query)
            group = heads_sharing_keys(op, shapes, LARGEST_GROUP)
            busy = max(1, ir.expr.estimate(ir.expr.product(heads), 1) // group)
            if op.in_parts or 2 * busy >= self.cores or not _reads_state(op, shapes):
                continue
            is_step = ir.expr.minimum(1, FEW_QUERIES // ir.expr.maximum(queries, 1))
            most = -(-self.cores // (busy * group)) * group * is_step
            parts = ir.expr.maximum(
                1, ir.expr.minimum(most, shapes.of(op.key)[-2] // LEAST_IN_A_PART)
            )
            if parts != 1:
                _split(op, parts, shapes)


def _reads_state(op: tsm.AttentionOp, shapes: Shapes) -> bool:
    shape = shapes.of(op.key)
    if isinstance(
        locate(Element(op.key, counters("axis", shape)), shapes).tensor.op, tsm.ReadStateOp
    ):
        return True
    sources = (shapes.source(variable)[0] for variable in ir.expr.variables(shape[-2]))
    return any(isinstance(source.op, util.GlobalLoadOp) for source in sources)


def _split(op: tsm.AttentionOp, parts: ir.Index, shapes: Shapes) -> None:
    builder, features = ir.Builder.before(op), op.value.shaped.shape[-1]
    *heads, queries, _ = sizes = shapes.sizes(builder, op.output)
    rows = [*heads, shapes.mixed(builder, parts), queries, features + tsm.AttentionOp.TOTALS]
    partly = op.clone()
    partly.uses[3].set(empty(builder, rows, ir.types.f32))
    partly.result.type, partly.in_parts = partly.output.type, True
    whole, rank = builder.insert(partly).result, len(rows)
    front = tensor.ExtractSliceOp(whole, [0] * rank, [*rows[:-1], features], [1] * rank)
    *head, query, feature = map(dim, range(len(sizes)))

    def in_part(column: ir.Index, source: ir.Value = whole) -> _Read:
        return source, (*head, _PART, query, column)

    def add_weight(highest: Scalar, top: Scalar, total: Scalar, so_far: Scalar) -> Scalar:
        return so_far + softmax.weight(highest, top) * total

    def add_value(highest: Scalar, top: Scalar, value: Scalar, so_far: Scalar) -> Scalar:
        return so_far + softmax.for_values(op, softmax.weight(highest, top)) * value

    def divided(value: Scalar, total: Scalar, keys: Scalar) -> Scalar:
        return (value * softmax.normalizer(op, total, keys.equals(0))).to(op.result.shaped.element)

    highest, own_total, values = in_part(features), in_part(features + 1), builder.emit(front)
    top = _over_parts(builder, -math.inf, sizes[:-1], [highest], softmax.higher)
    total = _over_parts(builder, 0, sizes[:-1], [highest, top, own_total], add_weight)
    weighted = _over_parts(builder, 0, sizes, [highest, top, in_part(feature, values)], add_value)
    reads: list[_Read] = [weighted, total, (whole, (*head, 0, query, features + 2))]
    inputs = [(source, ir.AffineMap(len(sizes), position)) for source, position in reads]
    op.replace_with([computed(builder, op.output, inputs, divided)])


def _over_parts(
    builder: ir.Builder,
    start: float,
    sizes: Sequence[Mixed],
    reads: Sequence[_Read],
    step: Callable[..., Scalar],
) -> _Read:
    """A reduction, with a loop for each of `sizes` and a last one for `_PART`."""

    def body(*elements: ir.Value) -> ir.Value:
        return step(*(Scalar(builder, each) for each in elements)).value

    kept = tuple(map(dim, range(len(sizes))))
    maps = [map_of((*kept, _PART), position) for position in (*(at for _, at in reads), kept)]
    output = filled(builder, arith.constant(builder, start, ir.types.f32), sizes)
    op = linalg.generic(builder, [source for source, _ in reads], [output], maps, body, [len(kept)])
    return op.result, kept
