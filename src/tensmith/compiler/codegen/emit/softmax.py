"""The steps of an online softmax."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

from tensmith.compiler.analysis.access import Position
from tensmith.compiler.codegen.emit.elements import Elements
from tensmith.compiler.dialects import arith, tsm
from tensmith.compiler.dialects.math import ExpOp
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Index, types


class RunningSum(NamedTuple):
    """A sum over blocks of keys, whose error does not grow with their number."""

    value: Scalar
    lost: Scalar
    """What rounding took from `value`, and the next block gives back."""

    def times(self, factor: Scalar) -> RunningSum:
        return RunningSum(self.value * factor, self.lost * factor)

    def plus(self, block: Scalar) -> RunningSum:
        return RunningSum(*self.value.add_with_loss(block + self.lost))


def keys_read(elements: Elements, op: tsm.AttentionOp, head: Position) -> Index:
    """How many keys one head attends to."""
    e, keys = elements.kernel.emitter, elements.kernel.shapes.of(op.key)[-2]
    if op.lengths is None:
        return keys
    length = e.scalar(elements.at(op.lengths, head)).maximum(0)
    clamped = length.minimum(e.scalar(e.index(keys)).to(types.i64))
    return e.variable(clamped.to(types.index).value, 0, keys + 1)


def higher(score: Scalar, highest: Scalar) -> Scalar:
    """Passes over a NaN, which is one instruction; the NaN shows in the total of the weights."""
    return (score > highest).select(score, highest)


def lowered(score: Scalar, highest: Scalar) -> Scalar:
    """While every score so far is -inf, each stays so, and its weight is 0."""
    return score - highest.equals(-math.inf).select(0, highest)


def weight(score: Scalar, highest: Scalar) -> Scalar:
    return lowered(score, highest).apply(ExpOp)


def for_values(op: tsm.AttentionOp, factor: Scalar) -> Scalar:
    """A weight as it multiplies values. In a row that is zeroed, only their own NaNs must show."""
    return higher(factor, factor.like(0)) if op.zero_nan_rows else factor


def normalizer(op: tsm.AttentionOp, total: Scalar, has_no_keys: Scalar) -> Scalar:
    """What a row's weighted values are multiplied by in the end."""
    if op.zero_nan_rows:
        is_zeroed = total.apply(partial(arith.CmpFOp, "ueq"), 0)
    else:
        is_zeroed = total.equals(0) if op.zero_masked_rows else has_no_keys
    return is_zeroed.select(0, 1 / total)
