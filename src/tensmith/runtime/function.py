"""An entry point of a loaded model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from numpy.typing import NDArray

from tensmith.errors import RunError
from tensmith.formats.manifest import Signature
from tensmith.runtime.device_tensor import DeviceTensor
from tensmith.runtime.inputs import bind, convert
from tensmith.runtime.machine import DEVICE_ERRORS, Machine, explain, explaining_failures
from tensmith.runtime.native import call, call_placed
from tensmith.runtime.placing import place
from tensmith.runtime.state import State

Observer: TypeAlias = Callable[[Sequence[tuple[int, int, int]], int], None]
"""Is told of each submission as it ends: the site, the start and the duration of each dispatch, and
how long it all took. Times are in nanoseconds."""


class Function:
    """Call it with its inputs, by position or by name, to get an array or a tuple of arrays."""

    def __init__(self, signature: Signature, number: int, state: State) -> None:
        self.name = signature.name
        self.inputs = signature.inputs
        self.outputs = signature.outputs
        self._number = number
        self._state: State | None = state
        self._names = dict.fromkeys(spec.name for spec in self.inputs)
        self._takes = tuple(spec.dtype for spec in self.inputs)
        self._gives = tuple(spec.dtype for spec in self.outputs)

    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        # Every line counts: a small model's whole call takes a microsecond or two.
        arrays: Sequence[Any] = positional
        if named and not positional and named.keys() == self._names.keys():
            arrays = [*map(named.__getitem__, self._names)]
        elif named or len(arrays) != len(self._takes):
            arrays = bind(self.inputs, positional, named)
        model = (self._state or self.state).handle
        try:
            result = call(model, self._number, arrays, self._takes, self._gives)
        except DEVICE_ERRORS as error:
            raise explain(error) from None
        return self.call_placed(arrays) if result is None else result

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, specs)) for specs in (self.inputs, self.outputs))
        return f"{self.name}({inputs}) -> ({outputs})"

    @property
    def state(self) -> State:
        """For Tensmith's own tools."""
        if (state := self._state) is None:
            raise RunError("the model is closed")
        return state

    @property
    def machine(self) -> Machine:
        """For Tensmith's own tools."""
        return self.state.machine

    def prepare(self, /, *positional: object, **named: object) -> list[NDArray[Any]]:
        """For Tensmith's own tools: the arguments in order, as the arrays that a call uses."""
        return list(map(convert, self.inputs, bind(self.inputs, positional, named)))

    def call_placed(self, values: Sequence[object], keeps: bool | None = None) -> Any:
        """For Tensmith's own tools: a call on CUDA that `keeps` its outputs on the device, or not.

        By default it does if an input lies there.
        """
        state, takes, gives = self.state, self._takes, self._gives
        try:
            if not (exchange := state.machine.resources.exchange):
                return call(state.handle, self._number, self.prepare(*values), takes, gives)
            placed, is_resident = place(exchange, self.inputs, values)
            keeps = is_resident if keeps is None else keeps
            results = call_placed(state.handle, self._number, placed, takes, gives, keeps)
        except DEVICE_ERRORS as error:
            raise explain(error) from None
        if not keeps:
            return results
        pairs = zip([results] if len(gives) == 1 else results, gives, strict=True)
        tensors = [DeviceTensor(exchange, buffer, shape, dtype) for (buffer, shape), dtype in pairs]
        return tensors[0] if len(gives) == 1 else tuple(tensors)

    def observe(self, arrays: Sequence[NDArray[Any]], observer: Observer) -> Any:
        """For Tensmith's own tools: a call that runs each dispatch alone, and times it."""
        ready = self.prepare(*arrays)
        with explaining_failures():
            return call(self.state.handle, self._number, ready, self._takes, self._gives, observer)

    def release(self) -> None:
        """For `Model.close`."""
        self._state = None
