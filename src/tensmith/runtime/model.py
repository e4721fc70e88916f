"""A program that is loaded on a device."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from types import MappingProxyType
from typing import Any, NoReturn, Self

from tensmith import hal
from tensmith.errors import Error, InputError, LoadError, RunError
from tensmith.formats.manifest import TensorSpec
from tensmith.formats.program import Program
from tensmith.runtime.devices import Choice, choose
from tensmith.runtime.function import Function
from tensmith.runtime.vm import Machine


class Model:
    """A loaded model. Calling it calls its only entry point, or else the one named "main".

    Any number of threads may call it at once. Its threads and memory are released by `close`, at
    the end of a `with` block, or when nothing refers to it any more.
    """

    functions: Mapping[str, Function]

    def __init__(self, program: Program, device: str, threads: int | None) -> None:
        if threads is not None and not (hasattr(threads, "__index__") and threads > 0):
            raise LoadError(f"threads must be a positive integer, got {threads!r}")
        machine = _start_on_best(program, device, threads)
        self._device = machine.resources.device
        entries = [Function(signature, machine) for signature in program.manifest.functions]
        self.functions = MappingProxyType({entry.name: entry for entry in entries})
        self._main = entries[0] if len(entries) == 1 else self.functions.get("main")

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        return (self._main or self._refuse_call()).inputs

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return (self._main or self._refuse_call()).outputs

    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        return (self._main or self._refuse_call()).__call__(*positional, **named)

    def close(self) -> None:
        """Calls that are under way may finish; later ones raise a `RunError`."""
        for function in self.functions.values():
            function.release()
        self._device.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Model cannot be pickled; send its Program or its path, and load that")

    def __repr__(self) -> str:
        return f"<tensmith.Model {'; '.join(map(repr, self.functions.values()))}>"

    def _refuse_call(self) -> NoReturn:
        names = ", ".join(map(repr, self.functions)) or "it has none"
        raise InputError(f"the model has no main entry point; use model.functions[name]: {names}")


def load(
    source: str | os.PathLike[str] | Program,
    device: str = "cpu",
    threads: int | None = None,
    mmap: bool = True,
) -> Model:
    """Makes a `.tsm` file or a `Program` ready to call, or raises a `LoadError`.

    `device` is "cpu", "vulkan", "vulkan:N", or "auto": a GPU that takes the program, else the CPU.
    `threads` counts the caller, and defaults to the CPUs that the process may use. With `mmap`,
    weights stay in the file, which must then not be changed in place; without, they are copied.
    """
    if isinstance(source, Program):
        program, name = source, "the program"
    elif isinstance(source, str | os.PathLike):
        program, name = Program.open(source, mmap=mmap), os.fspath(source)
    else:
        raise LoadError(f"expected a .tsm file's path or a Program, got {type(source).__name__}")
    try:
        return Model(program, device, threads)
    except (Error, OSError) as error:
        raise LoadError(f"cannot load {name}: {error}") from None


def _start_on_best(program: Program, device: str, threads: int | None) -> Machine:
    *preferred, last = choose(device, [family.name for family in program.manifest.families])
    for choice in preferred:
        with suppress(LoadError, RunError, hal.HalError):  # It lacks a feature, or the memory.
            return _start(program, choice, threads)
    return _start(program, last, threads)


def _start(program: Program, choice: Choice, threads: int | None) -> Machine:
    family = next(each for each in program.manifest.families if each.name == choice.family)
    with ExitStack() as on_failure:
        machine = Machine(family, program.blobs, on_failure.enter_context(choice.open(threads)))
        on_failure.pop_all()
    return machine
