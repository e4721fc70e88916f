"""Answers in the forms of OpenAI's API, whole or as a stream of events."""

import json
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from typing import Any, TypeAlias

from tensmith.errors import Error
from tensmith.llm.answers import Generation
from tensmith.llm.server.orders import Order
from tensmith.llm.server.refusals import Refusal

Fields: TypeAlias = dict[str, Any]


class Reply(ABC):
    prefix: str
    kind: str
    kind_of_piece: str

    def __init__(self, model: str, order: Order, answers: Sequence[Generation]) -> None:
        self._order, self._answers = order, answers
        id = f"{self.prefix}-{uuid.uuid4().hex}"
        self._head = {"id": id, "created": int(time.time()), "model": model}

    async def whole(self) -> Fields:
        choices = []
        for index, answer in enumerate(self._answers):
            text = "".join([piece async for piece in answer])
            choices.append(_choice(index, self._text(text), answer.finish_reason))
        return self._head | {"object": self.kind, "choices": choices, "usage": self._usage()}

    async def events(self) -> AsyncIterator[str]:
        """All answers are written at once, but are sent one after another."""
        head = self._head | {"object": self.kind_of_piece}
        head |= {"usage": None} if self._order.streams_usage else {}
        try:
            async for choice in self._pieces():
                yield _event(head | {"choices": [choice]})
        except Exception as error:
            yield _event(Refusal.of(error).body())
            if isinstance(error, Error):
                return
            raise  # for the server's log
        if self._order.streams_usage:
            yield _event(head | {"choices": [], "usage": self._usage()})
        yield "data: [DONE]\n\n"

    async def _pieces(self) -> AsyncIterator[Fields]:
        for index, answer in enumerate(self._answers):
            for fields in self._opening():
                yield _choice(index, fields)
            async for text in answer:
                yield _choice(index, self._piece(text))
            yield _choice(index, self._piece(""), answer.finish_reason)

    def _usage(self) -> Fields:
        firsts = self._answers[:: self._order.copies]
        read = sum(answer.prompt_tokens for answer in firsts)
        written = sum(len(answer.tokens) for answer in self._answers)
        return {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
            "prompt_tokens_details": {"cached_tokens": sum(a.cached_tokens for a in firsts)},
        }

    def _opening(self) -> list[Fields]:
        return []

    @abstractmethod
    def _text(self, text: str) -> Fields: ...

    def _piece(self, text: str) -> Fields:
        return self._text(text)


class Completion(Reply):
    prefix, kind, kind_of_piece = "cmpl", "text_completion", "text_completion"

    def _text(self, text: str) -> Fields:
        return {"text": text}


class ChatCompletion(Reply):
    prefix, kind, kind_of_piece = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def _opening(self) -> list[Fields]:
        return [{"delta": {"role": "assistant", "content": ""}}]

    def _text(self, text: str) -> Fields:
        return {"message": {"role": "assistant", "content": text, "refusal": None}}

    def _piece(self, text: str) -> Fields:
        return {"delta": {"content": text} if text else {}}


def _choice(index: int, fields: Fields, finish_reason: str | None = None) -> Fields:
    return {"index": index, **fields, "logprobs": None, "finish_reason": finish_reason}


def _event(fields: Fields) -> str:
    return f"data: {json.dumps(fields, separators=(',', ':'))}\n\n"
