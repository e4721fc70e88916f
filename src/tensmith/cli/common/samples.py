"""Makes up inputs that a model is likely to accept, going by their types and names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith.errors import InputError
from tensmith.formats import patterns
from tensmith.formats.manifest import ROWS_INPUT, STRING_DTYPE, Dimension, TensorSpec
from tensmith.runtime.inputs import is_inexact

_CHANNELS = 3


@dataclass(frozen=True)
class Recipe:
    """The dynamic sizes that nothing else settles, and the values."""

    batch: int = 1
    length: int = 128
    side: int = 224
    ids: int = 1
    """Integers stay below this. Zero is the only index that every table has."""
    seed: int = 0


def make_up(
    specs: Sequence[TensorSpec],
    given: Mapping[str, NDArray[Any]],
    shapes: Mapping[str, Sequence[int | str]],
    recipe: Recipe,
) -> dict[str, NDArray[Any]]:
    """`given`, and the other inputs too."""
    shapes = patterns.expand(shapes, [spec.name for spec in specs])
    if unknown := sorted(shapes.keys() - {spec.name for spec in specs}):
        inputs = ", ".join(map(str, specs))
        raise InputError(
            f"--shape names the unknown input {unknown[0]!r}; the inputs are ({inputs})"
        )
    wanted = {**shapes, **{name: array.shape for name, array in given.items()}}
    sizes: dict[Dimension, int] = {}
    for spec in specs:
        pairs = zip(spec.shape, wanted.get(spec.name, ()), strict=False)
        sizes.update((d, size) for d, size in pairs if isinstance(d, str) and isinstance(size, int))

    def size_of(dimension: Dimension, default: int) -> int:
        if not isinstance(dimension, str):
            return default if dimension is None else dimension
        if dimension not in sizes and "+" in dimension:  # as in "past_length + length"
            terms = (term.strip() for term in dimension.split("+"))
            return sum(size_of(int(t) if t.isdecimal() else t, default) for t in terms)
        return sizes.setdefault(dimension, default)

    random = np.random.default_rng(recipe.seed)
    arrays = dict(given)
    for spec in (spec for spec in specs if spec.name not in given):
        dimensions = wanted.get(spec.name, spec.shape)
        shape = tuple(map(size_of, dimensions, _default_sizes(dimensions, recipe)))
        try:
            arrays[spec.name] = np.empty(shape, spec.dtype)
        except ValueError as error:
            raise InputError(f"cannot make up input {spec.name!r}: {error}") from None
        arrays[spec.name][...] = _values(spec, shape, recipe.ids, random)
    return arrays


def in_batches_of(
    count: int, specs: Sequence[TensorSpec], given: Mapping[str, NDArray[Any]]
) -> dict[str, NDArray[Any]]:
    """`given`, `count` times along each dynamic first axis, and each time rotated further."""
    batched = dict(given)
    for spec in filter(has_batch, specs):
        if (array := given.get(spec.name)) is not None and array.ndim:
            turns = [0] * count if _is_mask(spec) or spec.has_table else range(count)
            batched[spec.name] = np.concatenate([np.roll(array, turn, -1) for turn in turns])
    return batched


def has_batch(spec: TensorSpec) -> bool:
    return bool(spec.shape) and not isinstance(spec.shape[0], int)


def _default_sizes(dimensions: Sequence[Dimension], recipe: Recipe) -> list[int]:
    if len(dimensions) == 4 and not any(isinstance(each, int) for each in dimensions[2:]):
        return [recipe.batch, _CHANNELS, recipe.side, recipe.side]
    return [recipe.batch, *[recipe.length] * (len(dimensions) - 1)]


def _is_mask(spec: TensorSpec) -> bool:
    return "mask" in spec.name.lower()


def _values(
    spec: TensorSpec, shape: tuple[int, ...], ids: int, random: np.random.Generator
) -> NDArray[Any]:
    name, places = spec.name.lower(), np.arange(shape[-1]) if shape else np.array(0)
    if spec.dtype == STRING_DTYPE:
        return random.choice(np.array([text for text, _ in spec.strings] or [""], object), shape)
    if _is_mask(spec) and len(shape) == 2:  # Every row but the first is padded at its end.
        lengths = random.integers((shape[1] + 1) // 2, shape[1] + 1, (shape[0], 1))
        lengths[:1] = shape[1]
        return np.less(places, lengths)
    if is_inexact(spec.dtype):
        return random.standard_normal(shape, np.float32)
    if spec.name == ROWS_INPUT and len(shape) == 1:  # of a state, which must all differ
        return places
    if _is_mask(spec) or ids == 1:
        return np.full(shape, _is_mask(spec) or spec.dtype.kind == "b")
    if "position" in name:
        return np.remainder(places, ids)
    if spec.dtype.kind == "b" or "type" in name or "segment" in name:
        return random.integers(0, 2, shape)
    # A few integers may well be a shape or a count, which must stay small.
    is_table = len(shape) > 1 or "id" in name
    return random.integers(0, ids, shape) if is_table else random.integers(1, min(ids, 5), shape)
