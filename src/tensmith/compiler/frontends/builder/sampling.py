"""Reading tensors between their elements: resizing, and sampling at given points."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from math import frexp
from typing import Literal

import numpy as np

from tensmith.compiler.dialects import math
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends.builder import dtypes, nests, reductions, sizes
from tensmith.compiler.frontends.builder.arithmetic import ceil, clip, floor, where
from tensmith.compiler.frontends.builder.broadcasting import elementwise
from tensmith.compiler.frontends.builder.procedures import as_index
from tensmith.compiler.frontends.builder.quantizing import round_away
from tensmith.compiler.frontends.builder.shaping import arange
from tensmith.compiler.frontends.builder.slicing import fold_into
from tensmith.compiler.frontends.builder.tensor import Tensor, from_known, replaced
from tensmith.compiler.ir import Index, expr
from tensmith.errors import CompileError

Border = Literal["zeros", "border", "reflection"]

_SHORT_NUMERATOR = 1024  # a length times such a fraction is not rounded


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
        return (d <= 1).select(near, (d >= 2).select(0, far))

    return Filter(2, weight)


def scaled_length(length: Index, factor: float, dtype: dtypes.DType) -> Index:
    """`floor(length * factor)`, where the product is first rounded to the float type `dtype`.

    So 10 times 0.7 is 7, though the float is a little below 0.7. The host has integers only, and
    rounds by adding half of the product's last place. An open length is taken to be below 2³².
    """
    if not 0 < factor < np.inf:
        raise CompileError(f"a scale must be positive and finite, but is {factor}")
    if isinstance(length, int):
        return int(dtype.type(length) * dtype.type(factor))
    ratio = Fraction(factor if factor > 2**-32 else 0)
    if ratio.numerator <= _SHORT_NUMERATOR or ratio.denominator == 1:
        return length * ratio.numerator // ratio.denominator
    bits = np.finfo(dtype).nmant + 1
    mantissa = int(frexp(factor)[0] * 2**bits)
    base = 2 ** max(bits - 26, 0)  # An f64's product needs two digits, for each to fit 64 bits.
    high, low = (length * digit for digit in divmod(mantissa, base))
    half_place = _leading_bit((high + low // base) // (2**bits // base))
    unit = ratio / mantissa * base
    exact, rounded = (
        (high + (low + extra) // base) * unit.numerator // unit.denominator
        for extra in (0, half_place)
    )
    # As a choice, it reaches kernels as one number. A GPU's indices are too narrow for its terms.
    return sizes.choose(sizes.is_less(exact, rounded), rounded, exact)


def _leading_bit(number: Index) -> Index:
    """The greatest power of two within a number below 2³², or 0."""
    power: Index = 1
    for shift in (16, 8, 4, 2, 1):
        power = sizes.choose(sizes.is_less(number, power * 2**shift), power, power * 2**shift)
    return expr.minimum(power, number)


def whole_factor(old: Index, new: Index) -> int | None:
    """How many times longer an axis gets, if that is a fixed, whole and positive number."""
    factor = new // old if old != 0 else 0
    return factor if isinstance(factor, int) and factor > 0 and factor * old == new else None


def upsample(x: Tensor, factors: Sequence[int]) -> Tensor:
    """Repeats each element, by a factor for each axis."""
    if all(factor == 1 for factor in factors):
        return x
    shape = [size * factor for size, factor in zip(x.shape, factors, strict=True)]
    return nests.compute(shape, lambda i: x.at(*(n // f for n, f in zip(i, factors, strict=True))))


def resample_nearest(x: Tensor, sources: dict[int, Tensor]) -> Tensor:
    """On each axis listed, takes the elements at some whole positions, clamped to the edges."""
    if not sources:
        return x
    tables = {n: clip(s.astype(dtypes.int64), 0, x.shape[n] - 1) for n, s in sources.items()}
    shape = [tables[n].shape[0] if n in tables else size for n, size in enumerate(x.shape)]
    return nests.compute(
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
    copies: Tensor | None = None,
) -> Tensor:
    """Interpolates a float tensor along one axis, at the fractional positions `source`.

    `stretch` widens the filter, against aliasing. Beyond the ends the edge repeats, unless those
    taps are excluded. Where the scalar `copies` is true, the axis keeps its length and its values.
    """
    if copies is not None and copies.constant is not None:
        if copies.constant:
            return x
        copies = None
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
    if copies is not None:
        # Each tap reads the element itself, since a weight of 0 would not keep a NaN out.
        taps = where(copies, arange(source.shape[0], source.dtype)[:, None], taps)
        weights = where(copies, 1 / from_known(count, weights.dtype), weights)
    weights, taps = weights.astype(x.dtype), clip(taps.astype(dtypes.int64), 0, length - 1)

    def term(i: nests.Position, tap: Index) -> Scalar:
        return weights.at(i[axis], tap) * x.at(*replaced(i, axis, taps.at(i[axis], tap)))

    shape = replaced(x.shape, axis, *source.shape)
    if stretch is None:
        unrolled = range(2 * filter.radius)
        return nests.compute(
            shape, lambda i: reduce(Scalar.__add__, (term(i, n) for n in unrolled))
        )

    def add_tap(total: Scalar, i: nests.Position, r: nests.Position) -> Scalar:
        return total + weights.at(i[axis], *r).equals(0).select(0, term(i, *r))

    return nests.accumulate(nests.filled(shape, 0, x.dtype), [count], add_tap)


def as_real(x: Tensor) -> Tensor:
    """In the float type that it is interpolated in."""
    if x.is_float:
        return x.widened()
    return x.astype(dtypes.float32 if x.dtype.itemsize <= 4 else dtypes.float64)


def rounded_like(y: Tensor, dtype: dtypes.DType) -> Tensor:
    """Images of integers are rounded and saturated after each axis, as imaging libraries do."""
    if dtypes.is_float(dtype):
        return y
    return clip(round_away(y), *dtypes.limits(dtype))


def weighted_neighbours(
    read: Callable[..., Scalar],
    point: Sequence[Scalar],
    lengths: Sequence[Index],
    filter: Filter | None,
    border: Border,
    align_corners: bool = True,
) -> Iterator[Scalar]:
    """In a body: the terms whose sum is the value at a fractional point. No filter is nearest."""

    mirror: Literal["reflect", "symmetric"] = "reflect" if align_corners else "symmetric"
    radius = filter.radius if filter else 1

    def taps(center: Scalar, length: Index) -> Iterator[tuple[Scalar, Scalar, Scalar]]:
        if border != "reflection":  # Nothing changes further out, even at infinity.
            center = center.maximum(-radius - 1).minimum(
                nests.scalar(length + radius, nests.dtype_of(center))
            )
        base = center.apply(math.FloorOp if filter else math.RoundEvenOp)
        for offset in range(1 - radius, radius + 1) if filter else [0]:
            weight = filter.weight(abs(center - base - offset)) if filter else base.like(1)
            position = as_index(base) + offset
            inside = (position >= 0) & (position < nests.scalar(length))
            folded = fold_into(position, length, mirror if border == "reflection" else "edge")
            yield folded, weight, inside if filter else inside & base.equals(base)

    for corner in itertools.product(*map(taps, point, lengths)):
        positions, weights, inside = zip(*corner, strict=True)
        term = reduce(Scalar.__mul__, weights) * read(*positions)
        yield reduce(Scalar.__and__, inside).select(term, 0) if border == "zeros" else term


def _reflected(center: Scalar, size: Scalar, align_corners: bool) -> Scalar:
    low, period = (0, 2 * (size - 1)) if align_corners else (-0.5, 2 * size)
    rest = abs(center - low).remainder(period.maximum(1))
    return rest.minimum(period - rest) + low


def grid_sample(
    x: Tensor,
    grid: Tensor,
    filter: Filter | None,
    border: Border,
    align_corners: bool,
    *,
    rounds_last: bool = False,
) -> Tensor:
    """Samples `x[n, c, *spatial]` at `grid[n, *points, :]`, from -1 to 1 and last axis first.

    Halfway between two elements, the nearest depends on whether a point is rounded before it is
    reflected or, with `rounds_last`, after.
    """
    reflects_first = rounds_last and filter is None and border == "reflection"
    lengths = x.shape[2:]
    if grid.rank != x.rank or grid.shape[-1] != len(lengths):
        raise CompileError(f"{grid} is no grid for {x}")
    real = dtypes.widened(x.dtype if x.is_float else grid.dtype)

    def element(i: nests.Position) -> Scalar:
        point = []
        for axis, length in enumerate(lengths):
            unit = nests.convert(grid.at(i[0], *i[2:], len(lengths) - 1 - axis), real) + 1
            size = nests.scalar(length, real)
            center = unit / 2 * (size - 1) if align_corners else (unit * size - 1) / 2
            point.append(_reflected(center, size, align_corners) if reflects_first else center)

        def read(*position: Scalar) -> Scalar:
            return nests.convert(x.at(*i[:2], *position), real)

        beyond = "border" if reflects_first else border
        terms = weighted_neighbours(read, point, lengths, filter, beyond, align_corners)
        return reduce(Scalar.__add__, terms)

    return nests.compute((*x.shape[:2], *grid.shape[1:-1]), element).astype(x.dtype)
