"""Sums with an instruction that multiplies two rows by two columns, as Arm's `smmla` does.

Weights are packed as for any other instruction, so all variants can share them. With `k` and `l`
for two neighbouring words of the sum, and numbers for columns, they are shuffled as they are read:

    k0 k1 k2 k3        k0 l0 k1 l1
    l0 l1 l2 l3   ->   k2 l2 k3 l3
"""

import itertools
from dataclasses import dataclass

import numpy as np

from tensmith.compiler.analysis.access import Position
from tensmith.compiler.analysis.contraction import Contraction
from tensmith.compiler.codegen.emit.emitter import ONE
from tensmith.compiler.codegen.schedules.cpu.contraction.operands import Operands
from tensmith.compiler.codegen.schedules.cpu.contraction.pieces import Piece
from tensmith.compiler.dialects import quantized, vector
from tensmith.compiler.ir import Value
from tensmith.compiler.targets.cpu import CpuTarget
from tensmith.compiler.targets.instructions import MatrixInstruction


def instruction_for_squares(c: Contraction, target: CpuTarget) -> MatrixInstruction | None:
    """A lone row would leave half of each square empty."""
    wanted = c.dtype_of(c.left).type, c.dtype_of(c.right).type
    fitting = (
        each
        for each in target.instructions
        if each.rows == 2 and (each.left, each.right) == wanted
        if c.extents[c.depth[-1]] % each.depth == 0 and c.row_count != 1
    )
    return next(fitting, None)


@dataclass(frozen=True)
class Squares:
    operands: Operands
    instruction: MatrixInstruction

    def regrouped(self, sums: list[Value], piece: Piece) -> list[Value]:
        """Turns a vector of each of two rows into two squares, or those back again."""
        across, sums = len(piece.panel.vectors), list(sums)
        for top in range(0, len(sums), 2 * across):
            for upper in range(top, top + across):
                pair = sums[upper], sums[upper + across]
                sums[upper], sums[upper + across] = self._interleaved(*pair, 2)
        return sums

    def add(self, sums: list[Value], piece: Piece, step: Position) -> list[Value]:
        c, e = self.operands.contraction, self.operands.elements.kernel.emitter
        depth, word = self.instruction.depth, self.instruction.steps_in_a_word
        steps, halves = (step, (*step[:-1], step[-1] + word)), []
        for n, lanes in enumerate(piece.panel.vectors):
            column = piece.panel.start + n * lanes.width
            words = [self.operands.words(c.right, 0, column, lanes, at, word) for at in steps]
            halves.append(self._interleaved(words[0], words[1], word))
        rights = [*itertools.chain(*zip(*halves, strict=True))]
        signs, added = (c.is_unsigned(c.left), c.is_unsigned(c.right)), list[Value]()
        for top in range(0, piece.rows.height, 2):
            rows = (piece.rows.row(top + n) for n in range(2))
            upper, lower = (self.operands.words(c.left, row, 0, ONE, step, depth) for row in rows)
            left = e.emit(vector.ShuffleOp(upper, lower, range(2 * depth)))
            for right in rights:
                added.append(e.emit(quantized.DotOp(sums[len(added)], left, right, *signs, rows=2)))
        return added

    def _interleaved(self, first: Value, second: Value, run: int) -> list[Value]:
        """Takes runs of lanes from each in turn."""
        e, size = self.operands.elements.kernel.emitter, first.shaped.size
        order = np.arange(2 * size).reshape(2, -1, run).swapaxes(0, 1).reshape(2, size)
        return [e.emit(vector.ShuffleOp(first, second, half)) for half in order.tolist()]
