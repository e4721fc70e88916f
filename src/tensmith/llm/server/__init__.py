"""What `tensmith serve` runs."""

import asyncio
import socket

import uvicorn

from tensmith.llm.model import LanguageModel
from tensmith.llm.server.access import Access
from tensmith.llm.server.endpoints import Endpoints

__all__ = ["Access", "listen", "server_for"]

_GRACE = 5  # seconds, for answers to end after a signal
_LAST_WORDS = 5  # seconds more, for the errors of the rest to be sent


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, model: LanguageModel) -> None:
        super().__init__(config)
        self._model = model

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Late answers fail, so that their clients hear why. uvicorn would just cut them off."""
        deadline = asyncio.get_running_loop().call_later(_GRACE, self._model.close)
        await super().shutdown(sockets)
        deadline.cancel()


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)  # Each token goes at once.
    return listener


def server_for(model: LanguageModel, name: str, access: Access, queue: int) -> uvicorn.Server:
    application = Endpoints(model, name, access, queue).application()
    config = uvicorn.Config(
        application,
        log_level="warning",
        lifespan="off",
        ws="none",
        server_header=False,
        timeout_graceful_shutdown=_GRACE + _LAST_WORDS,
    )
    return _Server(config, model)
