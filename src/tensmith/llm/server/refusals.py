"""Errors, in the form that OpenAI's clients read."""

from typing import Any

from starlette.exceptions import HTTPException

from tensmith.errors import Error, InputError
from tensmith.llm.prompts import PromptTooLong

_TYPES = {401: "authentication_error", 429: "rate_limit_error", 500: "server_error"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


class Refusal(HTTPException):
    def __init__(
        self, status: int, message: str, param: str | None = None, code: str | None = None
    ) -> None:
        super().__init__(status, message, _HEADERS.get(status))
        self.param, self.code = param, code

    @classmethod
    def of(cls, error: Exception) -> "Refusal":
        match error:
            case Refusal():
                return error
            case HTTPException():
                refusal = cls(error.status_code, error.detail)
                refusal.headers = error.headers
                return refusal
            case PromptTooLong():
                return cls(400, str(error), code="context_length_exceeded")
            case InputError():
                return cls(400, str(error))
        return cls(500, str(error) if isinstance(error, Error) else "the server has failed")

    def body(self) -> dict[str, Any]:
        type = _TYPES.get(self.status_code, "invalid_request_error")
        fields = {"message": self.detail, "type": type, "param": self.param, "code": self.code}
        return {"error": fields}
