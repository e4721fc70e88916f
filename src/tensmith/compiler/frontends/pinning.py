"""`values=`: inputs that become constants. Frontends find them in `shapes`, as `Pinned`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith.errors import CompileError


@dataclass(frozen=True, eq=False)
class Pinned:
    """The value of an input, as the caller gave it."""

    value: object

    def array(self, name: str, dtype: np.dtype[Any]) -> NDArray[Any]:
        """A copy in the input's type. Floats are rounded, and any other change is refused."""
        if dtype.kind == "O":
            texts = np.array(self.value, dtype)
            if not all(isinstance(text, str) for text in texts.flat):
                raise CompileError(
                    f"input {name!r} holds strings, but values gives it {self.value!r:.60}"
                )
            return texts
        try:
            given = np.asarray(self.value)
            with np.errstate(all="ignore"):
                array = given.astype(
                    dtype, casting="no" if given.dtype.kind in "OSUc" else "unsafe"
                )
        except (TypeError, ValueError, RuntimeError):
            raise CompileError(
                f"input {name!r} holds {dtype}, but values gives it {self.value!r:.60}"
            ) from None
        is_exact = dtype.kind in "biu"
        kept = array == given if is_exact else np.isfinite(array) == np.isfinite(given)
        if not kept.all():
            lost = given[~kept].flat[0]
            raise CompileError(f"input {name!r} holds {dtype}, but values gives it {lost}")
        return array


def with_values(shapes: Any, values: object) -> Any:
    """Both as one mapping. Either may give those of an entry point under its name."""
    if values is None or not isinstance(shapes, Mapping | None):
        return shapes
    if not isinstance(values, Mapping):
        raise CompileError(f"values must map the names of inputs to values, but is {values!r:.60}")
    merged = dict(shapes or {})
    for name, value in values.items():
        if isinstance(value, Mapping):
            merged[name] = with_values(merged.get(name), value)
        elif name in merged:
            raise CompileError(f"both shapes and values name {name!r}; a value has its own shape")
        else:
            merged[name] = Pinned(value)
    return merged
