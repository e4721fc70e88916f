"""The inputs that a model is verified on, each with what its own framework makes of them."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tensmith.cli.common.display import describe_arrays
from tensmith.cli.common.samples import Recipe, has_batch, in_batches_of, make_up
from tensmith.errors import InputError
from tensmith.formats.manifest import TensorSpec
from tensmith.runtime.inputs import check_shapes, convert, is_inexact
from tensmith.tools.verification.source import Array, Source

_RECIPES = (Recipe(1, 32, 224), Recipe(3, 17, 96, seed=1), Recipe(2, 70, 224, seed=2))
_ALL_EQUAL = Recipe(4, 4, 4)  # for dimensions that must agree, though their names do not say so
_ID_RANGES = (1000, 100, 10, 2, 1)
_GIVEN_BATCH = 3
_QUOTED_CHARACTERS = 200


class Refused(InputError):
    """The reference does not take the inputs."""


class Case(NamedTuple):
    inputs: dict[str, Array]
    expected: list[Array]

    @classmethod
    def of(cls, source: Source, inputs: dict[str, Array]) -> "Case":
        try:
            with warnings.catch_warnings(action="ignore"):
                return cls(inputs, source.expected(list(inputs.values())))
        except Exception as error:  # Each framework has errors of its own.
            cause = f"{type(error).__name__}: {error}".partition("\n")[0][:_QUOTED_CHARACTERS]
            raise Refused(f"the reference refuses ({describe_arrays(inputs)}): {cause}") from None


def cases(
    source: Source, specs: Sequence[TensorSpec], given: Mapping[str, Array], notes: list[str]
) -> Iterator[Case]:
    """At least one. What could not be tried is added to `notes`."""
    known = [spec for spec in specs if spec.name in given]
    given = {spec.name: convert(spec, given[spec.name]) for spec in known}
    check_shapes(known, list(given.values()))
    batches = [spec for spec in specs if has_batch(spec)]
    attempts = [(given, recipe) for recipe in (*_RECIPES, _ALL_EQUAL)]
    if len(known) == len(specs):
        attempts = attempts[:1]
    if given and any(map(has_batch, known)):
        attempts = [attempts[0], (in_batches_of(_GIVEN_BATCH, specs, given), _RECIPES[1])]
    tried, has_seen_batch, refusals = False, False, []
    for fixed, recipe in attempts:
        if recipe is _ALL_EQUAL and tried and (has_seen_batch or not batches):
            break
        try:
            case = _accepted(source, specs, fixed, recipe)
        except InputError as error:
            if given and not tried:
                raise
            refusals.append(str(error))
            continue
        tried = True
        has_seen_batch |= any(len(case.inputs[spec.name]) > 1 for spec in batches)
        if any(y.size and is_inexact(y.dtype) and np.isnan(y).all() for y in case.expected):
            inputs = describe_arrays(case.inputs)
            notes.append(f"({inputs}) shows little: an output of the reference is all NaN")
        yield case
    if not tried:
        raise Refused(f"{refusals[0]}\ngive it real inputs, with --inputs")
    notes += refusals
    if not has_seen_batch:
        why = "the reference refuses one" if batches else "the model's batch size is fixed"
        notes.append(f"no other batch size was tried: {why}")


def _accepted(
    source: Source, specs: Sequence[TensorSpec], given: Mapping[str, Array], recipe: Recipe
) -> Case:
    """Nothing says how long the tables are that ids look up, so this tries ever smaller ids."""
    has_integers = any(spec.dtype.kind in "iu" and spec.name not in given for spec in specs)
    for ids in _ID_RANGES:
        arrays = make_up(specs, given, {}, replace(recipe, ids=ids))
        try:
            return Case.of(source, {spec.name: arrays[spec.name] for spec in specs})
        except InputError as error:
            refusal = error
        if not has_integers:
            break
    raise refusal
