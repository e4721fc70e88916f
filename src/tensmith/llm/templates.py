"""Chat templates, rendered in Jinja's sandbox as transformers renders them."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tensmith.errors import InputError


class ChatTemplate:
    def __init__(self, source: str, named_tokens: Mapping[str, str]) -> None:
        self._source = source
        self._variables = {"tools": None, "documents": None, **named_tokens}

    def render(self, messages: Sequence[Mapping[str, Any]], variables: Mapping[str, Any]) -> str:
        """The text up to the start of the assistant's next turn."""
        given = {**self._variables, "add_generation_prompt": True, **variables}
        try:
            return self._template.render({**given, "messages": messages})
        except Exception as error:  # A template is a program, which may raise anything.
            raise InputError(f"the chat template cannot render these messages: {error}") from None

    @cached_property
    def _template(self) -> jinja2.Template:
        """A model whose template is broken can still complete a text."""
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, loopcontrols]
        )
        environment.filters["tojson"] = _to_json
        functions = {"raise_exception": _raise_exception, "strftime_now": _strftime_now}
        return environment.from_string(self._source, functions)


class _GenerationTag(Extension):
    """It marks the assistant's words for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def _to_json(
    value: object, ensure_ascii: bool = False, indent: int | None = None, **rest: Any
) -> str:
    """Jinja's own sorts the keys, and escapes for HTML."""
    layout = {name: rest[name] for name in ("separators", "sort_keys") if name in rest}
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **layout)


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _strftime_now(format: str) -> str:
    return datetime.now().strftime(format)
