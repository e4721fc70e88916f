"""Passes and their options from text, as `mlir-opt` spells them."""

import dataclasses
import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any, get_origin, get_type_hints

from tensmith.compiler.ir.passes import Pass
from tensmith.errors import CompileError

_OPTION = re.compile(r"""([^\s=]+)(?:=("[^"]*"|'[^']*'|\{[^}]*\}|\S*))?""")
_STEP = re.compile(
    r"\s*(?:(?P<enter>[\w.]+\s*\()|(?P<mark>[,)])"
    r"|(?P<name>[\w-]+)\s*(?:\{(?P<options>(?:[^{}]|\{[^{}]*\})*)\})?)"
)
_TRUTH = {"true": True, "1": True, "false": False, "0": False}


def spell_option(field: dataclasses.Field[Any]) -> str:
    return field.name.replace("_", "-")


def make_pass(name: str, options: str = "") -> Pass:
    """`options` is like `flag count=2 names=a,b`. A field's metadata may list `aliases` for it."""
    if name not in Pass.registry:
        raise CompileError(f"there is no pass or flag '{name}'{_suggest(name, Pass.registry)}")
    kind = Pass.registry[name]
    fields = {
        spelling: field.name
        for field in dataclasses.fields(kind)
        for spelling in (spell_option(field), *field.metadata.get("aliases", ()))
    }
    annotations, values = get_type_hints(kind), {}
    for option in _OPTION.finditer(options):
        key, text = option.groups()
        if key not in fields:
            raise CompileError(f"{name} has no option '{key}'{_suggest(key, fields)}")
        values[fields[key]] = _convert(f"{name}'s option '{key}'", text, annotations[fields[key]])
    return kind(**values)


def _suggest(word: str, known: Iterable[str]) -> str:
    close = get_close_matches(word, list(known), n=1)
    return f"; did you mean '{close[0]}'?" if close else ""


def _convert(option: str, text: str | None, annotation: Any) -> object:
    if text is None and annotation is not bool:
        raise CompileError(f"{option} needs a value")
    text = "true" if text is None else text.strip("\"'{}")
    if annotation is bool:
        if text.lower() not in _TRUTH:
            raise CompileError(f"{option} is true or false, but got '{text}'")
        return _TRUTH[text.lower()]
    if annotation in (int, int | None):
        if not re.fullmatch(r"-?[0-9]{1,19}", text):
            raise CompileError(f"{option} is an integer, but got '{text}'")
        return int(text)
    if get_origin(annotation) is tuple:
        return tuple(item.strip() for item in text.split(",") if item.strip())
    return text


def parse_pipeline(text: str) -> list[Pass]:
    """Reads `builtin.module(cse, func.func(canonicalize))`. Each pass runs on the whole module."""
    passes, depth, position = [], 0, 0
    while depth >= 0 and (step := _STEP.match(text, position)):
        position = step.end()
        depth += bool(step["enter"]) - (step["mark"] == ")")
        if step["name"]:
            passes.append(make_pass(step["name"], step["options"] or ""))
    if depth or text[position:].strip():
        raise CompileError(f"cannot read the pass pipeline '{text}' beyond column {position}")
    return passes
