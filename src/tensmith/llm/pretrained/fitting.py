"""Fits a model's 4-bit weights to texts. If the user gives none, the model writes its own."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

import tensmith
from tensmith.compiler import pipeline, progress
from tensmith.compiler.frontends import import_source
from tensmith.compiler.precision.compression import Fitted
from tensmith.errors import CompileError
from tensmith.llm.description import Generating
from tensmith.llm.pretrained.reading import explained
from tensmith.llm.pretrained.tracing import Traced
from tensmith.llm.sampling import Sampler
from tensmith.llm.settings import Settings
from tensmith.tools.calibration.fitting import fit_weights
from tensmith.tools.calibration.samples import Arrays, numbered

_WINDOW = 128  # tokens
_ROWS, _ROUNDS = 32, 3  # of windows that the model writes

Windows = list[list[int]]


def suits(traced: Traced) -> bool:
    """A recurrent layer would be traced once for each token of a window."""
    return "encode" not in traced.entries and not traced.layout.is_recurrent


def fit(
    model: Any,
    traced: Traced,
    tokenizer: Any,
    rules: Generating,
    capacity: int,
    texts: Sequence[str] | None,
) -> Fitted:
    length, opening = min(_WINDOW, capacity), _opening(tokenizer)
    if texts is None:
        windows = _written(traced, rules, opening, length, min(len(tokenizer), traced.vocabulary))
    else:
        windows = _cut(tokenizer(list(texts), add_special_tokens=False).input_ids, opening, length)
    progress.announce("trace a probe")
    with explained(f"cannot trace {type(model).__name__} without a cache"):
        module = import_source(_Roots(model).eval(), [torch.tensor(windows[:1])], None)
    pipeline.simplify(module)
    fitted = fit_weights(module, numbered(np.array(windows)[:, None]), _distance)
    progress.announce("compiling")
    return fitted


class _Roots(torch.nn.Module):  # type: ignore[misc]
    """The square root of each token's probability, in each position."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids, use_cache=False).logits.softmax(-1).sqrt()


def _distance(actual: Arrays, expected: Arrays) -> float:
    """Hellinger's, squared. While it is small, perplexity rises in proportion to it."""
    difference = (actual[0] - expected[0]).ravel()
    return float(difference @ difference)


def _opening(tokenizer: Any) -> list[int]:
    """The token with which every text starts, if the model has one."""
    return [token for token in tokenizer("a").input_ids[:1] if token == tokenizer.bos_token_id]


def _cut(texts: Windows, opening: list[int], length: int) -> Windows:
    tokens = [token for text in texts for token in text]
    if not tokens:
        raise CompileError("the texts of calibration are empty")
    size = max(1, min(length - len(opening), len(tokens)))
    starts = (min(start, len(tokens) - size) for start in range(0, len(tokens), size))
    return [[*opening, *tokens[start : start + size]][:length] for start in starts]


def _written(
    traced: Traced, rules: Generating, opening: list[int], length: int, vocabulary: int
) -> Windows:
    """Each goes on from a random token. The seeds are fixed, so the texts are too."""
    progress.announce("compile a writer of sample texts")
    main = traced.entries["main"]
    program = tensmith.compile(
        main.program,
        shapes=main.shapes,
        state=traced.state,
        capacity=length,
        rows=_ROWS,
        weights="int8",
        precision="int8",
    )
    firsts = np.random.default_rng(0).integers(vocabulary, size=(_ROUNDS, _ROWS)).tolist()
    windows: Windows = []
    with tensmith.load(program) as writer:
        for done, tokens in enumerate(firsts):
            progress.announce("write sample texts", done, _ROUNDS)
            writer.reset()
            rows = [[*opening, token][:length] for token in tokens]
            settings = (Settings(temperature=1, seed=done * _ROWS + n) for n in range(_ROWS))
            samplers = [Sampler(each, rules, (), 0) for each in settings]
            read = 0
            while (count := len(rows[0])) < length:
                logits = writer([row[read:] for row in rows], [read] * _ROWS, [*range(_ROWS)])
                for row, sampler, scores in zip(rows, samplers, logits, strict=True):
                    row.append(sampler.choose(scores))
                read = count
            windows += rows
    return windows
