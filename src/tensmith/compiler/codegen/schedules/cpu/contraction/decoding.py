"""Decodes a span of narrow weights once for all rows, where that takes longer than their products.

It does with no instruction to widen f16, as scales are too, and with codes that pick from a table.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from tensmith.compiler.analysis.access import Position
from tensmith.compiler.codegen.emit.emitter import Emitter, Lanes
from tensmith.compiler.codegen.emit.memory import Array
from tensmith.compiler.codegen.schedules.cpu.contraction.blocking import Blocking
from tensmith.compiler.codegen.schedules.cpu.contraction.operands import Operands
from tensmith.compiler.codegen.schedules.cpu.contraction.pieces import Panel, Span
from tensmith.compiler.codegen.schedules.cpu.tiles import Tile
from tensmith.compiler.dialects import arith
from tensmith.compiler.ir import Index, Value, types
from tensmith.compiler.targets.cpu import CpuTarget

_STEPS_TOGETHER = 8  # which share their scale, and know their places in a byte
_FEW_CHOICES = 4


@dataclass(frozen=True)
class Decoded:
    operands: Operands
    array: Array
    """By the step within the span, and the column within the panel."""
    lanes: Lanes

    @classmethod
    def find(
        cls, operands: Operands, blocking: Blocking, tile: Tile, target: CpuTarget
    ) -> Decoded | None:
        c = operands.contraction
        weight = operands.weight(0, (0,) * len(c.depth)).tensor
        is_quick = target.has_f16_conversion and _choices_in(weight) <= _FEW_CHOICES
        if is_quick or c.sum_type != types.f32 or c.row_count == 1:
            return None
        place, lengths = operands.weight_place(0, (0,) * len(c.depth)), [*c.sizes(c.depth)]
        if not place or types.byte_width(place[0].buffer.shaped.element) >= 4:
            return None
        if blocking.depth:
            lengths[: blocking.depth_loop + 1] = [*[1] * blocking.depth_loop, blocking.depth]
        shape = [length for length in lengths if isinstance(length, int)]
        if len(shape) < len(lengths):
            return None
        array = operands.elements.kernel.memory.scratch([*shape, tile.columns], types.f32)
        return cls(operands, array, Lanes(tile.width, tile.width))

    def fill(self, panel: Panel, span: Span) -> None:
        kernel = self.operands.elements.kernel
        for offsets in _offsets(kernel.emitter, span):
            step = tuple(start + n for start, n in zip(span.starts, offsets, strict=True))
            for n, lanes in enumerate(panel.vectors):
                value = self.operands.right(panel.column(n), step, lanes)
                kernel.memory.store(value, self.array, self._place(offsets, n), self.lanes)

    def read(self, panel: Panel, span: Span, step: Position) -> list[Value]:
        offsets = [n - start for start, n in zip(span.starts, step, strict=True)]
        places = (self._place(offsets, n) for n in range(len(panel.vectors)))
        return [
            self.operands.elements.kernel.memory.load(self.array, p, self.lanes) for p in places
        ]

    def _place(self, offsets: list[Index], vector: int) -> Position:
        return *offsets, vector * self.lanes.width + self.lanes.lane


def _choices_in(weight: Value) -> int:
    """How many selections lie between a weight and its code, which is each op's first operand."""
    if weight.op is None or not weight.op.operands:
        return 0
    return len(weight.op.find(arith.SelectOp)) + _choices_in(weight.op.operands[0])


def _offsets(e: Emitter, span: Span) -> Iterator[list[Index]]:
    *outer_lengths, length = span.lengths
    for outer in e.loops(outer_lengths):
        for start, count in e.tiles(length, _STEPS_TOGETHER):
            for n in range(_STEPS_TOGETHER) if count == _STEPS_TOGETHER else e.loop(count):
                yield [*outer, start + n]
