"""Sampling at points that the model computes."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from tensmith.compiler.dialects import math
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor
from tensmith.compiler.frontends.builder.procedures import (
    Buffer,
    Point,
    as_index,
    fold_range,
    procedure,
)
from tensmith.compiler.frontends.builder.sampling import Border, weighted_neighbours
from tensmith.compiler.frontends.onnx.registry import option, rule
from tensmith.compiler.frontends.onnx.rules.shapes import shape_from
from tensmith.compiler.frontends.onnx.rules.windows import conv_window, with_bias
from tensmith.compiler.ir import Operation, expr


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
        if align_corners:  # ONNX Runtime puts a lone point at the far end.
            unit = tb.where(tb.from_known(length) > 1, 2 * steps / expr.maximum(length - 1, 1), 2)
        else:
            unit = (2 * steps + 1) / length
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


@rule("MaxRoiPool")
def max_roi_pool(
    x: Tensor, rois: Tensor, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Tensor:
    """Each row of `rois` is an image's number and two corners. An empty bin gives 0."""
    scaled = rois.widened()[:, 1:] * spatial_scale
    corners = tb.trunc(tb.where(scaled < 0, scaled - 0.5, scaled + 0.5))
    starts = corners[:, 1::-1]
    bins = tb.maximum(corners[:, :1:-1] - starts + 1, 1) / tb.constant(pooled_shape, scaled.dtype)
    pixels = tb.moveaxis(x, 1, -1)

    def code(i: Point, result: Buffer) -> None:
        roi, *place, channel = i
        batch = as_index(rois.at(roi, 0))

        def edge(axis: int, step: int, rounding: type[Operation]) -> Scalar:
            offset = (tb.scalar(place[axis], bins.dtype) + step) * bins.at(roi, axis)
            position = offset.apply(rounding) + starts.at(roi, axis)
            return as_index(position.maximum(0).minimum(tb.scalar(x.shape[2 + axis], bins.dtype)))

        top, left = (edge(axis, 0, math.FloorOp) for axis in range(2))
        rows, columns = edge(0, 1, math.CeilOp) - top, edge(1, 1, math.CeilOp) - left

        def larger(so_far: Scalar, n: Scalar) -> Scalar:
            value = pixels.at(batch, top + n / columns, left + n.remainder(columns), channel)
            return n.equals(0).select(value, so_far.maximum(value))

        result[i] = fold_range(0, rows * columns, tb.literal(0, x.dtype), larger)

    shape = (rois.shape[0], *pooled_shape, x.shape[1])
    [pooled] = procedure(shape, [tb.empty(shape, x.dtype)], code)
    return tb.moveaxis(pooled, -1, 1)
