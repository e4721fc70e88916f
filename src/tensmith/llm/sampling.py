"""Chooses each token of one answer from the model's scores. Nothing here sorts them all."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tensmith.errors import RunError
from tensmith.llm.description import Generating
from tensmith.llm.settings import Settings

Scores: TypeAlias = NDArray[np.float32]

_COLDEST = 1e-6  # A lower temperature counts as 0.
_LOWEST_EXPONENT = -60.0  # Far below this, weights are denormal numbers, which are slow.
_BLOCK = 512


class Sampler:
    def __init__(
        self, settings: Settings, rules: Generating, prompt: Sequence[int], place: int
    ) -> None:
        """`place` is how many tokens of the answer the caller has given."""
        self._settings, self._rules, self._place = settings, rules, place
        self._random = np.random.default_rng(
            None if settings.seed is None else int(settings.seed) % 2**64
        )
        self._seen = set(prompt)
        self._counts = Counter[int]()
        self._biased = np.array([*settings.logit_bias], np.intp)
        self._biases = np.array([*settings.logit_bias.values()], np.float32)

    def choose(self, logits: Scores) -> int:
        """Overwrites `logits`."""
        opening = self._rules.opening
        if self._place < len(opening):
            token = opening[self._place][logits[opening[self._place]].argmax()]
        else:
            self._adjust(logits)
            token = self._draw(logits)
        self._place += 1
        self._seen.add(token)
        self._counts[token] += 1
        return token

    def _adjust(self, logits: Scores) -> None:
        settings = self._settings
        if settings.repetition_penalty != 1:
            seen, penalty = np.fromiter(self._seen, np.intp), settings.repetition_penalty
            logits[seen] *= np.where(logits[seen] < 0, penalty, 1 / penalty)
        if settings.presence_penalty or settings.frequency_penalty:
            counts = np.fromiter(self._counts.values(), np.float32)
            penalties = settings.presence_penalty + settings.frequency_penalty * counts
            logits[np.fromiter(self._counts, np.intp)] -= penalties
        logits[self._biased] += self._biases
        logits[self._rules.suppressed] = -np.inf
        if self._place == len(self._rules.opening):
            logits[self._rules.suppressed_first] = -np.inf

    def _draw(self, logits: Scores) -> int:
        settings, best = self._settings, int(logits.argmax())
        if not np.isfinite(logits[best]):  # `argmax` finds any NaN.
            raise RunError(f"the model gave a token the score {logits[best]}")
        if settings.temperature < _COLDEST:
            return best
        weights = _weights(logits, logits[best], settings.temperature)
        least = max(settings.min_p, _least_weight(weights, settings.top_k, settings.top_p))
        if least > 0:
            weights *= weights >= least
        # First a block, and then a token in it, so that few random numbers are needed.
        starts = np.arange(0, len(weights), _BLOCK)
        start = starts[self._race(np.add.reduceat(weights, starts))]
        return int(start + self._race(weights[start : start + _BLOCK]))

    def _race(self, weights: Scores) -> np.intp:
        """Each wins in proportion to its weight.

        Unlike a search in their running sum, this hardly ever turns on the last bits of the
        weights, which may differ with the other rows of a step.
        """
        return (weights / self._random.standard_exponential(len(weights))).argmax()


def _weights(logits: Scores, best: np.float32, temperature: float) -> Scores:
    """In proportion to the probabilities. The largest is 1."""
    logits -= best
    logits *= np.float32(1 / temperature)
    np.maximum(logits, _LOWEST_EXPONENT, out=logits)
    return np.exp(logits, out=logits)


def _least_weight(weights: Scores, top_k: int, top_p: float) -> Any:
    """Of the fewest tokens that have `top_p` of the weight of the best `top_k`."""
    least = 0
    if 0 < top_k < len(weights):
        weights = np.partition(weights, -top_k)[-top_k:]
        least = weights[0]
    if top_p == 1:
        return least
    total = weights.sum()
    negligible = (1 - top_p) * total / len(weights)  # All that are lighter still fall short.
    ranked = np.sort(weights[weights >= min(negligible, 1)])[::-1]
    last = np.searchsorted(ranked.cumsum(dtype=np.float64), top_p * total)
    return ranked[min(last, len(ranked) - 1)]
