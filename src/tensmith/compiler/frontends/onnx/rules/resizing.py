"""Resizing and sampling. Positions are in f64, so that ties fall as the standard's do."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from typing import Any

from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor, ceil, dtypes, floor, sizes, where
from tensmith.compiler.frontends.builder.dtypes import float64
from tensmith.compiler.frontends.builder.sampling import Border, weighted_neighbours
from tensmith.compiler.frontends.onnx.registry import Node, option, rule
from tensmith.compiler.frontends.onnx.rules.shapes import shape_from
from tensmith.compiler.frontends.onnx.rules.windows import conv_window, with_bias
from tensmith.compiler.ir import Index, expr
from tensmith.errors import CompileError


@dataclass(frozen=True)
class _Axis:
    """One axis that is resized. Each method is a way to map new positions to old ones."""

    old: Index
    new: Index
    scale: Tensor
    exact: bool  # the scale is `new / old`

    @property
    def positions(self) -> Tensor:
        return tb.arange(self.new, float64)

    def asymmetric(self) -> Tensor:
        return self.positions / self.scale

    def half_pixel(self) -> Tensor:
        return self.tf_half_pixel_for_nn() - 0.5

    def tf_half_pixel_for_nn(self) -> Tensor:
        return (self.positions + 0.5) / self.scale

    def pytorch_half_pixel(self) -> Tensor:
        return where(tb.from_known(self.new) > 1, self.half_pixel(), 0)

    def half_pixel_symmetric(self) -> Tensor:
        offset = tb.from_known(self.old, float64) / 2 * (1 - self.new / (self.scale * self.old))
        return offset + self.tf_half_pixel_for_nn() - 0.5

    def align_corners(self) -> Tensor:
        return self.positions * (self.old - 1) / expr.maximum(self.new - 1, 1)

    def cropped(self, start: Tensor, end: Tensor) -> Tensor:
        spaced = self.positions * (end - start) * (self.old - 1) / expr.maximum(self.new - 1, 1)
        middle = (end - start) * (self.old - 1) / 2
        return where(tb.from_known(self.new) > 1, spaced, middle) + start * (self.old - 1)

    @property
    def whole_factor(self) -> int | None:
        return tb.whole_factor(self.old, self.new) if self.exact else None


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
    "round_prefer_floor": lambda x: ceil(x - 0.5),
    "round_prefer_ceil": lambda x: floor(x + 0.5),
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
        return _Axis(old, sizes.as_size(floor(scale * old).integer(), "a size"), scale, False)
    ratio = Fraction(float(scale.constant))
    if ratio <= 0:
        raise CompileError(f"scales must be positive, but one is {float(ratio)}")
    new = old * ratio.numerator // ratio.denominator
    return _Axis(old, new, scale, new * ratio.denominator == old * ratio.numerator)


def _by_sizes(olds: Sequence[Index], news: Sequence[Index], policy: str) -> list[_Axis]:
    axes = [
        _Axis(a, b, b / tb.from_known(a, float64), True) for a, b in zip(olds, news, strict=True)
    ]
    policies = {"stretch": None, "not_larger": tb.minimum, "not_smaller": tb.maximum}
    if common := option("keep_aspect_ratio_policy", policy, policies):
        scale = reduce(common, (axis.scale for axis in axes))
        news = [sizes.as_size(floor(scale * old + 0.5).integer(), "a size") for old in olds]
        return [_Axis(old, new, scale, False) for old, new in zip(olds, news, strict=True)]
    return axes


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
    if shape is not None and shape.size != 0:
        changes = _by_sizes(olds, shape_from(shape), keep_aspect_ratio_policy)
    elif scales is not None and scales.size == len(listed):
        changes = [_by_scale(old, scales[n].astype(float64)) for n, old in enumerate(olds)]
    else:
        raise CompileError(f"expected {len(listed)} scales or sizes")
    return _resized(x, dict(zip(listed, changes, strict=True)), roi, **method)


@rule("Upsample")
def upsample(x: Tensor, scales: Tensor | Sequence[float], *, mode: str = "nearest") -> Tensor:
    factors = (scales if isinstance(scales, Tensor) else tb.constant(scales)).astype(float64)
    axes = {n: _by_scale(old, factors[n]) for n, old in enumerate(x.shape)}
    shrinks = factors.constant is not None and bool((factors.constant < 1).any())
    return _resized(
        x,
        axes,
        None,
        mode=mode.removeprefix("bi"),
        coordinate_transformation_mode="asymmetric",
        nearest_mode="ceil" if shrinks else "floor",
    )


def _resized(
    x: Tensor,
    axes: dict[int, _Axis],
    roi: Tensor | None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    antialias: int = 0,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
) -> Tensor:
    filter = option(
        "mode", mode, {"nearest": None, "linear": tb.LINEAR, "cubic": tb.cubic(cubic_coeff_a)}
    )
    transform = option(
        "coordinate_transformation_mode", coordinate_transformation_mode, _TRANSFORMS
    )
    factors = {n: axis.whole_factor or 0 for n, axis in axes.items()}
    repeats = (coordinate_transformation_mode, nearest_mode) in _REPEATING
    if not filter and repeats and all(factors.values()):
        return tb.upsample(x, [factors.get(n, 1) for n in range(x.rank)])
    if transform:
        sources = {n: transform(axis) for n, axis in axes.items() if factors[n] != 1}
    elif roi is not None:
        starts, ends = (tb.row(roi.astype(float64).reshape((2, -1)), n) for n in range(2))
        sources = {n: axis.cropped(starts[k], ends[k]) for k, (n, axis) in enumerate(axes.items())}
    else:
        raise CompileError("tf_crop_and_resize needs a roi")

    if filter:
        y = _as_float(x)
        for n in sorted(sources, reverse=True):
            stretch = tb.maximum(1 / axes[n].scale, 1) if antialias else None
            y = tb.resample(
                y, n, sources[n], filter, stretch=stretch, exclude_outside=bool(exclude_outside)
            )
        y = tb.from_resampled(y, x.dtype)
    else:
        rounded = option("nearest_mode", nearest_mode, _ROUNDINGS)
        y = tb.resample_nearest(x, {n: rounded(source) for n, source in sources.items()})
    return y if transform else _extrapolated(y, x.shape, sources, extrapolation_value)


def _extrapolated(y: Tensor, lengths: tb.Shape, sources: dict[int, Tensor], fill: float) -> Tensor:
    """Fills in where a crop reaches beyond the input."""
    for axis, source in sources.items():
        outside = (source < 0) | (source > lengths[axis] - 1)
        y = where(tb.per_channel(outside, y, axis), fill, y)
    return y


def _as_float(x: Tensor) -> Tensor:
    if x.is_float:
        return x.widened()
    return x.astype(dtypes.float32 if x.dtype.itemsize < 4 else float64)


@rule("GridSample")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: int = 0,
) -> Tensor:
    filters = {"nearest": None, "linear": tb.LINEAR, "cubic": tb.cubic()}
    borders: dict[str, Border] = {"zeros": "zeros", "border": "border", "reflection": "reflection"}
    filter = option("mode", mode.removeprefix("bi"), filters)
    return tb.grid_sample(
        x, grid, filter, option("padding_mode", padding_mode, borders), bool(align_corners)
    )


@rule("AffineGrid")
def affine_grid(theta: Tensor, size: Tensor, *, align_corners: int = 0) -> Tensor:
    lengths, wide = shape_from(size)[2:], theta.widened()
    spread = wide.reshape((theta.shape[0], *[1] * len(lengths), *theta.shape[1:]))
    grid = spread[..., -1]
    for axis, length in enumerate(lengths):
        steps = tb.arange(length, wide.dtype)
        unit = (
            2 * steps / expr.maximum(length - 1, 1) if align_corners else (2 * steps + 1) / length
        )
        grid += spread[..., len(lengths) - 1 - axis] * tb.per_channel(unit - 1, grid, axis + 1)
    return grid.astype(theta.dtype)


@rule("DeformConv")
def deform_conv(
    x: Tensor,
    weight: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    **rest: Any,
) -> Tensor:
    window, taps, wide = conv_window(x, weight, **rest), weight.shape[2:], x.widened()
    rank, per_offset = len(window), x.shape[1] // offset_group
    offsets = tb.unflatten(offsets.widened(), 1, (offset_group, *taps, rank))
    weights = None if mask is None else tb.unflatten(mask.widened(), 1, (offset_group, *taps))

    def element(i: tb.Position) -> Scalar:
        tap, place, shared = i[2 : 2 + rank], i[2 + rank :], (i[0], i[1] // per_offset)
        point = [
            tb.scalar(n * s.stride + k * s.dilation - s.low, wide.dtype)
            + offsets.at(*shared, *tap, axis, *place)
            for axis, (s, k, n) in enumerate(zip(window, tap, place, strict=True))
        ]
        terms = weighted_neighbours(
            lambda *p: wide.at(*i[:2], *p), point, x.shape[2:], tb.LINEAR, "zeros"
        )
        value = reduce(Scalar.__add__, terms)
        return value if weights is None else value * weights.at(*shared, *tap, *place)

    places = offsets.shape[-rank:]
    columns = tb.compute((*x.shape[:2], *taps, *places), element).astype(x.dtype)
    columns = columns.reshape(
        (x.shape[0], group, weight.size // weight.shape[0], expr.product(places))
    )
    y = tb.unflatten(tb.flatten(weight, 1), 0, (group, -1)) @ columns
    return with_bias(y.reshape((x.shape[0], weight.shape[0], *places)), bias)
