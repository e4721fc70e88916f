"""The function being built, and the symbols that stand for its run-time integers."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from tensmith.compiler.dialects import func
from tensmith.compiler.dialects.indices import emit_index
from tensmith.compiler.dialects.slicing import Mixed
from tensmith.compiler.ir import Block, Builder, Expr, Index, Location, Operation, Value, expr

T = TypeVar("T")

_current: ContextVar[Graph] = ContextVar("graph")


class Graph:
    """Receives the ops of every builder function that is called inside `with graph.active()`."""

    def __init__(self, name: str) -> None:
        self.function = func.FuncOp(name, (), ())
        self.builder = Builder(self.function.body)
        self.facts: ChainMap[Hashable, Any] = ChainMap()
        """What has been emitted or established, for as long as it dominates the insertion point."""
        self.least: dict[str, tuple[int, Location]] = {}
        """For a size of an input, the least that every call needs, and the layer that needs it."""
        self._from_data: set[str] = set()
        self._numbers = itertools.count()

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    @contextmanager
    def inside(
        self, block: Block, facts: ChainMap[Hashable, Any] | None = None
    ) -> Iterator[list[Value]]:
        """Appends to a nested block. What is learnt there stays there; `facts` resumes it."""
        outer, self.facts = self.facts, self.facts.new_child() if facts is None else facts
        try:
            with self.builder.inside(block) as arguments:
                yield arguments
        finally:
            self.facts = outer

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self.facts:
            self.facts[key] = make()
        made: T = self.facts[key]
        return made

    def symbol(
        self,
        value: Value,
        low: int | None = 0,
        end: Index | None = None,
        *,
        name: str | None = None,
        from_data: bool = True,
    ) -> Expr:
        """A new variable for the index `value`, which the caller knows to be in `[low, end)`."""
        name = name or f"%{next(self._numbers)}"
        self.facts[name] = value
        if from_data:
            self._from_data.add(name)
        return expr.var(name, low, end)

    def depends_on_data(self, *indices: Index) -> bool:
        """Whether the inputs' shapes alone do not determine these."""
        return any(v.name in self._from_data for index in indices for v in expr.variables(index))

    def in_scope(self, index: Index) -> bool:
        return all(variable.name in self.facts for variable in expr.variables(index))

    def index(self, index: Index) -> Value:
        """The index, computed on the host."""
        lookup = self.facts.__getitem__
        return self.once(("index", index), lambda: emit_index(self.builder, index, lookup))


def current() -> Graph:
    return _current.get()


def emit(op: Operation) -> Value:
    return current().builder.emit(op)


def mixed(indices: tuple[Index, ...] | list[Index]) -> list[Mixed]:
    return [index if isinstance(index, int) else current().index(index) for index in indices]


@contextmanager
def layer(name: str) -> Iterator[None]:
    """Names the layer of the source model that the next ops come from."""
    builder = current().builder
    outer, builder.location = builder.location, Location(layer=name)
    try:
        yield
    finally:
        builder.location = outer
