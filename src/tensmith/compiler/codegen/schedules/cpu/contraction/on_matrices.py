"""Computes a workgroup's share on the CPU's matrix unit.

For a few slabs of the sum at a time, it stages its rows, and then takes each panel of columns
through all of them. The sums wait in scratch memory.
"""

from __future__ import annotations

import itertools
import math

from tensmith.compiler.codegen.emit.emitter import Lanes
from tensmith.compiler.codegen.emit.memory import SECOND_LEVEL, Array
from tensmith.compiler.codegen.emit.parts import GAIN, PAIRS_OF_PARTS
from tensmith.compiler.codegen.schedules.cpu.contraction.finishing import Finisher
from tensmith.compiler.codegen.schedules.cpu.contraction.matrix_plan import (
    BLOCK,
    Plan,
)
from tensmith.compiler.codegen.schedules.cpu.contraction.operands import Operands
from tensmith.compiler.codegen.schedules.cpu.contraction.pieces import Panel
from tensmith.compiler.codegen.schedules.cpu.contraction.shares import Share
from tensmith.compiler.codegen.schedules.cpu.contraction.staging import Stage
from tensmith.compiler.codegen.schedules.cpu.matrix_registers import (
    LEFT,
    RIGHT,
    Place,
    Registers,
)
from tensmith.compiler.dialects import vector
from tensmith.compiler.dialects.matrices import SIDE
from tensmith.compiler.ir import Index, Value, expr, types
from tensmith.compiler.targets.cpu import CpuTarget

Line = tuple[Array, Index]

_WORDS = Lanes(SIDE, SIDE)
_INFINITY_BITS = 0x7F80_0000


class OnMatrices:
    def __init__(self, share: Share, operands: Operands, plan: Plan, target: CpuTarget) -> None:
        kernel = operands.elements.kernel
        self.share, self.operands, self.plan, self.target = share, operands, plan, target
        self.e, self.memory = kernel.emitter, kernel.memory
        self.stage, self.registers = Stage(operands, plan), Registers(kernel, plan.instruction)
        shape = plan.columns // BLOCK, plan.rows, BLOCK
        self.sums = self.memory.scratch(shape, share.contraction.sum_type)
        self.rows = share.row_count
        if not isinstance(self.rows, int):
            self.rows = self.e.variable(self.e.index(self.rows), 1, plan.rows + 1)

    def emit(self) -> Value | bool:
        """Returns whether the share is left to be computed in vectors.

        In f32 it is if a sum is not finite, since a part of an infinity is NaN.
        """
        e, share = self.e, self.share
        has_rows = e.is_less(share.first_row, share.contraction.row_count)
        if not self.plan.splits:
            with e.when(has_rows):
                self._multiply()
                self._finish()
            return False
        is_left = [e.constant(0, types.i1)]
        with e.when(has_rows, is_left):
            self._multiply()
            are_finite = self._are_finite()
            with e.when(are_finite):
                self._finish()
            is_left[0] = (~e.scalar(are_finite)).value
        return is_left[0]

    def _multiply(self) -> None:
        e, plan = self.e, self.plan
        with self.registers.acquired():
            for span in e.loop(math.ceil(plan.slabs / plan.slabs_at_once)):
                first, most = span * plan.slabs_at_once, plan.slabs_at_once
                count: Index = most
                if plan.slabs % most:
                    count = e.variable(e.index(expr.minimum(most, plan.slabs - first)), 1, most + 1)
                self.stage.stage_rows(self.share.first_row, self.rows, first, count)
                for panel in self.share.panels():
                    self.stage.stage_panel(panel, first, count)
                    self._multiply_panel(panel, first, count)

    def _multiply_panel(self, panel: Panel, first_slab: Index, slabs: Index) -> None:
        for top, height in self.e.tiles(expr.ceildiv(self.rows, SIDE), 2):
            heights = range(height if isinstance(height, int) else 1)
            halves = range(len(panel.vectors))
            places = {
                2 * y + x: self._place_of_sums(panel, top + y, x) for y in heights for x in halves
            }
            self._start(places, first_slab)
            for slot in self.e.loop(slabs):
                lines = self._lines_to_prefetch(panel, first_slab, top // 2, slot)
                self._multiply_slab(panel, [top + y for y in heights], first_slab, slot, lines)
            for register, place in places.items():
                self.registers.store(register, place)

    def _start(self, places: dict[int, Place], first_slab: Index) -> None:
        with self.e.when(self.e.is_less(first_slab, 1)):
            for register in places:
                self.registers.clear(register)
        with self.e.when(self.e.is_less(0, first_slab)):
            for register, place in places.items():
                self.registers.load(register, place)

    def _multiply_slab(
        self, panel: Panel, rows: list[Index], first: Index, slot: Index, lines: list[Line]
    ) -> None:
        """Each load comes just before its first use, when its register has longest been free."""
        slab, held = self.e.named(first + slot, self.plan.slabs), dict[int, int]()
        parts = PAIRS_OF_PARTS if self.plan.splits else [(0, 0)]
        products = [*itertools.product(parts, range(len(rows)), range(len(panel.vectors)))]
        for number, ((left_part, right_part), y, x) in enumerate(products):
            if held.get(LEFT[y]) != left_part:
                place = self.stage.left(rows[y], slot, left_part)
                self.registers.load(LEFT[y], place, once=True)
            if held.get(RIGHT[x]) != right_part:
                self.registers.load(RIGHT[x], self.stage.right(panel, x, slab, slot, right_part))
            held |= {LEFT[y]: left_part, RIGHT[x]: right_part}
            self.registers.multiply(2 * y + x, LEFT[y], RIGHT[x])
            start, end = (len(lines) * n // len(products) for n in (number, number + 1))
            for line in lines[start:end]:
                self.memory.prefetch(*line, SECOND_LEVEL)

    def _lines_to_prefetch(
        self, panel: Panel, first_slab: Index, block: Index, slot: Index
    ) -> list[Line]:
        """The blocks of rows share the fetching of the weights that will be needed next."""
        e, plan, share = self.e, self.plan, self.share
        if not share.blocking.streams:
            return []
        is_last = expr.maximum(0, expr.minimum(1, panel.start + BLOCK + 1 - share.end_column))
        following = panel.start + BLOCK - is_last * (panel.start + BLOCK - share.first_column)
        column = e.variable(e.index(following // BLOCK), 0) * BLOCK
        slab = expr.minimum(first_slab + slot + is_last * plan.slabs_at_once, plan.slabs - 1)
        place = self.operands.weight_place(column, self.stage.first_step(e.named(slab, plan.slabs)))
        if place is None:
            return []
        (array, start), blocks = place, plan.rows // BLOCK
        line = self.target.cache_line_bytes // types.byte_width(array.buffer.shaped.element)
        count = math.ceil(plan.instruction.depth * BLOCK / line / blocks)
        return [(array, start + (block * count + n) * line) for n in range(count)]

    def _are_finite(self) -> Value:
        e = self.e
        largest = [e.constant(0, types.i32, _WORDS)]
        for panel in self.share.panels(largest):
            for row in e.loop(self.rows, largest):
                for half in range(len(panel.vectors)):
                    bits = e.scalar(self._load_sums(panel, row, half)).bitcast(types.i32)
                    largest[0] = e.scalar(largest[0]).maximum(bits & _INFINITY_BITS).value
        return (e.scalar(e.emit(vector.ReductionOp("maxsi", largest[0]))) < _INFINITY_BITS).value

    def _finish(self) -> None:
        e, finisher = self.e, Finisher(self.operands)
        for panel in self.share.panels():

            def load(row: Index, half: int, panel: Panel = panel) -> Value:
                total = e.scalar(self._load_sums(panel, row, half))
                return (total * GAIN**-2 if self.plan.splits else total).value

            together = self.target.core.chains_that_hide_latency // 2
            for top, count in e.tiles(self.rows, together):
                runs = [range(together)] if count == together else ([n] for n in e.loop(count))
                for run in runs:
                    rows = [top + n for n in run]
                    finisher.finish_together(load, self.share.first_row, rows, panel)

    def _load_sums(self, panel: Panel, row: Index, half: int) -> Value:
        position = self._number_of(panel), row, half * SIDE + _WORDS.lane
        return self.memory.load(self.sums, position, _WORDS)

    def _place_of_sums(self, panel: Panel, register_row: Index, half: int) -> Place:
        start = self.sums.address((self._number_of(panel), register_row * SIDE, half * SIDE))
        return Place(self.sums.buffer, start, BLOCK)

    def _number_of(self, panel: Panel) -> Index:
        return (panel.start - self.share.first_column) // BLOCK
