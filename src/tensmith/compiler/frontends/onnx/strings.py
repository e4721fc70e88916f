"""Strings and dictionaries, which compiled code knows only as numbers.

Each text in a model gets a code. The signature holds tables of these, by which the runtime turns
strings into codes on their way in, and back on their way out. A string that its input's table lacks
gets a code that equals no other, which is right for as long as it is only compared with known ones.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor
from tensmith.compiler.frontends.builder.graph import current
from tensmith.compiler.frontends.refusals import Unsupported
from tensmith.formats.manifest import CODE_DTYPE

# These only move or pick elements, so they treat codes as they would strings.
_MOVERS = {
    *("ArrayFeatureExtractor", "Compress", "Concat", "Expand", "Flatten", "Gather", "GatherND"),
    *("GatherElements", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Tile", "Transpose"),
    *("Unsqueeze", "Where"),
}
_MEASURES = {"Shape", "Size"}
_ENCODERS = {"CategoryMapper", "LabelEncoder", "OneHotEncoder"}


@dataclass(frozen=True)
class Strings:
    """A tensor of strings. Each is one of `texts`, or else came in through one of `inputs`."""

    codes: Tensor
    texts: frozenset[str] = frozenset()
    inputs: frozenset[str] = frozenset()

    def __repr__(self) -> str:
        return repr(self.codes).replace(CODE_DTYPE.name, "string", 1)

    def compared_with(self, other: Strings) -> Tensor:
        """The codes, once the tables of the inputs have all that `other` can hold."""
        if self.inputs and other.inputs:
            names = " and ".join(map(repr, sorted(self.inputs | other.inputs)))
            raise Unsupported(f"it compares strings from {names}, which the model may not know")
        for name in self.inputs:
            vocabulary().of_input[name] |= other.texts
        return self.codes


@dataclass(frozen=True)
class Maps:
    """Dictionaries with the same keys, as a matrix with a column for each."""

    values: Tensor
    keys: tuple[int | str, ...]


class Vocabulary:
    def __init__(self) -> None:
        self._codes: dict[str, int] = {}
        self.of_input = defaultdict[str, set[str]](set)
        """The texts that each input must tell apart."""

    def code(self, text: str) -> int:
        return self._codes.setdefault(text, len(self._codes))

    def table(self, texts: Iterable[str]) -> dict[str, int]:
        return {text: self._codes[text] for text in sorted(texts)}


def vocabulary() -> Vocabulary:
    """That of the function being built."""
    found: Vocabulary = current().facts.maps[-1].setdefault(Vocabulary, Vocabulary())
    return found


def strings(texts: ArrayLike) -> Strings:
    array = np.asarray(texts, object)
    codes = np.array([*map(vocabulary().code, array.flat)], CODE_DTYPE).reshape(array.shape)
    return Strings(tb.constant(codes), frozenset(array.flat))


def constant_of(array: NDArray[Any]) -> Tensor | Strings:
    return strings(array) if array.dtype.kind in "OU" else tb.constant(array)


def apply_to_codes(
    op: str, inputs: list[Any], apply: Callable[[list[Any]], Sequence[Any]], to_strings: bool
) -> Sequence[Any]:
    """The results of a node that reads strings. `apply` is its rule."""
    given = [x for x in inputs if isinstance(x, Strings)]
    codes = [x.codes if isinstance(x, Strings) else x for x in inputs]
    if op in _ENCODERS:
        return apply(inputs)
    if op in _MEASURES:
        return apply(codes)
    if op == "Cast" and to_strings:
        return inputs
    if op == "Equal" and len(given) == 2:
        return apply([given[0].compared_with(given[1]), given[1].compared_with(given[0])])
    data = {"Concat": inputs, "Where": inputs[1:]}.get(op, inputs[:1])
    if op not in _MOVERS or list(map(id, data)) != list(map(id, given)):
        raise Unsupported("it reads strings, which can only be moved, compared and encoded")
    texts = frozenset[str]().union(*(x.texts for x in given))
    sources = frozenset[str]().union(*(x.inputs for x in given))
    return [Strings(y, texts, sources) for y in apply(codes)]


def mapped(x: Tensor | Strings, change: Callable[[Tensor], Tensor]) -> Tensor | Strings:
    """Applies what moves or picks elements."""
    return replace(x, codes=change(x.codes)) if isinstance(x, Strings) else change(x)
