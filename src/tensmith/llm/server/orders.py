"""Reads a request of OpenAI's API. What would change the answer is honoured, or else refused."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tensmith.llm.server.refusals import Refusal

_AS_THEY_ARE = (
    *("temperature", "top_k", "top_p", "min_p", "seed", "stop", "max_tokens"),
    *("repetition_penalty", "presence_penalty", "frequency_penalty"),
)
_IDLE = (
    *("model", "user", "metadata", "store", "service_tier", "safety_identifier"),
    *("prompt_cache_key", "prompt_cache_retention", "parallel_tool_calls"),
)
# These are supported only at the values that turn them off.
_OFF: dict[str, tuple[object, ...]] = {
    "best_of": (1,),
    "echo": (False,),
    "function_call": ("none", "auto"),
    "functions": ([],),
    "logprobs": (False,),
    "modalities": (["text"],),
    "response_format": ({"type": "text"},),
    "suffix": ("",),
    "tool_choice": ("none", "auto"),
    "tools": ([],),
    "top_logprobs": (0,),
}
_ROLES = {"developer": "system"} | {role: role for role in ("system", "user", "assistant", "tool")}
_COMPLETION_TOKENS = 16
_HOTTEST = 2


@dataclass(frozen=True)
class Order:
    """`copies` answers to each of the prompts."""

    prompts: list[Any]
    copies: int
    arguments: dict[str, Any]
    streams: bool
    streams_usage: bool

    def calls(self) -> Iterator[tuple[Any, dict[str, Any]]]:
        seed = self.arguments.get("seed")
        for prompt in self.prompts:
            yield prompt, self.arguments
            for copy in range(1, self.copies):
                own = None if seed is None else (seed + copy) % 2**64
                yield prompt, self.arguments | {"seed": own}


def of_chat(body: Mapping[str, Any]) -> Order:
    fields = _given(body)
    messages = _take(fields, "messages", list)
    if not messages:
        raise Refusal(400, "messages must be a list of at least one message", "messages")
    if "max_completion_tokens" in fields:
        fields["max_tokens"] = fields.pop("max_completion_tokens")
    variables = _take(fields, "chat_template_kwargs", dict)
    return _order(fields, [[*map(_message, messages)]], variables=variables)


def of_completion(body: Mapping[str, Any]) -> Order:
    fields = {"max_tokens": _COMPLETION_TOKENS} | _given(body)
    prompt = fields.pop("prompt", None)
    prompts = [prompt] if _is_prompt(prompt) else prompt
    if not isinstance(prompts, list) or not prompts or not all(map(_is_prompt, prompts)):
        raise Refusal(400, "prompt must be a text, a list of tokens, or a list of either", "prompt")
    return _order(fields, prompts)


def _order(fields: dict[str, Any], prompts: list[Any], **arguments: Any) -> Order:
    arguments |= {name: fields.pop(name) for name in _AS_THEY_ARE if name in fields}
    temperature = arguments.get("temperature")
    if isinstance(temperature, int | float) and not 0 <= temperature <= _HOTTEST:
        raise Refusal(400, f"temperature must be from 0 to {_HOTTEST}", "temperature")
    biases = _take(fields, "logit_bias", dict, {})
    arguments["logit_bias"] = {_token(key): bias for key, bias in biases.items()}
    if (copies := _take(fields, "n", int, 1)) < 1:
        raise Refusal(400, "n must be at least 1", "n")
    streams = _take(fields, "stream", bool, False)
    usage = _take(_given(_take(fields, "stream_options", dict, {})), "include_usage", bool, False)
    for name, value in fields.items():
        is_off = any(type(value) is type(off) and value == off for off in _OFF.get(name, ()))
        if not is_off and name not in _IDLE:
            message = f"the parameter {name!r:.80} is not supported"
            raise Refusal(400, message, name[:80], "unsupported_parameter")
    return Order(prompts, copies, arguments, streams, usage)


def _given(body: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in body.items() if value is not None}


def _take(fields: dict[str, Any], name: str, kind: type, default: Any = None) -> Any:
    if name in fields and type(fields[name]) is not kind:
        raise Refusal(400, f"{name} must be of the type {kind.__name__}", name)
    return fields.pop(name, default)


def _message(message: object) -> dict[str, Any]:
    role = message.get("role") if isinstance(message, dict) else None
    if not isinstance(message, dict) or not isinstance(role, str) or role not in _ROLES:
        raise Refusal(400, f"each message needs a role, one of {', '.join(_ROLES)}", "messages")
    return _given(message) | {"role": _ROLES[role]}


def _is_prompt(prompt: object) -> bool:
    is_tokens = isinstance(prompt, list) and {*map(type, prompt)} == {int}
    return is_tokens or isinstance(prompt, str)


def _token(key: str) -> int | str:
    """`generate` refuses what is no number."""
    try:
        return int(key)
    except ValueError:
        return key
