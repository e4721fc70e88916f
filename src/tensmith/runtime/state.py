"""What one model keeps between calls. `core/state.h` says how calls use it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tensmith.errors import LoadError
from tensmith.formats.manifest import StateSpec
from tensmith.runtime import native
from tensmith.runtime.machine import Machine
from tensmith.runtime.tables import dtype_number

if TYPE_CHECKING:
    from numpy.typing import NDArray


class State:
    """A `tsm_model`. Thread-safe."""

    def __init__(
        self, machine: Machine, specs: Sequence[StateSpec], handle: native.ModelHandle
    ) -> None:
        self.machine, self.specs, self.handle = machine, specs, handle

    def reset(self) -> None:
        native.reset(self.handle)

    def clone(self) -> State:
        return State(self.machine, self.specs, native.clone(self.handle))

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Copies, by name. A tensor that grows has its present length."""
        arrays = native.save_state(self.handle, tuple(spec.dtype for spec in self.specs))
        return {spec.name: array for spec, array in zip(self.specs, arrays, strict=True)}

    def restore(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        """Changes nothing unless all of `arrays` fit."""
        if strange := arrays.keys() ^ {spec.name for spec in self.specs}:
            name = min(strange)
            raise LoadError(
                f"the model has no state {name!r}" if name in arrays else f"it lacks {name!r}"
            )
        ordered = [np.require(arrays[spec.name], requirements=["C", "A"]) for spec in self.specs]
        dtypes = tuple(array.dtype for array in ordered)
        native.restore_state(self.handle, ordered, dtypes, bytes(map(dtype_number, dtypes)))
