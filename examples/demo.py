"""Compiles a sentence encoder, and ranks sentences by how close they are to a query.

python examples/demo.py ["a query" ["a sentence" ...]]
"""

import sys
import tempfile
from pathlib import Path
from time import perf_counter

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

import tensmith

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
FALLBACK = Path(__file__).with_name("demo_fallback.onnx")
MAX_TOKENS = 256
QUERY = "A musician plays for the crowd."
SENTENCES = [
    "Prices rose again on the stock market.",
    "The band performed a concert last night.",
    "Heavy rain and wind closed the mountain road.",
    "She is learning a new song on the piano.",
    "Our team won the final in extra time.",
]


def fetch_encoder() -> tuple[Path, Tokenizer]:
    model, tokenizer = (
        hf_hub_download(REPOSITORY, f) for f in ("onnx/model.onnx", "tokenizer.json")
    )
    return Path(model), Tokenizer.from_file(tokenizer)


def bundled_encoder() -> tuple[Path, Tokenizer]:
    """Word vectors, made by demo_fallback.py. The file carries its own vocabulary."""
    words = onnx.load(FALLBACK).metadata_props[0].value.split()
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, words[0]))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    return FALLBACK, tokenizer


def tokenize(tokenizer: Tokenizer, sentences: list[str]) -> dict[str, np.ndarray]:
    tokenizer.enable_padding()
    tokenizer.enable_truncation(MAX_TOKENS)
    encodings = tokenizer.encode_batch(sentences)
    return {
        "input_ids": np.array([each.ids for each in encodings], np.int64),
        "attention_mask": np.array([each.attention_mask for each in encodings], np.int64),
        "token_type_ids": np.array([each.type_ids for each in encodings], np.int64),
    }


def embed(model: tensmith.Model, tokens: dict[str, np.ndarray]) -> np.ndarray:
    """A unit vector for each sentence: the direction of the mean of its tokens' vectors."""
    vectors = model(**{spec.name: tokens[spec.name] for spec in model.inputs})
    sums = (vectors * tokens["attention_mask"][..., None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(min=1e-12)


def main(query: str = QUERY, *sentences: str) -> None:
    candidates = sentences or SENTENCES
    print(f"Fetching {REPOSITORY} (90 MB, once)", flush=True)
    try:
        source, tokenizer = fetch_encoder()
    except Exception as error:  # The hub's client passes on errors of several libraries.
        print(f"Cannot reach the Hugging Face hub ({type(error).__name__}).")
        print(f"Using the small bundled model, {FALLBACK.name}, instead.")
        source, tokenizer = bundled_encoder()
    tokens = tokenize(tokenizer, [query, *candidates])

    with tempfile.TemporaryDirectory() as folder:
        compiled = Path(folder, "encoder.tsm")
        start = perf_counter()
        tensmith.compile(source).save(compiled)
        megabytes = compiled.stat().st_size / 1e6
        print(f"Compiled in {perf_counter() - start:.1f} s, to {megabytes:.1f} MB")

        start = perf_counter()
        with tensmith.load(compiled) as model:
            embed(model, tokens)
            print(f"Loaded and ran once in {1e3 * (perf_counter() - start):.1f} ms")
            start = perf_counter()
            embeddings = embed(model, tokens)
            milliseconds = 1e3 * (perf_counter() - start)
            print(f"Ran {len(embeddings)} sentences again in {milliseconds:.2f} ms")

    print(f"\nClosest to: {query}")
    scores = embeddings[1:] @ embeddings[0]
    for score, sentence in sorted(zip(scores, candidates, strict=True), reverse=True):
        print(f"  {score:5.2f}  {sentence}")


if __name__ == "__main__":
    main(*sys.argv[1:])
