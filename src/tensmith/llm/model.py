"""A language model that is ready to generate."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

import tensmith
from tensmith.errors import InputError, LoadError
from tensmith.llm.answers import Answer, Generation
from tensmith.llm.description import Description
from tensmith.llm.prompts import Prompts, PromptTooLong, is_chat
from tensmith.llm.rows import Rows
from tensmith.llm.sampling import Sampler
from tensmith.llm.scheduler import Scheduler
from tensmith.llm.settings import Settings
from tensmith.llm.text import Detokenizer, StopStrings

Prompt: TypeAlias = str | Sequence[Mapping[str, Any]] | Sequence[int] | NDArray[Any]


class LanguageModel:
    """Any number of threads may generate at once. Up to `rows` of them share each step."""

    def __init__(self, model: tensmith.Model) -> None:
        self._description = description = Description.from_metadata(model.metadata)
        try:
            self.tokenizer = Tokenizer.from_str(description.tokenizer)
        except Exception as error:  # It raises nothing narrower.
            raise LoadError(f"cannot read the model's tokenizer: {error}") from None
        self._prompts = Prompts(description, self.tokenizer)
        self._encode = model.functions.get("encode")
        rows = Rows(model, description.rewinds)
        self.rows = len(rows.free)
        self.capacity = description.capacity
        """The most tokens in a prompt and its answer together."""
        self.has_template = self._prompts.template is not None
        self.defaults: Mapping[str, Any] = description.generating.defaults
        self._scheduler = Scheduler(rows)
        self._close = weakref.finalize(self, _close, self._scheduler, model)

    def generate(
        self,
        prompt: Prompt,
        *,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        seed: int | None = None,
        stop: str | Sequence[str] | None = None,
        repetition_penalty: float | None = None,
        presence_penalty: float | None = None,
        frequency_penalty: float | None = None,
        logit_bias: Mapping[int, float] | None = None,
        prefix: str = "",
        variables: Mapping[str, Any] | None = None,
    ) -> Generation:
        """Starts an answer and returns the pieces of its text, or raises an `InputError`.

        `prompt` is a text, a list of messages, the ids of tokens, or an encoder's features.
        What is None is as the model's `generation_config.json` says. A `temperature` of 0 takes the
        likeliest tokens. The answer goes on from `prefix`, and `variables` are for the template.
        """
        settings = Settings.of(locals(), self.defaults)
        self._check(settings, prefix, variables)
        rules = self._description.generating
        begun = self._prompts.of_prefix(prefix, rules.opening)
        source = self._source(prompt, variables or {})
        tokens = self._prompts.of(prompt, variables or {}) if source is None else []
        tokens = [*(tokens or self._start()), *begun]
        room = self._room_after(len(tokens))
        context = begun if is_chat(prompt) else tokens
        answer = Answer(
            tokens,
            source,
            most_tokens=min(settings.max_tokens or room, room),
            sampler=Sampler(settings, rules, tokens, len(begun)),
            stop_tokens=rules.stop,
            detokenizer=Detokenizer(self.tokenizer.decode, context, isinstance(prompt, str)),
            stops=StopStrings([*settings.stop]),
            must_repeat=settings.seed is not None and self._description.rounds,
        )
        self._scheduler.submit(answer)
        return Generation(answer, self)

    def close(self) -> None:
        """Answers that are under way end with a `RunError`."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _check(self, settings: Settings, prefix: object, variables: object) -> None:
        for token in settings.logit_bias:
            if not isinstance(token, Integral) or not 0 <= token < self._description.vocabulary:
                raise InputError(f"logit_bias has the key {token!r:.40}, which is no token's id")
        if not isinstance(prefix, str):
            raise InputError(f"prefix must be a text, but is {prefix!r:.40}")
        if variables is not None and not isinstance(variables, Mapping):
            raise InputError(f"variables must be a dict, but is {variables!r:.40}")

    def _start(self) -> list[int]:
        if (token := self._description.generating.start) is None:
            raise InputError("the prompt is empty, and the model has no token to start with")
        return [token]

    def _source(self, prompt: Prompt, variables: Mapping[str, Any]) -> NDArray[Any] | None:
        """What an encoder is to read. It is a copy, since that happens later."""
        if self._encode is None:
            return None
        wanted = self._encode.inputs[0]
        if wanted.dtype.kind != "f":
            if not (tokens := self._prompts.of(prompt, variables)):
                raise InputError("the prompt is empty")
            self._room_after(len(tokens))
            return np.array(tokens, np.int64)
        if (shape := getattr(prompt, "shape", ())) not in (wanted.shape, wanted.shape[1:]):
            found = f"the shape {shape}" if shape else f"a {type(prompt).__name__}"
            raise InputError(
                f"the model takes features of the shape {wanted.shape[1:]}, not {found}"
            )
        return np.asarray(prompt).astype(wanted.dtype).reshape(shape[-2:])

    def _room_after(self, length: int) -> int:
        if length >= self.capacity:
            raise PromptTooLong(
                f"the prompt has {length} tokens, but the model holds {self.capacity}, "
                "and must have room to answer"
            )
        return self.capacity - length


def _close(scheduler: Scheduler, model: tensmith.Model) -> None:
    scheduler.close()
    model.close()
