"""Does everything to a model in Python and to its export, and insists on the same outcome."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import tensmith
from conformance.web.remote import Remote
from tensmith.formats import safetensors_file


class Twin:
    """It stands for the `Witness` of a scenario. Errors must agree too, and are not raised."""

    def __init__(self, model: tensmith.Model, remote: Remote) -> None:
        self.model, self.remote = model, remote

    def __call__(self, *inputs: Any, function: str | None = None) -> None:
        entry = self.model.functions[function] if function else self.model
        if len(inputs) > len(entry.inputs):
            return  # JavaScript has no positions to have too many of.
        pairs = zip(inputs, entry.inputs, strict=False)
        arrays = [x if isinstance(x, np.ndarray) else np.asarray(x, s.dtype) for x, s in pairs]

        def call() -> Sequence[np.ndarray]:
            results = entry(*arrays)
            return results if isinstance(results, tuple) else [results]

        _agree(call, lambda: self.remote(*arrays, function=function))

    def reset(self) -> None:
        _agree(self.model.reset, lambda: self.remote.ask("(model) => model.reset()"))

    def truncate(self, length: int) -> None:
        there = "(model, length) => model.truncate(length)"
        _agree(lambda: self.model.truncate(length), lambda: self.remote.ask(there, length))
        assert self.model.length == self.remote.ask("(model) => model.length")

    def truncate_row(self, row: int, length: int) -> None:
        there = "(model, row, length) => model.truncate(length, { row })"
        _agree(
            lambda: self.model.truncate(length, row=row),
            lambda: self.remote.ask(there, row, length),
        )
        assert list(self.model.lengths) == self.remote.ask("(model) => model.lengths")

    def reset_row(self, row: int) -> None:
        there = "(model, row) => model.reset({ row })"
        _agree(lambda: self.model.reset(row=row), lambda: self.remote.ask(there, row))

    def clone(self) -> "Twin":
        return Twin(self.model.clone(), self.remote.clone())

    def save_state(self) -> tuple[bytes, object]:
        saved: dict[str, Any] = {}

        def here() -> list[np.ndarray]:
            with tempfile.TemporaryDirectory() as folder:
                self.model.save_state(path := Path(folder, "state"))
                saved["here"] = path.read_bytes()
            return [x for _, x in sorted(safetensors_file.decode(saved["here"])[0].items())]

        def there() -> list[np.ndarray]:
            saved["there"] = self.remote.ask("(model) => model.saveState()")
            return [x["data"].reshape(x["shape"]) for _, x in sorted(saved["there"].items())]

        _agree(here, there)
        return saved.get("here", b""), saved.get("there")

    def restore_state(self, saved: tuple[bytes, object]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "state").write_bytes(saved[0])
            self.model.load_state(Path(folder, "state"))
        self.remote.ask("(model, state) => model.loadState(state)", saved[1])

    def close(self) -> None:
        self.model.close()
        self.remote.close()


def _agree(here: Callable[[], Any], there: Callable[[], Any]) -> None:
    (expected, expected_error), (actual, error) = _outcome(here), _outcome(there)
    assert error == expected_error, f"{error} is not {expected_error}"
    for x, y in zip(actual, expected, strict=True):
        if y.dtype.kind == "f":  # The processors differ in how they round.
            np.testing.assert_allclose(x, y, rtol=1e-4, atol=1e-4, strict=True)
        else:
            np.testing.assert_array_equal(x, y, strict=True)


def _outcome(act: Callable[[], Any]) -> tuple[Sequence[np.ndarray], str | None]:
    try:
        return act() or [], None
    except tensmith.Error as error:
        return [], repr(error)
