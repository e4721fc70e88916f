"""Fits weights of 4 bits to samples, and gives more bits to the matrices that repay them best."""

from __future__ import annotations

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from tensmith.compiler import pipeline
from tensmith.compiler.ir import Operation
from tensmith.compiler.precision import rounding
from tensmith.compiler.precision.compression import Fitted, fingerprint
from tensmith.compiler.precision.feedback import Feedback, Moments
from tensmith.compiler.precision.probing import Probed, Tap, make_probe
from tensmith.compiler.progress import Progress, announce
from tensmith.compiler.simplify.tying import TieWeights
from tensmith.errors import CompileError, InputError, RunError
from tensmith.runtime.model import Model, load
from tensmith.tools.calibration.samples import (
    Arrays,
    Named,
    Sample,
    only_function,
    outputs_of,
    relative_error,
    take_sample,
)

Harm = Callable[[Arrays, Arrays], float]
"""From a model's outputs and the right ones. The harms of separate errors should add up."""

_BITS = (4, 5, 6, 8)
_SPARE_BITS = 0.45  # for each weight of the model
_MOST_PRODUCTS = 2e12  # in all trials together
_LEAST_TRIALS, _MOST_SAMPLES = 32, 8
_ROWS_TOGETHER = 1024


def _squared_error(actual: Arrays, expected: Arrays) -> float:
    return max(map(relative_error, actual, expected), default=0) ** 2


def fit_weights(
    module: Operation,
    samples: Iterable[Named],
    harm: Harm = _squared_error,
    progress: Progress = announce,
) -> Fitted:
    """Uses up a simplified module, which has one entry point."""
    progress("compile a probe", 0, 1)
    TieWeights().run(module)
    matrices = make_probe(module)
    # With other threads, BLAS would add in another order, and a few codes would change.
    with load(pipeline.lower(module)) as model, threadpool_limits(1, "blas"):
        probe = _Probe(model, matrices, progress)
        feedbacks = probe.observe(samples)

        def rounded(n: int, bits: int) -> rounding.Rounded:
            progress(f"round to {bits} bits", n, len(matrices))
            return rounding.with_offsets(matrices[n].matrix, bits, feedbacks[matrices[n].taps])

        fitted = [rounded(n, _BITS[0]) for n in range(len(matrices))]
        sizes = [each.matrix.size for each in matrices]
        for n, bits in enumerate(share_out_bits(probe.harms(fitted, harm), sizes)):
            fitted[n] = fitted[n] if bits == _BITS[0] else rounded(n, bits)
    return {fingerprint(each.matrix): fitted[n] for n, each in enumerate(matrices)}


def share_out_bits(harms: Sequence[float], sizes: Sequence[int]) -> list[int]:
    """`harms` are for the fewest bits. Each further one takes away three quarters of the rest."""
    bits, spare = [_BITS[0]] * len(sizes), _SPARE_BITS * sum(sizes)
    offers = [
        (-harm * (4.0**-fewer - 4.0**-more) / ((more - fewer) * size), fewer, more, n)
        for n, (harm, size) in enumerate(zip(harms, sizes, strict=True))
        for fewer, more in itertools.pairwise(_BITS)
        if harm > 0
    ]
    for _, fewer, more, n in sorted(offers):
        if bits[n] == fewer and (cost := (more - fewer) * sizes[n]) <= spare:
            bits[n], spare = more, spare - cost
    return bits


class _Probe:
    """Every call starts from the model's first state."""

    def __init__(self, model: Model, matrices: Sequence[Probed], progress: Progress) -> None:
        self._model, self._matrices, self._progress = model, matrices, progress
        self._function = only_function(model)
        own = len(self._function.inputs) - len(matrices)
        self._specs = self._function.inputs[own:]
        self._exact = [
            np.asarray(each.matrix, spec.dtype)
            for each, spec in zip(matrices, self._specs, strict=True)
        ]
        taps = {output for each in matrices for output, _ in each.taps}
        self._outputs = len(self._function.outputs) - len(taps)
        self._samples: list[tuple[int, Arrays]] = []
        """The products that each takes, and its inputs."""

    def observe(self, samples: Iterable[Named]) -> Mapping[tuple[Tap, ...], Feedback | None]:
        moments = {each.taps: Moments(len(each.matrix)) for each in self._matrices}
        waiting = {taps: list[rounding.Floats]() for taps in moments}
        weights = {spec.name: x for spec, x in zip(self._specs, self._exact, strict=True)}
        for done, (name, given) in enumerate(samples):
            self._progress(f"run sample {done + 1}", 0, 1)
            self._check_names(name, given)
            self._model.reset()
            sample, counts = take_sample(self._function, name, given, weights), {}
            for taps, parts in waiting.items():
                parts += (new := [*_rows_of(sample, taps)])
                counts[taps] = sum(map(len, new))
                if sum(map(len, parts)) >= _ROWS_TOGETHER:
                    moments[taps].add(np.concatenate(parts))
                    parts.clear()
            products = sum(each.matrix.size * max(1, counts[each.taps]) for each in self._matrices)
            self._samples.append((products, sample.inputs))
        for taps, parts in waiting.items():
            if parts:
                moments[taps].add(np.concatenate(parts))
        return {taps: moments.pop(taps).feedback() for taps in waiting}

    def harms(self, fitted: Sequence[rounding.Rounded], harm: Harm) -> list[float]:
        """Of each matrix alone. A large model gets fewer samples, and then fewer trials."""
        samples = sorted(self._samples, key=lambda sample: sample[0])
        calls = max(_LEAST_TRIALS, _MOST_PRODUCTS / max(1, samples[len(samples) // 2][0]))
        groups = [*self._alike(math.ceil(len(fitted) / calls))]
        count = max(1, min(int(calls / max(1, len(groups))), _MOST_SAMPLES, len(samples)))
        chosen = [samples[(2 * n + 1) * len(samples) // (2 * count)][1] for n in range(count)]
        expected = [self._run(inputs, self._exact) for inputs in chosen]
        harms = [0.0] * len(fitted)
        for done, group in enumerate(groups):
            self._progress("try each matrix", done, len(groups))
            weights = list(self._exact)
            for n in group:
                weights[n] = np.asarray(fitted[n].values(), weights[n].dtype)
            try:
                total = sum(map(harm, (self._run(each, weights) for each in chosen), expected))
            except (InputError, RunError):  # Rounding has changed an index or a size.
                total = math.inf
            for n in group:
                harms[n] = total / len(group)
        return harms

    def _check_names(self, name: str, given: object) -> None:
        """The runtime's own message would list the matrices among the inputs."""
        own = [spec.name for spec in self._function.inputs if spec not in self._specs]
        count = len(given) if isinstance(given, tuple | list | Mapping) else 1
        keys = [*given] if isinstance(given, Mapping) else own
        if count != len(own) or set(keys) != set(own):
            came = keys if isinstance(given, Mapping) else f"{count} inputs"
            raise CompileError(f"{name} does not fit the model: expected {own}, got {came}")

    def _alike(self, most: int) -> Iterator[list[int]]:
        """Matrices that have the same part in neighbouring layers, such as two of keys."""
        parts, seen = defaultdict(list), Counter[object]()
        for n, each in enumerate(self._matrices):
            seen[each.taps] += 1
            parts[each.matrix.shape, seen[each.taps]].append(n)
        for alike in parts.values():
            yield from (alike[start : start + most] for start in range(0, len(alike), most))

    def _run(self, inputs: Arrays, weights: Arrays) -> Arrays:
        self._model.reset()
        return outputs_of(self._function, [*inputs, *weights])[: self._outputs]


def _rows_of(sample: Sample, taps: Sequence[Tap]) -> Iterator[rounding.Floats]:
    for output, axis in taps:
        x = np.moveaxis(sample.outputs[output], axis, -1)
        yield x.reshape(-1, x.shape[-1])
