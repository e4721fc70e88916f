"""What the caller asks of a model's state."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral

from tensmith.compiler.ir import types
from tensmith.errors import CompileError
from tensmith.formats.manifest import MOST_ROWS

CACHE_TYPES = {"f16": types.f16, "bf16": types.bf16}
_MAX_CAPACITY = 2**31 - 1


@dataclass(frozen=True)
class StateOptions:
    """The arguments of `compile` of these names. A wrong one is a `CompileError`."""

    state: Mapping[str, str] | None = None
    capacity: int = 2048
    rows: int | None = None
    cache: str | None = None

    def __post_init__(self) -> None:
        if self.state is not None and not _maps_names(self.state):
            raise CompileError(
                'state must map inputs to outputs, as in {"past.*": "present.*"}, '
                f"but is {self.state!r}"
            )
        self._take_count("capacity", _MAX_CAPACITY)
        if self.rows is not None:
            self._take_count("rows", MOST_ROWS)
        if self.cache not in (None, *CACHE_TYPES):
            raise CompileError(f'cache must be "f16" or "bf16", but is {self.cache!r}')
        for name in ("rows", "cache"):
            if getattr(self, name) and not self.state:
                raise CompileError(f"{name} applies to what state feeds back, but there is none")

    def _take_count(self, name: str, most: int) -> None:
        count = getattr(self, name)
        if not isinstance(count, Integral) or isinstance(count, bool) or not 0 < int(count) <= most:
            raise CompileError(f"{name} must be from 1 to {most}, but is {count!r}")
        object.__setattr__(self, name, int(count))


def _maps_names(state: object) -> bool:
    return isinstance(state, Mapping) and all(isinstance(n, str) for n in (*state, *state.values()))


NO_STATE = StateOptions()
