"""Softmax and attention, spelled out in generics."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf

from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import arith, linalg, math, tsm
from tensmith.compiler.dialects.idioms import Access, computed, empty, filled, widened
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.dialects.slicing import Mixed
from tensmith.compiler.ir import AffineMap, Builder, Operation, Pass, Value


@dataclass(frozen=True)
class DecomposeSoftmax(Pass, name="decompose-softmax"):
    """Spells each softmax as a maximum, exponentials, a sum and a division."""

    def run(self, module: Operation) -> None:
        shapes = Shapes(module)
        for op in [op for op in module.find(linalg.SoftmaxOp) if op.results]:
            builder = Builder.before(op)
            sizes = [shapes.mixed(builder, size) for size in shapes.of(op.input)]
            op.replace_with([_softmax(builder, op.input, op.output, sizes, op.dimension)])


def decompose_attention(op: tsm.AttentionOp, shapes: Shapes) -> None:
    """Replaces `op` by generics. Narrow floats are computed in f32."""
    builder, wide = Builder.before(op), widened(op.result.shaped.element)
    *batch, rows, columns = (shapes.mixed(builder, size) for size in shapes.of(op.output))
    sizes = [*batch, rows, shapes.mixed(builder, shapes.of(op.key)[-2])]
    same = AffineMap.identity(len(sizes))

    by_head = AffineMap.select(len(sizes), range(len(batch)))
    lengths = [] if op.lengths is None else [(op.lengths, by_head)]

    def apply(formula: Callable[..., Scalar], *inputs: Access) -> Value:
        return computed(builder, empty(builder, sizes, wide), inputs, formula)

    def score(dot: Scalar, *others: Scalar) -> Scalar:
        masks = dict(zip(op.masks, others, strict=False))
        masked = op.masked(dot * op.scale.value, masks.__getitem__)
        return _is_read(len(batch) + 1, others[-1]).select(masked, -inf) if lengths else masked

    dots = _matmul(builder, op.query, op.key, sizes, transposed=True)
    scores = apply(score, *((x, same) for x in (dots, *op.masks)), *lengths)
    output, axis = empty(builder, sizes, wide), len(sizes) - 1
    weights = _softmax(builder, scores, output, sizes, axis, op.zero_masked_rows)
    if op.zero_nan_rows:
        weights = apply(lambda weight: weight.differs(weight).select(0, weight), (weights, same))
    elif lengths and not op.zero_masked_rows:  # with no keys at all, the sum is empty
        weights = apply(lambda weight, n: (n > 0).select(weight, 0), (weights, same), *lengths)
    result = _weighted_values(builder, op, weights, [*batch, rows, columns], shapes)
    if result.type != op.result.type:
        result = computed(
            builder, op.output, [(result, same)], lambda x: x.to(op.result.shaped.element)
        )
    op.replace_with([result])


def _is_read(key_loop: int, length: Scalar) -> Scalar:
    builder = length.builder
    return Scalar(builder, builder.emit(linalg.IndexOp(key_loop))).to(length.element) < length


def _weighted_values(
    builder: Builder, op: tsm.AttentionOp, weights: Value, sizes: Sequence[Mixed], shapes: Shapes
) -> Value:
    """A weight of zero would not hide a NaN in a value that is not to be read."""
    if op.lengths is None:
        return _matmul(builder, weights, op.value, sizes, transposed=False)
    *batch, m, n, k = range(len(sizes) + 1)
    if sizes[m] == 1:  # for a single query, a copy of the values would cost more than their sum
        reads = (weights, (m, k)), (op.value, (k, n)), (op.lengths, ())
        inputs = [(x, AffineMap.select(k + 1, [*batch, *last])) for x, last in reads]

        def step(total: Scalar, weight: Scalar, value: Scalar, length: Scalar) -> Scalar:
            return total + _is_read(k, length).select(weight * value, 0)

        return _reduced(builder, 0, sizes, inputs, k, step)[0]
    rank, element = len(sizes), op.value.shaped.element
    cleared = computed(
        builder,
        empty(builder, shapes.sizes(builder, op.value), element),
        [
            (op.value, AffineMap.identity(rank)),
            (op.lengths, AffineMap.select(rank, batch)),
        ],
        lambda value, length: _is_read(m, length).select(value, 0),
    )
    return _matmul(builder, weights, cleared, sizes, transposed=False)


def _reduced(
    builder: Builder,
    start: float,
    sizes: Sequence[Mixed],
    inputs: Sequence[Access],
    axis: int,
    step: Callable[..., Scalar],
) -> Access:
    """Folds loop `axis` away. `step` gets the running value, then the inputs' widened elements."""
    wide, loops = widened(inputs[0][0].shaped.element), inputs[0][1].dims
    written = AffineMap.select(loops, (n for n in range(loops) if n != axis))
    output = filled(builder, arith.constant(builder, start, wide), sizes)

    def body(*elements: Value) -> Value:
        *terms, running = (Scalar(builder, element) for element in elements)
        return step(running, *(x.to(wide) if x.is_float else x for x in terms)).value

    values, maps = zip(*inputs, strict=True)
    return linalg.generic(builder, values, [output], [*maps, written], body, [axis]).result, written


def _matmul(
    builder: Builder, a: Value, b: Value, sizes: Sequence[Mixed], transposed: bool
) -> Value:
    *batch, m, n, k = range(len(sizes) + 1)
    inputs = [
        (a, AffineMap.select(k + 1, [*batch, m, k])),
        (b, AffineMap.select(k + 1, [*batch, n, k] if transposed else [*batch, k, n])),
    ]
    return _reduced(builder, 0, sizes, inputs, k, lambda total, x, y: total + x * y)[0]


def _softmax(
    builder: Builder,
    x: Value,
    output: Value,
    sizes: Sequence[Mixed],
    axis: int,
    zero_masked_rows: bool = False,
) -> Value:
    wide, same = widened(x.shaped.element), AffineMap.identity(len(sizes))
    row_sizes = [*sizes[:axis], *sizes[axis + 1 :]]

    def power(score: Scalar, top: Scalar) -> Scalar:
        top = top.equals(-inf).select(0, top) if zero_masked_rows else top
        return (score.to(wide) - top).apply(math.ExpOp)

    def share(part: Scalar, total: Scalar) -> Scalar:
        total = total.equals(0).select(1, total) if zero_masked_rows else total
        return (part / total).to(output.shaped.element)

    peak = _reduced(builder, -inf, row_sizes, [(x, same)], axis, Scalar.maximum)
    powers = computed(builder, empty(builder, sizes, wide), [(x, same), peak], power)
    total = _reduced(builder, 0, row_sizes, [(powers, same)], axis, Scalar.__add__)
    return computed(builder, output, [(powers, same), total], share)
