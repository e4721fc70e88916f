"""I/O binding: inputs and outputs that are named once, for many runs."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any, Protocol

from numpy.typing import DTypeLike, NDArray

from tensmith.errors import Error
from tensmith.formats.manifest import describe_tensor
from tensmith.ort.interface import NodeArg
from tensmith.ort.values import OrtValue, device_of, moved
from tensmith.runtime.device_tensor import DeviceTensor, exchange_of


class _Session(Protocol):
    def get_inputs(self) -> Sequence[NodeArg]: ...

    def get_overridable_initializers(self) -> Sequence[NodeArg]: ...


class IOBinding:
    """Inputs are read where they lie. An output is copied to the memory that is bound to it."""

    def __init__(self, session: _Session) -> None:
        known = (*session.get_inputs(), *session.get_overridable_initializers())
        self._input_names = [each.name for each in known]
        self._inputs: dict[str, object] = {}
        self._destinations: dict[str, OrtValue | str] = {}
        """Memory, or only a device."""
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
        device = device_of(device_type, device_id)
        self.bind_cpu_input(name, OrtValue.at_address(buffer_ptr, shape, element_type, device))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        device = device_of(device_type, device_id)
        if buffer_ptr is None:
            self._destinations[name] = device
        elif element_type is None or shape is None:
            raise ValueError("an output that has its own memory needs `element_type` and `shape`")
        else:
            self._destinations[name] = OrtValue.at_address(buffer_ptr, shape, element_type, device)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._destinations[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were first bound."""
        bound = self._destinations.items()
        return [
            own if isinstance(own, OrtValue) else self._results.get(name) or OrtValue(None)
            for name, own in bound
        ]

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [
            value.numpy() if _is_on_cuda(value) else deepcopy(value.contents)
            for value in self.get_outputs()
        ]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._destinations.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """Waits for all streams of the cards that hold them. A run waits only for the default."""
        for value in self._inputs.values():
            if isinstance(value, OrtValue) and _is_on_cuda(value):
                exchange_of(value.__dlpack_device__()[1]).wait_for_all()

    def synchronize_outputs(self) -> None:
        """They are complete when a run returns."""

    def run_with(self, run: Callable[..., list[Any]]) -> None:
        """For the session. As in ONNX Runtime, whatever fails is a `RuntimeError`."""
        if not self._destinations:
            raise RuntimeError("Error in execution: no output is bound")
        keeps = any(map(_is_on_cuda, self._destinations.values()))
        try:
            results = run(list(self._destinations), self._inputs, keeps=keeps)
        except (Error, ValueError) as error:
            raise RuntimeError(f"Error in execution: {error}") from None
        for (name, own), result in zip(self._destinations.items(), results, strict=True):
            if isinstance(own, str):
                is_tensor = OrtValue(result).is_tensor()
                self._results[name] = OrtValue(moved(result, own) if is_tensor else result)
            else:
                _copy(name, result, own)


def _is_on_cuda(place: OrtValue | str) -> bool:
    return (place if isinstance(place, str) else place.device_name()) != "cpu"


def _copy(name: str, result: NDArray[Any] | DeviceTensor, destination: OrtValue) -> None:
    own = destination.tensor
    if (result.dtype, result.shape) != (own.dtype, own.shape):
        got, bound = (describe_tensor(x.dtype, x.shape) for x in (result, own))
        raise RuntimeError(f"Error in execution: output {name!r} is {got}, but {bound} is bound")
    destination.update_inplace(OrtValue(result))
