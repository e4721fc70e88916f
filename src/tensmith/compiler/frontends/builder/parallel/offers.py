"""How the steps are offered, and where they pay."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from tensmith.compiler.dialects import scf, tsm
from tensmith.compiler.frontends.builder.graph import current
from tensmith.compiler.frontends.builder.tensor import Tensor
from tensmith.compiler.ir import Index, expr

_SHORT = 32  # elements of a slice that one thread does best alone
_MANY_SLICES = 1 << 14

_are_wanted = ContextVar("are_wanted", default=True)


@contextmanager
def offering(are_wanted: bool) -> Iterator[None]:
    """For whoever knows the targets. Steps that none would take only cost time to write."""
    token = _are_wanted.set(are_wanted)
    try:
        yield
    finally:
        _are_wanted.reset(token)


def pays(length: Index, neighbours: Index = 1) -> bool:
    """For slices of this length, of which so many lie side by side in memory."""
    if not _are_wanted.get() or expr.at_most(length, _SHORT):
        return False
    return expr.estimate(length, 1) < 2**31 and expr.estimate(neighbours, 1) < _MANY_SLICES


def offer(results: Sequence[Tensor], steps: Callable[[], Sequence[Tensor]]) -> list[Tensor]:
    """The `results`, which a device of many threads gets from `steps` instead."""
    graph, op = current(), tsm.AlternativeOp([x.value for x in results])
    with graph.inside(op.body):
        graph.builder.insert(scf.YieldOp([x.value for x in steps()]))
    graph.builder.insert(op)
    return [Tensor(v, x.shape, x.dtype) for v, x in zip(op.results, results, strict=True)]
