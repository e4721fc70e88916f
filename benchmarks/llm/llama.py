"""llama.cpp as a peer, through the bare C interface of `llama-cpp-python`."""

import ctypes
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import llama_cpp as ll
import numpy as np
from llama_cpp._logger import set_verbose

import tensmith
from benchmarks.llm.engines import CAPACITY, ROWS, Entry, Files, tensmith_entry

_TEXTS, _WINDOW = 32, 128  # that show the weights' importance


def entry(files: Files, weights: str, threads: int) -> Entry:
    """`weights` is one of its types, and perhaps after a `+` another, for the table of tokens."""
    set_verbose(False)
    ll.llama_backend_init()
    path = files.made(f"{weights}.gguf", partial(_write, files, weights, threads))
    settings = [partial(LlamaCpp, path, threads, flash) for flash in (True, False)]
    return Entry("llama.cpp", weights, path, settings)


def _write(files: Files, weights: str, threads: int, path: Path) -> None:
    from benchmarks.llm import gguf_files

    if weights == "F32":
        gguf_files.write_weights(files.model, path)
        return

    def measure(path: Path) -> None:
        """On text that the model writes, as ours is."""
        with tensmith.llm.load(tensmith_entry(files, "int8", threads).file) as model:
            firsts = np.random.default_rng(0).integers(1000, 30000, _TEXTS).tolist()
            texts = [
                model.generate([first], max_tokens=_WINDOW, temperature=1, seed=first)
                for first in firsts
            ]
            windows = [
                [first, *_tokens_of(text)] for first, text in zip(firsts, texts, strict=True)
            ]
        gguf_files.write_importance(files.model, windows, path)

    importance = dict(np.load(files.made("importance.npz", measure)))
    items = (
        ll.llama_model_imatrix_data(name.encode(), np.ctypeslib.as_ctypes(x), len(x))
        for name, x in importance.items()
    )
    body, _, table = weights.partition("+")
    options = ll.llama_model_quantize_default_params()
    options.nthread, options.ftype = threads, getattr(ll, f"LLAMA_FTYPE_MOSTLY_{body}")
    options.imatrix = (ll.llama_model_imatrix_data * (len(importance) + 1))(*items)
    if table:
        options.token_embedding_type = getattr(ll, f"GGML_TYPE_{table}")
    source = entry(files, "F32", threads).file
    if ll.llama_model_quantize(bytes(source), bytes(path), ctypes.byref(options)):
        raise RuntimeError(f"llama.cpp cannot make {weights}")


def _tokens_of(generation: tensmith.llm.Generation) -> list[int]:
    "".join(generation)
    return generation.tokens


class LlamaCpp:
    def __init__(self, path: Path, threads: int, flash_attention: bool) -> None:
        model = ll.llama_model_load_from_file(bytes(path), ll.llama_model_default_params())
        options = ll.llama_context_default_params()
        options.n_ctx, options.n_seq_max = CAPACITY * ROWS, ROWS
        options.n_threads = options.n_threads_batch = threads
        options.flash_attn_type, options.no_perf = int(flash_attention), True
        self._context = ll.llama_init_from_model(model, options)
        self._vocabulary = ll.llama_vocab_n_tokens(ll.llama_model_get_vocab(model))
        self._batch = ll.llama_batch_init(options.n_batch, 0, 1)

    def start(self, prompts: np.ndarray) -> np.ndarray:
        self._forget()
        return self._read(prompts, 1).argmax(1)

    def step(self, tokens: np.ndarray) -> np.ndarray:
        return self._read(tokens[:, None], 1).argmax(1)

    def scores(self, windows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for window in windows:
            self._forget()
            yield self._read(window[None, :-1], len(window) - 1), window[1:]

    def _forget(self) -> None:
        ll.llama_memory_clear(ll.llama_get_memory(self._context), False)
        self._length = 0

    def _read(self, tokens: np.ndarray, scored: int) -> np.ndarray:
        """The logits after the last `scored` tokens of each row."""
        batch, (rows, count) = self._batch, tokens.shape
        batch.n_tokens = rows * count
        for n, token in enumerate(tokens.ravel().tolist()):
            row, place = divmod(n, count)
            batch.token[n], batch.pos[n] = token, self._length + place
            batch.n_seq_id[n], batch.seq_id[n][0], batch.logits[n] = 1, row, place >= count - scored
        if status := ll.llama_decode(self._context, batch):
            raise RuntimeError(f"llama_decode returned {status}")
        self._length += count
        logits = ll.llama_get_logits(self._context)
        return np.ctypeslib.as_array(logits, (rows * scored, self._vocabulary))
