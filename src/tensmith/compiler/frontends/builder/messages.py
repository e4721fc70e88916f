"""Sizes in errors: as a person writes them, or as the numbers of the call that fails."""

import re
from collections.abc import Iterator, Sequence
from typing import Protocol, runtime_checkable

import numpy as np

from tensmith.compiler.frontends.builder.dtypes import DType
from tensmith.compiler.ir import Expr, Index, expr


@runtime_checkable
class Shaped(Protocol):
    shape: tuple[Index, ...]
    dtype: DType


def describe(index: Index, unknown: str = "a number computed at run time") -> str:
    """The index in the user's terms, such as `(height + 1) // 2`."""
    if any(variable.name.startswith("%") for variable in expr.variables(index)):
        return unknown
    text = re.sub(r"'(\w+)'", r"\1", str(index)).replace(" floordiv ", " // ")
    terms = list(expr.terms_of(index).items())
    is_one_atom = len(terms) == 1 and len(terms[0][0]) == 1 and terms[0][1] == 1
    return text[1:-1] if is_one_atom and text.startswith("(") else text


def spelled(message: str, shown: Sequence[object]) -> str:
    """The message for a model that is refused."""
    return "".join(p if isinstance(p, str) else describe(p) for p in pieces(message, shown))


def pieces(message: str, shown: Sequence[object]) -> Iterator[str | Expr]:
    """Puts each of `shown` in the place of a `{}`. A tensor shows its type and its shape."""
    first, *texts = message.split("{}", len(shown))
    yield first
    for item, text in zip(shown, texts, strict=True):
        yield from _pieces_of(item)
        yield text


def _pieces_of(item: object) -> Iterator[str | Expr]:
    if isinstance(item, list | tuple):
        for n, entry in enumerate(item):
            yield ", " if n else ""
            yield from _pieces_of(entry)
    elif isinstance(item, Shaped) and not np.isscalar(item):
        yield from (f"{item.dtype}[", *_pieces_of(item.shape), "]")
    else:
        yield item if isinstance(item, Expr) else str(item)
