"""How far a tensor is from what was expected."""

import math
from typing import NamedTuple

import ml_dtypes
import numpy as np

from tensmith.tools.verification.source import Array

TOLERANCE = 1e-3
_LOOSEST = 0.125
_ROUNDINGS = 32  # Frameworks round narrow floats at different places.


class Difference(NamedTuple):
    absolute: float
    relative: float
    """The most that an element is off, over its own magnitude plus the tensor's typical one."""
    fault: str
    """Empty if the tensors match."""


def compare(actual: Array, expected: Array, tolerance: float | None = None) -> Difference:
    """Integers and strings must be equal. A NaN or an infinity matches only itself."""
    if actual.shape != expected.shape:
        return Difference(math.inf, math.inf, f"has shape {actual.shape}, not {expected.shape}")
    numbers = (actual != expected, 0 * (actual != expected)) if actual.dtype.kind == "O" else None
    a, b = (np.ravel(each).astype(np.float64) for each in numbers or (actual, expected))
    with np.errstate(all="ignore"):
        absolute = np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, abs(a - b))
        relative = np.where(absolute == 0, 0, absolute / (abs(b) + _typical(b)))
    absolute[np.isnan(absolute)] = relative[np.isnan(relative)] = math.inf
    if (default := _default_tolerance(actual)) is None:
        wrong = np.ravel(actual != expected)
    else:
        wrong = relative > (default if tolerance is None else tolerance)
    fault = ""
    if wrong.any():
        worst = np.unravel_index(np.where(wrong, relative, -1).argmax(), actual.shape)
        fault = (
            f"differs in {wrong.sum():,} of {wrong.size:,} values; "
            f"at {list(map(int, worst))} it is {actual[worst]!s}, expected {expected[worst]!s}"
        )
    return Difference(float(absolute.max(initial=0)), float(relative.max(initial=0)), fault)


def _typical(values: Array) -> float:
    """The mean magnitude, but for the lowest value: a mask's -1e9 must not hide the rest."""
    finite = values[np.isfinite(values)]
    rest = finite[finite > finite.min(initial=math.inf)]
    return float(abs(rest).mean()) if rest.size else 0.0


def _default_tolerance(array: Array) -> float | None:
    try:
        epsilon = float(ml_dtypes.finfo(array.dtype).eps)  # type: ignore[no-untyped-call]
    except ValueError:
        return None
    return min(max(TOLERANCE, _ROUNDINGS * epsilon), _LOOSEST)
