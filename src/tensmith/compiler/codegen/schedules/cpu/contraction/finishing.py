"""Adds a contraction's initial values to its sums, and takes them through its epilogue."""

import itertools
from collections.abc import Callable, Sequence

from tensmith.compiler.codegen.emit.epilogue import Epilogue
from tensmith.compiler.codegen.schedules.cpu.contraction.operands import Operands
from tensmith.compiler.codegen.schedules.cpu.contraction.pieces import Panel
from tensmith.compiler.codegen.schedules.cpu.interleaving import interleaved
from tensmith.compiler.dialects import arith
from tensmith.compiler.ir import Index, Value


class Finisher:
    def __init__(self, operands: Operands) -> None:
        self.operands, self.e = operands, operands.elements.kernel.emitter
        self.epilogue = Epilogue(operands.elements, operands.contraction.op.result)

    def finish(self, total: Value, row: Index, panel: Panel, vector: int) -> None:
        contraction, e, lanes = self.operands.contraction, self.e, panel.vectors[vector]
        [output], no_steps = contraction.op.output_uses, (0,) * len(contraction.depth)
        place = self.operands.element(output, row, panel.column(vector), no_steps)
        initial = self.operands.elements.at(place.tensor, place.position, lanes)
        if arith.constant_number(initial) != 0:
            total = (e.scalar(total) + e.scalar(e.spread(initial, lanes))).value
        self.epilogue.store(total, place.position, lanes)

    def finish_together(
        self, load: Callable[[Index, int], Value], first: Index, rows: Sequence[Index], panel: Panel
    ) -> None:
        """`load` gives a vector of sums, by its row after `first` and its number in the panel."""
        with interleaved(self.e):
            for row, vector in itertools.product(rows, range(len(panel.vectors))):
                self.finish(load(row, vector), first + row, panel, vector)
