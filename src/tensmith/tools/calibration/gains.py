"""Shares the rounding of int8 between a product's input and its weights, as samples suggest.

A channel of the input is multiplied by a gain, and its weights are divided by it. The rounding
error of either operand grows with the peaks of its rows, and is amplified by the other's size. So
the square of the result's error is about

    peaks(x * gains) * size(w / gains) + peaks(w / gains) * size(x * gains)

where `peaks` sums the squares of the rows' peaks, and `size` those of all elements.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tensmith.compiler.analysis.contraction import Contraction
from tensmith.compiler.ir import DenseElements
from tensmith.compiler.precision import int8
from tensmith.runtime.function import Function
from tensmith.tools.calibration.samples import Sample, outputs_of

Floats = NDArray[np.floating]

_POWER = 16  # of the norm that stands for a peak, and has a gradient
_STEPS = 40
_LIMIT = 64  # of a gain and of its inverse, so that powers do not overflow
_KEPT_ROWS = 1024
_LEAST_VALUES = 64  # of each channel, to go by
_INPUT_NOISE = 0.5  # An input's codes span its own range, and the weights' are symmetric.
_TINY = 1e-200


def fit_gains(
    found: Sequence[Sequence[Contraction]], probe: Function, samples: Sequence[Sample]
) -> None:
    """Each list of `found` shares an input, which `probe` returns. Its ops get their gains."""
    random, seen = np.random.default_rng(0), [list[_Rows]() for _ in found]
    for sample in samples:
        inputs = outputs_of(probe, sample.inputs)
        for (c, *_), array, parts in zip(found, inputs, seen, strict=True):
            rows = int8.input_in_rows(c, array)
            kept = random.permutation(len(rows))[: -(-_KEPT_ROWS // len(samples))]
            parts.append(_Rows.of(rows[kept]))
    for products, parts in zip(found, seen, strict=True):
        x = _Rows.joined(parts)
        w = _Rows.joined([_Rows.of(int8.weights_in_columns(c)) for c in products])
        if x.values >= _LEAST_VALUES and x.peaks.any() and w.peaks.any():
            gains = DenseElements(_balance(_Operand(x), _Operand(w)).astype(np.float32))
            for c in products:
                c.op.gains = gains


@dataclass(frozen=True)
class _Rows:
    """Each has a scale of its own. Those of weights are their columns."""

    peaks: Floats
    """The largest magnitude of each channel in each row."""
    squares: Floats
    """Their sum in each channel."""
    values: int
    """How many each channel has."""

    @classmethod
    def of(cls, rows: Floats) -> _Rows:
        """`rows` has the axes `[row, pixel, channel]`. Only finite ones count."""
        rows = rows[np.isfinite(rows).all((1, 2))]
        squares = np.square(rows, dtype=np.float64).sum((0, 1))
        return cls(abs(rows).max(1, initial=0), squares, len(rows) * rows.shape[1])

    @classmethod
    def joined(cls, parts: Sequence[_Rows]) -> _Rows:
        peaks = np.concatenate([part.peaks for part in parts])
        squares = np.sum([part.squares for part in parts], 0)
        return cls(peaks, squares, sum(part.values for part in parts))


class _Operand:
    """Each method gives the channels' shares of a term, with these gains."""

    def __init__(self, rows: _Rows) -> None:
        self.channels, unit = len(rows.squares), np.float64(rows.peaks.max())
        self._powers = (rows.peaks / unit) ** _POWER
        self._squares = rows.squares / unit**2 * len(rows.peaks) / rows.values

    def peaks(self, gains: Floats) -> Floats:
        totals = self._powers @ gains**_POWER + _TINY
        return totals ** (2 / _POWER - 1) @ self._powers * gains**_POWER

    def size(self, gains: Floats) -> Floats:
        return self._squares * gains**2


def _balance(x: _Operand, w: _Operand) -> Floats:
    """At the least error, what a higher gain would add is what it would take away."""
    gains = np.ones(x.channels)
    for _ in range(_STEPS):
        x_peaks, x_size = _INPUT_NOISE * x.peaks(gains), x.size(gains)
        w_peaks, w_size = w.peaks(1 / gains), w.size(1 / gains)
        added = x_peaks * w_size.sum() + x_size * w_peaks.sum()
        taken = w_peaks * x_size.sum() + w_size * x_peaks.sum()
        gains *= ((taken + _TINY) / (added + _TINY)) ** (1 / _POWER)
        gains = (gains / np.median(gains)).clip(1 / _LIMIT, _LIMIT)
    return gains
