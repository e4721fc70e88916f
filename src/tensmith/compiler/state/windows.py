"""Finds where each row's sliding window starts, from whatever mask the model has made."""

from collections.abc import Callable, Sequence

from tensmith.compiler import ir
from tensmith.compiler.analysis.access import Element, counters, locate, map_of
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import linalg, tsm
from tensmith.compiler.dialects.idioms import Access, filled, loop_position
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.dialects.slicing import Mixed

_HIDING = -1e20  # A score this far below another has a weight of exactly 0.


def first_keys_seen(
    builder: ir.Builder, op: tsm.AttentionOp, row: ir.Index, rows: ir.Index, shapes: Shapes
) -> ir.Value | None:
    """For each of the `rows`, the first key that any query sees. `row` counts them in the heads."""
    if len(op.masks) != 1 or (op.keep and op.fill.value > _HIDING):
        return None
    shape = shapes.of(op.masks[0])
    *leading, key = position = counters("axis", shape)
    whole, extents = Element(op.masks[0], position), dict(zip(position, shape, strict=True))
    mask = locate(whole, shapes)
    is_plain = mask.variables <= whole.variables and extents.get(row, 1) == rows
    if not is_plain or ir.expr.as_var(key) not in mask.variables:
        return None
    loops = row, *(i for i in leading if i != row and ir.expr.as_var(i) in mask.variables)
    sizes = [shapes.mixed(builder, extents.get(i, 1)) for i in loops]
    keys = Scalar(builder, shapes.emit(builder, shape[-1])).to(ir.types.i64)

    def number_if_seen(element: Scalar) -> Scalar:
        is_hidden = ~element if op.keep else element.to(ir.types.f32) < _HIDING
        return is_hidden.select(keys, loop_position(builder, len(loops) + 1)[-1].to(ir.types.i64))

    def or_zero(first: Scalar) -> Scalar:
        """A query that sees no key weighs all alike."""
        return (first < keys).select(first, 0)

    each_key = mask.tensor, map_of((*loops, key), mask.position)
    each_query = _least(keys, each_key, sizes, number_if_seen), ir.AffineMap.identity(len(loops))
    return _least(keys, each_query, sizes[:1], or_zero)


def _least(
    start: Scalar, source: Access, sizes: Sequence[Mixed], term: Callable[[Scalar], Scalar]
) -> ir.Value:
    """The least `term` along all loops but the first few, which have these `sizes`."""
    builder, (tensor, indexing) = start.builder, source

    def step(element: ir.Value, so_far: ir.Value) -> ir.Value:
        return Scalar(builder, so_far).minimum(term(Scalar(builder, element))).value

    maps = [indexing, ir.AffineMap.select(indexing.dims, range(len(sizes)))]
    output, reduced = filled(builder, start.value, sizes), range(len(sizes), indexing.dims)
    return linalg.generic(builder, [tensor], [output], maps, step, reduced).result
