"""Branches and loops, and the sequences and optionals that they pass.

A sequence has a length that is known at compile time, and an optional is its element or None.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor, dtypes, sizes
from tensmith.compiler.frontends.onnx.registry import Node, Subgraph, TensorList, fixed, rule
from tensmith.compiler.ir import Index
from tensmith.errors import CompileError

_MOST_UNROLLED = 1024


def _tensors(values: Sequence[Any]) -> Sequence[Tensor]:
    if not all(isinstance(value, Tensor) for value in values):
        raise CompileError("sequences and optionals cannot pass control flow that depends on data")
    return values


@rule("If")
def if_(condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Any]:
    holds = condition.integer()
    if isinstance(holds, int):
        return then_branch() if holds else else_branch()
    return tb.cond(holds, lambda: _tensors(then_branch()), lambda: _tensors(else_branch()))


@rule("Loop")
def loop(
    trips: Tensor | None = None, condition: Tensor | None = None, *initial: Any, body: Subgraph
) -> list[Any]:
    true, kept = tb.constant(True), 1 + len(initial)
    count = None if trips is None else trips.integer()

    def step(n: Index, carried: Sequence[Any]) -> tuple[list[Any], list[Tensor]]:
        goes_on, *results = body(tb.from_known(n), true, *carried[1:])
        ignored = condition is None and count is not None
        return [true if ignored else goes_on.reshape(()), *results[: kept - 1]], results[kept - 1 :]

    start = [true if condition is None else condition.reshape(()), *initial]
    if all(isinstance(value, Tensor) for value in initial):
        final, stacked = tb.loop(start, step, count, lambda carried: carried[0].integer())
        return [*final[1:], *stacked]

    if not isinstance(count, int) or count > _MOST_UNROLLED:
        raise CompileError(
            f"a loop that carries a sequence needs a constant count up to {_MOST_UNROLLED}"
        )
    rows = []
    for n in range(count):
        if not fixed(start[0], "the condition of a loop that carries a sequence")[0]:
            break
        start, outputs = step(n, start)
        rows.append(outputs)
    return [*start[1:], *map(tb.stack, zip(*rows, strict=True))]


@rule("Scan")
def scan(*inputs: Any, node: Node, directions: Sequence[int] = (), **rest: Any) -> list[Tensor]:
    if node.opset >= 9:
        return _scan(inputs, **rest)
    lengths, *batched = inputs
    if lengths is not None:
        raise CompileError("sequence_lens is not supported; convert the model to opset 9 or later")

    def one_of_batch(n: Index, _: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        return [], _scan([tb.row(x, n) for x in batched], scan_input_directions=directions, **rest)

    return tb.loop([], one_of_batch, batched[0].shape[0])[1]


def _scan(
    inputs: Sequence[Tensor],
    *,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Tensor]:
    kept = len(inputs) - num_scan_inputs
    zeros = [0] * num_scan_inputs
    scanned = list(
        zip(inputs[kept:], scan_input_axes or zeros, scan_input_directions or zeros, strict=True)
    )
    count = inputs[kept].shape[scanned[0][1]]
    for x, axis, _ in scanned:
        count = sizes.same_size(count, x.shape[axis], "the lengths of the scanned inputs")

    def step(n: Index, states: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        rows = (tb.row(x, count - 1 - n if backward else n, axis) for x, axis, backward in scanned)
        results = body(*states, *rows)
        return results[:kept], results[kept:]

    final, stacked = tb.loop(inputs[:kept], step, count)
    for n, backward in enumerate(scan_output_directions):
        stacked[n] = tb.flip(stacked[n], 0) if backward else stacked[n]
    for n, axis in enumerate(scan_output_axes):
        stacked[n] = tb.moveaxis(stacked[n], 0, axis)
    return [*final, *stacked]


@rule("SequenceEmpty", "SequenceConstruct")
def sequence_construct(*items: Tensor, dtype: int = 1) -> TensorList:
    return TensorList(items)


@rule("SequenceLength")
def sequence_length(sequence: TensorList) -> Tensor:
    return tb.from_known(len(sequence.items))


@rule("SequenceAt")
def sequence_at(sequence: TensorList, position: Tensor) -> Tensor:
    if position.constant is None:
        return tb.take(tb.stack(sequence.items), position.reshape(()), 0)
    return sequence.items[fixed(position, "the position")[0]]


@rule("SequenceInsert")
def sequence_insert(sequence: TensorList, x: Tensor, position: Tensor | None = None) -> TensorList:
    [n] = fixed([len(sequence.items)] if position is None else position, "the position")
    return TensorList((*sequence.items[:n], x, *sequence.items[n:]))


@rule("SequenceErase")
def sequence_erase(sequence: TensorList, position: Tensor | None = None) -> TensorList:
    items = list(sequence.items)
    del items[fixed([-1] if position is None else position, "the position")[0]]
    return TensorList(tuple(items))


@rule("SplitToSequence")
def split_to_sequence(
    x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1
) -> TensorList:
    if split is not None and split.rank == 1:
        return TensorList(tuple(tb.split(x, split.integers(), axis)))
    [length] = fixed(tb.from_known(x.shape[axis]), "the size of the axis that is split")
    [size] = fixed([1] if split is None else split, "the size of the parts")
    parts = tb.split(x, [min(size, length - n) for n in range(0, length, size)], axis)
    return TensorList(
        tuple(p if keepdims or split is not None else tb.squeeze(p, axis) for p in parts)
    )


@rule("ConcatFromSequence")
def concat_from_sequence(sequence: TensorList, *, axis: int, new_axis: int = 0) -> Tensor:
    return tb.stack(sequence.items, axis) if new_axis else tb.concatenate(sequence.items, axis)


@rule("Optional")
def optional(x: Any = None, *, type: object = None) -> tuple[Any]:
    return (x,)


@rule("OptionalHasElement")
def optional_has_element(x: Any = None) -> Tensor:
    return tb.constant(x is not None, dtypes.bool_)


@rule("OptionalGetElement")
def optional_get_element(x: Any) -> tuple[Any]:
    return (x,)
