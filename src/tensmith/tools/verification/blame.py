"""Finds the layer at which a compiled model goes wrong."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from tensmith.tools.verification.source import Layer, Source

Faults: TypeAlias = Callable[[Source], Sequence[str]]
"""Compiles and runs a source. Says for each output what is wrong with it, if anything."""


def first_wrong_layer(source: Source, faults_of: Faults) -> tuple[Layer, str] | None:
    layers = source.layers()
    comparable = [layer for layer in layers if layer.comparable]

    def first_wrong(chosen: list[Layer]) -> tuple[Layer, str] | None:
        faults = faults_of(source.cut([value for layer in chosen for value in layer.writes]))
        owners = (layer for layer in chosen for _ in layer.writes)
        return next((pair for pair in zip(owners, faults, strict=True) if pair[1]), None)

    if comparable and (found := first_wrong(comparable)):
        return found
    # With every result an output, nothing was fused. So bisect, with one layer's results at a time.
    found, suspects = None, [n for n, layer in enumerate(layers) if layer.comparable]
    while suspects:
        middle = suspects[len(suspects) // 2]
        needed = _needed_by(layers, middle)
        wrong = first_wrong([layers[middle]])
        suspects = [n for n in suspects if n != middle and (n in needed) == bool(wrong)]
        found = wrong or found
    return found


def _needed_by(layers: Sequence[Layer], last: int) -> set[int]:
    needed, values = set(), set(layers[last].reads)
    for number in reversed(range(last)):
        if not values.isdisjoint(layers[number].writes):
            needed.add(number)
            values.update(layers[number].reads)
    return needed
