"""Rounds a matrix of weights to few bits, so that its products change as little as they can.

Matrices here are `[step, column]`. In each column, a group of steps shares a *grid*: a scale, and
perhaps an offset, which is the code that stands for zero.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith.compiler.precision.feedback import Feedback

Floats = NDArray[np.float32]

_SHORT_GROUP, _LONG_GROUP = 32, 64
_CLIPPED_SHARES = (0, 0.04, 0.08, 0.12, 0.16, 0.22)  # of a group's range, with 4 bits
_WEIGHTS_IN_A_CACHE = 1 << 16
_COLUMNS_TOGETHER = 4096
_LEAST_SPAN = 1e-30


@dataclass(frozen=True)
class Rounded:
    """Stands for `(codes - offsets) * scales`. Without offsets, the codes are signed."""

    bits: int
    group: int
    codes: NDArray[Any]
    scales: NDArray[Any]
    offsets: NDArray[np.uint8] | None = None

    def values(self) -> Floats:
        groups = _in_groups(self.codes, self.group)
        if self.offsets is not None:
            groups -= self.offsets[:, None]
        groups *= self.scales[:, None].astype(np.float32)
        return np.concatenate(groups)[: len(self.codes)]


def in_bytes(weights: Floats) -> Rounded:
    """The weight of largest magnitude gets the lowest code, which has no positive twin."""
    groups = _in_groups(weights, _SHORT_GROUP)
    high, low = groups.max(1), groups.min(1)
    scales = _narrowed(np.where(high > -low, high, low) / -128)
    groups /= _divisors(scales)[:, None]
    codes = np.rint(groups, out=groups).clip(-128, 127, out=groups).astype(np.int8)
    return Rounded(8, _SHORT_GROUP, np.concatenate(codes)[: len(weights)], scales)


def with_offsets(weights: Floats, bits: int, feedback: Feedback | None = None) -> Rounded:
    depth, top = len(weights), (1 << bits) - 1
    group = _SHORT_GROUP if depth % _LONG_GROUP == _SHORT_GROUP else _LONG_GROUP
    groups = _in_groups(weights, group)
    costs = feedback.costs() if feedback else np.ones(depth, np.float32)
    scales, offsets = _grids(groups, _in_groups(costs[:, None], group), top)
    scales = _narrowed(scales)
    if feedback:
        codes = np.empty(weights.shape, np.uint8)
        for start in range(0, weights.shape[1], _COLUMNS_TOGETHER):
            some = np.s_[:, start : start + _COLUMNS_TOGETHER]
            grids = scales[some], offsets[some]
            codes[some] = _in_turn(weights[some], *grids, group, top, feedback)
    else:
        groups /= _divisors(scales)[:, None]
        groups += offsets[:, None]
        wholes = np.rint(groups, out=groups).clip(0, top, out=groups)
        codes = np.concatenate(wholes.astype(np.uint8))[:depth]
    return Rounded(bits, group, codes, scales, offsets.astype(np.uint8))


def _in_groups(matrix: NDArray[Any], group: int) -> Floats:
    """A copy, as `[group, step, column]`. Zeros fill the last group."""
    groups = np.zeros((-(-len(matrix) // group) * group, matrix.shape[1]), np.float32)
    groups[: len(matrix)] = matrix
    return groups.reshape(-1, group, matrix.shape[1])


def _narrowed(scales: Floats) -> NDArray[Any]:
    """They stay in f32 if f16 would overflow, or keep few bits of any."""
    half = np.finfo(np.float16)
    fits = float(half.smallest_normal) <= abs(scales).max() <= float(half.max)
    return scales.astype(np.float16) if fits else scales


def _divisors(scales: NDArray[Any]) -> Floats:
    return np.where(scales == 0, 1, scales).astype(np.float32)


def _grids(groups: Floats, costs: Floats, top: int) -> tuple[Floats, Floats]:
    """Scales and offsets, for codes from 0 to `top`."""
    count, group, columns = groups.shape
    grids, width = np.empty((2, count, columns), np.float32), _WEIGHTS_IN_A_CACHE // group
    height = max(1, width // columns)
    for first, start in itertools.product(range(0, count, height), range(0, columns, width)):
        rows, some = slice(first, first + height), slice(start, start + width)
        grids[:, rows, some] = _best_grids(groups[rows, :, some], costs[rows], top)
    return grids[0], grids[1]


def _best_grids(groups: Floats, costs: Floats, top: int) -> Floats:
    """Tries grids that clip more and more, and fits the scale of each to its codes."""
    low, high = groups.min(1, keepdims=True, initial=0), groups.max(1, keepdims=True, initial=0)
    half_span = np.maximum(high / 2 - low / 2, _LEAST_SPAN)
    units, middle = groups / half_span, (low + high) / 2 / half_span
    weighed, codes = units * costs, np.empty_like(units)
    best, most = np.zeros((2, *low.shape), np.float32), np.full(low.shape, -1, np.float32)
    for share in _CLIPPED_SHARES:
        steps = top / 2 / (1 - share * (15 / top) ** 0.5)
        offsets = np.rint(top / 2 - middle * steps).clip(0, top)
        np.rint(np.multiply(units, steps, out=codes), out=codes)
        np.minimum(np.maximum(codes, -offsets, out=codes), top - offsets, out=codes)
        match = np.einsum("gsc,gsc->gc", codes, weighed)[:, None]
        size = np.einsum("gsc,gs->gc", np.square(codes, out=codes), costs[:, :, 0])[:, None]
        scales = match / np.maximum(size, _LEAST_SPAN)
        explained = scales * match
        best = np.where(explained > most, [scales * half_span, offsets], best)
        most = np.maximum(most, explained)
    return best[:, :, 0]


def _in_turn(
    weights: Floats, scales: Floats, offsets: Floats, group: int, top: int, feedback: Feedback
) -> NDArray[np.uint8]:
    codes, divisors = np.empty(weights.shape, np.uint8), _divisors(scales)
    scales, lowest, highest = scales.astype(np.float32), -offsets, top - offsets

    def round_row(step: int, row: Floats) -> Floats:
        n = step // group
        row /= divisors[n]
        np.minimum(np.maximum(np.rint(row, out=row), lowest[n], out=row), highest[n], out=row)
        codes[step] = row + offsets[n]
        row *= scales[n]
        return row

    feedback.round(weights, round_row)
    return codes
