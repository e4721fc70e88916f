"""How the frontends say what they cannot take."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tensmith.errors import CompileError

_LISTED_LAYERS = 3


class LayerError(CompileError):
    """Already says which layer it is about."""


@contextmanager
def plain_errors() -> Iterator[None]:
    """Keeps `LayerError` from the user, to whom it means nothing."""
    try:
        yield
    except LayerError as error:
        raise CompileError(*error.args) from error.__cause__


def refuse_unsupported(uses: Iterable[tuple[str, str]]) -> None:
    """Raises one error for all these pairs of an op and a layer, if there are any."""
    layers: dict[str, list[str]] = {}
    for op, layer in uses:
        layers.setdefault(op, []).append(layer)
    if layers:
        lines = (f"  {op}: {_listed(names)}" for op, names in sorted(layers.items()))
        raise CompileError("\n".join(["the model uses ops that are not supported:", *lines]))


def _listed(layers: list[str]) -> str:
    more = len(layers) - _LISTED_LAYERS
    return ", ".join(map(repr, layers[:_LISTED_LAYERS])) + (f" and {more} more" if more > 0 else "")
