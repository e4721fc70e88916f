"""The ways in which a tile sums products of bytes and codes. The target's instructions decide."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from tensmith.compiler.codegen.emit.emitter import Emitter, Lanes
from tensmith.compiler.dialects import vector
from tensmith.compiler.dialects.quantized import DOT_DEPTH, BlockFormat, DotOp
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Type, Value, VectorType
from tensmith.compiler.ir.types import i8, i16
from tensmith.compiler.targets.cpu import CpuTarget

TOP = 127
"""No byte of a row is further from zero."""


class Run(NamedTuple):
    """Some steps of a tile's sum."""

    rows: int
    words: int
    left: Callable[[int, int, int], Value]
    """From a row, so many steps from this one on."""
    rights: Callable[[int], list[Value]]
    """From the number of a word, its codes as bytes, for each vector of columns."""


@dataclass(frozen=True)
class Products:
    """For an instruction that takes bytes."""

    e: Emitter
    bits: int
    is_signed: bool
    """Whether the codes are, as they are multiplied."""
    left_type: ClassVar[Type] = i8

    def arranged(self, wholes: Scalar) -> Value:
        """Some steps of a row, as they are to be stored."""
        return wholes.to(i8).value

    def add(self, sums: list[Value], run: Run) -> None:
        for word in range(run.words):
            self._add_word(sums, run, word)

    def _add_word(self, sums: list[Value], run: Run, word: int) -> None:
        for cell, (row, right) in enumerate(itertools.product(range(run.rows), run.rights(word))):
            left = run.left(row, word * DOT_DEPTH, DOT_DEPTH)
            dot = DotOp(sums[cell], left, right, False, not self.is_signed)
            dot.right_is_small = self.bits < 8
            sums[cell] = self.e.emit(dot)


class _InShortSums(Products):
    """Widening a sum costs as much as its products, so it stays in 16 bits while it must fit."""

    def add(self, sums: list[Value], run: Run) -> None:
        e, width = self.e, 2 * sums[0].shaped.size
        fitting = np.iinfo(np.int16).max // (2 * TOP * ((1 << self.bits) - 1))
        ones = e.constant(1, i16, Lanes(2, 2))
        for first in range(0, run.words, fitting):
            shorts = [e.constant(0, i16, Lanes(width, width))] * len(sums)
            for word in range(first, min(first + fitting, run.words)):
                self._add_word(shorts, run, word)
            for cell, short in enumerate(shorts):
                sums[cell] = e.emit(DotOp(sums[cell], ones, short, False, False))


class _OfShorts(Products):
    """For an instruction that takes 16 bits. A word's even steps go first, and then its odd ones.

    The rows are stored in that width and order, so only the codes are widened, once for a tile.
    """

    left_type = i16

    def arranged(self, wholes: Scalar) -> Value:
        shorts = wholes.to(i16).value
        order = [first + n for first in range(0, shorts.shaped.size, 4) for n in (0, 2, 1, 3)]
        return self.e.emit(vector.ShuffleOp(shorts, shorts, order))

    def _add_word(self, sums: list[Value], run: Run, word: int) -> None:
        for parity in range(2):
            rights = [self._widened(codes, parity) for codes in run.rights(word)]
            for cell, (row, right) in enumerate(itertools.product(range(run.rows), rights)):
                left = run.left(row, word * DOT_DEPTH + 2 * parity, 2)
                sums[cell] = self.e.emit(DotOp(sums[cell], left, right, False, False))

    def _widened(self, codes: Value, parity: int) -> Value:
        joined = self.e.emit(vector.BitCastOp(codes, VectorType((codes.shaped.size // 2,), i16)))
        pairs = Scalar(self.e, joined, unsigned=not self.is_signed)
        return ((pairs if parity else pairs << 8) >> 8).value


def products_for(e: Emitter, format: BlockFormat, target: CpuTarget) -> Products:
    """Unsigned codes of fewer than 8 bits suit every instruction. Bytes follow the best one."""
    bits, is_byte = format.bits, format.bits == 8
    fitting = [each for each in target.instructions if each.rows == 1]
    if of_bytes := next((each for each in fitting if each.right == np.int8), None):
        return Products(e, bits, is_byte and of_bytes.left == np.int8)
    kind = Products
    if of_shorts := next((each for each in fitting if each.right == np.int16), None):
        kind = _InShortSums if of_shorts.pairing and not is_byte else _OfShorts
    return kind(e, bits, is_byte and format.signed)
