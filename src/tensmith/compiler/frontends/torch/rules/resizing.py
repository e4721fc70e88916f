"""Interpolation. Positions are in f32, as PyTorch's are, so that ties fall the same way."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor, dtypes, sizes
from tensmith.compiler.frontends.builder.dtypes import DType
from tensmith.compiler.frontends.builder.sampling import Border
from tensmith.compiler.frontends.torch.promotion import cast
from tensmith.compiler.frontends.torch.registry import rule
from tensmith.compiler.ir import Index

_EXACT_DENOMINATOR = 1024  # a size times such a fraction is not rounded


@dataclass(frozen=True)
class _Axis:
    number: int
    old: Index
    new: Index
    factor: float | None

    def step(self, dtype: DType, align_corners: bool = False) -> Tensor:
        """How far apart the new elements lie among the old."""
        if align_corners:
            gaps = cast(self.new - 1, dtype)
            return tb.where(gaps > 0, cast(self.old - 1, dtype) / gaps, 0)
        if self.factor:
            return tb.constant(1 / self.factor, dtype)
        return cast(self.old, dtype) / cast(self.new, dtype)

    @property
    def repeats(self) -> int | None:
        """The factor, if it is whole."""
        count = tb.whole_factor(self.old, self.new)
        return count if self.factor in (None, count) else None


def _axes(x: Tensor, shape: Sequence[Index] | None, factors: Sequence[Any]) -> list[_Axis]:
    """An op's `vec` overload lists the factors, and the others have a parameter for each."""
    olds = x.shape[2:]
    if len(factors) == 1 and not isinstance(factors[0], float):
        factors = factors[0] or [None] * len(olds)
    news = shape or list(map(_scaled_size, olds, factors))
    return list(map(_Axis, range(2, x.rank), olds, news, factors))


def _scaled_size(size: Index, factor: float) -> Index:
    ratio = Fraction(factor)
    if not isinstance(size, int) and ratio.denominator <= _EXACT_DENOMINATOR:
        return size * ratio.numerator // ratio.denominator
    return sizes.as_size((cast(size, dtypes.float64) * factor).integer(), "a size")


def _nearest(offset: float, x: Tensor, shape: Sequence[Index] | None, *factors: Any) -> Tensor:
    axes = _axes(x, shape, factors)
    if all(axis.repeats for axis in axes):
        return tb.upsample(x, [1, 1, *(axis.repeats or 1 for axis in axes)])
    real = dtypes.float32
    sources = {a.number: tb.floor((tb.arange(a.new, real) + offset) * a.step(real)) for a in axes}
    return tb.resample_nearest(x, sources)


def _interpolate(
    filter: tb.Filter,
    antialias: bool,
    x: Tensor,
    shape: Sequence[Index] | None,
    align_corners: bool,
    *factors: Any,
) -> Tensor:
    y = x.widened() if x.is_float else x.astype(dtypes.float32)
    for axis in reversed(_axes(x, shape, factors)):
        if axis.new == axis.old and (filter is tb.LINEAR or axis.repeats):
            continue
        step, places = axis.step(y.dtype, align_corners), tb.arange(axis.new, y.dtype)
        source = step * places if align_corners and not antialias else step * (places + 0.5) - 0.5
        stretch = tb.maximum(step, 1) if antialias else None
        y = tb.resample(y, axis.number, source, filter, stretch=stretch, exclude_outside=antialias)
    return tb.from_resampled(y, x.dtype)


rule(*(f"upsample_nearest{n}d" for n in (1, 2, 3)))(partial(_nearest, 0.0))
rule(*(f"_upsample_nearest_exact{n}d" for n in (1, 2, 3)))(partial(_nearest, 0.5))
rule("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d")(
    partial(_interpolate, tb.LINEAR, False)
)
rule("upsample_bicubic2d")(partial(_interpolate, tb.cubic(), False))
rule("_upsample_bilinear2d_aa")(partial(_interpolate, tb.LINEAR, True))
rule("_upsample_bicubic2d_aa")(partial(_interpolate, tb.cubic(-0.5), True))


@rule("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def grid_sampler(x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> Tensor:
    borders: list[Border] = ["zeros", "border", "reflection"]
    filter = [tb.LINEAR, None, tb.cubic()][mode]
    return tb.grid_sample(x, grid, filter, borders[padding], align_corners)
