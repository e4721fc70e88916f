"""Reordering the axes of tensors and the loops of generics, with no change in meaning."""

from collections.abc import Sequence
from typing import TypeVar

from tensmith.compiler.analysis.access import is_view
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import linalg, tensor
from tensmith.compiler.dialects.idioms import cast_to
from tensmith.compiler.ir import AffineMap, Builder, Index, Value
from tensmith.compiler.ir.attributes import dim

T = TypeVar("T")


def permuted(items: Sequence[T], order: Sequence[int]) -> tuple[T, ...]:
    return tuple(items[axis] for axis in order)


def inverse(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def empty(builder: Builder, shapes: Shapes, shape: Sequence[Index], like: Value) -> Value:
    sizes = [shapes.mixed(builder, size) for size in shape]
    return builder.emit(tensor.EmptyOp(sizes, like.shaped.element))


def copy(
    builder: Builder, shapes: Shapes, source: Value, indexing: AffineMap, shape: Sequence[Index]
) -> linalg.GenericOp:
    """A tensor of `shape` whose element at `p` is `source[indexing(p)]`."""
    maps = [indexing, AffineMap.identity(len(shape))]
    output = empty(builder, shapes, shape, source)
    return linalg.generic(builder, [source], [output], maps, lambda element, _: element)


def transposed(builder: Builder, shapes: Shapes, source: Value, order: Sequence[int]) -> Value:
    """A view whose axis `n` is axis `order[n]` of `source`."""
    shape = permuted(shapes.of(source), order)
    if isinstance(source.op, tensor.EmptyOp):
        return empty(builder, shapes, shape, source)
    if isinstance(source.op, linalg.FillOp):
        output = empty(builder, shapes, shape, source)
        return builder.emit(linalg.FillOp(source.op.inputs[0], output))
    indexing = AffineMap.select(len(order), inverse(order))
    if isinstance(source.op, linalg.GenericOp) and is_view(source.op):
        source, indexing = through_copy(source.op, indexing)
    if indexing.is_identity:
        return source
    return copy(builder, shapes, source, indexing, shape).result


def strided(builder: Builder, shapes: Shapes, source: Value, axis: int, step: int) -> Value:
    """A view of every `step`-th element along `axis`."""
    steps = [step if n == axis else 1 for n in range(source.shaped.rank)]
    indexing = AffineMap(len(steps), tuple(dim(n) * each for n, each in enumerate(steps)))
    shape = [size // each for size, each in zip(shapes.of(source), steps, strict=True)]
    return copy(builder, shapes, source, indexing, shape).result


def stored(builder: Builder, shapes: Shapes, source: Value, order: Sequence[int]) -> Value:
    """The same tensor, as a view of a copy whose axes lie in memory in `order`."""
    indexing = AffineMap.select(len(order), inverse(order))
    op = copy(builder, shapes, source, indexing, permuted(shapes.of(source), order))
    op.stored = True
    return cast_to(builder, transposed(builder, shapes, op.result, inverse(order)), source.type)


def through_copy(op: linalg.GenericOp, indexing: AffineMap) -> tuple[Value, AffineMap]:
    """Reading the result of the copy `op` by `indexing` is reading its source by another map."""
    loops = permuted(indexing.results, inverse(op.maps[1].used_dims))
    return op.inputs[0], AffineMap(indexing.dims, op.maps[0](loops))


def set_map(op: linalg.GenericOp, operand: int, indexing: AffineMap) -> None:
    op.indexing_maps = (*op.maps[:operand], indexing, *op.maps[operand + 1 :])


def permute_result(op: linalg.GenericOp, shapes: Shapes, order: Sequence[int]) -> None:
    """Makes `op` write its axes in `order`; its users get a view that undoes this."""
    result, [destination] = op.result, op.output_uses
    uses = list(result.uses)
    shape = permuted(shapes.of(result), order)
    destination.set(transposed(Builder.before(op), shapes, destination.value, order))
    set_map(
        op, destination.index, AffineMap(op.maps[-1].dims, permuted(op.maps[-1].results, order))
    )
    original, result.type = result.type, destination.value.type
    shapes.assume(result, shape)
    builder = Builder.after(op)
    view = cast_to(builder, transposed(builder, shapes, result, inverse(order)), original)
    for use in uses:
        use.set(view)


def permute_loops(op: linalg.GenericOp, order: Sequence[int]) -> None:
    """Loop `order[n]` becomes loop `n`. The body must not ask for its position."""
    renamed = [dim(loop) for loop in inverse(order)]
    op.indexing_maps = tuple(AffineMap(len(order), indexing(renamed)) for indexing in op.maps)
    op.iterator_types = permuted(op.iterators, order)
