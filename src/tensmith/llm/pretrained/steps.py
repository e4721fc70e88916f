"""A model of transformers, as modules that take and return its cache as tensors.

A step gets rows of different lengths with their caches padded on the left, as `rows=` has it.
"""

import inspect
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache, EncoderDecoderCache

from tensmith.llm.pretrained.caches import (
    LENGTH_AXIS,
    Layout,
    Tensors,
    grows,
    length_of,
    tensors_of,
)


class Step(torch.nn.Module):  # type: ignore[misc]
    """Reads new tokens, after the `lengths` that each row has read. Scores the next token."""

    def __init__(self, model: Any, layout: Layout) -> None:
        super().__init__()
        self.model, self.layout = model, layout
        self._parameter_names = set(inspect.signature(model.forward).parameters)

    def forward(self, input_ids: Tensor, lengths: Tensor, past: Tensors) -> dict[str, Any]:
        cache = self.layout.cache_of(past)
        logits = self._logits(cache, **_decoder_inputs(input_ids, lengths, past))
        return {"logits": logits, "present": tensors_of(cache)}

    def _logits(self, cache: Any, **inputs: Any) -> Tensor:
        """A model with relative positions takes no `position_ids`."""
        inputs |= {"use_cache": True, "logits_to_keep": 1}
        taken = {name: value for name, value in inputs.items() if name in self._parameter_names}
        return self.model(cache=cache, **taken).logits[:, -1]


class StepAfterEncoder(Step):
    """`cross` holds the keys and values of each row's source."""

    def __init__(self, model: Any, layout: Layout, cross_layout: Layout, width: int) -> None:
        super().__init__(model, layout)
        self.cross_layout, self._width = cross_layout, width

    def forward(  # type: ignore[override]
        self,
        input_ids: Tensor,
        lengths: Tensor,
        past: Tensors,
        source_lengths: Tensor,
        cross: Tensors,
    ) -> dict[str, Any]:
        cache = self.layout.cache_of(past)
        own = _decoder_inputs(input_ids, lengths, past)
        longest = _common_length(source_lengths, cross)
        torch._check(source_lengths.shape[0] == input_ids.shape[0])
        unread = torch.zeros(input_ids.shape[0], longest, self._width)
        logits = self._logits(
            EncoderDecoderCache(cache, self.cross_layout.cache_of(cross)),
            encoder_outputs=(unread,),
            attention_mask=_mask(source_lengths, longest, 0),
            **{f"decoder_{name}": value for name, value in own.items()},
        )
        return {"logits": logits, "present": tensors_of(cache)}


class Encoder(torch.nn.Module):  # type: ignore[misc]
    """Gives the keys and values of one source. The compiler drops the rest of the decoder."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, source: Tensor) -> dict[str, Tensors]:
        cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        start = torch.zeros(1, 1, dtype=torch.int64)
        self.model(source, decoder_input_ids=start, cache=cache, use_cache=True)
        return {"encoded": tensors_of(cache.cross_attention_cache)}


def _decoder_inputs(input_ids: Tensor, lengths: Tensor, past: Tensors) -> Tensors:
    batch, new = input_ids.shape
    torch._check(lengths.shape[0] == batch)
    return {
        "input_ids": input_ids,
        "attention_mask": _mask(lengths, _common_length(lengths, past), new),
        "position_ids": lengths[:, None] + torch.arange(new),
    }


def _common_length(lengths: Tensor, tensors: Tensors) -> Any:
    """Tracing is much quicker if it is told at once that all layers have the same sizes."""
    length = length_of(tensors)
    for name, tensor in tensors.items():
        torch._check(tensor.shape[0] == lengths.shape[0])
        torch._check(not grows(name) or tensor.shape[LENGTH_AXIS] == length)
    return length


def _mask(lengths: Tensor, longest: int, new: int) -> Tensor:
    return (torch.arange(longest + new) >= longest - lengths[:, None]).long()
