"""One answer, as the scheduler writes it and as its caller reads it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any, Literal, Self

from numpy.typing import NDArray

from tensmith.llm.sampling import Sampler, Scores
from tensmith.llm.text import Detokenizer, StopStrings

FinishReason = Literal["stop", "length", "cancelled"]


@dataclass(eq=False)
class Answer:
    prompt: Sequence[int]
    """What the decoder reads first."""
    source: NDArray[Any] | None
    """What the encoder reads, if there is one."""
    most_tokens: int
    sampler: Sampler
    stop_tokens: Collection[int]
    detokenizer: Detokenizer
    stops: StopStrings
    must_repeat: bool
    """Whether its scores must not depend on what a row held before."""
    tokens: list[int] = field(default_factory=list)
    cached_tokens: int = 0
    is_wanted: bool = True
    is_over: bool = False
    finish_reason: FinishReason | None = None
    pieces: SimpleQueue[str | BaseException | None] = field(default_factory=SimpleQueue)
    """The text, and at last None or an error."""
    wake: Callable[[], object] = lambda: None

    def extend(self, logits: Scores) -> None:
        token = self.sampler.choose(logits)
        self.tokens.append(token)
        is_stop = token in self.stop_tokens
        text = "" if is_stop else self.stops.add(self.detokenizer.add(token))
        is_last = is_stop or len(self.tokens) == self.most_tokens
        if is_last and not self.stops.is_met:
            text += self.stops.add(self.detokenizer.rest()) + self.stops.rest()
        if text:
            self._send(text)
        if is_last or self.stops.is_met:
            self.finish("stop" if is_stop or self.stops.is_met else "length")

    def finish(self, reason: FinishReason) -> None:
        self.is_over, self.finish_reason = True, reason
        self._send(None)

    def fail(self, error: BaseException) -> None:
        self.is_over = True
        self._send(error)

    def _send(self, piece: str | BaseException | None) -> None:
        self.pieces.put(piece)
        self.wake()


class Generation:
    """The pieces of an answer's text, for `for` or `async for`.

    The answer is written whether or not it is read. Closing or dropping this cancels it.
    """

    def __init__(self, answer: Answer, model: object) -> None:
        self._answer, self._model = answer, model  # The model would close if it were dropped.
        self._has_ended = False

    @property
    def prompt_tokens(self) -> int:
        source = self._answer.source
        return len(source if source is not None and source.ndim == 1 else self._answer.prompt)

    @property
    def tokens(self) -> list[int]:
        """Those written so far, with the one that ended the answer."""
        return [*self._answer.tokens]

    @property
    def cached_tokens(self) -> int:
        """How many of the prompt's an earlier call had read already."""
        return self._answer.cached_tokens

    @property
    def finish_reason(self) -> FinishReason | None:
        """None while the answer is being written, or if it has failed."""
        return self._answer.finish_reason

    def close(self) -> None:
        """Any thread may call it. The row is free after the step that is under way."""
        self._answer.is_wanted = False

    __del__ = close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        piece = None if self._has_ended else self._answer.pieces.get()
        if isinstance(piece, str):
            return piece
        self._has_ended = True
        raise piece or StopIteration

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        loop, arrived = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with suppress(RuntimeError):  # The loop has been closed.
                loop.call_soon_threadsafe(arrived.set)

        self._answer.wake = wake
        while self._answer.pieces.empty() and not self._has_ended:
            await arrived.wait()
            arrived.clear()
        if (piece := next(self, None)) is None:
            raise StopAsyncIteration
        return piece
