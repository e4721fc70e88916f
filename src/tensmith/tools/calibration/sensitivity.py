"""Estimates the error that each layer alone gives in each precision."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from tensmith.compiler.precision.layers import SWITCH_POSITIONS
from tensmith.runtime.function import Function
from tensmith.tools.calibration.samples import Sample, errors_of, outputs_of

_MOST_PRODUCTS = 1.2e12  # in all calls together: about a minute of two cores
_MOST_SAMPLES = 8


def estimate_harms(
    switched: Function,
    wanted: Mapping[str, Sequence[int]],
    samples: Sequence[Sample],
    products: int,
    advance: Callable[[int, int], None],
) -> Iterator[tuple[int, str, float]]:
    """Gives a layer, a precision and the square of the error, for the layers `wanted` in each.

    `switched` has a switch for each layer, and takes so many `products` in a call. A large model
    gets fewer samples, and in the end its neighbouring layers are switched together.
    """
    calls = _MOST_PRODUCTS / max(products, 1) / sum(map(len, wanted.values()))
    count = max(1, min(int(calls), _MOST_SAMPLES, len(samples)))
    together = min(math.ceil(1 / calls), 4)
    chosen = [samples[(2 * n + 1) * len(samples) // (2 * count)] for n in range(count)]
    switches = [np.zeros((), np.int32) for _ in switched.inputs[len(samples[0].inputs) :]]
    inputs = [[*sample.inputs, *switches] for sample in chosen]
    baselines = [Sample(each, outputs_of(switched, each)) for each in inputs]
    groups = [
        (precision, layers[start : start + together])
        for precision, layers in wanted.items()
        for start in range(0, len(layers), together)
    ]
    for done, (precision, layers) in enumerate(groups):
        advance(done, len(groups))
        for layer, switch in enumerate(switches):
            switch.fill(SWITCH_POSITIONS.index(precision) if layer in layers else 0)
        worst = [max(errors_of(switched, each), default=0) for each in baselines]
        for layer in layers:
            yield layer, precision, float(np.mean(np.square(worst))) / len(layers)
