"""The schedule for matmuls and convolutions: register tiles, with lanes along the columns.

The left operand is read where it lies, one broadcast at a time, so a convolution needs no im2col
buffer. Packed weights are read front to back.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace

from tensmith.compiler.analysis.access import Position
from tensmith.compiler.analysis.contraction import Contraction
from tensmith.compiler.codegen.emit.elements import Elements
from tensmith.compiler.codegen.emit.emitter import Lanes
from tensmith.compiler.codegen.emit.epilogue import Epilogue
from tensmith.compiler.codegen.emit.kernel import Grid, Kernel
from tensmith.compiler.codegen.emit.memory import Array
from tensmith.compiler.codegen.emit.sums import has_many_products
from tensmith.compiler.codegen.schedules.cpu.contraction.blocking import choose_blocking, tile_for
from tensmith.compiler.codegen.schedules.cpu.contraction.operands import Operands
from tensmith.compiler.codegen.schedules.cpu.contraction.pieces import Panel, Piece, Rows, Span
from tensmith.compiler.codegen.schedules.cpu.contraction.summing import Summer
from tensmith.compiler.codegen.schedules.cpu.interleaving import interleaved
from tensmith.compiler.codegen.schedules.cpu.machine import Machine
from tensmith.compiler.codegen.schedules.cpu.tiles import vectors_of
from tensmith.compiler.dialects import arith
from tensmith.compiler.ir import Index, Value, expr


class ContractionSchedule:
    def __init__(self, kernel: Kernel, machine: Machine, contraction: Contraction) -> None:
        self.kernel, self.e = kernel, kernel.emitter
        self.contraction, self.target = contraction, machine.target
        self.blocking = blocking = choose_blocking(contraction, machine.leader)
        self.tile = blocking.tile
        if machine.target != machine.leader:
            self.tile = tile_for(contraction, machine.target, blocking.tile.columns)
        self.elements = Elements(kernel, machine.lanes())
        self.epilogue = Epilogue(self.elements, contraction.op.result)
        self.rows = expr.product(contraction.sizes(contraction.rows))
        self.columns = contraction.extents[contraction.column]
        self.keeps_losses = bool(blocking.depth) and has_many_products(contraction)

    def emit(self) -> Grid:
        e, blocking = self.e, self.blocking
        batches = self.contraction.sizes(self.contraction.batch)
        row_groups = expr.ceildiv(self.rows, blocking.rows)
        per_band = expr.minimum(blocking.workgroups_per_band, row_groups)
        bands = expr.ceildiv(row_groups, blocking.workgroups_per_band)
        grid = per_band, expr.ceildiv(self.columns, blocking.columns), bands * expr.product(batches)

        x, y, z = self.kernel.workgroup(grid)
        extents = (*batches, bands)
        *batch, band = map(e.named, expr.delinearize(z, extents), extents)
        summer = Summer(
            Operands(self.contraction, self.elements, tuple(batch)),
            blocking,
            self.tile,
            self.target,
        )
        band_start = band * blocking.workgroups_per_band * blocking.rows
        saved = self.kernel.memory.scratch(self._scratch_shape(), self.contraction.sum_type)
        for panel in self._panels(y):
            for span in self._spans():
                for first, count, height in self._row_tiles(band_start + x * blocking.rows):
                    rows = Rows(first, count, height, first - band_start)
                    self._emit_tile(summer, Piece(rows, panel, span), saved)
        return grid

    def _scratch_shape(self) -> tuple[int, int]:
        """What a sum has lost to rounding is kept in a second tile, beside its own."""
        rows = self.blocking.rows * bool(self.blocking.depth) + self.tile.rows
        return rows, self.tile.columns * (1 + self.keeps_losses)

    def _panels(self, group: Index) -> Iterator[Panel]:
        for start, length in self.e.tile(group, self.columns, self.blocking.columns):
            for offset, count in self.e.tiles(length, self.tile.columns):
                yield Panel(start + offset, vectors_of(self.e, count, self.tile))

    def _spans(self) -> Iterator[Span]:
        e, loop, size = self.e, self.blocking.depth_loop, self.blocking.depth
        extents = list(self.contraction.sizes(self.contraction.depth))
        if size is None:
            yield Span([0] * len(extents), extents)
            return
        counts, inner = [*extents[:loop], expr.ceildiv(extents[loop], size)], extents[loop + 1 :]
        for number in e.loop(expr.product(counts)):
            *outer, part = map(e.named, expr.delinearize(number, counts), counts)
            yield Span(
                [*outer, part * size, *[0] * len(inner)],
                [*[1] * loop, expr.minimum(size, extents[loop] - part * size), *inner],
                e.is_less(0, number),
                e.is_less(expr.product(counts), number + 2),
            )

    def _row_tiles(self, first: Index) -> Iterator[tuple[Index, Index, int]]:
        """Each tile of a workgroup: its first row, its number of rows, and the most it can have."""
        e, size = self.e, self.tile.rows
        if self.blocking.rows % size or not isinstance(self.rows, int):
            length = expr.minimum(self.blocking.rows, self.rows - first)
            heights = sorted({0, 1, size // 2, size})
            for number in e.loop(expr.ceildiv(length, size)):
                count = expr.minimum(size, length - number * size)
                for lower, height in itertools.pairwise(heights):
                    for _ in e.when(e.less(count - lower - 1, height - lower, unsigned=True)):
                        rows = (
                            1 if height == 1 else e.variable(e.index(count), lower + 1, height + 1)
                        )
                        yield first + number * size, rows, height
            return
        whole, tiles = self.rows // size, self.blocking.rows // size
        for number in e.loop(expr.minimum(tiles, whole - first // size) if whole else 0):
            yield e.named(first // size + number, whole) * size, size, size
        if self.rows % size:
            has_last = e.less(whole - first // size, tiles, unsigned=True)
            for _ in e.when(True if self.rows <= self.blocking.rows else has_last):
                yield whole * size, self.rows % size, self.rows % size

    def _emit_tile(self, summer: Summer, piece: Piece, saved: Array) -> None:
        """Sums wait in `saved` between spans, and for an epilogue that needs the registers."""
        e, memory, whole = self.e, self.kernel.memory, Lanes(self.tile.width, self.tile.width)
        rows, vectors = piece.rows, range(len(piece.panel.vectors))
        top = e.named(rows.place_in_band, self.blocking.rows) if self.blocking.depth else 0
        cells = list(itertools.product(range(rows.height), vectors))

        def slot(row: Index, vector: int) -> Position:
            return top + row, vector * whole.width + whole.lane

        sums = self._sum_so_far(summer, piece, saved, [slot(*cell) for cell in cells])
        if piece.span.is_last is True and rows.count == rows.height and self.epilogue.is_light:
            for cell, total in zip(cells, sums, strict=True):
                self._finish(total, summer.operands, piece, *cell)
            return
        for cell, total in zip(cells, sums, strict=True):
            memory.store(total, saved, slot(*cell), whole)
        for _ in e.when(piece.span.is_last):
            for some in self._rows_to_finish(piece):
                with interleaved(e):
                    for row, vector in itertools.product(some, vectors):
                        total = memory.load(saved, slot(row, vector), whole)
                        self._finish(total, summer.operands, piece, row, vector)

    def _sum_so_far(
        self, summer: Summer, piece: Piece, saved: Array, slots: list[Position]
    ) -> list[Value]:
        """Sums a span by itself, and then adds the earlier ones, which would swallow its terms."""
        e, memory, whole = self.e, self.kernel.memory, Lanes(self.tile.width, self.tile.width)
        losses = replace(saved, offset=saved.offset + self.tile.columns)
        sums = summer.zeros(len(slots))
        if self.keeps_losses:
            for _ in e.when(piece.span.has_previous, sums):
                sums[:] = [memory.load(losses, slot, whole) for slot in slots]
            for slot, zero in zip(slots, summer.zeros(len(slots)), strict=True):
                memory.store(zero, losses, slot, whole)
        summer.add(sums, piece)
        for _ in e.when(piece.span.has_previous, sums):
            for n, slot in enumerate(slots):
                earlier, latest = e.scalar(memory.load(saved, slot, whole)), e.scalar(sums[n])
                sums[n] = (earlier + latest).value
                if self.keeps_losses:
                    memory.store(earlier.add_with_loss(latest)[1].value, losses, slot, whole)
        return sums

    def _rows_to_finish(self, piece: Piece) -> Iterator[list[Index]]:
        """Rows of few vectors go several at a time."""
        count, most = (
            piece.rows.count,
            self.target.core.chains_that_hide_latency // len(piece.panel.vectors),
        )
        size = next((n for n in range(most, 1, -1) if count % n == 0), 1)
        for number in self.e.loop(count // size):
            yield [number * size + n for n in range(size)]

    def _finish(
        self, total: Value, operands: Operands, piece: Piece, row: Index, vector: int
    ) -> None:
        [output], lanes = self.contraction.op.output_uses, piece.panel.vectors[vector]
        steps = (0,) * len(self.contraction.depth)
        place = operands.element(output, piece.rows.first + row, piece.panel.column(vector), steps)
        initial, result = (
            self.elements.at(place.tensor, place.position, lanes),
            self.e.scalar(total),
        )
        if arith.constant_number(initial) != 0:
            result += self.e.scalar(self.e.spread(initial, lanes))
        self.epilogue.store(result.value, place.position, lanes)
