"""Traces a model's entry points, each of them once, for all sizes."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatch
from typing import Any, TypeAlias
from unittest.mock import patch

import torch
from torch import Tensor
from torch.export import Dim, ExportedProgram, ShapesCollection
from torch.utils import _pytree as pytree

from tensmith.compiler.frontends.torch.tracing import without_node_notes
from tensmith.llm.pretrained.caches import LENGTH_AXIS, Layout, Tensors
from tensmith.llm.pretrained.reading import explained
from tensmith.llm.pretrained.repeats import shapes_remembered
from tensmith.llm.pretrained.steps import Encoder, Step, StepAfterEncoder

Shapes: TypeAlias = dict[str, tuple[int | str, ...]]
_Axes: TypeAlias = dict[tuple[str, int], str]

# The names of the dynamic sizes, by their inputs and axes.
_STEP_AXES: _Axes = {
    ("*", 0): "batch",
    ("input_ids", 1): "new",
    ("past.*.keys", LENGTH_AXIS): "past",
    ("past.*.values", LENGTH_AXIS): "past",
}
_SOURCE_AXES: _Axes = {("source", 1): "source", ("cross.*", LENGTH_AXIS): "source"}
# To trace at. No two are equal, or the sum of two others, which PyTorch might take for a rule.
_SIZES = {"batch": 2, "new": 3, "past": 7, "source": 13}
_GROUPED_HEADS = {"TRANSFORMERS_SDPA_FORCE_GQA": "1"}  # Spelling them out doubles the time.


@dataclass(frozen=True)
class Entry:
    program: ExportedProgram
    shapes: Shapes

    def pinned(self, *names: str) -> "Entry":
        """The same trace, with these sizes fixed at 1."""
        shapes = self.shapes.items()
        fixed = {input: tuple(1 if n in names else n for n in shape) for input, shape in shapes}
        return Entry(self.program, fixed)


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
        main = _export(Step(model, layout), _step_inputs(layout), _STEP_AXES)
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
    inputs = _step_inputs(layout) | {
        "source_lengths": torch.zeros(_SIZES["batch"], dtype=torch.int64),
        "cross": cross_layout.zeros(_SIZES["batch"], length),
    }
    axes = _STEP_AXES | (_SOURCE_AXES if is_text else {})
    entries = {
        "main": _export(StepAfterEncoder(model, layout, cross_layout, width), inputs, axes),
        "encode": _export(Encoder(model), {"source": source}, _SOURCE_AXES if is_text else {}),
    }
    state = {"past.*": "present.*", "cross.*": "encoded.*"}
    return Traced(entries, state, layout, output.logits.shape[-1])


def _step_inputs(layout: Layout) -> dict[str, Any]:
    """A recurrent layer loops over the tokens in Python, so it is given one at a time."""
    batch, new = _SIZES["batch"], 1 if layout.is_recurrent else _SIZES["new"]
    return {
        "input_ids": torch.zeros(batch, new, dtype=torch.int64),
        "lengths": torch.zeros(batch, dtype=torch.int64),
        "past": layout.zeros(batch, _SIZES["past"]),
    }


def _export(module: torch.nn.Module, inputs: Mapping[str, Tensor | Tensors], axes: _Axes) -> Entry:
    shapes: Shapes = {}
    dynamic = ShapesCollection()
    for path, tensor in pytree.tree_leaves_with_path(inputs):
        name = ".".join(step.key for step in path)
        named = {axis: size for (pattern, axis), size in axes.items() if fnmatch(name, pattern)}
        named = {axis: size for axis, size in named.items() if tensor.shape[axis] > 1}
        shapes[name] = tuple(named.get(axis, size) for axis, size in enumerate(tensor.shape))
        dynamic[tensor] = dict.fromkeys(named, Dim.DYNAMIC)
    with torch.no_grad(), without_node_notes(), shapes_remembered():
        program = torch.export.export(module, (*inputs.values(),), dynamic_shapes=dynamic)
    return Entry(program, shapes)
