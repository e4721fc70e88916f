"""Between the cache objects of transformers, and plain tensors by name."""

from typing import Any, TypeAlias

import torch
from transformers import cache_utils

from tensmith.errors import CompileError

Tensors: TypeAlias = dict[str, torch.Tensor]

LENGTH_AXIS = 2
_ATTENTION = (cache_utils.DynamicLayer, cache_utils.DynamicSlidingWindowLayer)


class Layout:
    """Which layers a model's cache has, going by one that the model has filled.

    A sliding window gets a whole cache too. Its mask hides the old keys, and it can be rewound.
    """

    def __init__(self, filled: Any) -> None:
        if type(filled) is not cache_utils.DynamicCache:
            raise CompileError(f"a model that keeps its past in a {_kind(filled)} is not supported")
        for layer in filled.layers:
            if type(layer) not in (*_ATTENTION, cache_utils.DummyLayer):
                raise CompileError(
                    f"a layer that keeps its past in a {_kind(layer)} is not supported"
                )
        self._depth = len(filled.layers)
        self._examples = tensors_of(filled)

    def zeros(self, batch: int, length: int) -> Tensors:
        return {
            name: x.new_zeros(batch, x.shape[1], length, x.shape[3])
            for name, x in self._examples.items()
        }

    def cache_of(self, tensors: Tensors) -> Any:
        cache = cache_utils.DynamicCache()
        cache.layers = [cache_utils.DynamicLayer() for _ in range(self._depth)]
        for name, tensor in tensors.items():
            number, part = name.split(".")
            setattr(cache.layers[int(number)], part, tensor)
            cache.layers[int(number)].is_initialized = True
        return cache


def tensors_of(cache: Any) -> Tensors:
    return {
        f"{number}.{part}": tensor
        for number, layer in enumerate(cache.layers)
        for part in ("keys", "values")
        if (tensor := getattr(layer, part)) is not None
    }


def _kind(cache: object) -> str:
    return "form of its own" if cache is None else type(cache).__name__
