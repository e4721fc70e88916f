"""Ops on boxes."""

from __future__ import annotations

from functools import reduce

from tensmith.compiler.dialects import math
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor, dtypes, sizes
from tensmith.compiler.frontends.builder.boxes import Boxes, choose_boxes
from tensmith.compiler.frontends.builder.procedures import (
    Buffer,
    Point,
    as_index,
    fold_range,
    procedure,
)
from tensmith.compiler.frontends.builder.sampling import weighted_neighbours
from tensmith.compiler.frontends.onnx.registry import Node, T, option, rule


@rule("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    limit: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    count = sizes.same_size(boxes.shape[1], scores.shape[2], "the numbers of boxes and of scores")
    asked = tb.clip(_number(limit, tb.from_known(0)), 0, dtypes.limits(dtypes.int32)[1])
    most = sizes.minimum(sizes.as_size(asked.integer(), "the number of boxes"), count)
    overlap = _number(iou_threshold, tb.constant(0, boxes.dtype))
    floor = _number(score_threshold, None)
    chosen = choose_boxes(Boxes(boxes, bool(center_point_box)), scores, floor, overlap, most)
    places = tb.argwhere(chosen >= 0)
    return tb.concatenate([places[:, :2], tb.gather_nd(chosen, places)[:, None]], 1)


def _number(x: Tensor | None, default: T) -> Tensor | T:
    return default if x is None or x.size == 0 else x.reshape(())


@rule("RoiAlign")
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    output_height: int = 1,
    output_width: int = 1,
    mode: str = "avg",
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    coordinate_transformation_mode: str | None = None,
    node: Node,
) -> Tensor:
    averages = option("mode", mode, {"avg": True, "max": False})
    default = "half_pixel" if node.opset >= 16 else "output_half_pixel"
    transform = coordinate_transformation_mode or default
    offset = option(
        "coordinate_transformation_mode", transform, {"half_pixel": 0.5, "output_half_pixel": 0}
    )
    wide, corners = x.widened(), rois.widened() * spatial_scale - offset
    starts, extents = corners[:, 1::-1], corners[:, :1:-1] - corners[:, 1::-1]
    if not offset:
        extents = tb.maximum(extents, 1)
    bins = extents / tb.constant([output_height, output_width], wide.dtype)
    combine = Scalar.__add__ if averages else Scalar.maximum

    # With the channels last, they share each sample's place and weights.
    pixels = tb.moveaxis(wide, 1, -1)

    def code(i: Point, result: Buffer) -> None:
        roi, *place, channel = i
        steps = [bins.at(roi, k) for k in range(2)]
        counts = [
            s.like(sampling_ratio) if sampling_ratio > 0 else s.apply(math.CeilOp) for s in steps
        ]
        origins = [starts.at(roi, k) + tb.scalar(place[k], wide.dtype) * steps[k] for k in range(2)]
        batch, columns = batch_indices.at(roi), as_index(counts[1].maximum(0))

        def add_sample(so_far: Scalar, n: Scalar) -> Scalar:
            cell = [tb.convert(k, wide.dtype) for k in (n / columns, n.remainder(columns))]
            point = [origins[k] + (cell[k] + 0.5) * steps[k] / counts[k] for k in range(2)]
            ends = [tb.scalar(length, wide.dtype) for length in x.shape[2:]]
            inside = reduce(
                Scalar.__and__, ((p >= -1) & (p <= e) for p, e in zip(point, ends, strict=True))
            )
            point = [p.minimum(end - 1).maximum(0) for p, end in zip(point, ends, strict=True)]
            terms = weighted_neighbours(
                lambda *p: pixels.at(batch, *p, channel), point, x.shape[2:], tb.LINEAR, "border"
            )
            value = inside.select(reduce(combine, terms), 0)
            return n.equals(0).select(value, combine(so_far, value))

        total = fold_range(0, as_index(counts[0]) * columns, steps[0].like(0), add_sample)
        result[i] = total / (counts[0] * counts[1]).maximum(1) if averages else total

    shape = (rois.shape[0], output_height, output_width, x.shape[1])
    [pooled] = procedure(shape, [tb.empty(shape, wide.dtype)], code)
    return tb.moveaxis(pooled, -1, 1).astype(x.dtype)
