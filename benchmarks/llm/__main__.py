"""Measures text generation."""

import gzip
import sys
from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path

import click

from benchmarks.llm.engines import Entry, Files, tensmith_entry

_OURS = ("tensmith:f32", "tensmith:int8", "tensmith:int4")
_FOR_SPEED = (
    *_OURS,
    "genai:f32",
    "genai:int8",
    "genai:int4",
    "llama:F32",
    "llama:Q8_0",
    "llama:Q4_0+Q4_0",
)
_FOR_QUALITY = (
    *_OURS,
    "llama:Q8_0",
    "llama:Q4_0+Q4_0",
    "llama:IQ4_NL+Q5_1",
    "llama:Q4_1+Q5_1",
    "llama:IQ4_NL",
)
_PEERS = {"genai": "onnxruntime-genai", "llama": "llama-cpp-python"}

_model = click.option("--model", "name", default="HuggingFaceTB/SmolLM2-135M-Instruct")
_threads = click.option("--threads", type=click.IntRange(1), default=2)
_folder = click.option(
    "--models-dir",
    type=click.Path(file_okay=False, path_type=Path),
    default="build/llm",
    help="Keeps each engine's files. Delete one to have it made again.",
)


def _choices(default: Sequence[str]):
    return click.option(
        "--only", multiple=True, default=default, metavar="ENGINE:WEIGHTS", help="Repeat it."
    )


def _entries(files: Files, choices: Sequence[str], threads: int) -> Iterator[Entry]:
    for choice in choices:
        engine, _, weights = choice.partition(":")
        if engine not in ("tensmith", *_PEERS) or not weights:
            raise click.UsageError(f"expected one such as {', '.join(_FOR_SPEED)}, got {choice!r}")
        if engine == "tensmith":
            yield tensmith_entry(files, weights, threads)
            continue
        try:
            peer = import_module(f"benchmarks.llm.{engine}")
        except ModuleNotFoundError:
            click.echo(f"Leaving {choice} out: it needs {_PEERS[engine]}", err=True)
        else:
            yield peer.entry(files, weights, threads)


@click.group(context_settings={"show_default": True})
def main() -> None:
    pass


@main.command("speed")
@_model
@_folder
@_threads
@_choices(_FOR_SPEED)
@click.option("--rounds", type=click.IntRange(1), default=3, help="Turns that each engine takes.")
def time_engines(
    name: str, models_dir: Path, threads: int, only: Sequence[str], rounds: int
) -> None:
    """Print tokens a second beside onnxruntime-genai and llama.cpp, as medians of rounds."""
    from benchmarks.llm import speed

    entries = [*_entries(Files(name, models_dir), only, threads)]
    click.echo("\n".join(speed.report(name, entries, threads, rounds)))


@main.command("perplexity")
@click.argument("text", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@_model
@_folder
@_threads
@_choices(_FOR_QUALITY)
@click.option("--windows", type=click.IntRange(1), default=8, help="Of 512 tokens each.")
def measure_perplexity(
    text: Path, name: str, models_dir: Path, threads: int, only: Sequence[str], windows: int
) -> None:
    """Print the perplexity on TEXT, which may be gzipped, beside llama.cpp's."""
    from benchmarks.llm import quality

    if any(choice.startswith("genai") for choice in only):
        raise click.UsageError("genai's files score only a prompt's last token")
    data = text.read_bytes()
    data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    tokens = quality.windows_of(name, data.decode(errors="replace"), windows)
    for line in quality.report([*_entries(Files(name, models_dir), only, threads)], tokens):
        click.echo(line)


@main.command("tokens")
@_model
@click.option("--device", default="cpu")
@click.option("--count", type=click.IntRange(1), default=64)
def compare_tokens(name: str, device: str, count: int) -> None:
    """Exit with 1 unless the greedy tokens in f32 are those of transformers."""
    from benchmarks.llm import quality

    actual, expected = quality.greedy_tokens(name, device, count)
    if actual != expected:
        sys.exit(f"{name} on {device} gives {actual}, but transformers gives {expected}")
    click.echo(f"{name} on {device}: the same {count} tokens as transformers")


if __name__ == "__main__":
    main()
