"""Matches the tensors given on the command line to a function's inputs or outputs."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tensmith.cli.common.literals import is_type, parse_alone, parse_literal
from tensmith.cli.common.tensor_files import Entry, read_tensors
from tensmith.errors import InputError
from tensmith.formats.manifest import TensorSpec

Given: TypeAlias = "str | NDArray[Any]"
"""A literal that waits for its spec, or an array from a file."""

_IGNORED = "(ignored)"


def gather(texts: Iterable[str], specs: Sequence[TensorSpec], role: str) -> dict[str, NDArray[Any]]:
    """Values with a name go to the spec of that name, and the others fill the rest in order."""
    names = [spec.name for spec in specs]
    known = f"the {role}s are ({', '.join(map(str, specs))})"
    given: dict[str, Given] = {}
    unnamed: list[Given] = []
    for name, value in (pair for text in texts for pair in _split(text, names)):
        if name is None:
            unnamed.append(value)
        elif name not in names:
            raise InputError(f"unknown {role} {name!r}; {known}")
        elif name in given:
            raise InputError(f"{role} {name!r} is given twice")
        else:
            given[name] = value
    rest = [name for name in names if name not in given]
    if len(unnamed) > len(rest):
        count = len(given) + len(unnamed)
        raise InputError(f"too many {role}s: expected {len(specs)}, got {count}; {known}")
    given.update(zip(rest, unnamed, strict=False))
    skipped = {name for name, each in given.items() if isinstance(each, str) and each == _IGNORED}
    wanted = given.keys() - skipped
    return {spec.name: _settle(given[spec.name], spec) for spec in specs if spec.name in wanted}


def gather_named(texts: Iterable[str]) -> dict[str, object]:
    """For a source model, whose inputs are not known yet. Every value needs a name."""
    values: dict[str, object] = {}
    for name, value in (pair for text in texts for pair in _split(text, ())):
        if name is None:
            raise InputError("--value needs the name of an input, as in --value rate=16000")
        if name in values:
            raise InputError(f"the value of {name!r} is given twice")
        values[name] = parse_alone(value, name) if isinstance(value, str) else value
    return values


def files_in(texts: Iterable[str]) -> Iterator[Path]:
    """What `gather` may read. Names are not known yet, so any `@` may be where a path begins."""
    for text in texts:
        for mark in re.finditer("@", text):
            rest = text[mark.end() :]
            yield from (Path(os.path.expanduser(each)) for each in (rest.strip(), rest.rstrip()))


def _split(text: str, names: Sequence[str]) -> Iterator[tuple[str | None, Given]]:
    name, value = _take_name(text, names)
    if not value.startswith("@"):
        yield name, value
        return
    path = Path(value[1:].strip()).expanduser()
    entries = read_tensors(path)
    if name is not None:
        yield name, _pick(entries, name, path)
    elif len(entries) == 1 and entries[0][0] not in names and path.suffix.lower() == ".pb":
        yield None, entries[0][1]  # ONNX's test data goes by position, whatever its names.
    else:
        yield from entries


def _take_name(text: str, names: Sequence[str]) -> tuple[str | None, str]:
    """A name may itself hold a `=`, or look like a type."""
    for name in sorted(names, key=len, reverse=True):
        if prefix := re.match(rf"\s*{re.escape(name)}\s*=\s*", text):
            return name, text[prefix.end() :]
    head, equals, tail = (part.strip() for part in text.partition("="))
    if equals and not head.startswith("@") and not is_type(head):
        return head, tail
    return None, text.strip()


def _pick(entries: list[Entry], name: str, path: Path) -> NDArray[Any]:
    if len(entries) == 1:
        return entries[0][1]
    if name not in dict(entries):
        raise InputError(f"{path} holds {len(entries)} arrays, and none is named {name!r}")
    return dict(entries)[name]


def _settle(value: Given, spec: TensorSpec) -> NDArray[Any]:
    if isinstance(value, str):
        return parse_literal(value, spec)
    # This is how NumPy saves bfloat16 and the other types that it does not know.
    is_raw = value.dtype == np.dtype((np.void, spec.dtype.itemsize))
    return value.view(spec.dtype) if is_raw and spec.dtype.type.__module__ != "numpy" else value
