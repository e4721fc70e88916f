"""The innermost loops of a contraction, which add products to a tile of sums in registers."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace
from math import gcd

from tensmith.compiler.analysis.access import Element, Position, locate, loops_at
from tensmith.compiler.codegen.emit.emitter import ONE, Lanes
from tensmith.compiler.codegen.emit.sums import Sums
from tensmith.compiler.codegen.schedules.cpu.contraction.decoding import Decoded
from tensmith.compiler.codegen.schedules.cpu.contraction.operands import Operands
from tensmith.compiler.codegen.schedules.cpu.contraction.pieces import Panel, Piece, Span
from tensmith.compiler.codegen.schedules.cpu.contraction.prefetching import Stream
from tensmith.compiler.codegen.schedules.cpu.contraction.shares import Share
from tensmith.compiler.codegen.schedules.cpu.contraction.squares import (
    Squares,
    instruction_for_squares,
)
from tensmith.compiler.codegen.schedules.cpu.tiles import add_products
from tensmith.compiler.dialects import math, quantized
from tensmith.compiler.ir import Index, Use, Value, expr, types
from tensmith.compiler.targets.cpu import CpuTarget

_SMALLEST_GROUP = 5  # of weights whose sum is worth scaling as one
_STEPS_OF_A_LONE_ROW = 4  # that are unrolled together; it leaves registers to spare on any core


class Summer:
    """Its methods replace the items of `sums`, which lists a tile's vectors row by row."""

    def __init__(self, share: Share, operands: Operands, target: CpuTarget) -> None:
        blocking, tile = share.blocking, share.tile
        self.share, self.operands, self.tile, self.core = share, operands, tile, target.core
        self.kernel, self.e = operands.elements.kernel, operands.elements.kernel.emitter
        self.sum_type = operands.contraction.sum_type
        stream = Stream.find(operands, blocking, target)
        self.steps_at_once = blocking.steps_at_once if stream else 1
        self.stream = stream if blocking.streams else None
        self.decoded = (
            Decoded.find(operands, blocking, tile, target) if self.steps_at_once == 1 else None
        )
        """The span that tiles of several rows read, once it has been filled."""
        instruction = instruction_for_squares(operands.contraction, target)
        self.squares = (
            Squares(operands, instruction) if instruction and self.steps_at_once > 1 else None
        )

    def prepare(self, panel: Panel, span: Span) -> None:
        """Comes before the tiles of all rows."""
        if self.decoded:
            with self.e.when(self.e.is_less(1, self.share.row_count)):
                self.decoded.fill(panel, span)

    def zeros(self, count: int) -> list[Value]:
        return [self.e.constant(0, self.sum_type, Lanes(self.tile.width, self.tile.width))] * count

    def add(self, sums: list[Value], piece: Piece) -> None:
        with self.e.scope():
            self.operands.locate_rows(map(piece.rows.row, range(piece.rows.height)))
            # Sums for each group need more registers, which only a single row leaves.
            if piece.rows.height == 1 and (size := self._steps_per_scale(piece.span)):
                self._add_by_groups(sums, piece, size)
            elif piece.rows.height > 1 and self.squares:
                self._add_by_squares(sums, piece, self.squares)
            else:
                self._add_span(sums, piece)

    def _add_by_squares(self, sums: list[Value], piece: Piece, squares: Squares) -> None:
        """An odd row out is paired with a copy of itself."""
        spare = self.zeros(piece.rows.height % 2 * len(piece.panel.vectors))
        grouped = squares.regrouped([*sums, *spare], piece)
        for _, step in self._steps(piece, grouped, squares.instruction.depth):
            with self.e.scope():
                grouped[:] = squares.add(grouped, piece, step)
        sums[:] = squares.regrouped(grouped, piece)[: len(sums)]

    def _add_by_groups(self, sums: list[Value], piece: Piece, size: int) -> None:
        """Scales the sum of each group of quantised weights, instead of each weight."""
        e, panel = self.e, piece.panel
        (*outer, start), (*outer_lengths, length) = piece.span.starts, piece.span.lengths
        for number in self._running(sums).loop(length // size):
            group = Span([*outer, start + number * size], [*outer_lengths, size])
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

    def _steps_per_scale(self, span: Span) -> int | None:
        """The length of the runs into which the span divides, if each has only one scale."""
        (*outer, start), (*outer_lengths, length) = span.starts, span.lengths
        op = locate(self.operands.weight(0, (*outer, start)), self.kernel.shapes).tensor.op
        if not isinstance(op, quantized.DequantizeOp) or op.scales in (None, op.offsets):
            return None
        size = gcd(op.format.group, expr.estimate(length))
        is_whole = size >= _SMALLEST_GROUP and length % size == 0 and set(outer_lengths) <= {1}
        if not is_whole or not self.sum_type == op.result.shaped.element == types.f32:
            return None
        step = expr.counter("step", size)
        scale = self._scale(0, (*outer, start + expr.var("group", 0) * size + step))
        is_shared = scale.tensor.op is None and expr.as_var(step) not in scale.variables
        return size if is_shared else None

    def _scale(self, column: Index, step: Position) -> Element:
        weight = locate(self.operands.weight(column, step), self.kernel.shapes)
        op = weight.tensor.op
        assert isinstance(op, quantized.DequantizeOp)
        return locate(Element(op.inputs[1], op.maps[1](loops_at(weight))), self.kernel.shapes)

    def _add_span(self, sums: list[Value], piece: Piece) -> None:
        size, copies = len(sums), 2 if self._would_stall(sums, piece) else 1
        add = self._add_products if self.steps_at_once == 1 else self._add_narrow_products
        sums += self.zeros(size * (copies - 1))
        for turn, step in self._steps(piece, sums, self.steps_at_once):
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

    def _steps(
        self, piece: Piece, carried: list[Value], at_once: int
    ) -> Iterator[tuple[int, Position]]:
        """Each step of the span, after its number among those that are unrolled together."""
        e, (*outer_lengths, length) = self.e, piece.span.lengths
        instructions = length // at_once
        usual = _STEPS_OF_A_LONE_ROW if piece.rows.height == 1 else self.core.unrolled_steps
        is_short = isinstance(instructions, int) and instructions < 2 * usual
        unrolled = max(1, expr.estimate(instructions)) if is_short else usual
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
        if self.decoded and piece.rows.height > 1:
            right = self.decoded.read(panel, piece.span, step)
        else:
            right = [operands.right(panel.column(n), step, v) for n, v in enumerate(panel.vectors)]
        add_products(self.e, sums, lambda n: operands.left(piece.rows.row(n), step), right)
        return sums

    def _add_narrow_products(self, sums: list[Value], piece: Piece, step: Position) -> list[Value]:
        """Each lane of a sum takes `steps_at_once` neighbouring steps of both operands."""
        c = self.operands.contraction

        def read(use: Use, row: Index, first_column: Index, columns: Lanes) -> Value:
            return self.operands.words(use, row, first_column, columns, step, self.steps_at_once)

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
