"""Who may use the server, and how much they may send."""

import asyncio
import json
from dataclasses import dataclass
from hmac import compare_digest
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

from starlette.requests import ClientDisconnect, Request

from tensmith.llm.server.refusals import Refusal

_PATIENCE = 60  # seconds, for a body to arrive


@dataclass(frozen=True)
class Access:
    host: str
    key: str | None
    max_bytes: int

    def check(self, request: Request) -> None:
        if self.key is None:
            self._refuse_web_pages(request)
            return
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        is_right = compare_digest(given.strip().encode("latin-1"), self.key.encode())
        if scheme.lower() != "bearer" or not is_right:
            message = "the key is wrong or missing; send it as 'Authorization: Bearer KEY'"
            raise Refusal(401, message, code="invalid_api_key")

    async def read(self, request: Request) -> dict[str, Any]:
        """A page can post a form anywhere, but must ask before it posts JSON, and is not let."""
        kind = request.headers.get("content-type", "").partition(";")[0]
        if kind.strip().lower() != "application/json":
            raise Refusal(415, "the request must have 'Content-Type: application/json'")
        try:
            async with asyncio.timeout(_PATIENCE):
                fields = json.loads(await self._body(request))
        except (TimeoutError, ClientDisconnect):
            raise Refusal(408, "the body of the request did not arrive") from None
        except (ValueError, RecursionError) as error:
            raise Refusal(400, f"the body of the request is not JSON: {error}") from None
        if not isinstance(fields, dict):
            raise Refusal(400, "the body of the request must be a JSON object")
        return fields

    async def _body(self, request: Request) -> bytearray:
        self._limit(int(request.headers.get("content-length", 0)))
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            self._limit(len(body))
        return body

    def _limit(self, size: int) -> None:
        if size > self.max_bytes:
            raise Refusal(413, f"the request is larger than the limit of {self.max_bytes:,} bytes")

    def _refuse_web_pages(self, request: Request) -> None:
        """A site can point its own name at this machine, and its pages then count as ours."""
        host = request.headers.get("host", "localhost")
        if not self._is_ours(host):
            message = "a server with no key answers only to localhost or to its address"
            raise Refusal(403, f"{message}, and not to {host!r:.80}")
        if request.headers.get("origin", f"http://{host}") != f"http://{host}":
            raise Refusal(403, "a server with no key does not answer web pages")

    def _is_ours(self, host: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in ("localhost", self.host.lower()) or bool(ip_address(name))
        except ValueError:
            return False
