"""The options of the commands that run a language model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any

import click

import tensmith.llm
from tensmith.cli.common.calibration import read_texts
from tensmith.llm.options import CAPACITY, ROWS


@dataclass(frozen=True)
class Loading:
    model: str
    options: dict[str, Any]

    def load(self) -> tensmith.llm.LanguageModel:
        options: Any = self.options | {
            "calibration": read_texts(self.options["calibration"]) or None
        }
        return tensmith.llm.load(self.model, **options)


_OPTIONS: dict[str, dict[str, Any]] = {
    "device": {"default": "cpu", "help": "cpu, cuda[:N], vulkan[:N] or auto."},
    "threads": {"type": click.IntRange(min=1), "help": "CPU threads.  [default: all]"},
    "weights": {"metavar": "FORMAT", "help": "Store the weights as f16, bf16, int8 or int4."},
    "precision": {"metavar": "TYPE", "help": "What matrices are multiplied in."},
    "calibration": {
        "multiple": True,
        "type": click.Path(dir_okay=False, path_type=Path),
        "help": "A text file to fit the weights to.",
    },
    "capacity": {
        "type": click.IntRange(min=1),
        "help": f"The most tokens in a conversation.  [default: {CAPACITY}]",
    },
    "rows": {
        "type": click.IntRange(min=1),
        "help": f"How many conversations share a step.  [default: {ROWS}]",
    },
    "cache": {"metavar": "TYPE", "help": "Store the keys and values as f16 or bf16."},
}


def takes_loading(command: Callable[..., None]) -> Callable[..., None]:
    """Adds MODEL and its options, and passes a `Loading` as the first argument."""

    @wraps(command)
    def wrapper(model: str, **options: Any) -> None:
        command(Loading(model, {name: options.pop(name) for name in _OPTIONS}), **options)

    decorated: Callable[..., None] = wrapper
    for name, settings in reversed(_OPTIONS.items()):
        decorated = click.option(f"--{name}", **settings)(decorated)
    return click.argument("model")(decorated)
