"""Attention's matmuls on the CPU's matrix unit, between copies in scratch memory."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from tensmith.compiler.codegen.emit.emitter import Lanes
from tensmith.compiler.codegen.emit.memory import Array, transpose
from tensmith.compiler.codegen.schedules.cpu.attention.block import Block
from tensmith.compiler.codegen.schedules.cpu.attention.head import KEYS, QUERIES
from tensmith.compiler.codegen.schedules.cpu.attention.in_pairs import InPairs
from tensmith.compiler.codegen.schedules.cpu.attention.products import Sums
from tensmith.compiler.codegen.schedules.cpu.matrix_registers import LEFT, RIGHT, Place, Registers
from tensmith.compiler.dialects.matrices import SIDE
from tensmith.compiler.ir import Index, expr, types
from tensmith.compiler.targets.instructions import MatrixInstruction

_SLAB = 2 * SIDE  # the steps of a sum that a register holds


class OnMatrices(InPairs):
    """The queries and the values are in pairs already. The keys and the weights need to be rows."""

    keys_at_once = _SLAB

    def __init__(self, block: Block, instruction: MatrixInstruction) -> None:
        super().__init__(block)
        head = self.head
        self._registers = Registers(head.kernel, instruction)
        self._keys = head.scratch(KEYS, head.depth, types.bf16)
        self._rows_of_weights = head.scratch(QUERIES, KEYS, types.bf16)
        self._results = head.scratch(KEYS, QUERIES), head.scratch(QUERIES, head.features)

    def scores(self, first: Index, count: Index) -> Iterator[Sums]:
        head, (dots, _), keys = self.head, self._results, expr.ceildiv(count, _SLAB) * _SLAB
        for key in self.e.loop(keys):
            for start in range(0, head.depth, _SLAB):
                lanes = Lanes(_SLAB, min(_SLAB, head.depth - start))
                row = head.read_narrow(
                    self.op.key, first + expr.minimum(key, count - 1), start, lanes
                )
                head.store(self.e.scalar(row), self._keys, key, start)
        self._multiply(self._keys, self.turned, dots, (keys, QUERIES, head.depth))
        for key in self.e.loop(count):
            queries = range(0, QUERIES, SIDE)
            yield {(key, n): self.scaled(head.load(dots, key, n).value) for n in queries}

    def weighted_values(self, first: Index, count: Index) -> Iterator[Sums]:
        head, (_, sums) = self.head, self._results
        starts = [start for start, _ in head.vectors(head.features)]
        self.weave_values(first, count)
        pairs, slabs = expr.ceildiv(count, 2), expr.ceildiv(count, _SLAB)
        for extra in self.e.loop(slabs * SIDE - pairs):  # A weight of zero would not hide a NaN.
            for start in starts:
                zeros = self.e.scalar(self.e.constant(0, types.bf16, self.words))
                head.store(zeros, self.woven, pairs + extra, 2 * start)
        self._turn_weights(slabs)
        self._multiply(self._rows_of_weights, self.woven, sums, (QUERIES, head.features, count))
        for query in self.e.loop(self.block.count):
            yield {(query, start): head.load(sums, query, start).value for start in starts}

    def _turn_weights(self, slabs: Index) -> None:
        e, head = self.e, self.head
        for query in self.block.vectors():
            for slab in e.loop(slabs):
                pairs = (slab * SIDE + n for n in range(SIDE))
                rows = [head.load(self.weights, n, 2 * query, self.words).value for n in pairs]
                for n, row in enumerate(map(e.scalar, transpose(e, rows))):
                    head.store(row, self._rows_of_weights, query + n, slab * _SLAB)

    def _multiply(
        self, left: Array, right: Array, result: Array, sizes: tuple[Index, int, Index]
    ) -> None:
        """`sizes` has the rows, the columns and the steps. Up to four registers hold sums."""
        e, registers, (rows, columns, steps) = self.e, self._registers, sizes
        with registers.acquired():
            for top in (2 * SIDE * number for number in e.loop(rows // (2 * SIDE))):
                for start, length in e.tiles(-(-columns // SIDE), 2):
                    tops = top, top + SIDE
                    starts = [(start + n) * SIDE for n in range(expr.estimate(length))]
                    cells = [*itertools.product(range(2), range(len(starts)))]
                    for y, x in cells:
                        registers.clear(2 * y + x)
                    for slab in e.loop(expr.ceildiv(steps, _SLAB)):
                        for register, row in zip(LEFT, tops, strict=True):
                            registers.load(register, _place(left, row, slab * _SLAB))
                        for register, column in zip(RIGHT, starts, strict=False):
                            registers.load(register, _place(right, slab * SIDE, 2 * column))
                        for y, x in cells:
                            registers.multiply(2 * y + x, LEFT[y], RIGHT[x])
                    for y, x in cells:
                        registers.store(2 * y + x, _place(result, tops[y], starts[x]))


def _place(array: Array, row: Index, column: Index) -> Place:
    return Place(array.buffer, array.address((row, column)), array.strides[0])
