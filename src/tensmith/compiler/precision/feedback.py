"""Lets the weights that are rounded later make up for the errors of those before them.

If two inputs of a product tend to rise together, too large a weight for one can be offset by too
small a weight for the other. What errors `e` in a column add to the square of its result's error is
`e @ moments @ e`, where `moments` sums `outer(x, x)` over sample inputs `x`. Written as
`shares.T @ diag(costs) @ shares`, with a triangle that has ones on its diagonal, that is a sum of
squares, in each of which one weight is still free. This is the method of GPTQ.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

_WIDEST_BAND = 2048  # steps; the time and the memory grow with its square
_STEPS_TOGETHER = 64
# Samples show only so much. This much of a typical input counts as noise that nothing offsets.
_NOISE = 0.1
_NOISE_OF_F32 = 1e-4


class Moments:
    """Of the inputs of a matrix. A long sum is cut into bands, which know nothing of each other."""

    def __init__(self, depth: int) -> None:
        self._bands = np.array_split(np.arange(depth), -(-depth // _WIDEST_BAND))
        self._sums = [np.zeros((len(band),) * 2, np.float32) for band in self._bands]

    def add(self, inputs: NDArray[Any]) -> None:
        """`inputs` is `[row, step]`. Only finite rows count."""
        rows = np.asarray(inputs[np.isfinite(inputs).all(1)], np.float32)
        for band, sums in zip(self._bands, self._sums, strict=True):
            part = rows[:, band[0] : band[-1] + 1]
            with np.errstate(over="ignore", invalid="ignore"):
                sums += part.T @ part

    def feedback(self) -> Feedback | None:
        """None if the inputs say nothing."""
        squares = np.concatenate([sums.diagonal() for sums in self._sums])
        if not squares.any() or not np.isfinite(squares).all():
            return None
        typical = float(np.median(squares[squares > 0]))
        bands = zip(self._bands, self._sums, strict=True)
        return Feedback([_Band.of(steps, sums.astype(float) / typical) for steps, sums in bands])


@dataclass(frozen=True)
class _Band:
    steps: NDArray[np.intp]
    """In the order of their rounding. Large inputs go first, while most weights are still free."""
    shares: Floats
    costs: Floats

    @classmethod
    def of(cls, steps: NDArray[np.intp], moments: NDArray[np.float64]) -> _Band:
        moments[np.diag_indices_from(moments)] += _NOISE + _NOISE_OF_F32 * moments.diagonal()
        rising = np.argsort(moments.diagonal(), kind="stable")
        factor = np.linalg.cholesky(moments[np.ix_(rising, rising)])[::-1, ::-1]
        shares = np.ascontiguousarray((factor / factor.diagonal()).T, np.float32)
        return cls(steps[rising[::-1]], shares, np.square(factor.diagonal(), dtype=np.float32))


@dataclass(frozen=True)
class Feedback:
    bands: Sequence[_Band]

    def costs(self) -> Floats:
        """For each step, what the square of its error costs when later steps make up for it."""
        steps = np.concatenate([band.steps for band in self.bands])
        costs: Floats = np.concatenate([band.costs for band in self.bands])[np.argsort(steps)]
        costs /= costs.max()
        return costs

    def round(self, weights: Floats, round_row: Callable[[int, Floats], Floats]) -> None:
        """`round_row` gets a step and the weights that it should have, and returns what it has."""
        for band in self.bands:
            errors = weights[band.steps]
            for start in range(0, len(errors), _STEPS_TOGETHER):
                some = slice(start, start + _STEPS_TOGETHER)
                wanted = errors[some] + band.shares[some, :start] @ errors[:start]
                for n, row in enumerate(wanted, start):
                    row += band.shares[n, start:n] @ errors[start:n]
                    errors[n] -= round_row(int(band.steps[n]), row)
