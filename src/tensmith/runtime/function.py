"""An entry point of a loaded model."""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.typing import NDArray

from tensmith import hal
from tensmith.errors import RunError
from tensmith.formats.manifest import Signature, TensorSpec
from tensmith.runtime.inputs import bind, check_shapes, convert
from tensmith.runtime.operations import Context, Memory, array_of_bits, bits_of
from tensmith.runtime.replay import Replay, Tracer
from tensmith.runtime.state import State
from tensmith.runtime.vm import Machine

MAX_REPLAYS = 32
_MAX_ELEMENTS = 2**58  # NumPy refuses more, even beside an axis of length 0.


class Function:
    """Call it with its inputs, by position or by name, to get an array or a tuple of arrays."""

    def __init__(self, signature: Signature, state: State) -> None:
        self.name = signature.name
        self.inputs = signature.inputs
        self.outputs = signature.outputs
        self._state: State | None = state
        self._number = state.machine.find(signature.name)
        self._uses_state = state.machine.uses_state(self._number)
        self._names = dict.fromkeys(spec.name for spec in self.inputs)
        self._dtypes = [spec.dtype for spec in self.inputs]
        scalars = any(spec.scalar for spec in (*self.inputs, *self.outputs))
        self._traceable = not scalars and not self._uses_state
        self._replays: OrderedDict[tuple[tuple[int, ...], ...], Replay] = OrderedDict()

    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        # Every line up to the replay counts: a small model's whole call takes microseconds.
        arrays: Sequence[Any] = positional
        if not positional and named.keys() == self._names.keys():
            arrays = [*map(named.__getitem__, self._names)]
        elif named or len(arrays) != len(self._dtypes):
            arrays = bind(self.inputs, positional, named)
        shapes: tuple[tuple[int, ...], ...] = ()
        for place, array in enumerate(arrays):
            ready = type(array) is ndarray and array.dtype is self._dtypes[place]
            if not (ready and array.flags.carray):
                arrays = self.prepare(*arrays)
                shapes = tuple([array.shape for array in arrays])
                break
            shapes += (array.shape,)
        try:
            replay = self._replays.get(shapes)
            outputs = replay(arrays) if replay else self._trace(arrays, shapes)
        except (hal.HalError, MemoryError) as error:
            raise self.machine.explain(error) from None
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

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

    def interpret(
        self, arrays: Sequence[NDArray[Any]], context: Context
    ) -> tuple[list[Memory], list[NDArray[Any]]]:
        """For Tensmith's own tools: the outputs of prepared inputs, as buffers and as arrays."""
        check_shapes(self.inputs, arrays)
        pairs = zip(self.inputs, arrays, strict=True)
        arguments = [value for spec, array in pairs for value in _flatten(spec, array)]
        state = self.state

        def run() -> tuple[list[Memory], list[NDArray[Any]]]:
            try:
                values = iter(state.machine.call(self._number, arguments, context))
            finally:
                state.resources.scratch.end_call()
            results = [_unflatten(spec, values) for spec in self.outputs]
            outputs = [
                array.squeeze(self._lacking_axes(spec, arrays)) if spec.squeezed else array
                for spec, (_, array) in zip(self.outputs, results, strict=True)
            ]
            return [memory for memory, _ in results], outputs

        return state.call(self.name, context, run) if self._uses_state else run()

    def release(self) -> None:
        """For `Model.close`."""
        self._state = None
        self._replays.clear()

    def _lacking_axes(self, output: TensorSpec, arrays: Sequence[NDArray[Any]]) -> tuple[int, ...]:
        pairs = zip(self.inputs, arrays, strict=True)
        named = {axis for spec, x in pairs for axis in zip(spec.shape, x.shape, strict=True)}
        return next((axes for sizes, axes in output.squeezed if named.issuperset(sizes)), ())

    def _trace(
        self, arrays: Sequence[NDArray[Any]], shapes: tuple[tuple[int, ...], ...]
    ) -> list[NDArray[Any]]:
        if not self._traceable:
            return self.interpret(arrays, Context(self.state.resources))[1]
        arrays = [array.view() for array in arrays]  # The trace tells inputs apart by identity.
        tracer = Tracer(self.machine.resources)
        results, outputs = self.interpret(arrays, tracer)
        if replay := tracer.replay(arrays, results, outputs):
            self._replays[shapes] = replay
            if len(self._replays) > MAX_REPLAYS:
                with suppress(KeyError):
                    self._replays.popitem(last=False)
        return outputs


def _flatten(spec: TensorSpec, array: NDArray[Any]) -> list[Any]:
    """An input as the host program takes it."""
    if spec.scalar:
        return [bits_of(array)]
    sizes = zip(spec.shape, array.shape, strict=True)
    return [array, *(size for declared, size in sizes if not isinstance(declared, int))]


def _unflatten(spec: TensorSpec, values: Iterator[Any]) -> tuple[Memory, NDArray[Any]]:
    """The next output among what the host program returned."""
    memory = next(values)
    if spec.scalar:
        return memory, array_of_bits(memory, spec.dtype)
    shape = [size if isinstance(size, int) else next(values) for size in spec.shape]
    if min(shape, default=0) < 0 or math.prod(filter(None, shape)) > _MAX_ELEMENTS:
        raise RunError(f"output {spec.name!r} has the impossible shape {tuple(shape)}")
    size = math.prod(shape) * spec.dtype.itemsize
    if isinstance(memory, hal.Buffer):
        with memory.map(0, size) as mapped:
            data = mapped.copy()
    else:
        data = memory
    return memory, np.ndarray(shape, spec.dtype, data)
