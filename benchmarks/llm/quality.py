"""Holds generated text to transformers', and measures what smaller weights cost."""

import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import transformers as hf

import tensmith
from benchmarks.llm import decoders
from benchmarks.llm.decoders import FORMATS, Decoder, continuation
from examples.export_decoder import exported, pretrained

_PROMPT = "The old lighthouse stood on a rock in the sea, and every night"
_WINDOW = 512  # tokens, each of which is predicted from those before it in its window


def greedy_tokens(name: str, folder: Path, device: str, count: int) -> tuple[list[int], list[int]]:
    """Ours and transformers'. Neither stops at the end of a text."""
    prompt = hf.AutoTokenizer.from_pretrained(name)(_PROMPT).input_ids
    reference = pretrained(name)
    reference.generation_config.eos_token_id = None
    expected = reference.generate(torch.tensor([prompt]), max_new_tokens=count, do_sample=False)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        path = decoders.compiled(exported(name, folder), "f32", Path(scratch), device)
        with tensmith.load(path, device) as model:
            ours = decoders.Tensmith(model)
            actual = continuation(ours, ours.feed(prompt), count - 1)
    return actual, expected[0, len(prompt) :].tolist()


def perplexities(name: str, folder: Path, text: str, windows: int) -> Iterator[tuple[str, float]]:
    """Over windows that are spread evenly through the text, clear of its first and last pages."""
    tokens = hf.AutoTokenizer.from_pretrained(name)(" ".join(text.split()), verbose=False).input_ids
    if len(tokens) < (windows + 2) * _WINDOW:
        raise ValueError(f"the text has only {len(tokens)} tokens, too few for {windows} windows")
    starts = np.linspace(0, len(tokens) - _WINDOW, windows + 2, dtype=int)[1:-1]
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        for format in FORMATS:
            path = decoders.compiled(exported(name, folder), format, Path(scratch))
            with tensmith.load(path) as model:
                ours = decoders.Tensmith(model)
                losses = [_loss(ours, tokens[start : start + _WINDOW]) for start in starts]
            yield format, float(np.exp(np.mean(losses)))


def _loss(decoder: Decoder, tokens: list[int]) -> float:
    decoder.reset()
    losses = []
    for token, following in itertools.pairwise(tokens):
        logits = decoder.feed([token])
        logits -= logits.max()
        losses.append(np.log(np.exp(logits).sum(dtype=np.float64)) - logits[following])
    return float(np.mean(losses))
