"""Notes what a model does in Python, for player.c to hold its exported library to."""

import enum
import struct
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import tensmith
from tensmith.formats import bytecode, safetensors_file
from tensmith.runtime.tables import DTYPES
from tensmith.tools.export.variants import cpu_family

_ACTIONS = "CALL RESET CLONE TRUNCATE LENGTH TRUNCATE_ROW RESET_ROW ROW_LENGTH SAVE RESTORE CLOSE"
Action = enum.IntEnum("Action", _ACTIONS, start=0)
_STATUSES = {tensmith.LoadError: 1, tensmith.InputError: 2, tensmith.RunError: 3}


@dataclass
class Session:
    name: str
    program: tensmith.Program
    steps: list[bytes] = field(default_factory=list)
    slots: int = 1

    def load(self) -> "Witness":
        return Witness(self, tensmith.load(self.program, threads=1), 0)

    def encode(self, model: int, is_exact: bool) -> bytes:
        """`model` numbers it among the player's. Other kernels than Python's are not exact."""
        code = self.program.blobs[cpu_family(self.program).host_program].tobytes()
        has_state = any(each.mutable for each in bytecode.Module.from_bytes(code).globals)
        facts = _words(model, not has_state, is_exact, len(self.steps))
        return b"".join([_text(self.name), facts, *self.steps])


class Witness:
    """Stands for a `Model`. An error is noted like any other outcome, and is not raised."""

    def __init__(self, session: Session, model: tensmith.Model, slot: int) -> None:
        self.model, self._session, self._slot = model, session, slot

    def __call__(self, *inputs: Any, function: str | None = None) -> None:
        """Lists and numbers take the types of the inputs."""
        entry = self.model.functions[function] if function else self.model
        arrays = list(inputs)
        for n, spec in enumerate(entry.inputs[: len(inputs)]):
            if not isinstance(arrays[n], np.ndarray):
                arrays[n] = np.asarray(arrays[n], spec.dtype)

        def call() -> Sequence[np.ndarray]:
            results = entry(*arrays)
            return results if isinstance(results, tuple) else [results]

        self._note(Action.CALL, call, function=function, inputs=arrays, outputs=len(entry.outputs))

    def reset(self) -> None:
        self._note(Action.RESET, self.model.reset)

    def truncate(self, length: int) -> None:
        self._note(Action.TRUNCATE, lambda: self.model.truncate(length), length)
        self._note(Action.LENGTH, lambda: None, self.model.length)

    def truncate_row(self, row: int, length: int) -> None:
        truncate = partial(self.model.truncate, length, row=row)
        self._note(Action.TRUNCATE_ROW, truncate, length, inputs=[np.int64([row])])
        for each, own in enumerate(self.model.lengths):
            self._note(Action.ROW_LENGTH, lambda: None, own, inputs=[np.int64([each])])

    def reset_row(self, row: int) -> None:
        self._note(Action.RESET_ROW, partial(self.model.reset, row=row), row)

    def clone(self) -> "Witness":
        slot, self._session.slots = self._session.slots, self._session.slots + 1
        self._note(Action.CLONE, lambda: None, slot)
        return Witness(self._session, self.model.clone(), slot)

    def save_state(self) -> Sequence[np.ndarray]:
        def save() -> list[np.ndarray]:
            with tempfile.TemporaryDirectory() as folder:
                self.model.save_state(path := Path(folder, "state"))
                arrays, _ = safetensors_file.decode(path.read_bytes())
            return [arrays[name] for name in self._state_names]

        return self._note(Action.SAVE, save, outputs=len(self._state_names))

    def restore_state(self, arrays: Sequence[np.ndarray]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            named, path = dict(zip(self._state_names, arrays, strict=True)), Path(folder, "state")
            path.write_bytes(safetensors_file.encode(named, {}))
            self.model.load_state(path)
        self._note(Action.RESTORE, lambda: None, inputs=arrays)

    def close(self) -> None:
        self._note(Action.CLOSE, self.model.close)

    @property
    def _state_names(self) -> list[str]:
        return [spec.name for spec in self._session.program.manifest.state]

    def _note(
        self,
        action: Action,
        act: Callable[[], Sequence[np.ndarray] | None],
        number: int = 0,
        function: str | None = None,
        inputs: Sequence[np.ndarray] = (),
        outputs: int = 0,
    ) -> Sequence[np.ndarray]:
        try:
            results, status, message = act() or [], 0, ""
        except tuple(_STATUSES) as error:
            results, status, message = [np.zeros(0)] * outputs, _STATUSES[type(error)], str(error)
        head = _words(action, self._slot, number, status) + _text(function) + _text(message)
        self._session.steps.append(head + _tensors(inputs) + _tensors(results))
        return results


def script(sessions: Sequence[bytes]) -> bytes:
    """Of encoded sessions."""
    return _counted(_words(len(sessions)) + b"".join(sessions))


def _words(*numbers: int) -> bytes:
    return struct.pack(f"<{len(numbers)}q", *numbers)


def _counted(data: bytes) -> bytes:
    return _words(len(data)) + data + bytes(-len(data) % 8)


def _text(text: str | None) -> bytes:
    return _words(-1) if text is None else _counted(text.encode() + b"\0")


def _tensors(arrays: Sequence[np.ndarray]) -> bytes:
    return _words(len(arrays)) + b"".join(
        _words(DTYPES.index(x.dtype.name) + 1, x.ndim)
        + _counted(_words(*x.shape))
        + _counted(x.tobytes())
        for x in arrays
    )
