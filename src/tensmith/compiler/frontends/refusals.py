"""How the frontends say what they cannot take."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from operator import itemgetter

from tensmith.compiler.ir.diagnostics import list_faults
from tensmith.errors import CompileError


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
    by_op = sorted(uses, key=itemgetter(0))
    if lines := list_faults((op, repr(layer)) for op, layer in by_op):
        raise CompileError(f"the model uses ops that are not supported:\n{lines}")
