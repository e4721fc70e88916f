"""Times prefill and decode. The engines take turns, so a slow spell falls on all of them."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import click
import numpy as np
import transformers as hf

import tensmith
from benchmarks.llm import decoders, llama_cpp
from benchmarks.llm.decoders import FORMATS, Decoder, continuation
from examples.export_decoder import exported
from tensmith import hal
from tensmith.cli.common.ceilings import measure_ceilings

PROMPT_TOKENS, STEPS = 128, 64
_SETTLING_SECONDS = 0.2  # for the last engine's threads to stop spinning


@dataclass
class _Row:
    engine: str
    format: str
    bytes: int
    measure: Callable[[], tuple[float, float]]
    rates: list[tuple[float, float]] = field(default_factory=list)


def report(name: str, folder: Path, threads: int, rounds: int, llama_bench: str | None) -> str:
    source = exported(name, folder)
    text = "The keeper of the lighthouse climbed the stairs each night to trim the lamp. " * 20
    prompt = hf.AutoTokenizer.from_pretrained(name)(text).input_ids[:PROMPT_TOKENS]
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        rows = _rows(source, Path(scratch), threads, prompt)
        for format in FORMATS if llama_bench else ():
            path = llama_cpp.gguf_file(name, format, source.parent)
            measure = partial(llama_cpp.rates, llama_bench, path, threads, len(prompt), STEPS)
            rows.append(_Row("llama.cpp", llama_cpp.TYPES[format], path.stat().st_size, measure))
        bandwidths = []
        for number in range(rounds):
            click.echo(f"Round {number + 1} of {rounds}", err=True)
            with hal.create_device("dylib", threads=threads) as device:
                bandwidths.append(measure_ceilings(device).gbps * 1e9)
            for row in rows:
                time.sleep(_SETTLING_SECONDS)
                row.rates.append(row.measure())
    return _table(rows, float(np.median(bandwidths)), threads)


def _rows(source: Path, scratch: Path, threads: int, prompt: list[int]) -> list[_Row]:
    peer = decoders.OnnxRuntime(source, threads)
    expected = continuation(peer, peer.feed(prompt), STEPS)
    rows = []
    for format in FORMATS:
        click.echo(f"Compiling for {format}", err=True)
        path = decoders.compiled(source, format, scratch)
        ours = decoders.Tensmith(tensmith.load(path, threads=threads))
        if continuation(ours, ours.feed(prompt), STEPS) != expected and format == "f32":
            raise click.ClickException("Tensmith's tokens differ from ONNX Runtime's")
        rows.append(_Row("Tensmith", format, path.stat().st_size, partial(_rates, ours, prompt)))
    return [*rows, _Row("ONNX Runtime", "f32", rows[0].bytes, partial(_rates, peer, prompt))]


def _rates(decoder: Decoder, prompt: list[int]) -> tuple[float, float]:
    """Whole calls from Python, with the choice of each token, after a prefill that warms up."""
    for _ in range(2):
        decoder.reset()
        start = time.perf_counter()
        logits = decoder.feed(prompt)
    middle = time.perf_counter()
    continuation(decoder, logits, STEPS)
    return len(prompt) / (middle - start), STEPS / (time.perf_counter() - middle)


def _table(rows: list[_Row], bandwidth: float, threads: int) -> str:
    lines = [
        f"{threads} threads read {bandwidth / 1e9:.1f} GB/s. "
        f"A prompt of {PROMPT_TOKENS} tokens, then {STEPS} steps.",
        "",
        "| Engine | Weights | MB | Prefill, tokens/s | Decode, tokens/s | Share of the bound |",
        "|---|---|--:|--:|--:|--:|",
    ]
    for row in rows:
        prefill, decode = np.median(row.rates, axis=0)
        lines.append(
            f"| {row.engine} | {row.format} | {row.bytes / 1e6:.0f} | {prefill:.0f} "
            f"| {decode:.1f} | {decode * row.bytes / bandwidth:.0%} |"
        )
    return "\n".join(lines)
