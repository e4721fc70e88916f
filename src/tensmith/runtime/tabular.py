"""An entry point with strings or dictionaries, which become numbers at its edge."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith.formats.manifest import CODE_DTYPE, STRING_DTYPE, UNKNOWN_CODE, Signature, TensorSpec
from tensmith.runtime.function import Function, Observer
from tensmith.runtime.inputs import bind, convert
from tensmith.runtime.state import State

_MANY_ROWS = 8


class TabularFunction(Function):
    def __init__(self, signature: Signature, number: int, state: State) -> None:
        super().__init__(signature.coded, number, state)
        self.inputs, self.outputs = signature.inputs, signature.outputs
        self._coded = Function(signature.coded, number, state)
        self._encoders = [(n, _encoder(s)) for n, s in enumerate(self.inputs) if s.has_table]
        self._decoders = [(n, _decoder(s)) for n, s in enumerate(self.outputs) if s.has_table]

    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        if self._encoders:
            is_bound = not named and len(positional) == len(self.inputs)
            given = positional if is_bound else bind(self.inputs, positional, named)
            return self._decoded(self._coded(*self._encoded(given)))
        return self._decoded(self._coded(*positional, **named))

    def call_placed(self, values: Sequence[object], keeps: bool | None = None) -> Any:
        return self._decoded(self._coded.call_placed(self._encoded(values), keeps))

    def observe(self, arrays: Sequence[NDArray[Any]], observer: Observer) -> Any:
        return self._decoded(self._coded.observe(self._encoded(arrays), observer))

    def release(self) -> None:
        super().release()
        self._coded.release()

    def _encoded(self, given: Sequence[Any]) -> list[Any]:
        arrays = list(given)
        for n, encode in self._encoders:
            arrays[n] = encode(arrays[n])
        return arrays

    def _decoded(self, results: Any) -> Any:
        outputs = list(results) if isinstance(results, tuple) else [results]
        for n, decode in self._decoders:
            outputs[n] = decode(np.asarray(outputs[n]))
        return tuple(outputs) if isinstance(results, tuple) else outputs[0]


def _encoder(spec: TensorSpec) -> Callable[[object], NDArray[Any]]:
    if spec.keys:
        return lambda value: convert(spec, value)
    code_of = dict(spec.strings).get

    def encode(value: object) -> NDArray[Any]:
        texts = convert(spec, value)
        codes = [code_of(str(text), UNKNOWN_CODE) for text in texts.ravel().tolist()]
        return np.fromiter(codes, CODE_DTYPE, texts.size).reshape(texts.shape)

    return encode


def _decoder(spec: TensorSpec) -> Callable[[NDArray[Any]], Any]:
    if spec.keys:
        return partial(_dictionaries, dict.fromkeys(spec.keys, 0.0))
    texts = np.empty(1 + max((code for _, code in spec.strings), default=0), STRING_DTYPE)
    for text, code in spec.strings:
        texts[code] = text
    return lambda codes: texts[codes.ravel()].reshape(codes.shape)


def _dictionaries(blank: dict[Any, float], rows: NDArray[Any]) -> list[dict[Any, float]]:
    """For many rows, filling copies column by column takes half the time."""
    if len(rows) < _MANY_ROWS:
        return [dict(zip(blank, row, strict=True)) for row in rows.tolist()]
    maps = [blank.copy() for _ in range(len(rows))]
    for key, column in zip(blank, rows.T.tolist(), strict=True):
        for each, number in zip(maps, column, strict=True):
            each[key] = number
    return maps


def arrays_of(specs: Sequence[TensorSpec], results: Any) -> list[NDArray[Any]]:
    """For Tensmith's own tools: what a call returned, with dictionaries as the rows of a matrix."""

    def matrix(spec: TensorSpec, maps: Sequence[Mapping[Any, float]]) -> NDArray[Any]:
        rows = [list(each.values()) for each in maps]
        return np.array(rows, spec.dtype).reshape(len(rows), len(spec.keys))

    outputs = [results] if len(specs) == 1 else results or ()
    return [matrix(spec, y) if spec.keys else y for spec, y in zip(specs, outputs, strict=True)]
