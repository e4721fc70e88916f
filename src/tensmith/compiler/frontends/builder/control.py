"""Branches and loops on the host. Sizes may differ between branches and between iterations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tensmith.compiler.dialects import scf, tensor
from tensmith.compiler.frontends.builder import sizes
from tensmith.compiler.frontends.builder.dtypes import element_type
from tensmith.compiler.frontends.builder.graph import current, emit
from tensmith.compiler.frontends.builder.shaping import flatten
from tensmith.compiler.frontends.builder.stacks import Stack, stack_for
from tensmith.compiler.frontends.builder.tensor import Tensor
from tensmith.compiler.frontends.refusals import Misfit, Unsettled
from tensmith.compiler.ir import Block, Index, Region, Value, expr, types
from tensmith.errors import CompileError


@dataclass(frozen=True)
class _Slot:
    """What holds of every tensor that passes one place. None is a size that varies."""

    shape: tuple[Index | None, ...]
    like: Tensor = field(compare=False)

    @classmethod
    def of(cls, x: Tensor) -> _Slot:
        return cls(tuple(size if current().in_scope(size) else None for size in x.shape), x)

    def admitting(self, x: Tensor) -> _Slot:
        if (x.rank, x.dtype) != (self.like.rank, self.like.dtype):
            raise Unsettled(
                f"control flow must keep a value's type and rank, but joins {self.like} and {x}; "
                "where a size decides the path, pin that size with shapes="
            )
        pairs = zip(self.shape, x.shape, strict=True)
        shape = (a if a is not None and sizes.known_equal(a, b) else None for a, b in pairs)
        return _Slot(tuple(shape), self.like)

    @property
    def type(self) -> types.TensorType:
        return types.tensor_type(self.shape, element_type(self.like.dtype))

    def enter(self, value: Value) -> Value:
        return value if value.type == self.type else emit(tensor.CastOp(value, self.type))

    def leave(self, value: Value) -> Tensor:
        graph = current()
        shape = [
            graph.symbol(emit(tensor.DimOp(value, graph.index(axis)))) if size is None else size
            for axis, size in enumerate(self.shape)
        ]
        return Tensor(value, shape, self.like.dtype)


def _enter(slots: Sequence[_Slot], values: Sequence[Value]) -> list[Value]:
    return [slot.enter(value) for slot, value in zip(slots, values, strict=True)]


def _leave(slots: Sequence[_Slot], values: Sequence[Value]) -> list[Tensor]:
    return [slot.leave(value) for slot, value in zip(slots, values, strict=True)]


def _admitting(slots: Sequence[_Slot], tensors: Sequence[Tensor]) -> list[_Slot]:
    if len(slots) != len(tensors):
        raise CompileError(f"control flow joins {len(slots)} values with {len(tensors)}")
    return [slot.admitting(x) for slot, x in zip(slots, tensors, strict=True)]


def cond(
    condition: Index,
    if_true: Callable[[], Sequence[Tensor]],
    if_false: Callable[[], Sequence[Tensor]],
) -> list[Tensor]:
    """A condition that is known builds only its own branch.

    A branch that cannot fit its operands is an error only for the calls that take it.
    """
    if isinstance(condition, int):
        return list(if_true() if condition else if_false())
    graph = current()
    blocks, results, values = [Block(), Block()], [], []
    ways = (if_true, 1 - condition, if_false), (if_false, condition, if_true)
    for block, (branch, is_avoided, other) in zip(blocks, ways, strict=True):
        try:
            with graph.inside(block):
                results.append(branch())
                values.append([x.value for x in results[-1]])
        except Misfit as error:
            for abandoned in blocks:
                _discard(abandoned)
            sizes.require(is_avoided, "the branch that is taken cannot run: {}", error)
            return list(other())
    slots = _admitting([_Slot.of(x) for x in results[0]], results[1])
    for block, yielded in zip(blocks, values, strict=True):
        with graph.inside(block):
            graph.builder.insert(scf.YieldOp(_enter(slots, yielded)))
    regions = [Region(block) for block in blocks]
    op = scf.IfOp.create([sizes.truth(condition)], [slot.type for slot in slots], regions=regions)
    return _leave(slots, graph.builder.insert(op).results)


Step = Callable[[Index, list[Tensor]], tuple[Sequence[Tensor], Sequence[Tensor]]]


def loop(
    initial: Sequence[Tensor],
    step: Step,
    count: Index | None = None,
    condition: Callable[[list[Tensor]], Index] | None = None,
    ragged: int = 0,
) -> tuple[list[Tensor], list[Tensor]]:
    """Repeats `carried, outputs = step(n, carried)`, up to `count` times and while `condition`.

    Returns what is carried at the end, and each output stacked along a new first axis. But the
    first `ragged` outputs may change their sizes, and their elements are joined into vectors.
    """
    graph = current()
    count = None if count is None else expr.maximum(count, 0)
    body = _Iteration.settled([_Slot.of(x) for x in initial], step, count)
    if count is not None and condition and _always(condition, initial, body):
        condition = None
    stacks = [
        stack_for(output, body.block, None if condition else count, n < ragged)
        for n, output in enumerate(body.outputs)
    ]
    starts = _enter(body.slots, [x.value for x in initial])
    starts += (start for stack in stacks for start in stack.starts)
    carried = [start.type for start in starts]
    if condition is None:
        assert count is not None, "a loop needs a count or a condition"
        body.finish(stacks)
        bounds = graph.index(0), graph.index(count), graph.index(1)
        op = scf.ForOp.create([*bounds, *starts], carried, regions=[Region(body.block)])
        turns, results = count, graph.builder.insert(op).results
    else:
        body.finish(stacks, body.number + 1)
        test = Block([types.index, *carried])
        with graph.inside(test) as (number, *state):
            holds = condition(_leave(body.slots, state[: len(initial)]))
            if count is not None:
                holds *= sizes.is_less(graph.symbol(number), count)
            graph.builder.insert(scf.ConditionOp(sizes.truth(holds), test.arguments))
        regions = [Region(test), Region(body.block)]
        repeat = scf.WhileOp.create(
            [graph.index(0), *starts], [types.index, *carried], regions=regions
        )
        number, *results = graph.builder.insert(repeat).results
        turns = graph.symbol(number)
    rest = iter(results[len(initial) :])
    wholes = [stack.whole([next(rest) for _ in stack.starts], turns) for stack in stacks]
    wholes[:ragged] = map(flatten, wholes[:ragged])
    return _leave(body.slots, results[: len(initial)]), wholes


def _always(
    condition: Callable[[list[Tensor]], Index], initial: Sequence[Tensor], body: _Iteration
) -> bool:
    """Whether a loop's condition is known to hold, at the start and after every iteration."""
    scratch = Block()
    with current().inside(scratch, body.facts.new_child()):
        holds = condition(list(initial)) == 1 and condition(list(body.carried)) == 1
    _discard(scratch)
    return holds


def _discard(block: Block) -> None:
    for op in block:
        for nested in list(op.walk()):
            nested.set_operands(())


class _Iteration:
    """A loop's body. It is built first, since its outputs decide what the loop carries."""

    def __init__(self, slots: list[_Slot], step: Step, count: Index | None) -> None:
        graph = current()
        self.slots = slots
        self.block = Block([types.index, *(slot.type for slot in slots)])
        with graph.inside(self.block) as (number, *state):
            self.number = graph.symbol(number, 0, count)
            self.carried, self.outputs = step(self.number, _leave(slots, state))
            self.yielded = [x.value for x in self.carried]
            self.facts = graph.facts

    @classmethod
    def settled(cls, slots: list[_Slot], step: Step, count: Index | None) -> _Iteration:
        """Lets the sizes vary that an iteration changes, until no more do."""
        while True:
            body = cls(slots, step, count)
            wider = _admitting(slots, body.carried)
            if wider == slots:
                return body
            _discard(body.block)
            slots = wider

    def finish(self, stacks: Sequence[Stack], *counter: Index) -> None:
        graph = current()
        with graph.inside(self.block, self.facts):
            for stack in stacks:
                stack.make_room()
            values = [*map(graph.index, counter), *_enter(self.slots, self.yielded)]
            values += (value for stack in stacks for value in stack.push(self.number))
            graph.builder.insert(scf.YieldOp(values))
