"""Between the cache objects of transformers, and plain tensors by name."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import torch
from transformers import cache_utils as hf

from tensmith.errors import CompileError

Tensors: TypeAlias = dict[str, torch.Tensor]

LENGTH_AXIS = 2
_GROWING = ("keys", "values")
_FIXED = ("conv_states", "recurrent_states")
# What stands in for each kind of layer. A sliding window gets a whole cache, so that it can be
# rewound. Its mask hides the old keys.
_LAYERS = {
    hf.DynamicLayer: hf.DynamicLayer,
    hf.DynamicSlidingWindowLayer: hf.DynamicLayer,
    hf.LinearAttentionLayer: hf.LinearAttentionLayer,
    hf.LinearAttentionAndFullAttentionLayer: hf.LinearAttentionAndFullAttentionLayer,
    hf.LinearAttentionAndSlidingWindowAttentionLayer: hf.LinearAttentionAndFullAttentionLayer,
    hf.DummyLayer: hf.DummyLayer,
}


class Layout:
    """Which layers a model's cache has, going by one that the model has filled."""

    def __init__(self, filled: Any) -> None:
        parts = filled.layers if type(filled) is hf.DynamicCache else [filled]
        for part in parts:
            if type(part) not in _LAYERS:
                kind = "form of its own" if part is None else type(part).__name__
                raise CompileError(f"this model keeps its past in a {kind}, which is not supported")
        self._layers = [(_LAYERS[type(x)], getattr(x, "number_of_states", 0)) for x in parts]
        self._shapes = {name: x.shape[1:] for name, x in tensors_of(filled).items()}
        self.rewinds = all(map(grows, self._shapes))
        self.is_recurrent = any("recurrent" in name for name in self._shapes)

    def zeros(self, batch: int, length: int) -> Tensors:
        return {
            name: torch.zeros(batch, *((shape[0], length, *shape[2:]) if grows(name) else shape))
            for name, shape in self._shapes.items()
        }

    def cache_of(self, tensors: Tensors) -> Any:
        cache = hf.DynamicCache()
        cache.layers = [kind(number_of_states=count) for kind, count in self._layers]
        for name, tensor in tensors.items():
            number, part, *place = name.split(".")
            layer = cache.layers[int(number)]
            if part in _GROWING:
                setattr(layer, part, tensor)
                layer.is_initialized = True
            else:
                _resume(layer, part, int(place[0]), tensor, length_of(tensors))
        return cache


def tensors_of(cache: Any) -> Tensors:
    return {
        f"{number}.{name}": tensor
        for number, layer in enumerate(cache.layers)
        for name, tensor in _parts(layer)
        if tensor is not None
    }


def grows(name: str) -> bool:
    return name.endswith(_GROWING)


def length_of(tensors: Tensors) -> Any:
    return next((x.shape[LENGTH_AXIS] for name, x in tensors.items() if grows(name)), 0)


def _parts(layer: Any) -> Iterator[tuple[str, torch.Tensor | None]]:
    yield from ((part, getattr(layer, part, None)) for part in _GROWING)
    for part in _FIXED:
        yield from ((f"{part}.{place}", x) for place, x in getattr(layer, part, {}).items())


def _resume(layer: Any, part: str, place: int, tensor: torch.Tensor, length: Any) -> None:
    """A state of zeros is as good as none, so the first step needs no code of its own."""
    getattr(layer, part)[place] = tensor.clone()  # The layer overwrites it.
    getattr(layer, f"is_{part}_initialized")[place] = layer.has_previous_state[place] = True
    layer.cumulative_length_linear = torch.full((), length)
    if part == "conv_states":
        layer.conv_kernel_size[place] = tensor.shape[-1]
