"""The arithmetic of Winograd's three transforms: of the filter, of a patch, and back."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith.compiler.dialects import math
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import DenseElements

# For each size of output tile, the points p at which, with -p, 0 and infinity, polynomials are
# evaluated. These lose about a third as much accuracy as the customary 1 and 2.
POINTS = {2: (1.0,), 4: (0.625, 1.5)}

_FILTERS_AT_ONCE = 768  # They stay in the cache, and are too few for BLAS to wake its threads.


def _weighted(coefficients: Sequence[float], values: Sequence[Scalar]) -> Scalar:
    terms = [(float(c), value) for c, value in zip(coefficients, values, strict=False) if c]
    (c, total), *others = sorted(terms, key=lambda term: term[0] != 1)
    total = total if c == 1 else total * c
    for c, value in others:
        total = total + value if c == 1 else value.apply(math.FmaOp, c, total)
    return total


def transform_patch(values: Sequence[Scalar], points: Sequence[float]) -> list[Scalar]:
    """Each output's weights are the polynomial that vanishes at all the other finite points."""

    def vanishing(at: Sequence[float]) -> list[float]:  # at each p and -p; by even powers
        return list(np.atleast_1d(np.poly([p * p for p in at]))[::-1])

    outputs = [_weighted(vanishing(points), values[0::2])]
    for p in points:
        others = vanishing([q for q in points if q != p])
        even, odd = _weighted(others, values[2::2]), _weighted(others, values[1::2])
        outputs += [_weighted([1, sign * p], [even, odd]) for sign in (1, -1)]
    return [*outputs, _weighted(vanishing(points), values[1::2])]


def transform_back(values: Sequence[Scalar], points: Sequence[float]) -> list[Scalar]:
    pairs = list(zip(values[1:-1:2], values[2:-1:2], strict=True))
    halves = [a + b for a, b in pairs], [a - b for a, b in pairs]
    outputs = [_weighted([p**n for p in points], halves[n % 2]) for n in range(len(values) - 2)]
    return [outputs[0] + values[0], *outputs[1:-1], outputs[-1] + values[-1]]


def transform_filter(filter: NDArray[Any], points: Sequence[float]) -> DenseElements:
    finite = [0.0, *(sign * p for p in points for sign in (1, -1))]
    rows = [np.array([1, p, p * p]) / np.prod([p - q for q in finite if q != p]) for p in finite]
    matrix = np.array([*rows, [0, 0, 1]])
    both_ways, taps = np.kron(matrix, matrix), filter.reshape(9, -1)
    transformed = np.empty((len(both_ways), taps.shape[1]), np.float32)
    for start in range(0, taps.shape[1], _FILTERS_AT_ONCE):
        some = slice(start, start + _FILTERS_AT_ONCE)
        transformed[:, some] = both_ways @ taps[:, some].astype(np.float64)
    return DenseElements(transformed.reshape(len(matrix), len(matrix), *filter.shape[2:]))
