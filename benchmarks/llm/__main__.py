"""Measures text generation."""

import gzip
import shutil
import sys
from pathlib import Path

import click
import transformers as hf

from benchmarks.llm import quality, speed

_model = click.option("--model", "name", default="HuggingFaceTB/SmolLM2-135M-Instruct")
_folder = click.option(
    "--models-dir",
    type=click.Path(file_okay=False, path_type=Path),
    default="build/llm",
    callback=lambda _, __, path: path.mkdir(parents=True, exist_ok=True) or path,
    help="Keeps the ONNX and GGUF files.",
)


@click.group(context_settings={"show_default": True})
def main() -> None:
    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()


@main.command("speed")
@_model
@_folder
@click.option("-t", "--threads", type=click.IntRange(1), default=2)
@click.option("--rounds", type=click.IntRange(1), default=5, help="Turns that each engine takes.")
@click.option("--llama-bench", default="llama-bench", help="llama.cpp's benchmark program.")
def time_engines(name: str, models_dir: Path, threads: int, rounds: int, llama_bench: str) -> None:
    """Time prefill and decode beside ONNX Runtime and llama.cpp. Figures are medians of rounds."""
    program = shutil.which(llama_bench)
    if program is None or hf.AutoConfig.from_pretrained(name).model_type != "llama":
        click.echo(f"Leaving llama.cpp out: it needs {llama_bench}, and a Llama model", err=True)
        program = None
    click.echo(speed.report(name, models_dir, threads, rounds, program))


@main.command("tokens")
@_model
@_folder
@click.option("--device", type=click.Choice(["cpu", "vulkan"]), default="cpu")
@click.option("--count", type=click.IntRange(1), default=64)
def compare_tokens(name: str, models_dir: Path, device: str, count: int) -> None:
    """Exit with 1 unless the greedy tokens in f32 are those of transformers."""
    actual, expected = quality.greedy_tokens(name, models_dir, device, count)
    if actual != expected:
        sys.exit(f"{name} on {device} gives {actual}, but transformers gives {expected}")
    click.echo(f"{name} on {device}: the same {count} tokens as transformers")


@main.command("perplexity")
@click.argument("text", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@_model
@_folder
@click.option("--windows", type=click.IntRange(1), default=4, help="Of 512 tokens each.")
def measure_perplexity(text: Path, name: str, models_dir: Path, windows: int) -> None:
    """Print the perplexity on TEXT, which may be gzipped, for each format of weights."""
    data = text.read_bytes()
    words = (gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data).decode(
        errors="replace"
    )
    click.echo("| Weights | Perplexity | Rise |\n|---|--:|--:|")
    first = None
    for format, perplexity in quality.perplexities(name, models_dir, words, windows):
        first = first or perplexity
        click.echo(f"| {format} | {perplexity:.3f} | {perplexity / first - 1:+.2%} |")


if __name__ == "__main__":
    main()
