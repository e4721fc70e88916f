"""How the frontends say what they cannot take."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from operator import itemgetter

from tensmith.compiler.ir.diagnostics import list_faults
from tensmith.errors import CompileError


class LayerError(CompileError):
    """Already says which layer it is about."""


class Misfit(LayerError):
    """The layer cannot be applied to its operands, so no call that reaches it can succeed."""


class Unsettled(CompileError):
    """A layer could run, but only if more of its operands were known at compile time."""


class Unsupported(CompileError):
    """A layer asks for an attribute or a type that Tensmith lacks, whatever its operands' sizes."""


@contextmanager
def plain_errors() -> Iterator[None]:
    """Keeps these kinds of error from the user, to whom they mean nothing."""
    try:
        yield
    except (LayerError, Unsettled, Unsupported) as error:
        raise CompileError(*error.args) from error.__cause__


def refuse_unsupported(uses: Iterable[tuple[str, str]]) -> None:
    """Raises one error for all these pairs of an op and a layer, if there are any."""
    by_op = sorted(uses, key=itemgetter(0))
    if lines := list_faults((op, repr(layer)) for op, layer in by_op):
        raise CompileError(f"the model uses ops that are not supported:\n{lines}")


class Refusals:
    """Gathers all that a model is refused for, while its import goes on with guessed values."""

    def __init__(self) -> None:
        self._sentences: dict[tuple[str, str], str] = {}

    def __bool__(self) -> bool:
        return bool(self._sentences)

    def add(self, fault: str, layer: str, sentence: str = "") -> None:
        """`sentence` is the whole error, should this be the only refusal."""
        self._sentences[fault, layer] = sentence

    @contextmanager
    def raised_together(self) -> Iterator[None]:
        """After a refusal any other failure may come of a guess, and so is not reported."""
        try:
            with plain_errors():
                yield
        except Exception:
            if not self:
                raise
        if len(self._sentences) == 1 and (sentence := "".join(self._sentences.values())):
            raise CompileError(sentence)
        refuse_unsupported(self._sentences)
