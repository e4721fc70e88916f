"""One exported decoder, as each engine runs it."""

from pathlib import Path
from typing import Protocol

import numpy as np
import onnxruntime as ort

import tensmith

FORMATS = ("f32", "bf16", "int8", "int4")
CAPACITY = 1024


class Decoder(Protocol):
    def reset(self) -> None: ...

    def feed(self, tokens: list[int]) -> np.ndarray:
        """The logits of the token after these, and after all that came since the last reset."""


def compiled(source: Path, format: str, folder: Path, target: str = "cpu") -> Path:
    path = folder / f"{format}.tsm"
    tensmith.compile(
        source,
        targets=target,
        weights=None if format == "f32" else format,
        state={"past_key_values.*": "present.*"},
        capacity=CAPACITY,
    ).save(path)
    return path


class Tensmith:
    def __init__(self, model: tensmith.Model) -> None:
        self._model, self._mask = model, np.ones((1, CAPACITY), np.int64)
        self.reset()

    def reset(self) -> None:
        self._model.reset()
        self._length = 0

    def feed(self, tokens: list[int]) -> np.ndarray:
        self._length += len(tokens)
        return self._model(np.array([tokens]), self._mask[:, : self._length])[0, -1]


class OnnxRuntime:
    def __init__(self, source: Path, threads: int) -> None:
        ort.disable_telemetry_events()
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        self._session = ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])
        self._mask = np.ones((1, CAPACITY), np.int64)
        self.reset()

    def reset(self) -> None:
        self._length = 0
        self._past = {
            each.name: np.zeros([n if isinstance(n, int) else 0 for n in each.shape], np.float32)
            for each in self._session.get_inputs()[2:]
        }

    def feed(self, tokens: list[int]) -> np.ndarray:
        self._length += len(tokens)
        feed = {"input_ids": np.array([tokens]), "attention_mask": self._mask[:, : self._length]}
        logits, *present = self._session.run(None, feed | self._past)
        self._past = dict(zip(self._past, present, strict=True))
        return logits[0, -1]


def continuation(decoder: Decoder, logits: np.ndarray, steps: int) -> list[int]:
    """The likeliest token of `logits`, and those of `steps` more calls."""
    tokens = [int(logits.argmax())]
    for _ in range(steps):
        tokens.append(int(decoder.feed(tokens[-1:]).argmax()))
    return tokens
