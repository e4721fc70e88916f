"""Resource variables and variable tensors are the model's state: mutable globals."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensmith.compiler import interpreter
from tensmith.compiler.dialects import util
from tensmith.compiler.dialects.idioms import cast_to
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor, noise, sizes
from tensmith.compiler.frontends.builder.graph import current, emit
from tensmith.compiler.frontends.tflite.model import Slot
from tensmith.compiler.ir import DenseElements
from tensmith.errors import CompileError


class Handle(NamedTuple):
    """Says which variable is meant. It is known while compiling."""

    name: str
    scope: Hashable


class Variables:
    def __init__(self) -> None:
        self.globals: dict[Handle, util.GlobalOp] = {}
        self._assigned: dict[Handle, Tensor] | None = None  # while initialising

    def initialize(self, build: Callable[[], object]) -> None:
        """Runs what `build` makes at once. What that assigns to a variable is its first value."""
        assigned: dict[Handle, Tensor] = {}

        def body() -> list[tuple[str, Tensor]]:
            build()
            return [(handle.name, x) for handle, x in assigned.items()]

        outer, self._assigned = self._assigned, assigned
        function = tb.entry_point("initialize", [], body)
        self._assigned = outer
        firsts = interpreter.run(noise.module_of(function), function.sym_name, [])
        for (handle, x), first in zip(assigned.items(), firsts, strict=True):
            self._global(handle, np.asarray(first).view(x.dtype))

    def read(self, handle: Handle, like: Slot) -> Tensor:
        """A variable that nothing has initialised starts at zero."""
        zero = like.quantization.zeros if like.quantization else 0
        first = np.full(like.shape, zero, like.real_dtype)
        if self._assigned is not None:
            return self._assigned.get(handle, tb.constant(first))
        op = self._global(handle, first)
        loaded = emit(util.GlobalLoadOp(op.sym_name, op.type))
        return Tensor(loaded, op.initial_value.array.shape, np.dtype(op.dtype))

    def write(self, handle: Handle, x: Tensor) -> None:
        if self._assigned is not None:
            self._assigned[handle] = x
            return
        op = self.globals.get(handle) or self._global(
            handle, np.zeros(sizes.fixed(x.shape, "the shape of a variable"), x.dtype)
        )
        if x.dtype.name != op.dtype:
            raise CompileError(f"the variable {handle.name!r} holds {op.dtype}, but is given {x}")
        what = f"the sizes of the variable {handle.name!r} and of its new value"
        sizes.same_shape(op.initial_value.array.shape, x.shape, what)
        builder = current().builder
        builder.insert(util.GlobalStoreOp(cast_to(builder, x.value, op.type), op.sym_name))

    def _global(self, handle: Handle, first: NDArray[Any]) -> util.GlobalOp:
        if handle not in self.globals:
            type, number = tb.constant(first).type, len(self.globals)
            op = util.GlobalOp(f"variable.{number}", type, DenseElements(first, type), mutable=True)
            is_taken = any(other.state_name == handle.name for other in self.globals.values())
            op.state_name = f"{handle.name}.{number}" if is_taken else handle.name
            op.dtype = first.dtype.name
            self.globals[handle] = op
        return self.globals[handle]
