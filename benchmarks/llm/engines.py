"""What the benchmark asks of an engine, and Tensmith as one."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import click
import numpy as np

import tensmith

CAPACITY, ROWS = 512, 8


class Engine(Protocol):
    def start(self, prompts: np.ndarray) -> np.ndarray:
        """Reads a prompt for each row, and gives the likeliest tokens after them."""

    def step(self, tokens: np.ndarray) -> np.ndarray:
        """Takes the tokens that it gave last, and gives the next."""


@dataclass(frozen=True)
class Entry:
    """A model as one engine has it. The best of its settings counts."""

    engine: str
    weights: str
    file: Path
    settings: list[Callable[[], Any]]


@dataclass(frozen=True)
class Files:
    """A model's files for each engine. They are kept, since some take minutes to make."""

    model: str
    root: Path

    def made(self, name: str, make: Callable[[Path], object]) -> Path:
        path = self.root / re.sub(r"[^\w.-]+", "--", self.model).strip(".") / name
        if not path.exists():
            click.echo(f"Making {path}", err=True)
            path.parent.mkdir(parents=True, exist_ok=True)
            make(partial := path.with_name(f"partial-{name}"))
            partial.rename(path)
        return path


def tensmith_entry(files: Files, weights: str, threads: int) -> Entry:
    def make(path: Path) -> None:
        tensmith.llm.compile(files.model, weights=None if weights == "f32" else weights).save(path)

    path = files.made(f"{weights}.tsm", make)
    return Entry("Tensmith", weights, path, [lambda: Tensmith(path, threads)])


class Tensmith:
    def __init__(self, path: Path, threads: int) -> None:
        self._model = tensmith.load(path, threads=threads)

    def start(self, prompts: np.ndarray) -> np.ndarray:
        self._forget(len(prompts))
        return self._read(prompts).argmax(1)

    def step(self, tokens: np.ndarray) -> np.ndarray:
        return self._read(tokens[:, None]).argmax(1)

    def scores(self, windows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Logits, each with the token that really came next."""
        for first in range(0, len(windows), ROWS):
            self._forget(len(some := windows[first : first + ROWS]))
            for n in range(some.shape[1] - 1):
                yield self._read(some[:, n : n + 1]), some[:, n + 1]

    def _forget(self, rows: int) -> None:
        self._rows, self._lengths = np.arange(rows), np.zeros(rows, np.int64)
        for row in range(rows):
            self._model.truncate(0, row=row)

    def _read(self, tokens: np.ndarray) -> np.ndarray:
        logits = self._model(tokens, self._lengths, self._rows)
        self._lengths += tokens.shape[1]
        return logits
