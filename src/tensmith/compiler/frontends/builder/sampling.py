"""Reading tensors between their elements: resizing, and sampling at given points."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Literal

from tensmith.compiler.dialects import math
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends.builder import dtypes, reductions
from tensmith.compiler.frontends.builder.arithmetic import ceil, clip, floor, round_even, where
from tensmith.compiler.frontends.builder.broadcasting import elementwise
from tensmith.compiler.frontends.builder.nests import (
    Position,
    accumulate,
    compute,
    convert,
    filled,
    scalar,
)
from tensmith.compiler.frontends.builder.procedures import as_index
from tensmith.compiler.frontends.builder.shaping import arange
from tensmith.compiler.frontends.builder.slicing import fold_into
from tensmith.compiler.frontends.builder.tensor import Tensor, replaced
from tensmith.compiler.ir import Index, expr
from tensmith.errors import CompileError

Border = Literal["zeros", "border", "reflection"]


@dataclass(frozen=True)
class Filter:
    """The weight of an element at some distance, which is 0 from `radius` on."""

    radius: int
    weight: Callable[[Scalar], Scalar]


LINEAR = Filter(1, lambda distance: (1 - distance).maximum(0))


def cubic(a: float = -0.75) -> Filter:
    def weight(d: Scalar) -> Scalar:
        near = ((a + 2) * d - (a + 3)) * d * d + 1
        far = a * (((d - 5) * d + 8) * d - 4)
        return (d <= 1).select(near, (d < 2).select(far, 0))

    return Filter(2, weight)


def whole_factor(old: Index, new: Index) -> int | None:
    """How many times longer an axis gets, if that is a fixed, whole and positive number."""
    factor = new // old if old != 0 else 0
    return factor if isinstance(factor, int) and factor > 0 and factor * old == new else None


def upsample(x: Tensor, factors: Sequence[int]) -> Tensor:
    """Repeats each element, by a factor for each axis."""
    if all(factor == 1 for factor in factors):
        return x
    shape = [size * factor for size, factor in zip(x.shape, factors, strict=True)]
    return compute(shape, lambda i: x.at(*(n // f for n, f in zip(i, factors, strict=True))))


def resample_nearest(x: Tensor, sources: dict[int, Tensor]) -> Tensor:
    """On each axis listed, takes the elements at some whole positions, clamped to the edges."""
    if not sources:
        return x
    tables = {n: clip(s.astype(dtypes.int64), 0, x.shape[n] - 1) for n, s in sources.items()}
    shape = [tables[n].shape[0] if n in tables else size for n, size in enumerate(x.shape)]
    return compute(
        shape, lambda i: x.at(*(tables[n].at(k) if n in tables else k for n, k in enumerate(i)))
    )


def resample(
    x: Tensor,
    axis: int,
    source: Tensor,
    filter: Filter,
    *,
    stretch: Tensor | None = None,
    exclude_outside: bool = False,
) -> Tensor:
    """Interpolates a float tensor along one axis, at the fractional positions `source`.

    `stretch` widens the filter, against aliasing. Beyond the ends the edge repeats, unless those
    taps are excluded.
    """
    length = x.shape[axis]
    reach = filter.radius if stretch is None else ceil(stretch * filter.radius).integer()
    count = 2 * expr.maximum(reach, 1)
    taps = floor(source)[:, None] + (arange(count, source.dtype) - (reach - 1))
    distances = abs(taps - source[:, None])
    weights = elementwise(filter.weight, distances if stretch is None else distances / stretch)
    if exclude_outside:
        weights = where((taps >= 0) & (taps < length), weights, 0)
    if exclude_outside or stretch is not None:
        total = reductions.sum(weights, 1, keepdims=True)
        weights /= where(abs(total) > 0, total, 1)
    weights, taps = weights.astype(x.dtype), clip(taps.astype(dtypes.int64), 0, length - 1)

    def term(i: Position, tap: Index) -> Scalar:
        return weights.at(i[axis], tap) * x.at(*replaced(i, axis, taps.at(i[axis], tap)))

    shape = replaced(x.shape, axis, *source.shape)
    if stretch is None:
        unrolled = range(2 * filter.radius)
        return compute(shape, lambda i: reduce(Scalar.__add__, (term(i, n) for n in unrolled)))
    return accumulate(filled(shape, 0, x.dtype), [count], lambda sum, i, r: sum + term(i, *r))


def from_resampled(y: Tensor, dtype: dtypes.DType) -> Tensor:
    """Converts back after interpolating in floats. Integers round and saturate."""
    if not dtypes.is_float(dtype):
        y = clip(round_even(y), *dtypes.limits(dtype))
    return y.astype(dtype)


def weighted_neighbours(
    read: Callable[..., Scalar],
    point: Sequence[Scalar],
    lengths: Sequence[Index],
    filter: Filter | None,
    border: Border,
    align_corners: bool = True,
) -> Iterator[Scalar]:
    """In a body: the terms whose sum is the value at a fractional point. No filter is nearest."""

    def taps(center: Scalar, length: Index) -> Iterator[tuple[Scalar, Scalar]]:
        base = center.apply(math.FloorOp if filter else math.RoundEvenOp)
        for offset in range(1 - filter.radius, filter.radius + 1) if filter else [0]:
            tap = base + offset
            weight = filter.weight(abs(tap - center)) if filter else tap.like(1)
            position = as_index(tap)
            if border == "zeros":
                weight = ((position >= 0) & (position < scalar(length))).select(weight, 0)
            mirror: Literal["reflect", "symmetric"] = "reflect" if align_corners else "symmetric"
            yield fold_into(position, length, mirror if border == "reflection" else "edge"), weight

    for corner in itertools.product(*map(taps, point, lengths)):
        positions, weights = zip(*corner, strict=True)
        weight = reduce(Scalar.__mul__, weights)
        yield weight.equals(0).select(0, weight * read(*positions))


def grid_sample(
    x: Tensor, grid: Tensor, filter: Filter | None, border: Border, align_corners: bool
) -> Tensor:
    """Samples `x[n, c, *spatial]` at `grid[n, *points, :]`, from -1 to 1 and last axis first."""
    lengths = x.shape[2:]
    if grid.rank != x.rank or grid.shape[-1] != len(lengths):
        raise CompileError(f"{grid} is no grid for {x}")
    real = dtypes.widened(x.dtype if x.is_float else grid.dtype)

    def element(i: Position) -> Scalar:
        point = []
        for axis, length in enumerate(lengths):
            unit = convert(grid.at(i[0], *i[2:], len(lengths) - 1 - axis), real) + 1
            size = scalar(length, real)
            point.append(unit / 2 * (size - 1) if align_corners else (unit * size - 1) / 2)

        def read(*position: Scalar) -> Scalar:
            return convert(x.at(*i[:2], *position), real)

        terms = weighted_neighbours(read, point, lengths, filter, border, align_corners)
        return reduce(Scalar.__add__, terms)

    return compute((*x.shape[:2], *grid.shape[1:-1]), element).astype(x.dtype)
