"""Branches and loops. A subgraph arrives as a function."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor, dtypes
from tensmith.compiler.frontends.torch.promotion import cast
from tensmith.compiler.frontends.torch.registry import rule
from tensmith.compiler.ir import Index

Subgraph: TypeAlias = Callable[..., list[Any]]


def _truth(condition: Any) -> Index:
    return cast(condition, dtypes.bool_).integer()


def _tensors(values: Sequence[Any]) -> list[Tensor]:
    """Control flow passes only tensors, so a size travels as one."""
    return [x if isinstance(x, Tensor) else tb.from_known(x) for x in values]


def _restored(tensors: Sequence[Tensor], like: Sequence[Any]) -> list[Any]:
    pairs = zip(tensors, like, strict=True)
    return [x if isinstance(original, Tensor) else x.integer() for x, original in pairs]


@rule("higher_order.cond")
def cond(condition: Any, if_true: Subgraph, if_false: Subgraph, operands: Any) -> list[Any]:
    returned: list[Any] = []

    def branch(graph: Subgraph) -> list[Tensor]:
        returned[:] = graph(*operands)
        return _tensors(returned)

    results = tb.cond(_truth(condition), lambda: branch(if_true), lambda: branch(if_false))
    return _restored(results, returned)


@rule("higher_order.while_loop")
def while_loop(test: Subgraph, body: Subgraph, initial: Any, captured: Any) -> list[Any]:
    final, _ = tb.loop(
        _tensors(initial),
        lambda _, carried: (_tensors(body(*_restored(carried, initial), *captured)), []),
        condition=lambda carried: _truth(*test(*_restored(carried, initial), *captured)),
    )
    return _restored(final, initial)


@rule("higher_order.scan")
def scan(body: Subgraph, initial: Any, scanned: Sequence[Tensor], captured: Any) -> list[Tensor]:
    def step(n: Index, carried: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        results = body(*carried, *(tb.row(x, n) for x in scanned), *captured)
        return results[: len(initial)], results[len(initial) :]

    final, stacked = tb.loop(initial, step, scanned[0].shape[0])
    return [*final, *stacked]


@rule("higher_order.map_impl")
def map_(body: Subgraph, mapped: Sequence[Tensor], captured: Any) -> list[Tensor]:
    return scan(body, [], mapped, captured)


@rule("higher_order.wrap_with_set_grad_enabled")
def with_gradients(_: bool, body: Subgraph, *operands: Any) -> list[Any]:
    return body(*operands)
