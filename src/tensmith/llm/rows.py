"""The rows of a model's state, with the tokens that each holds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tensmith
from tensmith.llm.sampling import Scores

_CHUNK = 128  # Enough tokens to hide the reading of the weights, and few enough to wait for.
_UNPADDED = 2**31 - 1  # as the length of features, which all have one size


@dataclass(eq=False)
class Row:
    number: int
    tokens: list[int] = field(default_factory=list)
    chunked: int = 0
    """So many of its first tokens were read in whole chunks, as in an empty row."""
    prompt_length: int = 0
    source_length: int = 0


class Rows:
    """A free row keeps its tokens, for a later prompt that starts with them. For one thread."""

    def __init__(self, model: tensmith.Model, rewinds: bool) -> None:
        self._model, self._rewinds = model, rewinds
        self._encode = model.functions.get("encode")
        self._steps = [each for each in model.functions.values() if each is not self._encode]
        self.chunk = 1 if model.inputs[0].shape[1] == 1 else _CHUNK
        """The most tokens to read at once."""
        self.free = [Row(number) for number in range(len(model.lengths))]
        """The one that was used longest ago is first."""

    def take(self, prompt: Sequence[int]) -> Row:
        """Another conversation's row is taken early only if over half of it is of use."""
        gains = {row: self._gain(row, prompt) for row in self.free}
        best = max(self.free, key=gains.__getitem__)
        row = best if gains[best] > 0 else self.free[0]
        self.free.remove(row)
        row.prompt_length = len(prompt)
        return row

    def prepare(
        self, row: Row, prompt: Sequence[int], source: NDArray[Any] | None, as_if_new: bool = False
    ) -> None:
        """Leaves in the row only a start of the prompt."""
        usable = self._usable(row, prompt)
        row.chunked = min(row.chunked, usable - usable % self.chunk)
        if as_if_new:
            usable = self._usable(row, prompt[: row.chunked + 1])
        if not usable:
            self.clear(row)
        elif usable < len(row.tokens):
            self._model.truncate(usable, row=row.number)
            del row.tokens[usable:]
        if self._encode and source is not None:
            self._encode(source[None], [row.number])
            row.source_length = len(source) if source.ndim == 1 else _UNPADDED

    def clear(self, row: Row) -> None:
        row.tokens.clear()
        row.chunked = 0
        self._model.reset(row=row.number)

    def read(self, rows: Sequence[Row], tokens: Sequence[Sequence[int]]) -> Scores:
        """Adds equally many tokens to each row, and scores the next."""
        inputs = [tokens, [len(row.tokens) for row in rows]]
        if self._encode:
            inputs.append([row.source_length for row in rows])
        inputs.append([row.number for row in rows])
        step = self._step_for(len(rows), len(tokens[0]))
        logits: Scores = step(*(np.array(each, np.int64) for each in inputs))
        for row, new in zip(rows, tokens, strict=True):
            if row.chunked == len(row.tokens) and len(new) == self.chunk:
                row.chunked += self.chunk
            row.tokens += new
        return logits

    def _step_for(self, *sizes: int) -> Callable[..., Any]:
        """The entry points go from the general to the particular."""

        def fits(shape: Sequence[object]) -> bool:
            return all(a == b or not isinstance(a, int) for a, b in zip(shape, sizes, strict=True))

        return next(step for step in reversed(self._steps) if fits(step.inputs[0].shape))

    def _gain(self, row: Row, prompt: Sequence[int]) -> int:
        """A chat's next turn loses nothing, even if it respells the last answer or cuts it down."""
        usable = self._usable(row, prompt)
        is_next_turn = usable >= row.prompt_length - 1
        return usable - (0 if is_next_turn else len(row.tokens) - usable)

    def _usable(self, row: Row, prompt: Sequence[int]) -> int:
        """The prompt's last token is always read, for its scores."""
        pairs = zip(row.tokens, prompt[:-1], strict=False)
        shared = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        return shared if not self._encode and (self._rewinds or shared == len(row.tokens)) else 0
