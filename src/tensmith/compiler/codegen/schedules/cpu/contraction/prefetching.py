"""While one span of packed weights is in use, fetches the next, a little with each step."""

from __future__ import annotations

from dataclasses import dataclass

from tensmith.compiler.analysis.access import Position
from tensmith.compiler.codegen.emit.memory import SECOND_LEVEL, Array
from tensmith.compiler.codegen.schedules.cpu.contraction.blocking import (
    Blocking,
)
from tensmith.compiler.codegen.schedules.cpu.contraction.operands import Operands
from tensmith.compiler.codegen.schedules.cpu.contraction.pieces import Piece
from tensmith.compiler.codegen.schedules.cpu.tiles import Tile
from tensmith.compiler.ir import Index, expr, types
from tensmith.compiler.targets.cpu import CpuTarget


@dataclass(frozen=True)
class Stream:
    """Packed weights, of which each step of the sum takes the next `stride` elements."""

    operands: Operands
    blocking: Blocking
    target: CpuTarget
    array: Array
    stride: int

    @classmethod
    def find(cls, operands: Operands, blocking: Blocking, target: CpuTarget) -> Stream | None:
        depth = operands.contraction.sizes(operands.contraction.depth)
        first = (0,) * len(depth)
        start = operands.weight_place(0, first)
        later = operands.weight_place(0, (*first[1:], 4))
        next_panel = operands.weight_place(blocking.tile.columns, first)
        if not (start and later and next_panel):
            return None
        stride = (later[1] - start[1]) // 4
        if isinstance(stride, int) and next_panel[1] - start[1] == expr.product(depth) * stride:
            return cls(operands, blocking, target, start[0], stride)
        return None

    def prefetch(self, piece: Piece, tile: Tile, offset: Position, steps: int) -> None:
        """Fetches the share that goes with `steps` steps, from `offset` in the piece's span on."""
        band = self.blocking.rows * self.blocking.workgroups_per_band
        rows = expr.minimum(band, self.operands.contraction.row_count)
        tiles, lengths = expr.maximum(1, expr.ceildiv(rows, tile.rows)), piece.span.lengths
        done = expr.linearize([piece.rows.place_in_band // tile.rows, *offset], [0, *lengths])
        if tiles == 1 or (piece.rows.height < tile.rows and not isinstance(tiles, int)):
            ahead = self.target.page_bytes // self._item_bytes + done * self.stride
            self._fetch(piece, ahead, self._lines_for_one_reader(steps))
        else:  # The tiles of a band read the same span, and share the fetching of the next.
            pace = expr.ceildiv(self.stride, tiles)
            ahead = expr.product(lengths) * self.stride + done * pace
            elements = steps * (pace if isinstance(pace, int) else self.stride // 2)
            self._fetch(piece, ahead, -(-elements // self._line))

    @property
    def _item_bytes(self) -> int:
        return types.byte_width(self.array.buffer.shaped.element)

    @property
    def _line(self) -> int:
        return self.target.cache_line_bytes // self._item_bytes

    def _lines_for_one_reader(self, steps: int) -> int:
        """The hardware follows a stream that is read only once, given a nudge across pages.

        But decoding bytes keeps a core too busy to run ahead, so it asks for every line.
        """
        decodes = self._item_bytes == 1 and self.blocking.steps_at_once == 1
        return -(-steps * self.stride // self._line) if decodes else 1

    def _fetch(self, piece: Piece, ahead: Index, lines: int) -> None:
        place = self.operands.weight_place(piece.panel.start, tuple(piece.span.starts))
        assert place is not None
        for n in range(lines):
            address = place[1] + ahead + n * self._line
            self.operands.elements.kernel.memory.prefetch(self.array, address, SECOND_LEVEL)
