"""Branches and loops, and the sequences and optionals that they pass.

An optional is its element or None.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor, dtypes, sizes
from tensmith.compiler.frontends.builder.control import Step
from tensmith.compiler.frontends.onnx.registry import Node, Subgraph, fixed, numpy_dtype, rule
from tensmith.compiler.frontends.onnx.sequences import AnySequence, Collected, Slices, TensorList
from tensmith.compiler.frontends.refusals import Unsettled, Unsupported
from tensmith.compiler.ir import Index, expr
from tensmith.errors import CompileError

_MOST_UNROLLED = 1024


def _tensors(values: Sequence[Any]) -> Sequence[Tensor]:
    if not all(isinstance(value, Tensor) for value in values):
        raise Unsupported(
            "sequences, optionals and strings cannot pass control flow that depends on data"
        )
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
    """As in ONNX Runtime, the body can stop even a loop that was given no condition, and gets the
    turn's number and the condition as vectors if it declares them so."""
    count = None if trips is None else trips.integer()
    condition = tb.constant(True) if condition is None else condition
    number_shape = [1] if body.declared_rank(0) else []
    is_vector = condition.rank if (rank := body.declared_rank(1)) is None else rank
    true = tb.constant([True] if is_vector else True)

    def step(n: Index, carried: Sequence[Any]) -> tuple[list[Any], list[Tensor]]:
        goes_on, *results = body(tb.from_known(n).reshape(number_shape), true, *carried[1:])
        return [goes_on.reshape(()), *results[: len(initial)]], results[len(initial) :]

    start = [condition.reshape(()), *initial]
    has_sequence = not all(isinstance(value, Tensor) for value in initial)
    if has_sequence and isinstance(count, int) and count <= _MOST_UNROLLED:
        results = _unrolled(start, step, count)
        # Without a single turn, unrolling learns nothing of the stacked outputs.
        if results and len(results) == len(body.proto.output):
            return results[1:]
    return _repeated(start, step, count)[1:]


def _repeated(start: Sequence[Any], step: Step, count: Index | None) -> list[Any]:
    """The first of `start` says whether to go on.

    A sequence is not carried. Each turn starts it empty, and puts out what it has appended.
    """
    kinds = TensorList | Collected
    sequences = {n: Collected.of(x) for n, x in enumerate(start) if isinstance(x, kinds)}
    appended: dict[int, Collected] = {}

    def tensors(values: Sequence[Any]) -> Sequence[Tensor]:
        return _tensors([x for n, x in enumerate(values) if n not in sequences])

    def together(carried: Sequence[Tensor], others: Mapping[int, Collected]) -> list[Any]:
        given = iter(carried)
        return [others[n] if n in others else next(given) for n in range(len(start))]

    def turn(number: Index, carried: list[Tensor]) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        tails = {n: sequence.tail() for n, sequence in sequences.items()}
        results, outputs = step(number, together(carried, tails))
        for n, sequence in sequences.items():
            tail: object = results[n]
            if not (isinstance(tail, Collected) and tail.follows is sequence):
                raise Unsupported("a loop of unknown count can only append to a sequence")
            appended[n] = tail
        parts = (part for x in appended.values() for part in (x.elements, x.sizes))
        return tensors(results), [*parts, *outputs]

    ragged = 2 * len(sequences)
    final, outputs = tb.loop(tensors(start), turn, count, lambda x: x[0].integer(), ragged)
    parts = iter(outputs[:ragged])
    for n, tail in appended.items():
        sequences[n] = sequences[n].extended(next(parts), next(parts), tail.shapes)
    return [*together(final, sequences), *outputs[ragged:]]


def _unrolled(start: Sequence[Any], step: Step, count: int) -> list[Any] | None:
    """None if only the run can tell when the loop ends."""
    rows: list[Sequence[Tensor]] = []
    while len(rows) < count and (goes_on := start[0].constant) != 0:
        if goes_on is None:
            return None
        start, outputs = step(len(rows), list(start))
        rows.append(outputs)
    final = (x.with_stack() if isinstance(x, TensorList) else x for x in start)
    return [*final, *map(tb.stack, zip(*rows, strict=True))]


@rule("Scan")
def scan(*inputs: Any, node: Node, directions: Sequence[int] = (), **rest: Any) -> list[Tensor]:
    if node.opset >= 9:
        return _scan(inputs, **rest)
    lengths, *batched = inputs
    if lengths is not None:
        raise Unsupported("sequence_lens is not supported; convert the model to opset 9 or later")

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
    return TensorList(items, items[0].dtype if items else numpy_dtype(dtype))


rule("SequenceLength")(lambda sequence: tb.from_known(sequence.length))
rule("SequenceAt")(lambda sequence, position: sequence.at(position.reshape(())))


def _items(sequence: AnySequence) -> list[Tensor]:
    if not isinstance(sequence, TensorList):
        raise Unsettled("the length of the sequence must be constant")
    return list(sequence.items)


@rule("SequenceInsert")
def sequence_insert(
    sequence: AnySequence, x: Tensor, position: Tensor | None = None
) -> AnySequence:
    if isinstance(sequence, Collected) and position is None:
        return sequence.appended(x)
    items = _items(sequence)
    [place] = fixed([len(items)] if position is None else position, "the position")
    if abs(place) > len(items):
        raise CompileError(f"the position {place} is out of range for {len(items)} items")
    items.insert(place, x)
    return TensorList(tuple(items), x.dtype)


@rule("SequenceErase")
def sequence_erase(sequence: AnySequence, position: Tensor | None = None) -> TensorList:
    items = _items(sequence)
    erased = items.pop(fixed([-1] if position is None else position, "the position")[0])
    return TensorList(tuple(items), erased.dtype)


def _even_parts(length: Index, size: Index) -> Tensor:
    if size == 1:
        return tb.full((length,), 1, dtypes.int64)
    if isinstance(length, int) and isinstance(size, int):
        return tb.from_known([min(size, length - n) for n in range(0, length, size)])
    return tb.minimum(tb.subtract(length, tb.arange(expr.ceildiv(length, size)) * size), size)


@rule("SplitToSequence")
def split_to_sequence(
    x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1
) -> AnySequence:
    # The standard ignores `keepdims` beside a `split`, but PyTorch's `unbind` gives a split of 1.
    is_by_rows = split is None or (split.rank == 0 and split.integer() == 1)
    axis, keep = x.axis(axis), bool(keepdims) or not is_by_rows
    if split is not None and split.rank == 0:
        size = split.integer()
        sizes.require(
            sizes.is_less(0, size), "the size of the parts must be positive, not {}", size
        )
        split = _even_parts(x.shape[axis], size)
    if split is not None and (each := tb.splat(split)) is not None and each.integer() == 1:
        sizes.same_size(split.size, x.shape[axis], "an axis and the sum of its parts")
        split = None
    whole = Slices(x, axis, None if split is None else split.astype(dtypes.int64), keep)
    if not isinstance(whole.length, int):
        return whole
    parts = tb.split(x, [1] * whole.length if split is None else split.integers(), axis)
    items = tuple(p if keep else tb.squeeze(p, axis) for p in parts)
    if len({p.shape for p in parts}) != 1:
        return TensorList(items, x.dtype)
    rows = tb.moveaxis(tb.unflatten(x, axis, (len(parts), parts[0].shape[axis])), axis, 0)
    return TensorList(items, x.dtype, tb.regroup(rows, (len(items), *items[0].shape)))


@rule("ConcatFromSequence")
def concat_from_sequence(sequence: AnySequence, *, axis: int, new_axis: int = 0) -> Tensor:
    return sequence.joined(axis, bool(new_axis))


@rule("Optional")
def optional(x: Any = None, *, type: object = None) -> tuple[Any]:
    return (x,)


@rule("OptionalHasElement")
def optional_has_element(x: Any = None) -> Tensor:
    return tb.constant(x is not None, dtypes.bool_)


@rule("OptionalGetElement")
def optional_get_element(x: Any) -> tuple[Any]:
    return (x,)
