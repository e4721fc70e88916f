"""Splits a long reduction with few results in two, so that all cores can share the first part."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from tensmith.compiler.analysis.combiners import Combiner, combiner_of
from tensmith.compiler.analysis.contraction import match_contraction
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import arith, linalg, tensor, tsm
from tensmith.compiler.dialects.idioms import is_plain
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import AffineMap, Builder, Index, Operation, Pass, Use, Value, expr
from tensmith.compiler.ir.attributes import dim
from tensmith.compiler.rewriting import permuting

_FEW_RESULTS = 4
_MANY_STEPS = 1 << 15
_VERY_MANY_STEPS = 1 << 17  # which it takes with more results, or for a cut
_LEAST_STEPS_IN_A_PART = 128
_DYNAMIC_PIECE = 1024


@dataclass(frozen=True)
class SplitReductions(Pass, name="split-reductions"):
    most_pieces: int = 0
    """Into which a single loop is cut. That pays only with very many cores."""
    results_to_cut: int = 0
    """With more, the cores have enough to do without a cut."""

    def run(self, module: Operation) -> None:
        shapes = Shapes(module)
        for op, combiner in self._with_few_results(module, shapes):
            if loops := _outer(op, shapes):
                _split(op, loops, combiner, shapes)
        if self.most_pieces:
            for op, combiner in self._with_few_results(module, shapes):
                if (loop := _loop_to_cut(op, shapes)) is not None:
                    pieces = _cut(op, loop, self.most_pieces, shapes)
                    _split(pieces, pieces.reduction_dims[-1:], combiner, shapes)

    def _with_few_results(
        self, module: Operation, shapes: Shapes
    ) -> Iterator[tuple[linalg.GenericOp, Combiner]]:
        for op in module.find(linalg.GenericOp):
            combiner = combiner_of(op) if op.reduction_dims else None
            if not combiner or (self.most_pieces and combiner.depends_on_order):
                continue
            is_huge = self.most_pieces and _steps(op, shapes)[0] >= _VERY_MANY_STEPS
            few = self.results_to_cut if is_huge else _FEW_RESULTS
            results = expr.estimate(expr.product(shapes.of(op.result)), 1)
            if results <= few and not match_contraction(op, shapes):
                yield op, combiner


def _steps(op: linalg.GenericOp, shapes: Shapes) -> list[int]:
    """For each reduction loop, about how many steps it and those inside it take."""
    extents = [shapes.loops(op)[loop] for loop in op.reduction_dims]
    return [expr.estimate(expr.product(extents[n:])) for n in range(len(extents))]


def _outer(op: linalg.GenericOp, shapes: Shapes) -> tuple[int, ...]:
    """The reduction loops that are better run in parallel."""
    steps, loops = _steps(op, shapes), op.reduction_dims
    if steps[0] < _MANY_STEPS:
        return ()
    cut = max(n for n, count in enumerate(steps) if count >= _LEAST_STEPS_IN_A_PART)
    return loops[:cut] if steps[cut] < steps[0] else ()


def _split(op: linalg.GenericOp, loops: Sequence[int], combiner: Combiner, shapes: Shapes) -> None:
    builder, [initial], kept = Builder.before(op), op.outputs, op.maps[-1]
    shape = (*shapes.of(op.result), *(shapes.loops(op)[loop] for loop in loops))
    neutral = arith.constant(builder, combiner.neutral, combiner.element)
    start = builder.emit(linalg.FillOp(neutral, permuting.empty(builder, shapes, shape, initial)))
    maps = [*op.maps[:-1], AffineMap(kept.dims, (*kept.results, *map(dim, loops)))]
    inner = [loop for loop in op.reduction_dims if loop not in loops]
    parts = _insert_like(op, linalg.GenericOp(op.inputs, [start], maps, inner))

    rank = initial.shaped.rank
    whole = linalg.generic(
        builder,
        parts.results,
        [initial],
        [AffineMap.identity(len(shape)), AffineMap.select(len(shape), range(rank))],
        lambda part, total: combiner.combine(builder, total, part),
        range(rank, len(shape)),
    )
    op.replace_with(whole.results)


def _loop_to_cut(op: linalg.GenericOp, shapes: Shapes) -> int | None:
    """A dynamic length counts as long only if the whole op would run on one core."""
    if not all(map(is_plain, op.maps)):
        return None
    unknown = _VERY_MANY_STEPS if expr.product(shapes.of(op.result)) == 1 else None
    lengths = {loop: expr.estimate(shapes.loops(op)[loop], unknown) for loop in op.reduction_dims}
    loop = max(lengths, key=lengths.__getitem__)
    is_diagonal = any(indexing.positions.count(loop) > 1 for indexing in op.maps)
    return loop if lengths[loop] >= _VERY_MANY_STEPS and not is_diagonal else None


def _cut(op: linalg.GenericOp, loop: int, most_pieces: int, shapes: Shapes) -> linalg.GenericOp:
    """Gives a reduction over the whole pieces of `loop`, which a new last loop counts.

    `op` goes on from its result, and keeps only the steps that are left over.
    """
    builder, extent, new = Builder.before(op), shapes.loops(op)[loop], op.maps[0].dims
    piece = _piece_of(extent, most_pieces)
    count, left_over = extent // piece, extent % piece
    operands, maps, rests = list(op.operands), [], []
    for use, indexing in zip(op.uses, op.maps, strict=True):
        indices = list(indexing.results)
        if loop in indexing.positions:
            axis, shape = indexing.positions.index(loop), list(shapes.of(use.value))
            head = _slice(use, axis, 0, count * piece, shapes)
            rests.append((use, _slice(use, axis, count * piece, left_over, shapes)))
            shape[axis : axis + 1] = count, piece
            sizes = [shapes.mixed(builder, size) for size in shape]
            operands[use.index] = builder.emit(tsm.ReshapeOp(head, sizes))
            indices.insert(axis, dim(new))
        maps.append(AffineMap(new + 1, tuple(indices)))
    pieces = _insert_like(
        op, linalg.GenericOp(operands[:-1], operands[-1:], maps, [*op.reduction_dims, new])
    )
    _count_from(pieces, loop, lambda at: Scalar(at, at.emit(linalg.IndexOp(new))) * piece)
    if left_over == 0:
        op.replace_with(pieces.results)
    else:
        _count_from(op, loop, lambda at: Scalar(at, shapes.emit(builder, count * piece)))
        for use, value in [*rests, (op.uses[-1], pieces.result)]:
            use.set(value)
    return pieces


def _count_from(op: linalg.GenericOp, loop: int, start: Callable[[Builder], Scalar]) -> None:
    """A body that asks for its step, as an arg-max does, gets that of the whole loop."""
    for index in op.find(linalg.IndexOp):
        if index.dim == loop:
            builder = Builder.before(index)
            step = Scalar(builder, builder.emit(linalg.IndexOp(loop)))
            index.replace_with([(start(builder) + step).value])


def _piece_of(extent: Index, most_pieces: int) -> int:
    if not isinstance(extent, int):
        return _DYNAMIC_PIECE
    return max(_LEAST_STEPS_IN_A_PART, 1 << (extent // most_pieces).bit_length())


def _slice(use: Use, axis: int, start: Index, length: Index, shapes: Shapes) -> Value:
    builder, shape = Builder.before(use.op), list(shapes.of(use.value))
    if length == shape[axis]:
        return use.value
    shape[axis] = length
    offsets = [shapes.mixed(builder, start if n == axis else 0) for n in range(len(shape))]
    sizes = [shapes.mixed(builder, size) for size in shape]
    return builder.emit(tensor.ExtractSliceOp(use.value, offsets, sizes, [1] * len(shape)))


def _insert_like(op: linalg.GenericOp, new: linalg.GenericOp) -> linalg.GenericOp:
    """Gives `new` the body of `op`, and puts it before that."""
    builder = Builder.before(op)
    with builder.inside(new.body) as elements:
        builder.insert(linalg.YieldOp(builder.inline(op.body, elements)))
    return builder.insert(new)
