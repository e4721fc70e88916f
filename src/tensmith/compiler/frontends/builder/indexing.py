"""Gathers and scatters. A negative index counts from the end; one out of range fails the run."""

from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext

import numpy as np

from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends.builder import bits, dtypes, reductions, sizes
from tensmith.compiler.frontends.builder.arithmetic import not_equal, where
from tensmith.compiler.frontends.builder.broadcasting import elementwise
from tensmith.compiler.frontends.builder.nests import Coordinate, compute, convert, empty, scalar
from tensmith.compiler.frontends.builder.parallel.offers import offer, pays
from tensmith.compiler.frontends.builder.parallel.scanning import Terms
from tensmith.compiler.frontends.builder.parallel.scattering import Queues
from tensmith.compiler.frontends.builder.procedures import (
    Buffer,
    Point,
    as_index,
    each_position,
    fold_range,
    is_inside,
    procedure,
    repeat_while,
    when,
)
from tensmith.compiler.frontends.builder.shaping import (
    arange,
    flatten,
    full,
    matrix_transpose,
    regroup,
    stack,
)
from tensmith.compiler.frontends.builder.slicing import checked_position, narrow
from tensmith.compiler.frontends.builder.tensor import (
    Operand,
    Tensor,
    common_dtype,
    from_known,
    known_elements,
    replaced,
)
from tensmith.compiler.frontends.refusals import Unsettled
from tensmith.compiler.ir import Index, expr
from tensmith.errors import CompileError

Combine = Callable[[Scalar, Scalar], Scalar]
Target = Callable[[Point], Sequence[Coordinate]]

_ASSOCIATIVE = Scalar.__add__, Scalar.__or__, Scalar.maximum, Scalar.minimum
_FEW_TERMS = 64  # that may simply be added in turn
_SCRAMBLE = 0x61C88647  # 2³² over the golden ratio's square, which spreads neighbouring keys


def from_end(index: Scalar, size: Index) -> Scalar:
    """In a body: counts a negative index from the end."""
    if index.is_float:
        raise CompileError("indices must be integers")
    index = as_index(index)
    return (index < 0).select(index + scalar(size), index)


def take(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Replaces one axis by those of `indices`."""
    axis = x.axis(axis)
    shape, length = replaced(x.shape, axis, *indices.shape), x.shape[axis]
    if known_elements(indices) and not indices.is_float:
        positions = indices.integers()
        if indices.constant is not None and (known := known_elements(x)):
            checked = np.array([checked_position(n, length) for n in positions], np.int64)
            return regroup(from_known(known[0].take(checked, axis), x.dtype), shape)
        if len(positions) == 1:
            return regroup(narrow(x, axis, checked_position(positions[0], length), 1), shape)
    end = axis + indices.rank
    return compute(
        shape, lambda i: x.at(*i[:axis], from_end(indices.at(*i[axis:end]), length), *i[end:])
    )


def take_along_axis(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """`x[i, indices[i, j, k], k]` for axis 1."""
    axis = x.axis(axis)
    return compute(
        indices.shape, lambda i: x.at(*replaced(i, axis, from_end(indices.at(*i), x.shape[axis])))
    )


def _tuple_at(
    indices: Tensor, position: Sequence[Coordinate], extents: Sequence[Index]
) -> list[Scalar]:
    return [from_end(indices.at(*position, k), size) for k, size in enumerate(extents)]


def _indexed_extents(x: Tensor, indices: Tensor, batch: int = 0) -> Sequence[Index]:
    width = indices.shape[-1]
    if not isinstance(width, int) or batch + width > x.rank:
        raise Unsettled(f"the last axis of {indices} must have a fixed size that fits {x}")
    return x.shape[batch : batch + width]


def gather_nd(x: Tensor, indices: Tensor, batch: int = 0) -> Tensor:
    """The last axis of `indices` holds positions in `x`, after `batch` axes that the two share."""
    extents, outer = _indexed_extents(x, indices, batch), indices.rank - 1
    shared = [0 if size == 1 else None for size in x.shape[:batch]]

    def element(i: tuple[Index, ...]) -> Scalar:
        leading = (n if fixed is None else fixed for n, fixed in zip(i, shared, strict=False))
        return x.at(*leading, *_tuple_at(indices, i[:outer], extents), *i[outer:])

    return compute((*indices.shape[:-1], *x.shape[batch + len(extents) :]), element)


def scatter(
    x: Tensor,
    updates: Tensor,
    target: Target,
    combine: Combine | None = None,
    *,
    independent: Collection[int] = (),
    sliced: Collection[int] = (),
    skip_outside: bool = False,
) -> Tensor:
    """Writes `updates[i]`, or `combine(old, updates[i])`, to `target(i)`, in row-major order.

    Updates that differ on an `independent` axis must have different targets. They run in parallel.
    `sliced` are those of these axes that the indices do not depend on.
    With `Scalar.__add__`, narrow floats are summed in f32, and long sums do not drift.
    """
    common_dtype(x, updates)
    result = _scatter_in_turn(x, updates, target, combine, independent, sliced, skip_outside)
    queues = Queues([x], [updates], target, independent, sliced, skip_outside)

    def steps() -> list[Tensor]:
        if combine is None:
            return queues.last()
        if combine in _ASSOCIATIVE:
            return queues.totals(combine)
        return queues.in_turn(lambda old, new: [combine(old, new)])

    return offer([result], steps)[0] if queues.pay else result


def scatter_many(
    xs: Sequence[Tensor],
    updates: Sequence[Tensor],
    target: Target,
    combine: Callable[..., Sequence[Scalar]],
    independent: Collection[int] = (),
    sliced: Collection[int] = (),
    skip_outside: bool = False,
) -> list[Tensor]:
    """`scatter` on tensors of one shape together. `combine` gets the old elements, then the new."""
    results = _update(xs, updates, target, combine, independent, skip_outside)
    queues = Queues(xs, updates, target, independent, sliced, skip_outside)
    return offer(results, lambda: queues.in_turn(combine)) if queues.pay else results


def _scatter_in_turn(
    x: Tensor,
    updates: Tensor,
    target: Target,
    combine: Combine | None,
    independent: Collection[int],
    sliced: Collection[int],
    skip_outside: bool,
) -> Tensor:
    def combined(old: Scalar, new: Scalar) -> list[Scalar]:
        return [new if combine is None else combine(old, new)]

    terms = expr.product([size for n, size in enumerate(updates.shape) if n not in independent])
    few = _FEW_TERMS if x.dtype == dtypes.widened(x.dtype) else 1
    if combine is not Scalar.__add__ or not x.is_float or expr.at_most(terms, few):
        return _update([x], [updates], target, combined, independent, skip_outside)[0]
    if expr.estimate(x.size) > 2 * expr.estimate(updates.size):
        return _add_sparsely(x, updates, target, terms, sorted(independent), sliced, skip_outside)
    wide = x.widened()
    if wide.dtype == dtypes.float32:
        return _add_in_pairs(wide, updates.widened(), target, independent, skip_outside).astype(
            x.dtype
        )
    sums = [wide, full(x.shape, -0.0, wide.dtype)]
    total, _ = _update(sums, [updates.widened()], target, _add, independent, skip_outside)
    return total.astype(x.dtype)


def _update(
    xs: Sequence[Tensor],
    updates: Sequence[Tensor],
    target: Target,
    combine: Callable[..., Sequence[Scalar]],
    independent: Collection[int],
    skip_outside: bool,
) -> list[Tensor]:
    def write(source: Point, place: Point, *results: Buffer) -> None:
        new = combine(*(result[place] for result in results), *(u.at(*source) for u in updates))
        for result, element in zip(results, new, strict=True):
            result[place] = element

    return _visit(updates[0].shape, target, independent, skip_outside, xs, write)


def _visit(
    shape: Sequence[Index],
    target: Target,
    independent: Collection[int],
    skip_outside: bool,
    outputs: Sequence[Tensor],
    visit: Callable[..., None],
) -> list[Tensor]:
    """A procedure that calls `visit(i, target(i), *buffers)` for each position of `shape`."""
    parallel, serial = sorted(independent), [n for n in range(len(shape)) if n not in independent]

    def code(point: Point, *buffers: Buffer) -> None:
        with each_position([shape[axis] for axis in serial]) as rest:
            coordinates = dict(zip(parallel + serial, point + rest, strict=True))
            source = tuple(coordinates[axis] for axis in range(len(shape)))
            place = tuple(map(as_index, target(source)))
            with when(is_inside(place, outputs[0], point)) if skip_outside else nullcontext():
                visit(source, place, *buffers)

    return procedure([shape[axis] for axis in parallel], outputs, code)


def _add(total: Scalar, lost: Scalar, term: Scalar) -> Sequence[Scalar]:
    """What one addition rounds away joins the next."""
    return total.add_with_loss(term + lost)


def _add_in_pairs(
    x: Tensor, updates: Tensor, target: Target, independent: Collection[int], skip_outside: bool
) -> Tensor:
    """An f32 total shares one integer with what it has lost, so an update visits one place."""

    def joined(total: Scalar, lost: Scalar) -> Scalar:
        low, high = (convert(bits.as_unsigned(part), dtypes.int64) for part in (total, lost))
        return low | high << 32

    def total_in(pair: Scalar) -> Scalar:
        return bits.viewed(convert(pair, dtypes.int32), x.dtype)

    def add(pair: Scalar, term: Scalar) -> list[Scalar]:
        return [joined(*_add(total_in(pair), total_in(pair >> 32), term))]

    start = elementwise(lambda total: joined(total, total.like(-0.0)), x)
    [pairs] = _update([start], [updates], target, add, independent, skip_outside)
    return elementwise(total_in, pairs)


def _add_sparsely(
    x: Tensor,
    updates: Tensor,
    target: Target,
    terms: Index,
    apart: Sequence[int],
    sliced: Collection[int],
    skip_outside: bool,
) -> Tensor:
    """A hash table gives each target a slot for its sum, so memory follows the updates, not `x`."""
    room, wide = 2 * terms + 1, dtypes.widened(x.dtype)

    def find_slot(source: Point, place: Point, keys: Buffer, slots: Buffer, firsts: Buffer) -> None:
        key, own = scalar(0), tuple(source[n] for n in apart)
        for n, size in zip(place, x.shape, strict=True):
            key = key * scalar(size) + n
        key = convert(is_inside(place, x, own).select(key + 2, 1), keys.dtype)  # 0 is a free slot.
        scrambled = convert(key, dtypes.uint32) * _SCRAMBLE
        slot = repeat_while(
            as_index(scrambled.remainder(scalar(room, dtypes.uint32))),
            lambda n: keys[n, *own].differs(0) & keys[n, *own].differs(key),
            lambda n: (n + 1).remainder(scalar(room)),
        )
        slots[source], firsts[source] = slot, keys[slot, *own].equals(0)
        keys[slot, *own] = key

    def add(source: Point, place: Point, result: Buffer, losses: Buffer, *totals: Buffer) -> None:
        entry = [0 if axis in sliced else n for axis, n in enumerate(source)]
        home, is_first = (slots.at(*entry), *(source[n] for n in apart)), firsts.at(*entry)
        old, term = convert(result[place], wide), convert(updates.at(*source), wide)
        old = is_first.select(old, totals[0][home]) if totals else old
        total, losses[home] = _add(old, is_first.select(term.like(-0.0), losses[home]), term)
        result[place] = total
        if totals:
            totals[0][home] = total

    shape = [1 if n in sliced else size for n, size in enumerate(updates.shape)]
    keys = full((room, *(shape[n] for n in apart)), 0, dtypes.int64)
    tables = [keys, empty(shape, dtypes.int32), empty(shape, dtypes.bool_)]
    _, slots, firsts = _visit(shape, target, apart, False, tables, find_slot)
    homes = room, *(updates.shape[n] for n in apart)
    sums = [empty(homes, wide) for _ in range(1 if x.dtype == wide else 2)]
    return _visit(updates.shape, target, apart, skip_outside, [x, *sums], add)[0]


def scatter_along_axis(
    x: Tensor, indices: Tensor, updates: Tensor, axis: int, combine: Combine | None = None
) -> Tensor:
    """The inverse of `take_along_axis`."""
    axis = x.axis(axis)
    _require_shape(updates, indices.shape)

    def target(i: Point) -> Sequence[Coordinate]:
        return replaced(i, axis, from_end(indices.at(*i), x.shape[axis]))

    return scatter(x, updates, target, combine, independent=replaced(range(x.rank), axis))


def scatter_nd(
    x: Tensor, indices: Tensor, updates: Tensor, combine: Combine | None = None
) -> Tensor:
    """The inverse of `gather_nd`."""
    extents, outer = _indexed_extents(x, indices), indices.rank - 1
    _require_shape(updates, (*indices.shape[:-1], *x.shape[len(extents) :]))

    def target(i: Point) -> Sequence[Coordinate]:
        return [*_tuple_at(indices, i[:outer], extents), *i[outer:]]

    inner = range(outer, updates.rank)
    return scatter(x, updates, target, combine, independent=inner, sliced=inner)


def _require_shape(updates: Tensor, shape: Sequence[Index]) -> None:
    if updates.rank != len(shape):
        raise CompileError(f"expected updates of rank {len(shape)}, but got {updates}")
    for size, wanted in zip(updates.shape, shape, strict=True):
        sizes.same_size(size, wanted, "the sizes of a scatter's updates and of their places")


def flatnonzero(x: Tensor) -> Tensor:
    """The row-major positions of the elements that are not zero. Reads back their count."""
    mask = flatten(not_equal(x, 0))
    count = sizes.as_size(reductions.sum(mask.astype(dtypes.int64)).integer(), "a count")

    def code(_: Point, positions: Buffer) -> None:
        def step(found: Scalar, n: Scalar) -> Scalar:
            with when(mask.at(n)):
                positions[found] = n
            return found + as_index(mask.at(n))

        fold_range(0, mask.size, scalar(0), step)

    def steps() -> list[Tensor]:
        def flag(point: Point) -> list[Scalar]:
            return [convert(mask.at(*point), dtypes.int32)]

        def place(point: Point, positions: Buffer) -> None:
            with when(mask.at(*point)):
                positions[found(point)[0] - 1] = point[0]

        found = Terms(mask.shape, 0, flag, lambda a, b: [a[0] + b[0]]).running()
        return procedure(mask.shape, [empty((count,), dtypes.int64)], place)

    results = procedure((), [empty((count,), dtypes.int64)], code)
    return (offer(results, steps) if pays(mask.size) else results)[0]


def nonzero(x: Tensor) -> Tensor:
    """The coordinates of the elements that are not zero, as `[axis, element]`."""
    flat = flatnonzero(x)
    strides = [expr.maximum(expr.product(x.shape[axis + 1 :]), 1) for axis in range(x.rank)]
    axes = [flat // s % expr.maximum(n, 1) for s, n in zip(strides, x.shape, strict=True)]
    return stack(axes) if axes else empty((0, flat.size), dtypes.int64)


def argwhere(x: Tensor) -> Tensor:
    """The same as `[element, axis]`."""
    return matrix_transpose(nonzero(x))


def one_hot(indices: Tensor, depth: Index, on: Operand, off: Operand, axis: int = -1) -> Tensor:
    """An index that is negative or too large gives a row that is all `off`."""
    axis = indices.axis(axis, extra=1)
    classes = regroup(arange(depth), (depth, *[1] * (indices.rank - axis)))
    spread = regroup(
        indices.astype(dtypes.int64), (*indices.shape[:axis], 1, *indices.shape[axis:])
    )
    return where(not_equal(spread, classes), off, on)


def triangle(x: Tensor, diagonal: Tensor, upper: bool) -> Tensor:
    """Zeroes what lies below, or else above, a diagonal of the last two axes."""
    above = arange(x.shape[-1]) - arange(x.shape[-2])[:, None]
    return where(above >= diagonal if upper else above <= diagonal, x, 0)
