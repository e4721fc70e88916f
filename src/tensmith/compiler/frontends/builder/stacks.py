"""How a loop collects what each of its turns puts out, in time that is linear in their number."""

from __future__ import annotations

from collections.abc import Sequence

from tensmith.compiler.dialects import scf, tensor
from tensmith.compiler.frontends.builder import sizes
from tensmith.compiler.frontends.builder.dtypes import element_type
from tensmith.compiler.frontends.builder.graph import current, emit
from tensmith.compiler.frontends.builder.nests import empty
from tensmith.compiler.frontends.builder.shaping import regroup
from tensmith.compiler.frontends.builder.slicing import insert_slice, narrow
from tensmith.compiler.frontends.builder.tensor import Tensor
from tensmith.compiler.ir import Block, Index, Value, expr, types


def stack_for(output: Tensor, body: Block, count: Index | None, is_ragged: bool) -> Stack:
    """Adds arguments to the loop's `body`. `count` is the number of turns, if that is known."""
    if count is not None and all(map(current().in_scope, output.shape)):
        return _Sized(output, body, count)
    return _Growing(output, body, is_ragged)


class Stack:
    """It is made ahead of the loop. Each turn calls `make_room` and `push`."""

    starts: list[Value]
    """What the loop carries for it into the first turn."""

    def make_room(self) -> None:
        """Apart from `push`, so that the pushes of a turn are one submission."""

    def push(self, number: Index) -> list[Value]:
        """Gives what the loop carries into the next turn."""
        raise NotImplementedError

    def whole(self, carried: Sequence[Value], turns: Index) -> Tensor:
        """The outputs along a new first axis, or end to end if their sizes may differ."""
        raise NotImplementedError


class _Sized(Stack):
    def __init__(self, output: Tensor, body: Block, count: Index) -> None:
        self._output, self._shape = output, (count, *output.shape)
        self.starts = [empty(self._shape, output.dtype).value]
        self._rows = Tensor(body.add_argument(self.starts[0].type), self._shape, output.dtype)

    def push(self, number: Index) -> list[Value]:
        row = regroup(self._output, (1, *self._output.shape))
        return [insert_slice(self._rows, row, [number, *[0] * self._output.rank]).value]

    def whole(self, carried: Sequence[Value], turns: Index) -> Tensor:
        return Tensor(carried[0], self._shape, self._output.dtype)


class _Growing(Stack):
    """The elements lie end to end in a store, which doubles when it is full.

    The loop also carries how many there are, and those sizes of the output that only it can tell.
    No kernel depends on the store's size, so turns share one recording.
    """

    def __init__(self, output: Tensor, body: Block, is_ragged: bool) -> None:
        graph = current()
        self._output, self._is_ragged = output, is_ragged
        self._open = [axis for axis, size in enumerate(output.shape) if not graph.in_scope(size)]
        type = types.tensor_type([None], element_type(output.dtype))
        nothing = emit(tensor.CastOp(empty((0,), output.dtype).value, type))
        self.starts = [nothing, *[graph.index(0)] * (1 + len(self._open))]
        self._store, self._used, *self._sizes = (body.add_argument(v.type) for v in self.starts)
        if not self._open:  # Ahead of all the turn's work, the branch splits no submission.
            ahead, first = Block(), body.first
            with graph.inside(ahead):
                self._grow()
            for op in ahead.ops:
                body.insert(op, first)

    def make_room(self) -> None:
        if self._open:
            self._grow()

    def push(self, number: Index) -> list[Value]:
        graph, output = current(), self._output
        found = [output.shape[axis] for axis in self._open]
        for axis, size, before in zip(self._open, found, self._sizes, strict=True):
            if not self._is_ragged:
                earlier = graph.symbol(before)
                fits = sizes.any_of(sizes.is_equal(number, 0), sizes.is_equal(size, earlier))
                message = "the outputs that the loop stacks differ in size on axis {}: {} and {}"
                sizes.require(fits, message, axis, earlier, size)
        used = graph.symbol(self._used)
        store = insert_slice(self._measured(self._store), regroup(output, (output.size,)), [used])
        return [store.value, *map(graph.index, [used + output.size, *found])]

    def whole(self, carried: Sequence[Value], turns: Index) -> Tensor:
        store, (used, *found) = self._measured(carried[0]), map(current().symbol, carried[1:])
        if self._is_ragged:
            return narrow(store, 0, 0, used)
        shape = dict(enumerate(self._output.shape)) | dict(zip(self._open, found, strict=True))
        rows = turns, *shape.values()
        return regroup(narrow(store, 0, 0, expr.product(rows)), rows)

    def _grow(self) -> None:
        graph = current()
        store, needed = self._measured(self._store), graph.symbol(self._used) + self._output.size
        is_full = sizes.truth(sizes.is_less(store.size, needed))
        branch = graph.builder.insert(scf.IfOp(is_full, [self._store.type]))
        with graph.inside(branch.body):
            larger = insert_slice(empty((2 * needed,), store.dtype), store, [0])
            graph.builder.insert(scf.YieldOp([larger.value]))
        branch.regions[1].blocks[0].insert(scf.YieldOp([self._store]))
        self._store = branch.result

    def _measured(self, store: Value) -> Tensor:
        graph = current()
        capacity = graph.symbol(emit(tensor.DimOp(store, graph.index(0))))
        return Tensor(store, (capacity,), self._output.dtype)
