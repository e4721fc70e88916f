"""Softmax and attention, spelled out in generics."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tensmith.compiler.dialects import arith, linalg, math, tsm
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.dialects.slicing import Mixed
from tensmith.compiler.ir import AffineMap, Builder, Operation, Pass, Value
from tensmith.compiler.optimize.idioms import Access, computed, empty, filled, widened
from tensmith.compiler.optimize.shapes import Shapes


@dataclass(frozen=True)
class DecomposeSoftmax(Pass, name="decompose-softmax"):
    """Spells each softmax as a maximum, exponentials, a sum and a division."""

    def run(self, module: Operation) -> None:
        shapes = Shapes(module)
        for op in [op for op in module.find(linalg.SoftmaxOp) if op.results]:
            builder = Builder.before(op)
            sizes = [shapes.mixed(builder, size) for size in shapes.of(op.input)]
            op.replace_with([_softmax(builder, op.input, op.output, sizes, op.dimension)])


@dataclass(frozen=True)
class DecomposeAttention(Pass, name="decompose-attention"):
    """Spells each attention as two matmuls around a decomposed softmax."""

    def run(self, module: Operation) -> None:
        shapes = Shapes(module)
        for op in module.find(tsm.AttentionOp):
            decompose_attention(op, shapes)


def decompose_attention(op: tsm.AttentionOp, shapes: Shapes) -> None:
    """Replaces `op` by generics. Narrow floats are computed in f32."""
    builder, wide = Builder.before(op), widened(op.result.shaped.element)
    *batch, rows, columns = (shapes.mixed(builder, size) for size in shapes.of(op.output))
    sizes = [*batch, rows, shapes.mixed(builder, shapes.of(op.key)[-2])]
    same = AffineMap.identity(len(sizes))

    def score(dot: Scalar, mask: Scalar | None = None) -> Scalar:
        scaled = dot * op.scale.value
        return scaled if mask is None else op.masked(scaled, mask.to(wide))

    def apply(formula: Callable[..., Scalar], *inputs: Value) -> Value:
        return computed(builder, empty(builder, sizes, wide), [(v, same) for v in inputs], formula)

    dots = _matmul(builder, op.query, op.key, sizes, transposed=True)
    scores = apply(score, dots, *([op.mask] if op.mask else []))
    weights = _softmax(builder, scores, empty(builder, sizes, wide), sizes, len(sizes) - 1)
    if op.zero_nan_rows:
        weights = apply(lambda weight: weight.differs(weight).select(0, weight), weights)
    result = _matmul(builder, weights, op.value, [*batch, rows, columns], transposed=False)
    if result.type != op.result.type:
        result = computed(
            builder, op.output, [(result, same)], lambda x: x.to(op.result.shaped.element)
        )
    op.replace_with([result])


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
        *terms, running = (Scalar(builder, element).to(wide) for element in elements)
        return step(running, *terms).value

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


def _softmax(builder: Builder, x: Value, output: Value, sizes: Sequence[Mixed], axis: int) -> Value:
    wide, same = widened(x.shaped.element), AffineMap.identity(len(sizes))
    row_sizes = [*sizes[:axis], *sizes[axis + 1 :]]
    peak = _reduced(builder, float("-inf"), row_sizes, [(x, same)], axis, Scalar.maximum)
    powers = computed(
        builder,
        empty(builder, sizes, wide),
        [(x, same), peak],
        lambda score, top: (score.to(wide) - top).apply(math.ExpOp),
    )
    total = _reduced(builder, 0, row_sizes, [(powers, same)], axis, Scalar.__add__)
    element = output.shaped.element
    return computed(builder, output, [(powers, same), total], lambda p, s: (p / s).to(element))
