"""The arguments of `generate` that shape an answer. Making them refuses what is out of range."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any

from tensmith.errors import InputError

_MOST_STOPS = 64
_LONGEST_STOP = 1000


@dataclass(frozen=True)
class Settings:
    max_tokens: int | None = None
    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    seed: int | None = None
    stop: Sequence[str] = ()
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    logit_bias: Mapping[int, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.max_tokens is not None:
            _require("max_tokens", self.max_tokens, Integral, 1, math.inf)
        if self.seed is not None:
            _require("seed", self.seed, Integral, -(2**63), 2**64 - 1)
        _require("temperature", self.temperature, Real, 0, 1000)
        _require("top_k", self.top_k, Integral, 0, math.inf)
        _require("top_p", self.top_p, Real, 0, 1)
        _require("min_p", self.min_p, Real, 0, 1)
        _require("repetition_penalty", self.repetition_penalty, Real, 0.01, 100)
        _require("presence_penalty", self.presence_penalty, Real, -2, 2)
        _require("frequency_penalty", self.frequency_penalty, Real, -2, 2)
        if not isinstance(self.logit_bias, Mapping):
            raise InputError("logit_bias must map the ids of tokens to numbers")
        for bias in self.logit_bias.values():
            _require("each value of logit_bias", bias, Real, -100, 100)
        if not isinstance(self.stop, Sequence) or len(self.stop) > _MOST_STOPS:
            raise InputError(f"stop must be a text, or a list of at most {_MOST_STOPS}")
        if not all(isinstance(text, str) and 0 < len(text) <= _LONGEST_STOP for text in self.stop):
            raise InputError(f"each text in stop must have from 1 to {_LONGEST_STOP} characters")

    @classmethod
    def of(cls, given: Mapping[str, Any], defaults: Mapping[str, Any]) -> "Settings":
        """What is None is left to the model. To narrow the choice is to ask for sampling."""
        names = (each.name for each in fields(cls))
        chosen = {name: given[name] for name in names if given.get(name) is not None}
        implied = {"temperature": 1.0} if chosen.keys() & {"top_k", "top_p", "min_p"} else {}
        chosen = {**implied, **defaults, **chosen}
        if isinstance(chosen.get("stop"), str):
            chosen["stop"] = [chosen["stop"]]
        return cls(**chosen)


def _require(name: str, value: Any, kind: type, least: float, most: float) -> None:
    if isinstance(value, bool) or not isinstance(value, kind) or not least <= value <= most:  # type: ignore[operator]
        what = "an integer" if kind is Integral else "a number"
        span = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise InputError(f"{name} must be {what} {span}, but is {value!r:.40}")
