"""Ops on boxes."""

from __future__ import annotations

from functools import reduce

from tensmith.compiler.dialects import math
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor, dtypes, sizes
from tensmith.compiler.frontends.builder.indexing import Point
from tensmith.compiler.frontends.builder.procedures import (
    Buffer,
    as_index,
    fold_range,
    procedure,
    when,
)
from tensmith.compiler.frontends.builder.sampling import weighted_neighbours
from tensmith.compiler.frontends.builder.sorting import Heap, Slots
from tensmith.compiler.frontends.onnx.registry import Node, option, rule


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
    floor = _number(score_threshold, tb.constant(float("-inf"), scores.dtype))
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    low, high = tb.minimum(first, second), tb.maximum(first, second)

    def overlaps(batch: Scalar, a: Scalar, b: Scalar) -> Scalar:
        def area(box: Scalar, other: Scalar) -> Scalar:
            sides = (
                high.at(batch, box, k).minimum(high.at(batch, other, k))
                - low.at(batch, box, k).maximum(low.at(batch, other, k))
                for k in range(2)
            )
            return reduce(Scalar.__mul__, (side.maximum(0) for side in sides))

        shared = area(a, b)
        return (shared > 0) & (shared / (area(a, a) + area(b, b) - shared) > overlap.at())

    def code(row: Point, chosen: Buffer, candidates: Buffer) -> None:
        waiting = Slots(candidates, row, 2)

        def is_better(a: Scalar, b: Scalar) -> Scalar:
            first, second = scores.at(*row, a), scores.at(*row, b)
            return (first > second) | (first.equals(second) & (a < b))

        def admit(size: Scalar, box: Scalar) -> Scalar:
            with when(passes := scores.at(*row, box) > floor.at()):
                waiting[size] = box
            return size + as_index(passes)

        def consider(found: Scalar, rank: Scalar) -> Scalar:
            with when(has_room := found < tb.scalar(most)):
                waiting[size - 1 - rank] = heap.pop(size - rank)
            box = waiting[size - 1 - rank]
            keeps = fold_range(
                0,
                has_room.select(found, 0),
                has_room,
                lambda keeps, n: keeps & ~overlaps(row[0], box, chosen[*row, n]),
            )
            with when(keeps):
                chosen[*row, found] = box
            return found + as_index(keeps)

        size, heap = fold_range(0, count, tb.scalar(0), admit), Heap(waiting, is_better)
        heap.arrange(size)
        fold_range(0, size, tb.scalar(0), consider)

    nothing = tb.filled((*scores.shape[:2], most), -1, dtypes.int64)
    chosen, _ = procedure(scores.shape[:2], [nothing, tb.empty(scores.shape, dtypes.int64)], code)
    places = tb.transpose(tb.nonzero(chosen >= 0), (1, 0))
    return tb.concatenate([places[:, :2], tb.gather_nd(chosen, places)[:, None]], 1)


def _number(x: Tensor | None, default: Tensor) -> Tensor:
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
    transform = coordinate_transformation_mode or ("output_" * (node.opset < 16) + "half_pixel")
    offset = option(
        "coordinate_transformation_mode", transform, {"half_pixel": 0.5, "output_half_pixel": 0}
    )
    wide, corners = x.widened(), rois.widened() * spatial_scale - offset
    starts, extents = corners[:, 1::-1], corners[:, :1:-1] - corners[:, 1::-1]
    bins = tb.clip(extents, None if offset else 1) / tb.constant(
        [output_height, output_width], wide.dtype
    )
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
