"""How a language model is compiled."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tensmith.errors import CompileError

ROWS = 8
CAPACITY = 2048


@dataclass(frozen=True)
class Options:
    """As for `tensmith.compile`, except that `calibration` holds texts."""

    targets: str | Sequence[str] = "cpu"
    weights: str | None = None
    precision: str | None = None
    calibration: Sequence[str] | None = None
    capacity: int = CAPACITY
    rows: int = ROWS
    cache: str | None = None

    def __post_init__(self) -> None:
        for name, count in ("capacity", self.capacity), ("rows", self.rows):
            if type(count) is not int or count < 1:
                raise CompileError(f"{name} must be a positive integer, but is {count!r}")
        if self.calibration and self.weights != "int4":
            raise CompileError("calibration has no effect on a language model without weights int4")


def texts_of(calibration: Iterable[str] | None) -> list[str] | None:
    if calibration is None:
        return None
    is_collection = isinstance(calibration, Iterable) and not isinstance(calibration, str)
    texts = list(calibration) if is_collection else []
    if not texts or not all(isinstance(text, str) for text in texts):
        raise CompileError("calibration must be a list of one or more texts")
    return texts
