"""Computes a workgroup's share in vector registers, one tile at a time.

The left operand is read where it lies, one broadcast at a time, so a convolution needs no im2col
buffer. Packed weights are read front to back.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace

from tensmith.compiler.codegen.emit.emitter import Lanes
from tensmith.compiler.codegen.emit.memory import Array
from tensmith.compiler.codegen.emit.sums import Sums, has_many_products
from tensmith.compiler.codegen.schedules.cpu.contraction.blocks import BlockSummer
from tensmith.compiler.codegen.schedules.cpu.contraction.finishing import Finisher
from tensmith.compiler.codegen.schedules.cpu.contraction.operands import Operands
from tensmith.compiler.codegen.schedules.cpu.contraction.pieces import Piece
from tensmith.compiler.codegen.schedules.cpu.contraction.shares import Share
from tensmith.compiler.codegen.schedules.cpu.contraction.summing import Summer
from tensmith.compiler.ir import Index, Value
from tensmith.compiler.targets.cpu import CpuTarget

Cell = tuple[Index, int]
"""A row of a tile, and the number of a vector in it."""


class OnVectors:
    """Sums wait in `saved` between spans, and for an epilogue that needs the registers.

    What a very long sum has lost to rounding waits in `losses`.
    """

    def __init__(self, share: Share, operands: Operands, target: CpuTarget) -> None:
        self.share, self.e, self.core = share, share.e, target.core
        self.memory, blocking, tile = operands.elements.kernel.memory, share.blocking, share.tile
        summer = BlockSummer if share.contraction.op.in_blocks else Summer
        self.summer = summer(share, operands, target)
        self.finisher = Finisher(operands)
        self.lanes, self.has_spans = Lanes(tile.width, tile.width), blocking.depth is not None
        shape = blocking.rows * self.has_spans + tile.rows, tile.columns
        self.saved = self.memory.scratch(shape, share.contraction.sum_type)
        self.losses = None
        if self.has_spans and has_many_products(share.contraction):
            self.losses = self.memory.scratch(shape, share.contraction.sum_type)

    def emit(self) -> None:
        for panel in self.share.panels():
            for span in self.share.spans():
                self.summer.prepare(panel, span)
                for rows in self.share.row_tiles():
                    self._emit_tile(Piece(rows, panel, span))

    def _emit_tile(self, piece: Piece) -> None:
        rows, panel = piece.rows, piece.panel
        top = self.e.named(rows.place_in_band, self.share.blocking.rows) if self.has_spans else 0
        saved = _from_row(self.saved, top)
        cells: list[Cell] = [*itertools.product(range(rows.height), range(len(panel.vectors)))]
        sums = self._sum_so_far(piece, cells, saved, self.losses and _from_row(self.losses, top))

        is_whole = piece.span.is_last is True and rows.count == rows.height
        if is_whole and self.finisher.epilogue.is_light:
            for (row, vector), total in zip(cells, sums, strict=True):
                self.finisher.finish(total, rows.first + row, panel, vector)
            return
        for cell, total in zip(cells, sums, strict=True):
            self._store(total, saved, cell)
        with self.e.when(piece.span.is_last):
            for some in self._rows_to_finish(piece):
                self.finisher.finish_together(
                    lambda *cell: self._load(saved, cell), rows.first, some, panel
                )

    def _sum_so_far(
        self, piece: Piece, cells: list[Cell], saved: Array, losses: Array | None
    ) -> list[Value]:
        """A short sum runs on through its spans, so the size of the cache does not change it.

        A long one sums each span by itself, since the earlier ones would swallow its terms.
        """
        e, c = self.e, self.share.contraction
        sums = [zero := e.constant(0, c.sum_type, self.lanes)] * len(cells)
        sums_apart = not Sums.of_products(e, sums, len(sums), c).is_short(c.step_count)
        if self.has_spans and (start := losses if sums_apart else saved):
            with e.when(piece.span.has_previous, sums):
                sums[:] = [self._load(start, cell) for cell in cells]
        if losses:
            for cell in cells:
                self._store(zero, losses, cell)
        self.summer.add(sums, piece)
        if self.has_spans and sums_apart:
            with e.when(piece.span.has_previous, sums):
                for n, cell in enumerate(cells):
                    earlier, latest = e.scalar(self._load(saved, cell)), e.scalar(sums[n])
                    sums[n] = (earlier + latest).value
                    if losses:
                        self._store(earlier.add_with_loss(latest)[1].value, losses, cell)
        return sums

    def _rows_to_finish(self, piece: Piece) -> Iterator[list[Index]]:
        """Rows of few vectors go several at a time."""
        most = self.core.chains_that_hide_latency // len(piece.panel.vectors)
        size = next((n for n in range(most, 1, -1) if piece.rows.count % n == 0), 1)
        for number in self.e.loop(piece.rows.count // size):
            yield [number * size + n for n in range(size)]

    def _load(self, array: Array, cell: Cell) -> Value:
        return self.memory.load(array, self._position(*cell), self.lanes)

    def _store(self, value: Value, array: Array, cell: Cell) -> None:
        self.memory.store(value, array, self._position(*cell), self.lanes)

    def _position(self, row: Index, vector: int) -> tuple[Index, Index]:
        return row, vector * self.lanes.width + self.lanes.lane


def _from_row(array: Array, row: Index) -> Array:
    return replace(array, offset=array.address((row, 0)))
