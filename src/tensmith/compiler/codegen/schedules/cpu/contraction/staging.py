"""Puts a contraction's operands where matrix registers can load them.

That is also where an image's windows become rows, weights are decoded, and an f32 is split.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensmith.compiler.analysis import access
from tensmith.compiler.analysis.access import Position
from tensmith.compiler.codegen.emit.emitter import Lanes
from tensmith.compiler.codegen.emit.memory import Array, weave
from tensmith.compiler.codegen.emit.parts import GAIN
from tensmith.compiler.codegen.schedules.cpu.contraction.matrix_plan import BLOCK, Plan
from tensmith.compiler.codegen.schedules.cpu.contraction.operands import Operands
from tensmith.compiler.codegen.schedules.cpu.contraction.pieces import Panel
from tensmith.compiler.codegen.schedules.cpu.matrix_registers import Place
from tensmith.compiler.dialects.matrices import SIDE
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Index, Value, expr, types

_WORDS = Lanes(SIDE, SIDE)
_UPPER_HALF = -1 << 16


class Stage:
    """Scratch memory for some slabs: of all the workgroup's rows, and of one panel of columns."""

    def __init__(self, operands: Operands, plan: Plan) -> None:
        c, kernel = operands.contraction, operands.elements.kernel
        self.operands, self.plan, self.e, self.memory = (
            operands,
            plan,
            kernel.emitter,
            kernel.memory,
        )
        *outer, self.last_extent = map(expr.estimate, c.sizes(c.depth))
        self.slab_counts = [*outer, math.ceil(self.last_extent / plan.instruction.depth)]
        self.group = 1 if plan.splits else plan.instruction.steps_in_a_word
        self.row_lanes = Lanes(SIDE * self.group, SIDE * self.group)
        element = types.i32 if plan.splits else c.left.value.shaped.element
        each = plan.slabs_at_once, 3 if plan.splits else 1, SIDE, self.row_lanes.width
        self._left = self.memory.scratch((plan.rows // SIDE, *each), element)
        self._packed = None if plan.splits else self._packed_weights()
        self._right = self._packed or self.memory.scratch((BLOCK // SIDE, *each), element)

    def left(self, register_row: Index, slot: Index, part: int) -> Place:
        return self._place(self._left, register_row, slot, part)

    def right(self, panel: Panel, half: int, slab: Index, slot: Index, part: int) -> Place:
        if not self._packed:
            return self._place(self._right, half, slot, part)
        *outer, step = self.first_step(slab)
        first, second = (self._address(panel.start, (*outer, step + n)) for n in (0, self.group))
        return Place(self._packed.buffer, first + half * SIDE * self.group, second - first)

    def first_step(self, slab: Index) -> Position:
        places = expr.delinearize(slab, self.slab_counts)
        *outer, last = map(self.e.named, places, self.slab_counts)
        return (*outer, last * self.plan.instruction.depth)

    def stage_rows(self, first_row: Index, rows: Index, first_slab: Index, slabs: Index) -> None:
        """Rows past the last keep what they held, and give sums that go unused."""
        e, c = self.e, self.operands.contraction
        for number in e.loop(rows):
            row = e.named(first_row + number, c.row_count)
            self.operands.locate_rows([row])
            for slot in e.loop(slabs):
                steps = self.first_step(e.named(first_slab + slot, self.plan.slabs))
                if self.plan.splits:
                    words = self._split(*(self._of_row(row, steps, n) for n in (0, SIDE)))
                else:
                    words = [self._of_row(row, steps, 0)]
                self._store(words, self._left, number // SIDE, slot, number % SIDE)

    def stage_panel(self, panel: Panel, first_slab: Index, slabs: Index) -> None:
        if self._packed:
            return
        e = self.e
        for slot in e.loop(slabs):
            *outer, first = self.first_step(e.named(first_slab + slot, self.plan.slabs))
            for row in e.loop(SIDE):
                for half in range(len(panel.vectors)):
                    words = self._of_columns(panel, half, outer, first + row * self.group)
                    self._store(words, self._right, half, slot, row)

    def _of_row(self, row: Index, steps: Position, offset: int) -> Value:
        """A vector of the left operand's steps, with zeros past the last."""
        e, (*outer, first), width = self.e, steps, self.row_lanes.width
        lanes = self.row_lanes
        if self.last_extent % self.plan.instruction.depth:
            left_over = self.last_extent - first - offset
            lanes = Lanes(width, e.variable(e.index(left_over)))
        step = (*outer, first + offset + lanes.lane)
        left = self.operands.contraction.left
        value = self.operands.read(self.operands.element(left, row, 0, step), lanes)
        mask = e.mask(lanes)
        return value if mask is None else e.scalar(mask).select(e.scalar(value), 0).value

    def _of_columns(
        self, panel: Panel, half: int, outer: Sequence[Index], step: Index
    ) -> list[Value]:
        """A word for each column. Steps past the last repeat it, and meet the other's zeros.

        That would make NaN of an infinity. In f32 the sum is then taken again, and bf16 gets zeros.
        """
        e, lanes, group = self.e, panel.vectors[half], self.group

        def inside(step: Index) -> Index:
            words = self.last_extent // group
            return e.named(expr.minimum(step // group, words - 1), words) * group

        if self.plan.splits:
            steps = ((*outer, inside(step + n)) for n in (0, SIDE))
            return self._split(*(self.operands.right(panel.column(half), s, lanes) for s in steps))
        words = e.scalar(self._words(panel, half, outer, inside(step)))
        if words.is_float and self.last_extent % self.plan.instruction.depth:
            words = (e.scalar(e.index(step)) < self.last_extent).select(words, 0)
        return [words.value]

    def _words(self, panel: Panel, half: int, outer: Sequence[Index], first: Index) -> Value:
        operands, lanes, group = self.operands, panel.vectors[half], self.group
        if self._has_words():
            right, column = operands.contraction.right, panel.start + half * SIDE
            return operands.words(right, 0, column, lanes, (*outer, first), group)
        weights = (operands.weight(panel.column(half), (*outer, first + n)) for n in range(group))
        return weave(self.e, [operands.read(each, lanes) for each in weights])

    def _has_words(self) -> bool:
        """Whether the right operand's steps lie side by side already."""
        outer = (0,) * (len(self.slab_counts) - 1)
        first, second = (self.operands.weight_place(0, (*outer, n)) for n in range(2))
        return bool(first and second and second[1] - first[1] == 1)

    def _split(self, early: Value, late: Value) -> list[Value]:
        """For each part, words that pair a step with the 16th after it. Both operands agree."""
        parts = zip(_parts(self.e.scalar(early)), _parts(self.e.scalar(late)), strict=True)
        return [(low >> 16 | high & _UPPER_HALF).value for low, high in parts]

    def _store(self, words: list[Value], to: Array, which: Index, slot: Index, row: Index) -> None:
        for part, value in enumerate(words):
            position = which, slot, part, row, self.row_lanes.lane
            self.memory.store(value, to, position, self.row_lanes)

    def _place(self, array: Array, which: Index, slot: Index, part: int) -> Place:
        return Place(array.buffer, array.address((which, slot, part, 0, 0)), self.row_lanes.width)

    def _packed_weights(self) -> Array | None:
        """Their array, if registers can load from it: it has whole slabs, in whole panels."""
        operands, kernel = self.operands, self.operands.elements.kernel
        *outer, _ = access.counters("outer", tuple(self.slab_counts))
        panel, slab = expr.var("panel", 0), expr.counter("slab", self.slab_counts[-1])
        column, word, step = access.counters("inner", (BLOCK, SIDE, self.group))
        position = (*outer, slab * self.plan.instruction.depth + word * self.group + step)
        weight = access.locate(operands.weight(panel * BLOCK + column, position), kernel.shapes)
        if self.last_extent % self.plan.instruction.depth or weight.tensor not in kernel.arrays:
            return None
        address = kernel.arrays[weight.tensor].address(weight.position)
        strides = [expr.stride_of(address, index) for index in (step, column, word)]
        is_packed = strides == [1, self.group, BLOCK * self.group]
        is_whole = kernel.shapes.of(weight.tensor)[-2:] == (BLOCK, self.group)
        return kernel.arrays[weight.tensor] if is_packed and is_whole else None

    def _address(self, column: Index, step: Position) -> Index:
        place = self.operands.weight_place(column, step)
        assert place is not None
        return place[1]


def _parts(x: Scalar) -> list[Scalar]:
    """Three words, whose upper halves are bf16 numbers that add up to exactly `x * GAIN`.

    If that is not finite, a part is NaN.
    """
    rest, parts = x * GAIN, []
    for _ in range(3):
        parts.append(rest.bitcast(types.i32, unsigned=True))
        rest = rest - (parts[-1] & _UPPER_HALF).bitcast(types.f32)
    return parts
