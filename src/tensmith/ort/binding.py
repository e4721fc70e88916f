"""I/O binding: inputs and outputs that are named once, for many runs."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tensmith.errors import Error
from tensmith.formats.manifest import describe_tensor
from tensmith.ort.interface import NodeArg
from tensmith.ort.values import OrtValue, require_cpu


class _Session(Protocol):
    def get_inputs(self) -> Sequence[NodeArg]: ...

    def get_overridable_initializers(self) -> Sequence[NodeArg]: ...


class IOBinding:
    """Inputs are read where they lie. An output is copied to the memory that is bound to it."""

    def __init__(self, session: _Session) -> None:
        known = (*session.get_inputs(), *session.get_overridable_initializers())
        self._input_names = [each.name for each in known]
        self._inputs: dict[str, object] = {}
        self._destinations: dict[str, OrtValue | None] = {}
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any] | OrtValue) -> None:
        if name not in self._input_names:
            raise RuntimeError(f"Failed to find input {name!r} among {self._input_names}")
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        require_cpu(device_type)
        self.bind_cpu_input(name, OrtValue.at_address(buffer_ptr, shape, element_type))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        require_cpu(device_type)
        if buffer_ptr is None:
            self._destinations[name] = None
        elif element_type is None or shape is None:
            raise ValueError("an output that has its own memory needs `element_type` and `shape`")
        else:
            self._destinations[name] = OrtValue.at_address(buffer_ptr, shape, element_type)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._destinations[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were first bound."""
        bound = self._destinations.items()
        return [own or self._results.get(name) or OrtValue(None) for name, own in bound]

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [deepcopy(value.contents) for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._destinations.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """On a CPU there is nothing to wait for."""

    synchronize_outputs = synchronize_inputs

    def run_with(self, run: Callable[[list[str], dict[str, object]], list[Any]]) -> None:
        """For the session. As in ONNX Runtime, whatever fails is a `RuntimeError`."""
        if not self._destinations:
            raise RuntimeError("Error in execution: no output is bound")
        try:
            results = run(list(self._destinations), self._inputs)
        except (Error, ValueError) as error:
            raise RuntimeError(f"Error in execution: {error}") from None
        for (name, own), result in zip(self._destinations.items(), results, strict=True):
            if own is None:
                self._results[name] = OrtValue(result)
            else:
                _copy(name, result, own.numpy())


def _copy(name: str, result: NDArray[Any], destination: NDArray[Any]) -> None:
    if (result.dtype, result.shape) != (destination.dtype, destination.shape):
        got, bound = (describe_tensor(x.dtype, x.shape) for x in (result, destination))
        raise RuntimeError(f"Error in execution: output {name!r} is {got}, but {bound} is bound")
    np.copyto(destination, result)
