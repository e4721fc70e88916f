"""Non-maximum suppression: of boxes that overlap, the one with the best score stays."""

from __future__ import annotations

from dataclasses import dataclass

from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor, dtypes
from tensmith.compiler.frontends.builder.indexing import Point
from tensmith.compiler.frontends.builder.procedures import (
    Buffer,
    as_index,
    fold_range,
    procedure,
    when,
)
from tensmith.compiler.frontends.builder.sorting import Heap, Slots
from tensmith.compiler.ir import Index


@dataclass(frozen=True)
class Boxes:
    low: Tensor
    high: Tensor

    @classmethod
    def of(cls, boxes: Tensor, has_centers: bool) -> Boxes:
        first, second = boxes[..., :2], boxes[..., 2:]
        if has_centers:
            first, second = first - second / 2, first + second / 2
        return cls(tb.minimum(first, second), tb.maximum(first, second))

    def overlap_by_more(self, batch: Scalar, a: Scalar, b: Scalar, share: Scalar) -> Scalar:
        shared = self._intersection(batch, a, b)
        union = self._intersection(batch, a, a) + self._intersection(batch, b, b) - shared
        return (shared > 0) & (shared / union > share)

    def _intersection(self, batch: Scalar, a: Scalar, b: Scalar) -> Scalar:
        height, width = (
            self.high.at(batch, a, k).minimum(self.high.at(batch, b, k))
            - self.low.at(batch, a, k).maximum(self.low.at(batch, b, k))
            for k in range(2)
        )
        return height.maximum(0) * width.maximum(0)


def choose_boxes(
    boxes: Boxes, scores: Tensor, floor: Tensor | None, overlap: Tensor, most: Index
) -> Tensor:
    """For each batch and class, the numbers of the boxes that stay, best first, and then -1."""

    def code(row: Point, chosen: Buffer, candidates: Buffer) -> None:
        waiting = Slots(candidates, row, 2)
        heap, size = _heap_of_candidates(waiting, scores, floor)

        def consider(found: Scalar, rank: Scalar) -> Scalar:
            with when(has_room := found < tb.scalar(most)):
                waiting[size - 1 - rank] = heap.pop(size - rank)
            box = waiting[size - 1 - rank]

            def stays_beside(stays: Scalar, n: Scalar) -> Scalar:
                return stays & ~boxes.overlap_by_more(row[0], box, chosen[*row, n], overlap.at())

            with when(stays := fold_range(0, has_room.select(found, 0), has_room, stays_beside)):
                chosen[*row, found] = box
            return found + as_index(stays)

        fold_range(0, size, tb.scalar(0), consider)

    nothing = tb.filled((*scores.shape[:2], most), -1, dtypes.int64)
    return procedure(scores.shape[:2], [nothing, tb.empty(scores.shape, dtypes.int64)], code)[0]


def _heap_of_candidates(slots: Slots, scores: Tensor, floor: Tensor | None) -> tuple[Heap, Scalar]:
    """In a body: the boxes that score above `floor`, and their number. Most are never sorted."""

    def is_better(a: Scalar, b: Scalar) -> Scalar:
        first, second = scores.at(*slots.row, a), scores.at(*slots.row, b)
        return (first > second) | (first.equals(second) & (a < b))

    def admit(size: Scalar, box: Scalar) -> Scalar:
        score = scores.at(*slots.row, box)
        with when(passes := score.equals(score) if floor is None else score > floor.at()):
            slots[size] = box
        return size + as_index(passes)

    heap, size = Heap(slots, is_better), fold_range(0, scores.shape[2], tb.scalar(0), admit)
    heap.arrange(size)
    return heap, size
