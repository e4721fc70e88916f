"""The innermost loops of a contraction, which add products to a tile of sums in registers."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace

from tensmith.compiler.analysis.access import Element, Position
from tensmith.compiler.codegen.emit.emitter import ONE, Lanes
from tensmith.compiler.codegen.emit.sums import Sums
from tensmith.compiler.codegen.schedules.cpu.contraction.blocking import (
    Blocking,
    steps_per_instruction,
)
from tensmith.compiler.codegen.schedules.cpu.contraction.operands import Operands
from tensmith.compiler.codegen.schedules.cpu.contraction.pieces import Piece, Span
from tensmith.compiler.codegen.schedules.cpu.contraction.prefetching import Stream
from tensmith.compiler.codegen.schedules.cpu.contraction.scales import STEPS_IN_A_GROUP, scale_of
from tensmith.compiler.codegen.schedules.cpu.tiles import Tile, add_products
from tensmith.compiler.dialects import math, quantized
from tensmith.compiler.ir import Index, Use, Value, expr, types
from tensmith.compiler.targets.cpu import CpuTarget

_UNROLLED_STEPS = 4


class Summer:
    """Its methods replace the items of `sums`, which lists a tile's vectors row by row."""

    def __init__(
        self, operands: Operands, blocking: Blocking, tile: Tile, target: CpuTarget
    ) -> None:
        self.operands, self.tile, self.core = operands, tile, target.core
        self.kernel, self.e = operands.elements.kernel, operands.elements.kernel.emitter
        self.sum_type = operands.contraction.sum_type
        stream = Stream.find(operands, blocking, target)
        self.steps_at_once = steps_per_instruction(operands.contraction) if stream else 1
        self.stream = stream if blocking.streams else None

    def zeros(self, count: int) -> list[Value]:
        return [self.e.constant(0, self.sum_type, Lanes(self.tile.width, self.tile.width))] * count

    def add(self, sums: list[Value], piece: Piece) -> None:
        with self.e.scope():
            self.operands.locate_rows(map(piece.rows.row, range(piece.rows.height)))
            # Sums for each group need more registers, which only a single row leaves.
            if piece.rows.height == 1 and self._has_group_scales(piece.span):
                self._add_by_groups(sums, piece)
            else:
                self._add_span(sums, piece)

    def _add_by_groups(self, sums: list[Value], piece: Piece) -> None:
        """Scales the sum of each group of quantised weights, instead of each weight."""
        e, panel = self.e, piece.panel
        (*outer, start), (*outer_lengths, length) = piece.span.starts, piece.span.lengths
        for number in self._running(sums).loop(length // STEPS_IN_A_GROUP):
            group = Span(
                [*outer, start + number * STEPS_IN_A_GROUP], [*outer_lengths, STEPS_IN_A_GROUP]
            )
            scales = [self._scale(panel.column(n), tuple(group.starts)) for n in range(len(sums))]
            parts = self.zeros(len(sums))
            with e.scope():
                one = e.constant(1, scales[0].tensor.shaped.element)
                self.operands.elements.give(scales[0].tensor, one)
                self._add_span(parts, replace(piece, span=group))
            for n, (part, scale) in enumerate(zip(parts, scales, strict=True)):
                factor = e.scalar(self.operands.read(scale, panel.vectors[n])).to(self.sum_type)
                sums[n] = e.emit(math.FmaOp(part, factor.value, sums[n]))

    def _running(self, sums: list[Value]) -> Sums:
        return Sums.of_products(self.e, sums, len(sums), self.operands.contraction)

    def _has_group_scales(self, span: Span) -> bool:
        (*outer, start), (*outer_lengths, length) = span.starts, span.lengths
        if any(each != 1 for each in outer_lengths) or self.sum_type != types.f32:
            return False
        step = expr.counter("step", STEPS_IN_A_GROUP)
        first = start + expr.var("group", 0) * STEPS_IN_A_GROUP
        scale = scale_of(self.operands.weight(0, (*outer, first + step)), self.kernel.shapes)
        is_whole = length % STEPS_IN_A_GROUP == 0
        return is_whole and scale is not None and expr.as_var(step) not in scale.variables

    def _scale(self, column: Index, step: Position) -> Element:
        scale = scale_of(self.operands.weight(column, step), self.kernel.shapes)
        assert scale is not None
        return scale

    def _add_span(self, sums: list[Value], piece: Piece) -> None:
        size, copies = len(sums), 2 if self._would_stall(sums, piece) else 1
        add = self._add_products if self.steps_at_once == 1 else self._add_byte_products
        sums += self.zeros(size * (copies - 1))
        for turn, step in self._steps(piece, sums):
            copy = slice(turn % copies * size, (turn % copies + 1) * size)
            with self.e.scope():  # the tile leaves no register for a load that steps share
                sums[copy] = add(sums[copy], piece, step)
        for n, other in enumerate(sums[size:]):
            sums[n] = (self.e.scalar(sums[n]) + self.e.scalar(other)).value
        del sums[size:]

    def _would_stall(self, sums: list[Value], piece: Piece) -> bool:
        """A few sums would wait for their own last additions, unless two copies take turns.

        A matrix's leftover tiles are too rare to gain, and would round unlike its other tiles.
        """
        is_lone_row = (
            piece.rows.height == 1 and expr.estimate(self.operands.contraction.row_count, 1) == 1
        )
        return (
            is_lone_row
            and len(sums) < self.core.chains_that_hide_latency
            and self.sum_type == types.f32
        )

    def _steps(self, piece: Piece, carried: list[Value]) -> Iterator[tuple[int, Position]]:
        """Each step of the span, after its number among those that are unrolled together."""
        e, at_once, (*outer_lengths, length) = self.e, self.steps_at_once, piece.span.lengths
        instructions = length // at_once
        is_short = isinstance(instructions, int) and instructions < 2 * _UNROLLED_STEPS
        unrolled = max(1, expr.estimate(instructions)) if is_short else _UNROLLED_STEPS
        running = self._running(carried)
        for outer in running.loops(outer_lengths, instructions):
            for start, count in running.tiles(instructions, unrolled, unrolled):
                if count == unrolled and self.stream:
                    self.stream.prefetch(
                        piece, self.tile, (*outer, start * at_once), unrolled * at_once
                    )
                run = range(count) if isinstance(count, int) else e.loop(count, carried)
                for turn, n in enumerate(run):
                    offsets = zip(piece.span.starts, [*outer, (start + n) * at_once], strict=True)
                    yield turn, tuple(first + offset for first, offset in offsets)

    def _add_products(self, sums: list[Value], piece: Piece, step: Position) -> list[Value]:
        panel, operands = piece.panel, self.operands
        right = [operands.right(panel.column(n), step, v) for n, v in enumerate(panel.vectors)]
        add_products(self.e, sums, lambda n: operands.left(piece.rows.row(n), step), right)
        return sums

    def _add_byte_products(self, sums: list[Value], piece: Piece, step: Position) -> list[Value]:
        """Each lane of a sum takes `steps_at_once` neighbouring bytes of both operands."""
        c, at_once, (*outer, last) = self.operands.contraction, self.steps_at_once, step

        def read(use: Use, row: Index, first_column: Index, columns: Lanes) -> Value:
            lanes = Lanes(columns.width * at_once, columns.count * at_once)
            column, term = first_column + lanes.lane // at_once, last + lanes.lane % at_once
            return self.operands.read(
                self.operands.element(use, row, column, (*outer, term)), lanes
            )

        start, vectors = piece.panel.start, piece.panel.vectors
        rights = [read(c.right, 0, start + n * v.width, v) for n, v in enumerate(vectors)]
        signs = c.is_unsigned(c.left), c.is_unsigned(c.right)
        cells = zip(sums, itertools.product(range(piece.rows.height), rights), strict=True)
        return [
            self.e.emit(
                quantized.DotOp(total, read(c.left, piece.rows.row(n), 0, ONE), right, *signs)
            )
            for total, (n, right) in cells
        ]
