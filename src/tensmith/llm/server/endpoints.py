"""OpenAI's chat, completions and models endpoints, as an ASGI application."""

import asyncio
import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from tensmith.errors import Error
from tensmith.llm.answers import Generation
from tensmith.llm.model import LanguageModel
from tensmith.llm.server import orders
from tensmith.llm.server.access import Access
from tensmith.llm.server.orders import Order
from tensmith.llm.server.refusals import Refusal
from tensmith.llm.server.replies import ChatCompletion, Completion, Reply

_UNBUFFERED = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


class Endpoints:
    """`queue` answers may wait, besides those that have a row."""

    def __init__(self, model: LanguageModel, name: str, access: Access, queue: int) -> None:
        self._model, self._name, self._access = model, name, access
        self._most, self._under_way = model.rows + queue, 0
        self._card = {"id": name, "object": "model", "created": int(time.time())}
        self._card |= {"owned_by": "tensmith", "max_model_len": model.capacity}

    def application(self) -> Starlette:
        chat = partial(self._generate, orders.of_chat, ChatCompletion)
        completion = partial(self._generate, orders.of_completion, Completion)
        routes = [
            Route("/v1/chat/completions", chat, methods=["POST"]),
            Route("/v1/completions", completion, methods=["POST"]),
            Route("/v1/models", self._list),
            Route("/v1/models/{name:path}", self._describe),
        ]
        handlers = dict.fromkeys([HTTPException, Error, Exception], _refuse)
        return Starlette(routes=routes, exception_handlers=handlers)

    async def _list(self, request: Request) -> Response:
        self._access.check(request)
        return _json({"object": "list", "data": [self._card]})

    async def _describe(self, request: Request) -> Response:
        self._access.check(request)
        self._require_model(request.path_params["name"])
        return _json(self._card)

    async def _generate(
        self, read: Callable[[Mapping[str, Any]], Order], form: type[Reply], request: Request
    ) -> ASGIApp:
        self._access.check(request)
        body = await self._access.read(request)
        self._require_model(body.get("model") or self._name)
        return partial(self._reply, read(body), form)

    async def _reply(
        self, order: Order, form: type[Reply], scope: Scope, receive: Receive, send: Send
    ) -> None:
        with self._places(len(order.prompts) * order.copies), ExitStack() as cleanup:
            answers = await run_in_threadpool(self._start, order, cleanup)
            cleanup.callback(asyncio.create_task(_close_when_gone(receive, answers)).cancel)
            reply = form(self._name, order, answers)
            if order.streams:
                stream = StreamingResponse(reply.events(), 200, _UNBUFFERED, "text/event-stream")
                await stream.stream_response(send)
            else:
                await _json(await reply.whole())(scope, receive, send)

    def _start(self, order: Order, cleanup: ExitStack) -> list[Generation]:
        """OpenAI's API samples unless it is told not to."""
        usual = {"temperature": self._model.defaults.get("temperature", 1)}
        return [
            cleanup.enter_context(self._model.generate(prompt, **usual | arguments))
            for prompt, arguments in order.calls()
        ]

    @contextmanager
    def _places(self, count: int) -> Iterator[None]:
        if count > self._most:
            raise Refusal(400, f"a request may ask for at most {self._most} answers", "n")
        if self._under_way + count > self._most:
            raise Refusal(429, "the queue is full; try again", code="rate_limit_exceeded")
        self._under_way += count
        try:
            yield
        finally:
            self._under_way -= count

    def _require_model(self, name: object) -> None:
        if name != self._name:
            message = f"this server has the model {self._name!r}, and not {name!r:.80}"
            raise Refusal(404, message, "model", "model_not_found")


async def _close_when_gone(receive: Receive, answers: Sequence[Generation]) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    for answer in answers:
        answer.close()


async def _refuse(_: Request, error: Exception) -> Response:
    refusal = Refusal.of(error)
    return _json(refusal.body(), refusal.status_code, refusal.headers)


def _json(fields: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """In ASCII, since an error may quote half of a surrogate pair."""
    return Response(json.dumps(fields), status, headers, "application/json")
