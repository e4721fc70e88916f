"""A program that is loaded on a device."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import MappingProxyType
from typing import Any, NoReturn, Self
from weakref import WeakSet

from tensmith import hal
from tensmith.errors import Error, InputError, LoadError, RunError
from tensmith.formats import safetensors_file
from tensmith.formats.atomic import atomic_write, refuse_overwriting
from tensmith.formats.container import Bytes
from tensmith.formats.identity import may_be_same_model
from tensmith.formats.manifest import Manifest, TensorSpec
from tensmith.formats.program import Program
from tensmith.hal.errors import is_within
from tensmith.runtime import native
from tensmith.runtime.devices import Choice, choose
from tensmith.runtime.function import Function
from tensmith.runtime.machine import Machine, explaining_failures
from tensmith.runtime.state import State
from tensmith.runtime.tabular import TabularFunction

_IDENTITY = "tensmith.identity"  # in the metadata of a saved state


class Model:
    """A loaded model. Calling it calls its only entry point, or else the one named "main".

    Any number of threads may call it at once; calls that use its state, other than for random
    numbers, take turns. Its threads and memory are released by `close`, at the end of a `with`
    block, or when nothing refers to it.
    """

    functions: Mapping[str, Function]
    metadata: Mapping[str, str]

    def __init__(
        self, manifest: Manifest, state: State, clones: WeakSet[Model], sources: tuple[str, ...]
    ) -> None:
        self._manifest, self._clones, self._sources = manifest, clones, sources
        self._state: State | None = state
        entries = [
            (TabularFunction if each.has_tables else Function)(each, number, state)
            for number, each in enumerate(manifest.functions)
        ]
        self.functions = MappingProxyType({entry.name: entry for entry in entries})
        self.metadata = MappingProxyType(manifest.metadata)
        self._main = entries[0] if len(entries) == 1 else self.functions.get("main")
        clones.add(self)

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        return (self._main or self._refuse_call()).inputs

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return (self._main or self._refuse_call()).outputs

    @property
    def length(self) -> int:
        """How far the state has grown, such as the tokens in a cache. It is 0 if none grows."""
        return max(self.lengths)

    @property
    def lengths(self) -> tuple[int, ...]:
        """The length of each row. A model that was compiled without `rows` has one."""
        with self._open_state() as state:
            return native.lengths(state.handle)

    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        return (self._main or self._refuse_call()).__call__(*positional, **named)

    def reset(self, *, row: int | None = None) -> None:
        """Puts the state, or one row, back to what it was at load. A cache is empty again."""
        with self._open_state() as state:
            native.reset(state.handle, *_chosen(row))

    def truncate(self, length: int, *, row: int | None = None) -> None:
        """Forgets all but the first `length` positions of what grows, in one row or in each."""
        if not is_within(length, -(2**63), 2**63 - 1):
            raise InputError(f"cannot truncate to {length!r}: expected an integer of 64 bits")
        with self._open_state() as state:
            native.truncate(state.handle, length, *_chosen(row))

    def clone(self) -> Model:
        """Another model with the same code, weights and threads, and its own copy of the state."""
        with self._open_state() as state:
            return Model(self._manifest, state.clone(), self._clones, self._sources)

    def save_state(self, path: str | os.PathLike[str]) -> None:
        """Writes a safetensors file. If that fails, with an `OSError`, an older one stays whole."""
        refuse_overwriting(path, self._sources)
        with self._open_state() as state:
            data = safetensors_file.encode(state.arrays(), {_IDENTITY: self._manifest.identity})
        with atomic_write(path) as file:
            file.write(data)

    def load_state(self, path: str | os.PathLike[str]) -> None:
        """Reads what `save_state` wrote, or raises a `LoadError` and keeps the state as it was."""
        with self._open_state() as state:
            try:
                arrays, metadata = safetensors_file.decode(Path(path).read_bytes())
                own = self._manifest.identity
                if not may_be_same_model(metadata.get(_IDENTITY, own), own):
                    raise LoadError("it was saved by another model")
                state.restore(arrays)
            except (LoadError, OSError, ValueError) as error:
                cause = error.strerror if isinstance(error, OSError) else error
                raise LoadError(f"cannot load the state in {os.fspath(path)}: {cause}") from None

    def close(self) -> None:
        """Calls that are under way may finish; later ones raise a `RunError`. Clones stay open."""
        for function in self.functions.values():
            function.release()
        state, self._state = self._state, None  # A GPU's driver keeps threads while it is held.
        self._clones.discard(self)
        if state is not None and not self._clones:
            state.machine.resources.device.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Model cannot be pickled; send its Program or its path, and load that")

    def __repr__(self) -> str:
        return f"<tensmith.Model {'; '.join(map(repr, self.functions.values()))}>"

    @contextmanager
    def _open_state(self) -> Iterator[State]:
        if (state := self._state) is None:
            raise RunError("the model is closed")
        with explaining_failures():
            yield state

    def _refuse_call(self) -> NoReturn:
        names = ", ".join(map(repr, self.functions)) or "it has none"
        raise InputError(f"the model has no main entry point; use model.functions[name]: {names}")


def _chosen(row: int | None) -> tuple[int, ...]:
    if row is not None and not is_within(row, -(2**63), 2**63 - 1):
        raise InputError(f"there is no row {row!r}: expected an integer of 64 bits")
    return () if row is None else (row,)


def load(
    source: str | os.PathLike[str] | Bytes | Program,
    device: str = "cpu",
    threads: int | None = None,
    mmap: bool = False,
) -> Model:
    """Makes a `.tsm` file, its bytes or a `Program` ready to call, or raises a `LoadError`.

    `device` is "cpu", "cuda[:N]", "vulkan[:N]", or "auto": a GPU that takes it, else the CPU.
    `threads` counts the caller, and defaults to the CPUs that the process may use. The model does
    not depend on its file, unless `mmap` leaves the weights there: then it must not be written to.
    """
    if isinstance(source, Program):
        program, name, files = source, "the program", source.sources
    elif isinstance(source, str | os.PathLike):
        program, name = Program.open(source, mmap=mmap), os.fspath(source)
        files = (os.path.realpath(source),)
    elif isinstance(source, Bytes):
        program, name, files = Program.open(source), "the bytes", ()
    else:
        kind = type(source).__name__
        raise LoadError(f"expected a .tsm file's path, its bytes or a Program, got {kind}")
    try:
        return Model(program.manifest, _start_on_best(program, device, threads), WeakSet(), files)
    except (Error, OSError) as error:
        raise LoadError(f"cannot load {name}: {error}") from None


def _start_on_best(program: Program, device: str, threads: int | None) -> State:
    if threads is not None and not (hasattr(threads, "__index__") and threads > 0):
        raise LoadError(f"threads must be a positive integer, got {threads!r}")
    *preferred, last = choose(device, [family.name for family in program.manifest.families])
    for choice in preferred:
        with suppress(LoadError, RunError, hal.HalError):  # It lacks a feature, or the memory.
            return _start(program, choice, threads)
    return _start(program, last, threads)


def _start(program: Program, choice: Choice, threads: int | None) -> State:
    family = next(each for each in program.manifest.families if each.name == choice.family)
    with ExitStack() as on_failure:
        device = on_failure.enter_context(choice.open(threads))
        machine = Machine(program, family, device)
        state = State(machine, program.manifest.state, native.create_model(machine.handle))
        on_failure.pop_all()
    return state
