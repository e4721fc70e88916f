"""Sums the products of a matmul `in_blocks`: in i32 within each block, and in f32 across them.

A workgroup first rounds its rows to bytes, each block with a scale of its own. With `a` for those
bytes and `w` for the weights' codes, a block then adds

    weights' scale * (scale * sum(a * w) - weights' offset * scale * sum(a))
"""

from __future__ import annotations

from functools import reduce
from math import gcd

from tensmith.compiler.analysis.access import Element, locate, loops_at
from tensmith.compiler.codegen.emit.emitter import ONE, Lanes
from tensmith.compiler.codegen.emit.memory import NEAREST_CACHE, Array
from tensmith.compiler.codegen.schedules.cpu.contraction.byte_products import (
    TOP,
    Run,
    products_for,
)
from tensmith.compiler.codegen.schedules.cpu.contraction.operands import Operands
from tensmith.compiler.codegen.schedules.cpu.contraction.pieces import Panel, Piece, Span
from tensmith.compiler.codegen.schedules.cpu.contraction.shares import Share
from tensmith.compiler.dialects import math, vector
from tensmith.compiler.dialects.idioms import nearest_whole
from tensmith.compiler.dialects.quantized import DOT_DEPTH, BlockFormat, DequantizeOp
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Index, Value, expr
from tensmith.compiler.ir.types import f32, i32
from tensmith.compiler.targets.cpu import CpuTarget

_LONGEST_BLOCK = 64
_ROUNDED = Lanes(32, 32)  # at once, since bytes are narrowed best from several registers
_BITS_OF_LEAST_PEAK = 8 << 23  # whose scale is still a normal number
_BYTES_AHEAD = 2048  # of codes that are on their way from memory


def stripes_for(format: BlockFormat) -> int:
    """About four, and each run has as many words in every one."""
    return format.bits // 2 if format.bits in (6, 8) else format.bits


class BlockSummer:
    """Making one emits the rounding of the rows."""

    def __init__(self, share: Share, operands: Operands, target: CpuTarget) -> None:
        self.share, self.operands, self.target = share, operands, target
        self.e, self.kernel = share.e, operands.elements.kernel
        self.memory, self.lanes = self.kernel.memory, Lanes(share.tile.width, share.tile.width)
        decoder = self._weight(0, 0).tensor.op
        assert isinstance(decoder, DequantizeOp)
        self.decoder, self.format = decoder, decoder.format
        self.products = products_for(self.e, self.format, target)
        self.bias = (self.format.signed - self.products.is_signed) << self.format.bits - 1
        """What is added to the codes, so that they have the sign that the products take."""

        depth = expr.estimate(share.contraction.step_count)
        self.size = gcd(self.format.group, depth, _LONGEST_BLOCK)
        self.run = DOT_DEPTH * (4 if self.format.bits == 8 else 8)
        """So many steps have their codes in whole words, and in every stripe."""
        self.blocks, rows = depth // self.size, share.blocking.rows
        self.bytes = self.memory.scratch((rows, depth), self.products.left_type)
        self.scales = self.memory.scratch((self.blocks, rows), f32)
        self.totals = self.memory.scratch((self.blocks, rows), f32)
        self.starts = self.memory.scratch((self.blocks, rows), i32)
        """Of the integer sums, to make up for the bias."""
        with self.e.when(share.has_columns):
            for n in self.e.loop(self._runs_ahead):  # The first weights arrive meanwhile.
                self._prefetch(share.first_column, 0, n)
            # Two short loops keep more blocks under way at once than a long one.
            for row in self.e.loop(share.row_count):
                for block in self.e.loop(self.blocks):
                    self._measure(row, block)
                for block in self.e.loop(self.blocks):
                    self._prefetch(share.first_column, 0, self._runs_ahead + block)
                    self._round(row, block)

    def prepare(self, panel: Panel, span: Span) -> None:
        """Each tile decodes its weights for itself."""

    def add(self, sums: list[Value], piece: Piece) -> None:
        e, panel, across = self.e, piece.panel, len(piece.panel.vectors)
        top = e.named(piece.rows.first - self.share.first_row, self.share.blocking.rows)
        # A row that only fills the tile may have any bytes, but stray floats could be slow ones.
        rows = [top + piece.rows.row(n) - piece.rows.first for n in range(piece.rows.height)]
        for block in e.loop(self.blocks, sums):
            self._prefetch_grids(panel.start, block * self.size)
            dots = [self._start(block, row) for row in rows for _ in range(across)]
            for run in e.loop(self.size // self.run, dots):
                self._add_run(dots, piece, top, block * (self.size // self.run) + run)
            for n, lanes in enumerate(panel.vectors):
                scale, *offset = self._grid(panel.column(n), block * self.size, lanes)
                for cell, row in zip(range(n, len(sums), across), rows, strict=True):
                    part = e.scalar(dots[cell]).to(f32) * self._of_row(self.scales, block, row)
                    if offset:
                        total = self._of_row(self.totals, block, row)
                        part = total.apply(math.FmaOp, -offset[0], part)
                    sums[cell] = part.apply(math.FmaOp, scale, e.scalar(sums[cell])).value

    def _reals(self, row: Index, block: Index) -> dict[Index, Scalar]:
        """A block's vectors, by their steps."""
        operands, lanes, row = self.operands, _ROUNDED, self.share.first_row + row
        steps = [block * self.size + n + lanes.lane for n in range(0, self.size, lanes.width)]
        places = {n: operands.element(operands.contraction.left, row, 0, (n,)) for n in steps}
        return {n: self.e.scalar(operands.read(places[n], lanes)).to(f32) for n in steps}

    def _measure(self, row: Index, block: Index) -> None:
        """Floats of one sign are ordered as their bits are, with NaN last."""
        sizes = (abs(x).bitcast(i32) for x in self._reals(row, block).values())
        largest = reduce(Scalar.maximum, sizes).maximum(_BITS_OF_LEAST_PEAK)
        peak = self.e.scalar(self.e.emit(vector.ReductionOp("maxsi", largest.value))).bitcast(f32)
        self.memory.store((peak * (1 / TOP)).value, self.scales, (block, row), ONE)

    def _round(self, row: Index, block: Index) -> None:
        e, scale = self.e, self.e.scalar(self.memory.load(self.scales, (block, row), ONE))
        inverse = e.scalar(e.spread((1 / scale).value, _ROUNDED))
        wholes = {step: nearest_whole(x * inverse) for step, x in self._reals(row, block).items()}
        for step, whole in wholes.items():
            self.memory.store(self.products.arranged(whole), self.bytes, (row, step), _ROUNDED)
        by_lane = reduce(Scalar.__add__, wholes.values())
        total = e.scalar(e.emit(vector.ReductionOp("add", by_lane.value)))
        if self.format.offsets:
            self.memory.store((total.to(f32) * scale).value, self.totals, (block, row), ONE)
        if self.bias:
            self.memory.store((total * -self.bias).value, self.starts, (block, row), ONE)

    def _start(self, block: Index, row: Index) -> Value:
        if self.bias:
            return self._of_row(self.starts, block, row).value
        return self.e.constant(0, i32, self.lanes)

    def _add_run(self, dots: list[Value], piece: Piece, top: Index, run: Index) -> None:
        def left(row: int, first: int, count: int) -> Value:
            lanes = Lanes(count, count)
            return self.memory.load(
                self.bytes, (top + row, run * self.run + first + lanes.lane), lanes
            )

        def rights(word: int) -> list[Value]:
            return [self._codes(piece.panel, n, run, word) for n in range(len(piece.panel.vectors))]

        self._prefetch(piece.panel.start, run, self._runs_ahead)
        self.products.add(dots, Run(piece.rows.height, self.run // DOT_DEPTH, left, rights))

    def _codes(self, panel: Panel, vector: int, run: Index, word: int) -> Value:
        """For each column of a vector, four steps side by side in bytes."""
        bits, columns = self.format.bits, panel.vectors[vector]
        lanes = Lanes(columns.width * DOT_DEPTH, columns.count * DOT_DEPTH)
        column = panel.start + vector * columns.width + lanes.lane // DOT_DEPTH

        def read(stored: int) -> Scalar:
            byte = self._byte(
                column, run * self._run_bytes + stored * DOT_DEPTH + lanes.lane % DOT_DEPTH
            )
            return Scalar(self.e, self.operands.read(byte, lanes), unsigned=True)

        first, shift = divmod(word * bits, 8)
        codes = read(first) >> shift
        if shift + bits > 8:
            codes |= read(first + 1) << 8 - shift
        if bits < 8:
            codes &= (1 << bits) - 1
        return (codes ^ -128 if bits == 8 and self.bias else codes ^ self.bias).value

    @property
    def _run_bytes(self) -> int:
        """Of each column."""
        return self.run * self.format.bits // 8

    @property
    def _runs_ahead(self) -> int:
        return max(1, _BYTES_AHEAD // (self._run_bytes * self.share.blocking.columns))

    def _prefetch(self, column: Index, run: Index, ahead: Index) -> None:
        """The codes that come so many runs later, if need be in a later panel.

        Also for a small matrix, since a model that is worth compressing has many.
        """
        stripes = stripes_for(self.format)
        size = self._run_bytes // stripes * self.share.blocking.columns
        for stripe in range(stripes):
            first = self._byte(column, run * self._run_bytes + stripe * DOT_DEPTH)
            for array, address in self.operands.elements.places(*first):
                for line in range(0, size, self.target.cache_line_bytes):
                    self.memory.prefetch(array, address + ahead * size + line, NEAREST_CACHE)

    def _prefetch_grids(self, column: Index, step: Index) -> None:
        ahead = 2 * self._runs_ahead * self.run // self.format.group * self.share.blocking.columns
        for place in self._places_of_grid(column, step):
            for array, address in self.operands.elements.places(*place):
                self.memory.prefetch(array, address + ahead, NEAREST_CACHE)

    def _places_of_grid(self, column: Index, step: Index) -> list[Element]:
        """Of the weights' scale, and any offset."""
        op, point = self.decoder, loops_at(self._weight(column, step))
        return [Element(op.inputs[n], op.maps[n](point)) for n in range(1, 2 + self.format.offsets)]

    def _grid(self, column: Index, step: Index, lanes: Lanes) -> list[Scalar]:
        values = (self.operands.read(place, lanes) for place in self._places_of_grid(column, step))
        return [Scalar(self.e, value, not self.format.signed).to(f32) for value in values]

    def _of_row(self, array: Array, block: Index, row: Index) -> Scalar:
        return self.e.scalar(self.e.spread(self.memory.load(array, (block, row), ONE), self.lanes))

    def _weight(self, column: Index, step: Index) -> Element:
        return locate(self.operands.weight(column, (step,)), self.kernel.shapes)

    def _byte(self, column: Index, byte: Index) -> Element:
        op, axis = self.decoder, self.format.axis
        position = op.maps[0](loops_at(self._weight(column, 0)))
        return Element(op.inputs[0], (*position[:axis], byte, *position[axis + 1 :]))
