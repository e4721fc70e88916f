"""Tensors as typed on the command line: `2x2xf32=1 2 3 4`, `2x2xf32=@raw.bin` or `[[1, 2]]`."""

import json
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith.errors import InputError
from tensmith.formats.manifest import STRING_DTYPE, TensorSpec, named_dtype
from tensmith.runtime.inputs import convert

_TYPES = {
    **{f"{s}i{bits}": f"int{bits}" for s in ("", "s") for bits in (8, 16, 32, 64)},
    **{f"{u}{bits}": f"uint{bits}" for u in ("ui", "u") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "i1": "bool",
    "index": "int64",
    "bf16": "bfloat16",
    "f8e4m3fn": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
}
_TYPED = re.compile(r"((?:\d+\s*x\s*)*)([a-z]\w*)\s*(?:=(.*))?", re.DOTALL | re.IGNORECASE)
_TOKEN = re.compile(r"[\[\]]|[^\[\],\s]+")
_WORD = re.compile(rf'"(?:[^"\\]|\\.)*"|{_TOKEN.pattern}')
_TRUTHS = {"true": 1, "false": 0}


def is_type(text: str) -> bool:
    """Whether `text` has the form of `2x2xf32` or `f32`, which no input's name should."""
    typed = _TYPED.fullmatch(text)
    return bool(typed and (typed[1] or _dtype_name(typed[2])))


def parse_literal(text: str, spec: TensorSpec) -> NDArray[Any]:
    """`spec` gives the type and the shape where the text does not."""
    typed = _TYPED.fullmatch(text.strip())
    try:
        if typed and spec.dtype != STRING_DTYPE and is_type(typed[1] + typed[2]):
            shape = tuple(map(int, re.findall(r"\d+", typed[1])))
            return _typed(shape, _dtype(typed[2], spec), (typed[3] or "0").strip(), spec.name)
        return _untyped(text, spec)
    except (ValueError, OverflowError) as error:
        shown = text if len(text) <= 60 else f"{text[:57]}..."
        raise InputError(f"cannot read {shown!r} for {spec.name!r}: {error}") from None


def parse_alone(text: str, name: str) -> object:
    """For an input whose spec is not known yet: an array if the text has a type, else numbers."""
    if is_type(text.partition("=")[0].strip()):
        return parse_literal(text, TensorSpec(name, np.dtype(np.float32), ()))
    try:
        nested = _nest(_WORD.findall(text), lambda t: _text(t) if t[0] == '"' else _number(t))
    except ValueError as error:
        raise InputError(f"cannot read {text!r:.60} for {name!r}: {error}") from None
    return nested[0] if len(nested) == 1 else nested


def _dtype_name(word: str) -> str | None:
    word = word.lower()
    return word if word in _TYPES.values() else _TYPES.get(word)


def _dtype(word: str, spec: TensorSpec) -> np.dtype[Any]:
    name = _dtype_name(word)
    if name is None:
        raise ValueError(f"unknown type {word!r}; the types are {', '.join(_TYPES)}")
    signless = re.fullmatch(r"i\d+", word.lower())
    return spec.dtype if signless and spec.dtype.name == f"u{name}" else named_dtype(name)


def _typed(shape: tuple[int, ...], dtype: np.dtype[Any], text: str, name: str) -> NDArray[Any]:
    count = math.prod(shape)
    if text.startswith("@"):
        data = Path(text[1:]).expanduser().read_bytes()
        if len(data) != count * dtype.itemsize:
            raise ValueError(f"expected {count * dtype.itemsize} bytes, got {len(data)}")
        return np.frombuffer(data, dtype).reshape(shape)
    numbers = [_number(token) for token in _TOKEN.findall(text) if token not in "[]"]
    if len(numbers) not in (1, count):
        raise ValueError(f"expected {count} values, or one for all, got {len(numbers)}")
    values = convert(TensorSpec(name, dtype, shape), numbers)
    return values.reshape(shape) if values.size == count else np.full(shape, values[0], dtype)


def _untyped(text: str, spec: TensorSpec) -> NDArray[Any]:
    """Brackets give the shape. Without them, the values fill the spec's, if there is one way to."""
    tokens = _WORD.findall(text)
    nested = _nest(tokens, _text if spec.dtype == STRING_DTYPE else _number)
    if "[" in tokens:
        return convert(spec, nested[0] if len(nested) == 1 else nested)
    if not nested:
        raise ValueError("there are no values")
    values = convert(spec, nested)
    shape = [size if isinstance(size, int) else -1 for size in spec.shape]
    try:
        return values.reshape(shape)
    except ValueError:
        raise ValueError(
            f"{values.size} values do not settle the shape of {spec}; "
            "use brackets, or a type such as 2x3xf32="
        ) from None


def _nest(tokens: list[str], read: Callable[[str], object]) -> list[Any]:
    open_lists: list[list[Any]] = [[]]
    for token in tokens:
        if token == "[":
            open_lists.append([])
        elif token != "]":
            open_lists[-1].append(read(token))
        elif len(open_lists) > 1:
            closed = open_lists.pop()
            open_lists[-1].append(closed)
        else:
            raise ValueError("a ']' has no '['")
    if len(open_lists) > 1:
        raise ValueError("a '[' has no ']'")
    return open_lists[0]


def _text(token: str) -> str:
    """A bare word, or a string as in JSON."""
    return str(json.loads(token)) if token.startswith('"') else token


def _number(token: str) -> float:
    if token.lower() in _TRUTHS:
        return _TRUTHS[token.lower()]
    try:
        # The sign of -0 matters to a float.
        return int(token) if re.fullmatch(r"\+?\d+|-0*[1-9]\d*", token) else float(token)
    except ValueError:
        hint = f"; for a file, write @{token}" if Path(token).suffix else ""
        raise ValueError(f"{token!r} is not a number{hint}") from None
