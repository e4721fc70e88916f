"""Traces a model's entry points, each of them once, for all sizes."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias
from unittest.mock import patch

import torch
from torch import Tensor
from torch.export import Dim, ExportedProgram
from torch.utils import _pytree as pytree

from tensmith.llm.pretrained.caches import Layout, Tensors
from tensmith.llm.pretrained.reading import explained
from tensmith.llm.pretrained.steps import Encoder, Step, StepAfterEncoder

Shapes: TypeAlias = dict[str, tuple[int | str, ...]]

# To trace at. No two are equal, or the sum of two others, which PyTorch might take for a rule.
_SIZES = {"batch": 2, "new": 3, "past": 7, "source": 13}
_GROUPED_HEADS = {"TRANSFORMERS_SDPA_FORCE_GQA": "1"}  # Spelling them out doubles the time.


@dataclass(frozen=True)
class Entry:
    program: ExportedProgram
    shapes: Shapes


@dataclass(frozen=True)
class Traced:
    entries: dict[str, Entry]
    state: dict[str, str]
    layout: Layout
    vocabulary: int


def trace(model: Any) -> Traced:
    """`main` takes a step. An encoder-decoder also has `encode`."""
    tokens = torch.zeros(1, _SIZES["new"], dtype=torch.int64)
    with explained(f"cannot trace {type(model).__name__}"), patch.dict(os.environ, _GROUPED_HEADS):
        if model.config.is_encoder_decoder:
            source = example_source(model, _SIZES["source"])
            return _with_encoder(model, source, model(source, decoder_input_ids=tokens))
        output = model(tokens, use_cache=True)
        layout = Layout(getattr(output, "cache", None))
        main = _export(Step(model, layout), *_step_inputs(layout))
        return Traced({"main": main}, {"past.*": "present.*"}, layout, output.logits.shape[-1])


def example_source(model: Any, length: int) -> Tensor:
    """Tokens, or else a spectrogram that the encoder's convolutions bring to its positions."""
    if model.main_input_name == "input_ids":
        return torch.arange(length)[None] % model.get_input_embeddings().num_embeddings
    config, convolutions = model.config, model.get_encoder().modules()
    frames = config.max_source_positions
    for convolution in (each for each in convolutions if isinstance(each, torch.nn.Conv1d)):
        frames *= convolution.stride[0]
    return torch.arange(config.num_mel_bins * frames).sin().reshape(1, -1, frames)


def _with_encoder(model: Any, source: Tensor, output: Any) -> Traced:
    layout = Layout(output.cache.self_attention_cache)
    cross_layout = Layout(output.cache.cross_attention_cache)
    _, length, width = output.encoder_last_hidden_state.shape
    is_text = not source.is_floating_point()
    inputs, axes = _step_inputs(layout)
    inputs |= {"source_lengths": inputs["lengths"].clone()}
    inputs |= {"cross": cross_layout.zeros(_SIZES["batch"], length)}
    axes |= {"source_lengths": {0: "batch"}, "cross": {0: "batch"}}
    axes["cross"] |= {2: "source"} if is_text else {}
    entries = {
        "main": _export(StepAfterEncoder(model, layout, cross_layout, width), inputs, axes),
        "encode": _export(
            Encoder(model), {"source": source}, {"source": {1: "source"} if is_text else {}}
        ),
    }
    state = {"past.*": "present.*", "cross.*": "encoded.*"}
    return Traced(entries, state, layout, output.logits.shape[-1])


def _step_inputs(layout: Layout) -> tuple[dict[str, Any], dict[str, dict[int, str]]]:
    inputs = {
        "input_ids": torch.zeros(_SIZES["batch"], _SIZES["new"], dtype=torch.int64),
        "lengths": torch.zeros(_SIZES["batch"], dtype=torch.int64),
        "past": layout.zeros(_SIZES["batch"], _SIZES["past"]),
    }
    axes = {"input_ids": {0: "batch", 1: "new"}, "lengths": {0: "batch"}}
    return inputs, axes | {"past": {0: "batch", 2: "past"}}


def _export(
    module: torch.nn.Module,
    inputs: Mapping[str, Tensor | Tensors],
    axes: Mapping[str, Mapping[int, str]],
) -> Entry:
    """`axes` names the dynamic ones of each argument."""
    dynamic = {
        name: pytree.tree_map(lambda _, name=name: dict.fromkeys(axes[name], Dim.AUTO), value)
        for name, value in inputs.items()
    }
    shapes: Shapes = {}
    for path, tensor in pytree.tree_leaves_with_path(inputs):
        named = axes[path[0].key]
        shape = tuple(named.get(axis, size) for axis, size in enumerate(tensor.shape))
        shapes[".".join(step.key for step in path)] = shape
    with torch.no_grad():
        return Entry(
            torch.export.export(module, (*inputs.values(),), dynamic_shapes=dynamic), shapes
        )
