"""Holds a trace against the model that it came from, so that none is silently wrong.

The trace reads two texts piece by piece, and must score what follows as the model does when it
reads each whole. That fails if the model looks ahead, or keeps anything outside its cache.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from tensmith.errors import CompileError
from tensmith.llm.pretrained.caches import Tensors, grows, length_of
from tensmith.llm.pretrained.reading import explained
from tensmith.llm.pretrained.tracing import Traced, example_source

_TOLERANCE = 2e-4  # of the largest logit; rounding gives under a tenth of that
_MOST_PADDING = 2**14  # More would take much memory.


@dataclass
class _Row:
    tokens: Tensor
    source: Tensor | None
    past: Tensors
    cross: Tensors
    length: int = 0


def can_share_steps(model: Any, traced: Traced, capacity: int) -> bool:
    """Not if anything goes by the size of the cache, which includes the padding.

    That may show only in a long cache, as with Llama 4's temperature of attention.
    """
    name = type(model).__name__
    with explained(f"the trace of {name} fails"), torch.no_grad():
        trial = _Trial(model, traced)
        long, short = trial.row(6), trial.row(3)
        first = 1 if traced.layout.is_recurrent else 4
        if not all(trial.agrees([row], n) for row, n in [(long, first), (long, 1), (short, 1)]):
            raise CompileError(
                f"{name} gives other scores when it reads a text in pieces than when it reads it "
                "whole, so it cannot generate with a cache"
            )
        padded_length = min(capacity, _MOST_PADDING) - 2  # before the last step
        return trial.agrees([replace(long)], 1, padded_length) and trial.agrees([long, short], 1)


class _Trial:
    def __init__(self, model: Any, traced: Traced) -> None:
        self._model, self._traced = model, traced
        self._graphs = {
            name: entry.program.module(check_guards=False) for name, entry in traced.entries.items()
        }

    def row(self, length: int) -> _Row:
        random = torch.Generator().manual_seed(length)
        tokens = torch.randint(self._traced.vocabulary, (1, length), generator=random)
        past = self._traced.layout.zeros(1, 0)
        if "encode" not in self._graphs:
            return _Row(tokens, None, past, {})
        source = example_source(self._model, length)
        return _Row(tokens, source, past, self._graphs["encode"](source)["encoded"])

    def agrees(self, rows: Sequence[_Row], count: int, padded_length: int = 0) -> bool:
        """Each row reads `count` more tokens."""
        tokens = torch.cat([row.tokens[:, row.length : row.length + count] for row in rows])
        inputs = [tokens, torch.tensor([row.length for row in rows])]
        inputs += [_padded([row.past for row in rows], padded_length)]
        if rows[0].cross:
            lengths = [length_of(row.cross) for row in rows]
            inputs += [torch.tensor(lengths), _padded([row.cross for row in rows])]
        output = self._graphs["main"](*inputs)
        for row in rows:
            row.past, row.length = output["present"], row.length + count
        expected = torch.cat([self._read_whole(row) for row in rows])
        finite = expected[expected.isfinite()].abs()
        slack = _TOLERANCE * float(finite.max()) if finite.numel() else 0.0
        return bool(torch.allclose(output["logits"], expected, rtol=0, atol=slack))

    def _read_whole(self, row: _Row) -> Tensor:
        tokens = row.tokens[:, : row.length]
        if row.source is None:
            return self._model(tokens, use_cache=False).logits[:, -1]
        return self._model(row.source, decoder_input_ids=tokens, use_cache=False).logits[:, -1]


def _padded(rows: Sequence[Tensors], least: int = 0) -> Tensors:
    longest = max(least, *map(length_of, rows))

    def padded(row: Tensors, name: str) -> Tensor:
        return pad(row[name], (0, 0, longest - length_of(row), 0)) if grows(name) else row[name]

    return {name: torch.cat([padded(row, name) for row in rows]) for name in rows[0]}
