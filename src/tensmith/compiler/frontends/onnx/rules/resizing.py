"""Resize and Upsample.

The standard does not say in which type sizes and positions are computed, and a last bit decides
which pixel is nearest. So each formula here rounds where ONNX Runtime's does, in f32.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor, ceil, dtypes, floor, sizes, where
from tensmith.compiler.frontends.builder.compensated import product_and_error, sum_and_error
from tensmith.compiler.frontends.builder.dtypes import float32, float64
from tensmith.compiler.frontends.builder.sampling import as_real, rounded_like, scaled_length
from tensmith.compiler.frontends.onnx.registry import Node, option, rule
from tensmith.compiler.frontends.onnx.rules.shapes import shape_from
from tensmith.compiler.ir import Index, expr
from tensmith.errors import CompileError

_TIE = 1e-6  # A position this near to the middle of two pixels counts as the middle.
_FIXED_POINT = 1024  # the steps between two pixels of a channels-last image of bytes


@dataclass(frozen=True)
class _Axis:
    """One axis that is resized. Each method is a way to map new positions to old ones."""

    old: Index
    new: Index
    scale: Tensor
    exact: bool  # the scale is `new / old`

    @property
    def positions(self) -> Tensor:
        return tb.arange(self.new, self.scale.dtype)

    def asymmetric(self) -> Tensor:
        return self.positions / self.scale

    def half_pixel(self) -> Tensor:
        return self.tf_half_pixel_for_nn() - 0.5

    def tf_half_pixel_for_nn(self) -> Tensor:
        return (self.positions + 0.5) / self.scale

    def pytorch_half_pixel(self) -> Tensor:
        return where(tb.from_known(self.new) > 1, self.half_pixel(), 0)

    def half_pixel_symmetric(self) -> Tensor:
        """ONNX Runtime rounds this sum only once, so the error of each step is carried along."""
        middle = tb.from_known(self.old, self.scale.dtype) / 2
        offset = middle * (1 - self.new / (self.scale * self.old))
        centres = self.positions + 0.5
        quotient = centres / self.scale
        product, lost = product_and_error(quotient, self.scale)
        shifted, first = sum_and_error(quotient, offset)
        total, second = sum_and_error(shifted, tb.constant(-0.5, offset.dtype))
        return total + (first + second + (centres - product - lost) / self.scale)

    def align_corners(self) -> Tensor:
        return self.positions * (self.old - 1) / expr.maximum(self.new - 1, 1)

    def cropped(self, start: Tensor, end: Tensor) -> Tensor:
        spaced = self.positions * (end - start) * (self.old - 1) / expr.maximum(self.new - 1, 1)
        middle = (start + end) / 2 * (self.old - 1)
        return where(tb.from_known(self.new) > 1, start * (self.old - 1) + spaced, middle)

    @property
    def whole_factor(self) -> int | None:
        return tb.whole_factor(self.old, self.new) if self.exact else None

    @property
    def keeps_length(self) -> Tensor:
        return tb.equal(tb.from_known(self.old), self.new)


_TRANSFORMS: dict[str, Callable[[_Axis], Tensor] | None] = {
    "half_pixel": _Axis.half_pixel,
    "half_pixel_symmetric": _Axis.half_pixel_symmetric,
    "pytorch_half_pixel": _Axis.pytorch_half_pixel,
    "align_corners": _Axis.align_corners,
    "asymmetric": _Axis.asymmetric,
    "tf_half_pixel_for_nn": _Axis.tf_half_pixel_for_nn,
    "tf_crop_and_resize": None,
}
_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda x: where(x - floor(x) - 0.5 > _TIE, ceil(x), floor(x)),
    "round_prefer_ceil": lambda x: where(x - floor(x) - 0.5 < -_TIE, floor(x), ceil(x)),
    "floor": floor,
    "ceil": ceil,
}
# With a whole factor, these just repeat each element.
_REPEATING = {
    ("asymmetric", "floor"),
    *((f"{p}half_pixel", f"round_prefer_{r}") for p in ("", "pytorch_") for r in ("floor", "ceil")),
}


def _by_scale(old: Index, scale: Tensor) -> _Axis:
    if scale.constant is None:
        new = where((scale > 0) & (scale < float("inf")), floor(scale * old), -1).integer()
        return _Axis(
            old, sizes.nonnegative(new, "scales must be positive and finite"), scale, False
        )
    new = scaled_length(old, float(scale.constant), float32)
    times, over = float(scale.constant).as_integer_ratio()
    return _Axis(old, new, scale, new * over == old * times)


def _by_sizes(olds: Sequence[Index], news: Sequence[Index], policy: str) -> list[_Axis]:
    axes = []
    for old, new in zip(olds, news, strict=True):
        can_fill = sizes.any_of(sizes.is_less(0, old), sizes.is_equal(new, 0))
        sizes.require(can_fill, "an empty axis cannot be resized to one that has {} elements", new)
        axes.append(_Axis(old, new, _ratio(old, new, float32), True))
    policies = {"stretch": None, "not_larger": tb.minimum, "not_smaller": tb.maximum}
    if common := option("keep_aspect_ratio_policy", policy, policies):
        scale = reduce(common, (axis.scale for axis in axes))
        news = [sizes.as_size(floor(scale * old + 0.5).integer(), "a size") for old in olds]
        return [_Axis(old, new, scale, False) for old, new in zip(olds, news, strict=True)]
    return axes


def _ratio(old: Index, new: Index, dtype: dtypes.DType) -> Tensor:
    return tb.from_known(expr.maximum(new, 1), dtype) / expr.maximum(old, 1)


@rule("Resize")
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    shape: Tensor | None = None,
    *,
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
    node: Node,
    **method: Any,
) -> Tensor:
    if node.opset < 11 and roi is not None:
        return upsample(x, roi, **method)
    listed = [x.axis(axis) for axis in (range(x.rank) if axes is None else axes)]
    olds = [x.shape[axis] for axis in listed]
    if shape is not None and shape.size == len(listed):
        changes = _by_sizes(olds, shape_from(shape), keep_aspect_ratio_policy)
    elif scales is not None and scales.size == len(listed):
        changes = [_by_scale(old, scales[n].astype(float32)) for n, old in enumerate(olds)]
    else:
        raise CompileError(f"expected {len(listed)} scales or sizes")
    return _resized(x, dict(zip(listed, changes, strict=True)), roi, **method)


@rule("Upsample")
def upsample(x: Tensor, scales: Tensor | Sequence[float], *, mode: str = "nearest") -> Tensor:
    factors = (scales if isinstance(scales, Tensor) else tb.constant(scales)).astype(float32)
    if factors.size != x.rank:
        raise CompileError(f"expected {x.rank} scales")
    axes = {n: _by_scale(old, factors[n]) for n, old in enumerate(x.shape)}
    return _resized(
        x,
        axes,
        None,
        mode=mode.removeprefix("bi"),
        coordinate_transformation_mode="asymmetric",
        nearest_mode=None,
    )


def _resized(
    x: Tensor,
    axes: dict[int, _Axis],
    roi: Tensor | None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str | None = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    antialias: int = 0,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
) -> Tensor:
    """Before opset 11 there is no `nearest_mode`."""
    filter = option(
        "mode", mode, {"nearest": None, "linear": tb.LINEAR, "cubic": tb.cubic(cubic_coeff_a)}
    )
    transform = option(
        "coordinate_transformation_mode", coordinate_transformation_mode, _TRANSFORMS
    )
    factors = {n: axis.whole_factor or 0 for n, axis in axes.items()}
    repeats = (coordinate_transformation_mode, nearest_mode or "floor") in _REPEATING
    if not filter and repeats and all(factors.values()):
        return tb.upsample(x, [factors.get(n, 1) for n in range(x.rank)])
    if filter and x.dtype == float64:
        axes = {n: _in_f64(axis) for n, axis in axes.items()}

    if transform:
        copies = _copied_axes({n: axes[n] for n in axes if factors[n] != 1}, bool(antialias))
        sources = {n: where(copies[n], axes[n].positions, transform(axes[n])) for n in copies}
    else:
        copies, sources = {}, _cropped(axes, roi, x.rank)

    if not filter:
        y = tb.resample_nearest(
            x, {n: _nearest(source, axes[n], nearest_mode) for n, source in sources.items()}
        )
    elif filter is tb.LINEAR and not x.is_float and not antialias:
        y = _blended_integers(x, sources, copies)
    else:
        y = as_real(x)
        for n in sorted(sources, reverse=True):
            y = tb.resample(
                y,
                n,
                sources[n],
                filter,
                stretch=tb.maximum(1 / axes[n].scale, 1) if antialias else None,
                exclude_outside=bool(exclude_outside),
                copies=copies.get(n),
            )
            y = rounded_like(y, x.dtype)
        y = y.astype(x.dtype)
    return y if transform else _extrapolated(y, x.shape, sources, extrapolation_value)


def _in_f64(axis: _Axis) -> _Axis:
    scale = _ratio(axis.old, axis.new, float64) if axis.exact else axis.scale.astype(float64)
    return replace(axis, scale=scale)


def _copied_axes(axes: dict[int, _Axis], antialias: bool) -> dict[int, Tensor]:
    """Whether each axis is left as it is. A scale near 1 may leave every length as it was."""
    if antialias:
        return {n: axis.keeps_length for n, axis in axes.items()}
    all_kept = tb.from_known(expr.product(sizes.is_equal(a.old, a.new) for a in axes.values())) > 0
    return {
        n: axis.keeps_length if axis.exact else all_kept | tb.equal(axis.scale, 1)
        for n, axis in axes.items()
    }


def _cropped(axes: dict[int, _Axis], roi: Tensor | None, rank: int) -> dict[int, Tensor]:
    if roi is None or roi.size not in (2 * len(axes), 2 * rank):
        raise CompileError(f"tf_crop_and_resize needs a roi of {2 * len(axes)} numbers")
    places = range(len(axes)) if roi.size == 2 * len(axes) else axes
    ends = roi.reshape((2, -1))
    return {
        n: axis.cropped(*(ends[side, k].astype(axis.scale.dtype) for side in range(2)))
        for k, (n, axis) in zip(places, axes.items(), strict=True)
    }


def _nearest(source: Tensor, axis: _Axis, mode: str | None) -> Tensor:
    if mode is None:
        return where(axis.scale < 1, ceil(source), floor(source))
    return option("nearest_mode", mode, _ROUNDINGS)(source)


def _blended_integers(x: Tensor, sources: dict[int, Tensor], copies: dict[int, Tensor]) -> Tensor:
    """Linear interpolation that truncates. An error in the last bit of the sum would show as a
    whole step, so it takes all axes at once, and its terms in ONNX Runtime's order."""
    if not sources:
        return x
    is_fixed_point = x.rank == 4 and x.dtype.itemsize == 1 and 1 in sources and 3 not in sources
    values = x.astype(dtypes.int32) if is_fixed_point and len(sources) < 3 else as_real(x)
    unit = 1 if values.is_float else _FIXED_POINT
    order = sorted(sources)

    def neighbours(axis: int) -> list[tuple[Tensor, Tensor]]:
        last = x.shape[axis] - 1
        source = tb.clip(sources[axis], 0, last)
        below = floor(source)
        part = where(below < last, source - below, 0.5) * unit
        part = where(copies[axis], 0, part) if copies else part
        part, below = part.astype(values.dtype), below.astype(dtypes.int64)
        return [(below, unit - part), (tb.minimum(below + 1, last), part)]

    corners = list(itertools.product(*map(neighbours, order)))

    def term(i: tb.Position, corner: Sequence[tuple[Tensor, Tensor]]) -> Scalar:
        places = {n: taps.at(i[n]) for n, (taps, _) in zip(order, corner, strict=True)}
        weights = [weights.at(i[n]) for n, (_, weights) in zip(order, corner, strict=True)]
        value = values.at(*(places.get(n, k) for n, k in enumerate(i)))
        return reduce(Scalar.__mul__, reversed(weights)) * value

    shape = [sources[n].shape[0] if n in sources else size for n, size in enumerate(x.shape)]
    total = tb.compute(shape, lambda i: reduce(Scalar.__add__, (term(i, c) for c in corners)))
    return tb.divide(total, unit ** len(order)).astype(x.dtype)


def _extrapolated(y: Tensor, lengths: tb.Shape, sources: dict[int, Tensor], fill: float) -> Tensor:
    """Fills in where a crop reaches beyond the input."""
    for axis, source in sources.items():
        outside = (source < 0) | (source > lengths[axis] - 1)
        y = where(tb.per_channel(outside, y, axis), fill, y)
    return y
