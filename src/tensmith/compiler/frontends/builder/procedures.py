"""Scalar code with loops and stores, for what `compute` cannot say. It runs unvectorised."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import TypeAlias

from tensmith.compiler.dialects import memref, scf, tsm
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.frontends.builder.dtypes import DType, bool_, element_type
from tensmith.compiler.frontends.builder.graph import current
from tensmith.compiler.frontends.builder.nests import Body, Coordinate, body, convert, scalar, wrap
from tensmith.compiler.frontends.builder.tensor import Tensor
from tensmith.compiler.ir import Index, MemRefType, Value, types

Point = tuple[Scalar, ...]
Place: TypeAlias = "Coordinate | tuple[Coordinate, ...]"


@dataclass(frozen=True)
class Buffer:
    """An output of a procedure, read and written by subscript."""

    value: Value
    dtype: DType

    def __getitem__(self, place: Place) -> Scalar:
        return wrap(body().builder.emit(memref.LoadOp(self.value, _indices(place))), self.dtype)

    def __setitem__(self, place: Place, element: Scalar) -> None:
        stored = convert(element, self.dtype).value
        body().builder.insert(memref.StoreOp(stored, self.value, _indices(place)))


def _indices(place: Place) -> list[Value]:
    return [as_index(n).value for n in (place if isinstance(place, tuple) else (place,))]


def as_index(n: Coordinate) -> Scalar:
    return scalar(n).to(types.index)


def is_inside(place: Point, x: Tensor, trusted: Point = ()) -> Scalar:
    """A test of the `trusted` coordinates would keep neighbouring points from sharing a branch."""
    inside = scalar(1, bool_)
    for n, size in zip(place, x.shape, strict=True):
        if all(n.value is not other.value for other in trusted):
            inside &= (n >= 0) & (n < scalar(size))
    return inside


class _Procedure(Body):
    def __init__(self) -> None:
        super().__init__()
        self.inputs: dict[Value, Value] = {}

    def buffer(self, x: Tensor) -> Value:
        return self.block.add_argument(MemRefType(x.value.shaped.shape, element_type(x.dtype)))

    def read(self, x: Tensor, position: Sequence[Coordinate]) -> Value:
        if x.value not in self.inputs:
            self.inputs[x.value] = self.buffer(x)
        return Buffer(self.inputs[x.value], x.dtype)[tuple(position)].value


def procedure(
    grid: Sequence[Index], outputs: Sequence[Tensor], code: Callable[..., None]
) -> list[Tensor]:
    """Runs `code(point, *buffers)` for each point of the grid, on copies of `outputs`.

    The code reads other tensors with `at`. No two points may touch one place if either writes it.
    """
    graph, draft = current(), _Procedure()
    point = [draft.block.add_argument(types.index) for _ in grid]
    buffers = [Buffer(draft.buffer(x), x.dtype) for x in outputs]
    with draft.active():
        code(tuple(Scalar(draft.builder, n) for n in point), *buffers)
    draft.builder.insert(tsm.YieldOp(()))
    extents = [graph.index(extent) for extent in grid]
    op = tsm.ProcedureOp(extents, list(draft.inputs), [x.value for x in outputs])
    draft.move_to(op.body, [*point, *draft.inputs.values(), *(b.value for b in buffers)])
    graph.builder.insert(op)
    return [Tensor(v, x.shape, x.dtype) for v, x in zip(op.results, outputs, strict=True)]


@contextmanager
def each(start: Coordinate, stop: Coordinate) -> Iterator[Scalar]:
    """In a body: runs the block for each number from `start` up to, but without, `stop`."""
    builder = body().builder
    op = builder.insert(scf.ForOp(as_index(start).value, as_index(stop).value, scalar(1).value))
    with builder.inside(op.body):
        yield Scalar(builder, op.induction)
        builder.insert(scf.YieldOp())


@contextmanager
def each_position(shape: Sequence[Index]) -> Iterator[tuple[Scalar, ...]]:
    """In a body: runs the block for each position of a shape, in row-major order."""
    with ExitStack() as loops:
        yield tuple(loops.enter_context(each(0, extent)) for extent in shape)


@contextmanager
def when(condition: Scalar) -> Iterator[None]:
    """In a body: runs the block if the condition holds."""
    builder = body().builder
    with builder.inside(builder.insert(scf.IfOp(condition.value, has_else=False)).body):
        yield
        builder.insert(scf.YieldOp())


def fold_range(
    start: Coordinate, stop: Coordinate, initial: Scalar, step: Callable[[Scalar, Scalar], Scalar]
) -> Scalar:
    """In a body: carries a number through `step(so_far, n)` for each `n` of a range."""
    return fold_range_many(start, stop, [initial], lambda so_far, n: [step(so_far[0], n)])[0]


def fold_range_many(
    start: Coordinate,
    stop: Coordinate,
    initials: Sequence[Scalar],
    step: Callable[[list[Scalar], Scalar], Sequence[Scalar]],
) -> list[Scalar]:
    builder = body().builder
    bounds = as_index(start).value, as_index(stop).value, scalar(1).value
    op = builder.insert(scf.ForOp(*bounds, [initial.value for initial in initials]))
    with builder.inside(op.body) as (n, *so_far):
        results = step(_numbers(initials, so_far), Scalar(builder, n))
        builder.insert(scf.YieldOp([result.value for result in results]))
    return _numbers(initials, op.results)


def repeat_while(
    initial: Scalar, holds: Callable[[Scalar], Scalar], step: Callable[[Scalar], Scalar]
) -> Scalar:
    """In a body: carries a number through `step` for as long as `holds` is true of it."""
    return repeat_while_many([initial], lambda state: holds(*state), lambda state: [step(*state)])[
        0
    ]


def repeat_while_many(
    initials: Sequence[Scalar],
    holds: Callable[[list[Scalar]], Scalar],
    step: Callable[[list[Scalar]], Sequence[Scalar]],
) -> list[Scalar]:
    builder, values = body().builder, [initial.value for initial in initials]
    op = builder.insert(scf.WhileOp(values, [value.type for value in values]))
    with builder.inside(op.before) as state:
        builder.insert(scf.ConditionOp(holds(_numbers(initials, state)).value, list(state)))
    with builder.inside(op.after) as state:
        builder.insert(scf.YieldOp([result.value for result in step(_numbers(initials, state))]))
    return _numbers(initials, op.results)


def _numbers(likes: Sequence[Scalar], values: Sequence[Value]) -> list[Scalar]:
    return [replace(like, value=value) for like, value in zip(likes, values, strict=True)]
