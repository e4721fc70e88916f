"""An entry point of a loaded model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from numpy.typing import NDArray

from tensmith.errors import RunError
from tensmith.formats.manifest import Signature
from tensmith.runtime.inputs import bind, convert
from tensmith.runtime.machine import DEVICE_ERRORS, Machine, explain, explaining_failures
from tensmith.runtime.native import call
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
            if result is None:
                return call(model, self._number, self.prepare(*arrays), self._takes, self._gives)
        except DEVICE_ERRORS as error:
            raise explain(error) from None
        return result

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

    def observe(self, arrays: Sequence[NDArray[Any]], observer: Observer) -> Any:
        """For Tensmith's own tools: a call that runs each dispatch alone, and times it."""
        ready = self.prepare(*arrays)
        with explaining_failures():
            return call(self.state.handle, self._number, ready, self._takes, self._gives, observer)

    def release(self) -> None:
        """For `Model.close`."""
        self._state = None
