"""Rectangular parts of tensors: taking them, replacing them and padding around them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from tensmith.compiler.dialects import tensor
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends.builder import nests, sizes
from tensmith.compiler.frontends.builder.graph import current, emit, mixed
from tensmith.compiler.frontends.builder.nests import Position, compute, scalar
from tensmith.compiler.frontends.builder.shaping import concatenate, full, regroup
from tensmith.compiler.frontends.builder.tensor import (
    Operand,
    Subscript,
    Tensor,
    as_tensor,
    common_dtype,
    from_known,
    known_elements,
    replaced,
)
from tensmith.compiler.ir import Index, expr
from tensmith.errors import CompileError

Padding = Sequence[tuple[Index, Index]]
"""How many elements go before and after, on each of the last axes."""
PadMode = Literal["edge", "reflect", "symmetric", "wrap"]

_ENDLESS = 2**48  # no axis is this long


def extract_slice(
    x: Tensor, starts: Sequence[Index], shape: Sequence[Index], steps: Sequence[Index] | None = None
) -> Tensor:
    """The elements `starts + steps * i`, which the caller knows to be in range."""
    steps = [1 if n == 1 else step for n, step in zip(shape, steps or [1] * x.rank, strict=True)]
    if tuple(shape) == x.shape and all(n == 0 for n in starts) and all(n == 1 for n in steps):
        return x
    known = known_elements(x)
    if known and (bounds := from_known([starts, shape, steps]).constant) is not None:
        ranges = (start + step * np.arange(count) for start, count, step in bounds.T)
        return from_known(known[0][np.ix_(*ranges)], x.dtype)
    if 0 in shape:
        return nests.empty(shape, x.dtype)
    if all(sizes.at_most(1, step) for step in steps):
        op = tensor.ExtractSliceOp(x.value, mixed([*starts]), mixed([*shape]), mixed(steps))
        return Tensor(emit(op), shape, x.dtype)
    return compute(
        shape, lambda i: x.at(*(a + step * n for a, step, n in zip(starts, steps, i, strict=True)))
    )


def insert_slice(
    x: Tensor, update: Tensor, starts: Sequence[Index], steps: Sequence[Index] | None = None
) -> Tensor:
    """`x` with `update` at `starts`, where the caller knows it to fit."""
    places = mixed([*starts]), mixed(update.shape), mixed([*(steps or [1] * x.rank)])
    value = emit(tensor.InsertSliceOp(update.value, x.value, *places))
    return Tensor(value, x.shape, common_dtype(x, update))


def narrow(x: Tensor, axis: int, start: Index, size: Index) -> Tensor:
    axis = x.axis(axis)
    return extract_slice(x, replaced([0] * x.rank, axis, start), replaced(x.shape, axis, size))


def split(x: Tensor, parts: Sequence[Index], axis: int) -> list[Tensor]:
    """Cuts an axis into pieces of the given sizes."""
    parts = [sizes.as_size(size, "the size of a part") for size in parts]
    sizes.same_size(expr.total(parts), x.shape[x.axis(axis)], "an axis and the sum of its parts")
    pieces: list[Tensor] = []
    start: Index = 0
    for size in parts:
        pieces.append(narrow(x, axis, start, size))
        start += size
    return pieces


def split_evenly(x: Tensor, count: int, axis: int = -1) -> list[Tensor]:
    return split(x, [x.shape[x.axis(axis)] // count] * count, axis)


def flip(x: Tensor, *axes: int) -> Tensor:
    flipped = {x.axis(axis) for axis in axes}
    starts = [size - 1 if axis in flipped else 0 for axis, size in enumerate(x.shape)]
    return extract_slice(x, starts, x.shape, [-1 if n in flipped else 1 for n in range(x.rank)])


def slice_range(part: slice, size: Index) -> tuple[Index, Index, Index]:
    """The first position, the count and the step that a Python slice has on an axis."""
    step = 1 if part.step is None else part.step
    sizes.require(1 - sizes.is_equal(step, 0), "a slice's step must not be 0")
    backward = sizes.is_less(step, 0)
    low, high = -backward, size - backward

    def position(bound: Index | None, default: Index) -> Index:
        if bound is None:
            return default
        if isinstance(bound, int) and abs(bound) >= _ENDLESS and not isinstance(size, int):
            return high if bound > 0 else low
        place = sizes.from_end(bound, size)
        if _is_any_number(bound):
            place = sizes.choose(sizes.is_less(high, place), high, place)
            place = sizes.choose(sizes.is_less(place, low), low, place)
        return sizes.minimum(sizes.maximum(place, low), high)

    start = position(part.start, sizes.choose(backward, high, low))
    stop = position(part.stop, sizes.choose(backward, low, high))
    span = sizes.maximum(sizes.choose(backward, start - stop, stop - start), 0)
    if isinstance(step, int) and abs(step) >= _ENDLESS:  # which would overflow addresses
        return sizes.maximum(start, 0), sizes.minimum(span, 1), 1
    stride = sizes.maximum(sizes.maximum(step, -step), 1)
    return start, (span - 1) // stride + 1, step


def _is_any_number(index: Index) -> bool:
    """Whether it is read from data. A choice then clamps it on the host, since a minimum or a
    maximum would be taken again in each kernel, which may have only 32 bits for it."""
    unbounded = any(variable.low is None for variable in expr.variables(index))
    return unbounded and current().depends_on_data(index)


def checked_position(index: Index, size: Index) -> Index:
    """Counts a negative position from the end, and requires it to be in range."""
    position = sizes.from_end(index, size)
    message = "the index {} is out of range for a size of {}"
    sizes.require(sizes.is_within(position, size), message, index, size)
    return position


def subscript(x: Tensor, key: Sequence[Subscript]) -> Tensor:
    """NumPy's basic indexing. Positions and bounds may be symbolic."""
    key = list(key) if ... in key else [*key, ...]
    spare = x.rank - sum(entry is not None and entry is not ... for entry in key)
    if spare < 0:
        raise CompileError(f"expected a tensor of rank {x.rank - spare} or more, but got {x}")
    ranges: list[tuple[Index, Index, Index]] = []
    shape: list[Index] = []
    for entry in replaced(key, key.index(...), *[slice(None)] * spare):
        if entry is None:
            shape.append(1)
        elif isinstance(entry, slice):
            ranges.append(slice_range(entry, x.shape[len(ranges)]))
            shape.append(ranges[-1][1])
        else:
            ranges.append((checked_position(entry, x.shape[len(ranges)]), 1, 1))
    starts, counts, steps = ([entry[n] for entry in ranges] for n in range(3))
    return regroup(extract_slice(x, starts, counts, steps), shape)


def pad(x: Tensor, padding: Padding, fill: Operand = 0) -> Tensor:
    """Surrounds a tensor with one value. A negative width crops."""
    padding = _on_every_axis(x, padding)
    shape = _padded_shape(x, padding)
    starts = [
        sizes.minimum(sizes.maximum(-low, 0), n)
        for (low, _), n in zip(padding, x.shape, strict=True)
    ]
    lows = [
        sizes.minimum(sizes.maximum(low, 0), n) for (low, _), n in zip(padding, shape, strict=True)
    ]
    kept = [
        n if sizes.at_most(0, sizes.minimum(*widths)) else sizes.minimum(n - start, total - low)
        for n, widths, start, total, low in zip(x.shape, padding, starts, shape, lows, strict=True)
    ]
    x = extract_slice(x, starts, kept)
    if tuple(shape) == x.shape:
        return x
    fill = as_tensor(fill, x.dtype).reshape(())
    dtype = common_dtype(x, fill)
    if fill.constant is None:
        return insert_slice(full(shape, fill, dtype), x, lows)
    highs = [total - low - n for total, low, n in zip(shape, lows, kept, strict=True)]
    if (
        x.constant is not None
        and known_elements(x)
        and all(isinstance(n, int) for n in lows + highs)
    ):
        widths = np.array([lows, highs]).T
        return from_known(np.pad(x.constant, widths, constant_values=fill.constant), dtype)
    number = nests.number_value(current().builder, fill.constant.flat[0], dtype)
    op = tensor.PadOp(x.value, mixed(lows), mixed(highs), number, x.type.with_shape(shape))
    return Tensor(emit(op), shape, dtype)


def pad_with_own(x: Tensor, padding: Padding, mode: PadMode) -> Tensor:
    """Surrounds a tensor with its edge, its mirror image or its repetition."""
    padding = _on_every_axis(x, padding)
    x = pad(x, [(sizes.minimum(low, 0), sizes.minimum(high, 0)) for low, high in padding])
    for axis, widths in reversed(list(enumerate(padding))):
        low, high = (sizes.maximum(width, 0) for width in widths)
        parts = _margin(x, axis, -low, low, mode), x, _margin(x, axis, x.shape[axis], high, mode)
        x = concatenate(parts, axis)
    return x


def _margin(x: Tensor, axis: int, start: Index, width: Index, mode: PadMode) -> Tensor:
    def element(i: Position) -> Scalar:
        return x.at(*replaced(i, axis, fold_into(scalar(start + i[axis]), x.shape[axis], mode)))

    return compute(replaced(x.shape, axis, width), element)


def fold_into(position: Scalar, size: Index, mode: PadMode) -> Scalar:
    """In a body: brings any position into `[0, size)`."""
    if mode == "edge":
        return position.minimum(scalar(size - 1)).maximum(0)
    periods = {"wrap": size, "reflect": 2 * size - 2, "symmetric": 2 * size}
    period = scalar(sizes.maximum(periods[mode], 1))
    rest = position.remainder(period)
    rest = (rest < 0).select(rest + period, rest)
    return rest if mode == "wrap" else rest.minimum(period - rest - int(mode == "symmetric"))


def dilate(x: Tensor, factors: Sequence[Index], fill: Operand = 0) -> Tensor:
    """Puts `factor - 1` fills between neighbours, on each of the last axes."""
    factors = [1] * (x.rank - len(factors)) + [*factors]
    if all(factor == 1 for factor in factors):
        return x
    shape = [sizes.maximum((n - 1) * f + 1, 0) for n, f in zip(x.shape, factors, strict=True)]
    return insert_slice(full(shape, fill, x.dtype), x, [0] * x.rank, factors)


def _on_every_axis(x: Tensor, padding: Padding) -> Padding:
    if len(padding) > x.rank:
        raise CompileError(f"cannot pad {len(padding)} axes of {x}")
    return [(0, 0)] * (x.rank - len(padding)) + [*padding]


def _padded_shape(x: Tensor, padding: Padding) -> list[Index]:
    totals = (size + low + high for size, (low, high) in zip(x.shape, padding, strict=True))
    return [sizes.as_size(total, "a padded size") for total in totals]
