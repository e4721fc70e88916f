"""Emits the loops, branches and index arithmetic of a kernel.

Python runs the body of a loop or branch once, and what it emits goes inside the new region:

    for row in emitter.loop(rows):
        with emitter.when(emitter.is_less(row, last)):
            memory.store(value, array, [row], lanes)
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial
from typing import Any

import numpy as np

from tensmith.compiler.dialects import arith, scf, vector
from tensmith.compiler.dialects.indices import emit_index
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import (
    Block,
    Builder,
    DenseElements,
    Index,
    Operation,
    Type,
    Value,
    VectorType,
    expr,
    types,
)
from tensmith.compiler.ir.interning import Interned


@dataclass(frozen=True, eq=False)
class Lanes(Interned):
    """A vector of `width` lanes, of which the first `count` hold elements."""

    width: int
    count: Index

    @cached_property
    def lane(self) -> Index:
        """Stands, in a position, for all the lanes at once."""
        end = self.count if isinstance(self.count, int) else self.width
        return expr.counter(f"lane{self.width}", end)

    @property
    def is_full(self) -> bool:
        return self.count == self.width


ONE = Lanes(1, 1)


class Emitter(Builder):
    """A builder that emits each pure op once, and knows the value of every index variable."""

    def __init__(self, block: Block) -> None:
        super().__init__(block)
        self.known: dict[Hashable, Any] = {}
        """What was emitted in the regions that are open, under any key that describes it."""
        self._variables: dict[str, Value] = {}
        self._ages: dict[str, int] = {}
        self._vectors: set[str] = set()

    def emit(self, op: Operation) -> Value:
        if not op.pure or op.regions:
            return super().emit(op)
        key = (type(op), op.result.type, *op.operands, *op.attributes.items())
        if (earlier := self.known.get(key)) is not None:
            op.dispose()
            return earlier  # type: ignore[no-any-return]
        self.known[key] = result = super().emit(op)
        return result

    def scalar(self, value: Value) -> Scalar:
        return Scalar(self, value)

    def constant(self, number: float, element: Type, lanes: Lanes = ONE) -> Value:
        key = repr(number), element, lanes.width  # by its spelling, since the two zeros are equal
        if key not in self.known:
            self.known[key] = arith.constant(self, number, vector_type(element, lanes))
        return self.known[key]  # type: ignore[no-any-return]

    def spread(self, value: Value, lanes: Lanes) -> Value:
        """`value` in every lane, unless it is a vector already."""
        if lanes.width == 1 or isinstance(value.type, VectorType):
            return value
        if (number := arith.constant_number(value)) is not None:
            return self.constant(number, value.type, lanes)
        return self.emit(vector.BroadcastOp(value, vector_type(value.type, lanes)))

    def define(self, name: str, value: Value) -> None:
        self._variables[name] = value
        self._ages.setdefault(name, len(self._ages))
        if isinstance(value.type, VectorType):
            self._vectors.add(name)

    def variable(self, value: Value, low: int | None = None, end: Index | None = None) -> Index:
        """A new variable for an index, or a vector of them, that lies in `[low, end)`."""
        name = f"i{len(self._variables)}"
        self.define(name, value)
        return expr.var(name, low, end)

    def named(self, index: Index, end: Index) -> Index:
        """A variable for an `index` in `[0, end)`, which keeps what is built from it simple."""
        if end == 1:
            return 0
        return index if isinstance(index, int) else self.variable(self.index(index), 0, end)

    def varies(self, index: Index) -> bool:
        """Whether `index` differs from lane to lane."""
        return _has_lanes(index) or not self._vectors.isdisjoint(_names(index))

    def index(self, index: Index, lanes: Lanes = ONE) -> Value:
        """A scalar if all lanes agree. Older terms are added first, so they can leave loops."""
        if isinstance(index, int):
            return self.constant(index, types.index)
        if (earlier := self.known.get((index, lanes.width))) is not None:
            return earlier  # type: ignore[no-any-return]
        if len(index.terms) > 1:
            newest = max(expr.addends(index), key=self._age)
            parts = [self.index(index - newest, lanes), self.index(newest, lanes)]
            value = self.emit(arith.AddIOp(*self.alike(parts, lanes)))
        else:
            shape = lanes if self.varies(index) else ONE
            lookup, type = partial(self._lookup, lanes=shape), vector_type(types.index, shape)
            value = emit_index(self, index, lookup, type, self.known)
        self.known[index, lanes.width] = value
        return value

    def alike(self, values: Sequence[Value], lanes: Lanes) -> list[Value]:
        """All as vectors, if any is one."""
        if any(isinstance(value.type, VectorType) for value in values):
            return [self.spread(value, lanes) for value in values]
        return list(values)

    def less(self, a: Index, b: Index, lanes: Lanes = ONE, unsigned: bool = False) -> Value:
        sides = self.alike([self.index(a, lanes), self.index(b, lanes)], lanes)
        return self.emit(arith.CmpIOp("ult" if unsigned else "slt", *sides))

    def all_of(self, conditions: Sequence[Value | None], lanes: Lanes) -> Value | None:
        """None stands for a condition that always holds."""
        present = [condition for condition in conditions if condition is not None]
        while len(present) > 1:
            present[:2] = [self.emit(arith.AndIOp(*self.alike(present[:2], lanes)))]
        return present[0] if present else None

    def mask(self, lanes: Lanes) -> Value | None:
        """The lanes that hold elements, unless all do."""
        if lanes.is_full:
            return None
        if isinstance(lanes.count, int):
            flags = np.arange(lanes.width) < lanes.count
            return self.emit(
                arith.ConstantOp(DenseElements(flags, _vector_of(types.i1, lanes.width)))
            )
        return self.less(lanes.lane, lanes.count, lanes)

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What is emitted inside is not used again after it."""
        outer, self.known = self.known, dict(self.known)
        yield
        self.known = outer

    @contextmanager
    def region(self, block: Block) -> Iterator[list[Value]]:
        with self.scope(), self.inside(block) as arguments:
            yield arguments

    def loop(self, end: Index, carried: list[Value] | None = None) -> Iterator[Index]:
        """Counts up to `end`. The body replaces the items of `carried`, for the next trip."""
        carried = [] if carried is None else carried
        if isinstance(end, int) and end <= 1:
            yield from range(end)
            return
        op = self.insert(scf.ForOp(self.index(0), self.index(end), self.index(1), carried))
        with self.region(op.body):
            carried[:] = op.carried
            yield self.variable(op.induction, 0, end)
            self.insert(scf.YieldOp(carried))
        carried[:] = op.results

    def loops(
        self, extents: Sequence[Index], carried: list[Value] | None = None
    ) -> Iterator[list[Index]]:
        """A nest of loops, the last one innermost."""
        if not extents:
            yield []
            return
        for outer in self.loop(extents[0], carried):
            for inner in self.loops(extents[1:], carried):
                yield [outer, *inner]

    @contextmanager
    def when(self, condition: Value | bool, carried: list[Value] | None = None) -> Iterator[None]:
        """The body runs if `condition` holds; `carried` is left as it is otherwise."""
        if condition is True:
            yield
            return
        carried = [] if carried is None else carried
        holds, before = condition or self.constant(0, types.i1), list(carried)
        op = self.insert(scf.IfOp(holds, [value.type for value in carried], bool(carried)))
        if op.else_body is not None:
            op.else_body.insert(scf.YieldOp(carried))
        with self.region(op.body):
            yield
            self.insert(scf.YieldOp(carried))
        carried[:] = op.results if condition else before
        if not condition:
            op.erase()

    def is_less(self, a: Index, b: Index) -> Value | bool:
        if expr.at_most(a + 1, b):
            return True
        return False if expr.at_most(b, a) else self.less(a, b)

    def tiles(
        self, extent: Index, size: int, carried: list[Value] | None = None
    ) -> Iterator[tuple[Index, Index]]:
        """The start and length of each tile: a loop over the whole ones, and then what is left."""
        for number in self.loop(extent // size, carried):
            yield number * size, size
        yield from self.last_tile(extent, size, carried)

    def last_tile(
        self, extent: Index, size: int, carried: list[Value] | None = None
    ) -> Iterator[tuple[Index, Index]]:
        """What is left after the whole tiles, if anything is."""
        if has_rest := self.is_less(0, extent % size):
            with self.when(has_rest, carried):
                yield extent - extent % size, self._leftover(extent, size)

    def tile(
        self, number: Index, extent: Index, size: int, carried: list[Value] | None = None
    ) -> Iterator[tuple[Index, Index]]:
        """The start and length of one tile, in a branch for a whole one and one for the last."""
        whole = extent // size
        if extent % size == 0:
            yield number * size, size
            return
        if is_whole := self.is_less(number, whole):
            with self.when(is_whole, carried):
                yield self.named(number, whole) * size, size
        if is_last := self.is_less(whole, number + 1):
            with self.when(is_last, carried):
                yield whole * size, self._leftover(extent, size)

    def _leftover(self, extent: Index, size: int) -> Index:
        rest = extent % size
        return rest if isinstance(rest, int) else self.variable(self.index(rest), 1, size)

    def _age(self, term: Index) -> float:
        """Constants count as newest of all, so that they become an address's displacement."""
        if isinstance(term, int):
            return np.inf
        return max([self._ages.get(name, len(self._ages)) for name in _names(term)])

    def _lookup(self, name: str, lanes: Lanes) -> Value:
        if name.startswith("lane"):
            numbers = DenseElements(np.arange(lanes.width), _vector_of(types.index, lanes.width))
            return self.emit(arith.ConstantOp(numbers))
        return self.spread(self._variables[name], lanes)


@lru_cache(maxsize=1 << 14)
def _names(index: Index) -> frozenset[str]:
    return frozenset(variable.name for variable in expr.variables(index))


@lru_cache(maxsize=1 << 14)
def _has_lanes(index: Index) -> bool:
    return any(name.startswith("lane") for name in _names(index))


def vector_type(element: Type, lanes: Lanes) -> Type:
    return element if lanes.width == 1 else _vector_of(element, lanes.width)


@cache
def _vector_of(element: Type, width: int) -> VectorType:
    return VectorType((width,), element)
