"""Holds generated text to transformers', and measures what smaller weights cost."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
import transformers as hf

import tensmith
from benchmarks.llm.engines import CAPACITY, Entry

_PROMPT = "The old lighthouse stood on a rock in the sea, and every night"


def greedy_tokens(name: str, device: str, count: int) -> tuple[list[int], list[int]]:
    """Ours and transformers'. Neither stops at the end of a text."""
    prompt = hf.AutoTokenizer.from_pretrained(name)(_PROMPT).input_ids
    reference = hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    reference.generation_config.eos_token_id = None
    expected = reference.generate(torch.tensor([prompt]), max_new_tokens=count, do_sample=False)
    tokens, read = list(prompt), 0
    with tensmith.load(tensmith.llm.compile(name, targets=device), device) as model:
        for _ in range(count):
            logits, read = model([tokens[read:]], [read], [0]), len(tokens)
            tokens.append(int(logits.argmax()))
    return tokens[len(prompt) :], expected[0, len(prompt) :].tolist()


def windows_of(name: str, text: str, count: int) -> np.ndarray:
    """They are spread evenly through the text, clear of its first and last pages."""
    tokens = hf.AutoTokenizer.from_pretrained(name)(" ".join(text.split()), verbose=False).input_ids
    if len(tokens) < (count + 2) * CAPACITY:
        raise ValueError(f"the text has only {len(tokens)} tokens, too few for {count} windows")
    starts = np.linspace(0, len(tokens) - CAPACITY, count + 2, dtype=int)[1:-1]
    return np.array([tokens[start : start + CAPACITY] for start in starts])


def report(entries: Iterable[Entry], windows: np.ndarray) -> Iterator[str]:
    """Each token is predicted from those before it in its window. Rises are from the first row."""
    yield "| Engine | Weights | MB | Perplexity | Rise |\n|---|---|--:|--:|--:|"
    first = None
    for entry in entries:
        losses = [_losses(*pair) for pair in entry.settings[-1]().scores(windows)]
        perplexity = float(np.exp(np.concatenate(losses).mean(dtype=np.float64)))
        first = first or perplexity
        yield (
            f"| {entry.engine} | {entry.weights} | {entry.file.stat().st_size / 1e6:.0f} "
            f"| {perplexity:.2f} | {perplexity / first - 1:+.1%} |"
        )


def _losses(logits: np.ndarray, following: np.ndarray) -> np.ndarray:
    logits = logits - logits.max(1, keepdims=True)
    return np.log(np.exp(logits).sum(1)) - logits[np.arange(len(logits)), following]
