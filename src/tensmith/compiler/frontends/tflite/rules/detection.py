"""Choosing among a detector's boxes. Results have a fixed size, and end in zeros."""

import numpy as np
from flatbuffers import flexbuffers

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor, dtypes, sizes
from tensmith.compiler.frontends.builder.boxes import Boxes, choose_boxes
from tensmith.compiler.frontends.refusals import Unsupported
from tensmith.compiler.frontends.tflite.registry import rule, size_from
from tensmith.compiler.ir import Index
from tensmith.errors import CompileError

_DETECTIONS_PER_CLASS = 100


def _chosen(boxes: Tensor, scores: Tensor, floor: Tensor, overlap: Tensor, most: Index) -> Tensor:
    """For each row of `scores`, the numbers of the boxes that stay, and then -1."""
    sizes.same_size(boxes.shape[0], scores.shape[1], "the numbers of boxes and of scores")
    corners = Boxes(boxes[None], has_centers=False)
    return choose_boxes(corners, scores[None], floor.reshape(()), overlap.reshape(()), most)[0]


def _rows(x: Tensor, chosen: Tensor) -> Tensor:
    taken = tb.take(x, tb.maximum(chosen, 0), 0)
    return tb.where(tb.per_channel(chosen >= 0, taken, 0), taken, 0)


def _count(chosen: Tensor) -> Tensor:
    return tb.sum((chosen >= 0).astype(dtypes.int32))


@rule("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor,
    overlap: Tensor,
    floor: Tensor,
    sigma: Tensor | None = None,
) -> list[Tensor]:
    if sigma is not None and (sigma.constant is None or sigma.constant.any()):
        raise Unsupported("soft suppression is not supported")
    chosen = _chosen(boxes, scores[None], floor, overlap, size_from(most))[0]
    kept_scores = [] if sigma is None else [_rows(scores, chosen)]
    return [tb.maximum(chosen, 0), *kept_scores, _count(chosen)]


@rule("TFLite_Detection_PostProcess")
def detection_postprocess(
    offsets: Tensor, scores: Tensor, anchors: Tensor, *, custom_options: bytes
) -> list[Tensor]:
    """The boxes, classes and scores of the best detections, and their number."""
    try:
        options = {
            "detections_per_class": _DETECTIONS_PER_CLASS,
            **flexbuffers.Loads(custom_options),
        }
    except Exception as error:  # The reader has no type of its own for damage.
        raise CompileError(f"its options cannot be read: {error}") from None
    scales = tb.constant([options[f"{n}_scale"] for n in "yxhw"], dtypes.float32)
    boxes = _decoded(tb.squeeze(offsets, 0)[:, :4] / scales, anchors)
    scores = tb.squeeze(scores, 0)[:, -options["num_classes"] :]  # without any background
    # A score at the threshold passes.
    floor = tb.constant(np.nextafter(np.float32(options["nms_score_threshold"]), -np.inf))
    overlap, most = (
        tb.constant(options["nms_iou_threshold"], floor.dtype),
        options["max_detections"],
    )
    if options["max_classes_per_detection"] != 1:
        raise Unsupported("more than one class for each detection is not supported")
    if options.get("use_regular_nms"):
        by_class, each = tb.matrix_transpose(scores), min(options["detections_per_class"], most)
        candidates = _chosen(boxes, by_class, floor, overlap, each)
        chosen, classes, best = _best_of_all_classes(candidates, by_class, most)
    else:
        peaks = tb.max(scores, 1)
        chosen = _chosen(boxes, peaks[None], floor, overlap, most)[0]
        classes, best = tb.argmax(_rows(scores, chosen), 1), _rows(peaks, chosen)
    return [y[None] for y in (_rows(boxes, chosen), classes, best, _count(chosen))]


def _decoded(offsets: Tensor, anchors: Tensor) -> Tensor:
    """Corners, from the middles and sizes of anchors and the changes to those."""
    middles = offsets[:, :2] * anchors[:, 2:] + anchors[:, :2]
    halves = 0.5 * tb.exp(offsets[:, 2:]) * anchors[:, 2:]
    return tb.concatenate([middles - halves, middles + halves], 1)


def _best_of_all_classes(candidates: Tensor, scores: Tensor, most: int) -> list[Tensor]:
    """The boxes, classes and scores of the best among each class's candidates."""
    own = tb.where(
        candidates >= 0, tb.take_along_axis(scores, tb.maximum(candidates, 0), 1), -np.inf
    )
    best, places = tb.top_k(tb.pad(tb.flatten(own), [(0, most)], -np.inf), most, 0)
    chosen = tb.take(tb.pad(tb.flatten(candidates), [(0, most)], -1), places, 0)
    return [chosen, *(tb.where(chosen >= 0, y, 0) for y in (places // candidates.shape[1], best))]
