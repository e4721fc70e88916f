"""Streams text from a causal language model on Hugging Face, taking the likeliest token each time.

python examples/generate.py HuggingFaceTB/SmolLM2-135M-Instruct "Why is the sky blue?"
"""

import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import click
import numpy as np
import transformers as hf
from export_decoder import exported

import tensmith

CAPACITY = 2048


def greedy(model: tensmith.Model, prompt: Sequence[int]) -> Iterator[int]:
    """The model remembers what it has seen, so each call gets only what is new."""
    new, total = list(prompt), len(prompt)
    while True:
        logits = model(input_ids=[new], attention_mask=np.ones((1, total), np.int64))
        new, total = [int(logits[0, -1].argmax())], total + 1
        yield new[0]


def compiled(name: str, folder: Path, weights: str | None, target: str, capacity: int) -> Path:
    source = exported(name, folder)
    path = source.with_name(f"{target}-{weights or 'f32'}.tsm")
    if not path.exists():
        click.echo(f"Compiling {path}", err=True)
        state = {"past_key_values.*": "present.*"}
        options = {"targets": target, "weights": weights, "capacity": capacity}
        tensmith.compile(source, state=state, **options).save(path)
    return path


def encode(tokenizer: hf.PreTrainedTokenizerBase, prompt: str) -> list[int]:
    if not tokenizer.chat_template:
        return tokenizer(prompt).input_ids or [tokenizer.eos_token_id]
    chat = [{"role": "user", "content": prompt}]
    return tokenizer.apply_chat_template(chat, add_generation_prompt=True).input_ids


def stream(
    model: tensmith.Model, tokenizer: hf.PreTrainedTokenizerBase, ids: list[int], most: int
) -> None:
    printer, times = hf.TextStreamer(tokenizer), []
    for _, token in zip(range(most), greedy(model, ids), strict=False):
        times.append(time.perf_counter())
        if token == tokenizer.eos_token_id:
            break
        printer.put(np.array([token]))
    printer.end()
    if len(times) > 1:
        click.echo(f"{(len(times) - 1) / (times[-1] - times[0]):.0f} tokens a second", err=True)


@click.command(help=__doc__.splitlines()[0], context_settings={"show_default": True})
@click.argument("name", metavar="MODEL")
@click.argument("prompt")
@click.option("--tokens", type=click.IntRange(1), default=128, help="The most to generate.")
@click.option("--weights", type=click.Choice(["f16", "bf16", "int8", "int4"]))
@click.option("--device", type=click.Choice(["cpu", "vulkan"]), default="cpu")
@click.option(
    "--models-dir",
    type=click.Path(file_okay=False, path_type=Path),
    default="build/llm",
    help="Keeps what is exported and compiled.",
)
def main(
    name: str, prompt: str, tokens: int, weights: str | None, device: str, models_dir: Path
) -> None:
    try:
        tokenizer = hf.AutoTokenizer.from_pretrained(name)
        config = hf.AutoConfig.from_pretrained(name)
        capacity = min(CAPACITY, getattr(config, "max_position_embeddings", CAPACITY))
        ids = encode(tokenizer, prompt)
        if len(ids) > capacity:
            sys.exit(f"error: the prompt has {len(ids)} tokens, but the model holds {capacity}")
        with tensmith.load(compiled(name, models_dir, weights, device, capacity), device) as model:
            stream(model, tokenizer, ids, min(tokens, capacity - len(ids) + 1))
    except (OSError, ValueError, tensmith.Error) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
