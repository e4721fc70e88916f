"""Interpolation. Positions are in f32, as PyTorch's are, so that ties fall the same way."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor, dtypes, sampling
from tensmith.compiler.frontends.builder.compensated import product_and_error
from tensmith.compiler.frontends.builder.dtypes import DType
from tensmith.compiler.frontends.torch.promotion import cast
from tensmith.compiler.frontends.torch.registry import rule
from tensmith.compiler.ir import Index

_SMALL_IMAGE = 128  # Up to this height plus width, PyTorch has another kernel for `nearest`.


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
    news = shape or [
        sampling.scaled_length(*pair, dtypes.float64) for pair in zip(olds, factors, strict=True)
    ]
    return list(map(_Axis, range(2, x.rank), olds, news, factors))


def _nearest(offset: float, x: Tensor, shape: Sequence[Index] | None, *factors: Any) -> Tensor:
    axes = _axes(x, shape, factors)
    if all(axis.repeats and (offset or _has_safe_inverse(axis.repeats)) for axis in axes):
        return tb.upsample(x, [1, 1, *(axis.repeats or 1 for axis in axes)])
    real = dtypes.float64 if x.dtype == dtypes.float64 else dtypes.float32
    sources = {axis.number: _nearest_in_general(axis, offset, real) for axis in axes}
    if len(axes) == 2:
        is_small = tb.from_known(axes[0].new + axes[1].new) <= _SMALL_IMAGE
        for axis in axes:
            small = _nearest_in_small_image(axis, offset)
            sources[axis.number] = tb.where(is_small, small, sources[axis.number])
    return tb.resample_nearest(x, {n: tb.floor(source) for n, source in sources.items()})


def _has_safe_inverse(factor: int) -> bool:
    """Whether no multiple of `factor`, times its inverse in f32, falls short. 41 does."""
    return float(np.float32(1 / factor)) * factor >= 1 - 2**-25


def _nearest_in_general(axis: _Axis, offset: float, real: DType) -> Tensor:
    """The offset is taken off in a fused multiply-add, and then put back."""
    places, step = tb.arange(axis.new, real) + offset, axis.step(real)
    if not offset or real == dtypes.float64:
        return (places * step).astype(dtypes.float32)
    product, lost = product_and_error(places, step)
    return product - offset + lost + offset


def _nearest_in_small_image(axis: _Axis, offset: float) -> Tensor:
    """Plain `nearest` ignores the factor where the length stays or doubles."""
    step = axis.step(dtypes.float32)
    for times in () if offset else (1, 2):
        step = tb.where(tb.equal(tb.from_known(axis.new), times * axis.old), 1 / times, step)
    return (tb.arange(axis.new, dtypes.float32) + offset) * step


def _interpolate(
    filter: tb.Filter,
    antialias: bool,
    x: Tensor,
    shape: Sequence[Index] | None,
    align_corners: bool,
    *factors: Any,
) -> Tensor:
    y = sampling.as_real(x)
    skips_kept_axes = filter is tb.LINEAR or antialias or not x.is_float
    for axis in reversed(_axes(x, shape, factors)):
        if axis.repeats == 1:
            continue
        copies = tb.equal(tb.from_known(axis.new), axis.old) if skips_kept_axes else None
        step, places = axis.step(y.dtype, align_corners), tb.arange(axis.new, y.dtype)
        source = step * places if align_corners and not antialias else step * (places + 0.5) - 0.5
        stretch = tb.maximum(step, 1) if antialias else None
        y = tb.resample(
            y,
            axis.number,
            source,
            filter,
            stretch=stretch,
            exclude_outside=antialias,
            copies=copies,
        )
        y = sampling.rounded_like(y, x.dtype)
    return y.astype(x.dtype)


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
    borders: list[sampling.Border] = ["zeros", "border", "reflection"]
    filter = [tb.LINEAR, None, tb.cubic()][mode]
    return tb.grid_sample(x, grid, filter, borders[padding], align_corners, rounds_last=True)
