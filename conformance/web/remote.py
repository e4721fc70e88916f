"""An exported model in a JavaScript engine, with the manners of a `tensmith.Model`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import tensmith
from conformance.web.engines import Engine, JavaScriptError
from tensmith.formats.manifest import named_dtype

_LOAD = """async (url, options) => {
    const { load } = await import(url);
    return (globalThis.models ??= []).push(await load(options)) - 1;
}"""


class Remote:
    def __init__(self, engine: Engine, number: int) -> None:
        self.engine, self.number = engine, number

    @classmethod
    def load(cls, engine: Engine, module: Path, **options: object) -> "Remote":
        return cls(engine, _ask(engine, _LOAD, engine.url(module), options))

    def ask(self, function: str, *arguments: object) -> Any:
        """Calls a JavaScript function with the model, and then these."""
        call = f"(n, ...rest) => ({function})(models[n], ...rest)"
        return _ask(self.engine, call, self.number, *arguments)

    def __call__(self, *arrays: np.ndarray, function: str | None = None) -> list[np.ndarray]:
        """Inputs go by position, and any after the model's own get numbers for names."""
        call = """async (model, name, tensors) => {
            const entry = name === null ? model : model.functions[name];
            const named = tensors.map((tensor, n) => [entry.inputs[n]?.name ?? n, tensor]);
            const outputs = await entry.run(Object.fromEntries(named));
            return entry.outputs.map(({ name, dtype }) => [dtype, outputs[name]]);
        }"""
        return [array_of(*each) for each in self.ask(call, function, [*map(tensor_of, arrays)])]

    def clone(self) -> "Remote":
        return Remote(self.engine, self.ask("(model) => models.push(model.clone()) - 1"))

    def close(self) -> None:
        self.ask("(model) => model.close()")


def tensor_of(array: np.ndarray) -> Mapping[str, object]:
    return {"data": array.ravel().view(_holder(array.dtype)), "shape": array.shape}


def array_of(name: str, tensor: Mapping[str, Any]) -> np.ndarray:
    dtype = named_dtype(name)
    assert tensor["data"].dtype == _holder(dtype)
    return tensor["data"].view(dtype).reshape(tensor["shape"])


def _holder(dtype: np.dtype) -> np.dtype:
    """The type of the JavaScript array for it."""
    return (
        np.dtype(f"u{dtype.itemsize}") if dtype.name in ("bool", "float16", "bfloat16") else dtype
    )


def _ask(engine: Engine, function: str, *arguments: object) -> Any:
    """Tensmith's errors are raised as Python's of the same name."""
    try:
        return engine(function, *arguments)
    except JavaScriptError as error:
        name, message = error.args
        if name in ("LoadError", "InputError", "RunError"):
            raise getattr(tensmith, name)(message) from None
        raise
