"""Sample inputs, and how far a model's outputs for them are from those of f32."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tensmith.errors import CompileError, InputError, RunError
from tensmith.runtime.function import Function
from tensmith.runtime.model import Model
from tensmith.runtime.tabular import arrays_of

Arrays: TypeAlias = Sequence[NDArray[Any]]
Named: TypeAlias = tuple[str, object]
"""What errors call a sample, and its inputs as the user gave them."""

# The errors of int8 have a long tail: one sentence in 500 was eight deviations above the mean.
_DEVIATIONS = 8
_LEAST_MARGIN = 1.05


@dataclass(frozen=True)
class Sample:
    inputs: Arrays
    outputs: Arrays
    """In f32."""

    @property
    def size(self) -> int:
        return sum(array.size for array in self.inputs)


def numbered(calibration: object) -> Iterator[Named]:
    """Refuses at once what holds no samples, and reads the rest only when it is asked for."""
    is_one_thing = isinstance(calibration, Mapping | str | bytes | os.PathLike)
    if is_one_thing or not isinstance(calibration, Iterable):
        raise CompileError(
            "calibration must be an iterable of samples, each a tuple of inputs or a dict of them "
            f"by name, but is a {type(calibration).__name__}"
        )
    named = ((f"calibration sample {n}", sample) for n, sample in enumerate(calibration))
    if (first := next(named, None)) is None:
        raise CompileError("calibration has no samples")
    return chain([first], named)


def take_sample(
    reference: Function, name: str, given: object, added: Mapping[str, object] | None = None
) -> Sample:
    """`added` are the last inputs of `reference`, which the model itself does not have."""
    added = added or {}
    try:
        if isinstance(given, Mapping):
            arrays = reference.prepare(**{str(key): value for key, value in given.items()}, **added)
        else:
            arrays = reference.prepare(
                *(given if isinstance(given, tuple | list) else [given]), **added
            )
        # A generator may fill the same arrays again.
        inputs = [array.copy() for array in arrays[: len(arrays) - len(added)]]
        return Sample(inputs, outputs_of(reference, [*inputs, *arrays[len(inputs) :]]))
    except (InputError, RunError) as error:
        raise CompileError(f"{name} does not fit the model: {error}") from None


def only_function(model: Model) -> Function:
    [function] = model.functions.values()
    return function


def outputs_of(function: Function, inputs: Arrays) -> Arrays:
    return arrays_of(function.outputs, function(*inputs))


def errors_of(function: Function, sample: Sample) -> list[float]:
    """For each output."""
    try:
        return list(map(relative_error, outputs_of(function, sample.inputs), sample.outputs))
    except (InputError, RunError):  # Rounding has changed an index or a size.
        return [math.inf] * len(sample.outputs)


def with_margin(errors: NDArray[np.float64]) -> float:
    """What an unseen input should stay within, from the error of each sample in each output.

    The fewer the samples, the less their spread says, and the wider the margin is.
    """
    if not np.isfinite(errors).all():
        return math.inf
    likely = np.maximum(errors.max(0), errors.mean(0) + _DEVIATIONS * errors.std(0))
    return float(likely.max(initial=0)) * (_LEAST_MARGIN + 1 / len(errors))


def relative_error(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    """In L2. What is not finite must be the same in both."""
    if actual.shape != expected.shape:
        return math.inf
    if expected.dtype.kind == "O":
        return 0.0 if np.array_equal(actual, expected) else math.inf
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    actual, expected = actual.astype(wide), expected.astype(wide)
    finite = np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return math.inf
    distance = float(np.linalg.norm(actual[finite] - expected[finite]))
    norm = float(np.linalg.norm(expected[finite]))
    if distance == 0:
        return 0.0
    return distance / norm if norm and math.isfinite(distance) else math.inf
