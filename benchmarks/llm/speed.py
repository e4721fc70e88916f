"""Times prefill and decode. The engines take turns, so a slow spell falls on all of them."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import click
import numpy as np
from tokenizers import Tokenizer

from benchmarks.llm.engines import ROWS, Engine, Entry
from tensmith import hal
from tensmith.cli.common.ceilings import measure_ceilings

PROMPT_TOKENS, STEPS = 128, 64
_SHORT_PROMPT, _SHORT_STEPS = 32, 16  # of each of several conversations
_SETTLING_SECONDS = 0.1  # for the last engine's threads to stop spinning
_TEXT = "The keeper of the lighthouse climbed the stairs each night to trim the lamp. " * 20


class _Rates(NamedTuple):
    """In tokens a second."""

    prefill: float
    decode: float
    together: float


def report(name: str, entries: Sequence[Entry], threads: int, rounds: int) -> Iterator[str]:
    tokens = np.array(Tokenizer.from_pretrained(name).encode(_TEXT).ids)
    engines = [(n, make()) for n, entry in enumerate(entries) for make in entry.settings]
    exact = [engine for n, engine in engines if entries[n].weights.lower() == "f32"]
    if len({tuple(_run(engine, tokens[None, :PROMPT_TOKENS], 8)[0]) for engine in exact}) > 1:
        raise click.ClickException("the engines give different tokens in f32")
    rates, bandwidths = defaultdict(list), []
    for number in range(rounds):
        click.echo(f"Round {number + 1} of {rounds}", err=True)
        with hal.create_device("dylib", threads=threads) as device:
            bandwidths.append(measure_ceilings(device).gbps * 1e9)
        for _, engine in engines:
            time.sleep(_SETTLING_SECONDS)
            rates[engine].append(_measure(engine, tokens))
    bandwidth = float(np.median(bandwidths))
    yield f"{threads} threads read {bandwidth / 1e9:.1f} GB/s.\n"
    yield f"| Engine | Weights | MB | Prefill | Decode | Share of the bound | {ROWS} at once |"
    yield "|---|---|--:|--:|--:|--:|--:|"
    for n, entry in enumerate(entries):
        best = _Rates(*np.max([np.median(rates[e], 0) for k, e in engines if k == n], 0))
        size = entry.file.stat().st_size
        yield (
            f"| {entry.engine} | {entry.weights} | {size / 1e6:.0f} | {best.prefill:.0f} "
            f"| {best.decode:.0f} | {best.decode * size / bandwidth:.0%} | {best.together:.0f} |"
        )


def _measure(engine: Engine, tokens: np.ndarray) -> _Rates:
    """Whole calls from Python, with the choice of each token."""
    prompt = tokens[None, :PROMPT_TOKENS]
    _, first, _ = _run(engine, prompt, 1)
    _, prefill, step = _run(engine, prompt, STEPS)
    prompts = np.array([tokens[row : row + _SHORT_PROMPT] for row in range(ROWS)])
    _, _, shared_step = _run(engine, prompts, _SHORT_STEPS)
    return _Rates(PROMPT_TOKENS / min(first, prefill), 1 / step, ROWS / shared_step)


def _run(engine: Engine, prompts: np.ndarray, steps: int) -> tuple[list[int], float, float]:
    """The first row's tokens, and the seconds for the prompts and for the median step."""
    times, chosen = [time.perf_counter()], []
    for n in range(1 + steps):
        chosen.append(engine.step(chosen[-1]) if n else engine.start(prompts))
        times.append(time.perf_counter())
    prefill, *others = np.diff(times)
    return [int(tokens[0]) for tokens in chosen], prefill, float(np.median(others))
