"""The meaning of loop nests, softmax and attention.

A loop nest runs on whole arrays: each operand is viewed with one axis for each loop, and the body
is evaluated once by broadcasting. Only loops whose order matters are walked point by point.
"""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from tensmith.compiler.dialects import affine, arith, linalg, tsm
from tensmith.compiler.interpreter.buffers import write
from tensmith.compiler.interpreter.elements import stored
from tensmith.compiler.interpreter.machine import (
    Array,
    Buffer,
    Machine,
    Meanings,
    Trap,
    check_range,
    checked,
    strided,
    view_of,
)
from tensmith.compiler.ir import AffineMap, FloatType, Index, Operation, Value, expr, types
from tensmith.compiler.ir.attributes import dim

MEANINGS = Meanings()

_MANY_TERMS = 1 << 14

_COMBINERS: dict[type[Operation], np.ufunc] = {
    arith.AddFOp: np.add,
    arith.AddIOp: np.add,
    arith.MulFOp: np.multiply,
    arith.MulIOp: np.multiply,
    arith.MaximumFOp: np.maximum,
    arith.MinimumFOp: np.minimum,
    arith.MaxSIOp: np.maximum,
    arith.MinSIOp: np.minimum,
}
_FUNCTIONS: dict[str, np.ufunc] = {
    "floordiv": np.floor_divide,
    "min": np.minimum,
    "max": np.maximum,
}


def index_value(index: Index, variables: dict[str, Any]) -> Any:
    """Evaluates a symbolic index. The variables may be arrays."""

    def of_atom(atom: expr.Atom) -> Any:
        if isinstance(atom, expr.Var):
            return variables[atom.name]
        sides = (index_value(side, variables) for side in (atom.left, atom.right))
        return _FUNCTIONS[atom.function](*sides)

    terms = expr.terms_of(index).items()
    return sum(reduce(np.multiply, map(of_atom, monomial), c) for monomial, c in terms)


@MEANINGS.of(affine.MapOp)
def _affine(op: affine.MapOp, machine: Machine) -> Array:
    variables = {name: machine[value] for name, value in op.variables.items()}
    choice = np.maximum if isinstance(op, affine.MaxOp) else np.minimum
    return np.asarray(reduce(choice, (index_value(r, variables) for r in op.map.results)), np.int64)


def _extents(op: linalg.StructuredOp, arrays: Sequence[Array]) -> tuple[int, ...]:
    extents: dict[int, int] = {}
    for array, access in zip(arrays, op.maps, strict=True):
        for loop, size in zip(access.positions, array.shape, strict=True):
            if loop is not None and extents.setdefault(loop, size) != size:
                raise Trap(f"loop {loop} has the two extents {extents[loop]} and {size}")
    return tuple(extents[loop] for loop in range(len(op.iterators)))


def _indices(access: AffineMap, positions: Sequence[Any], shape: Sequence[int]) -> tuple[Any, ...]:
    variables = {f"d{loop}": position for loop, position in enumerate(positions)}
    return checked([index_value(result, variables) for result in access.results], shape)


def per_loop(array: Array, access: AffineMap, extents: Sequence[int]) -> Array:
    """`array` with one axis for each loop, of size 1 for the loops that do not move it."""
    used = access.used_dims
    shape = [extent if loop in used else 1 for loop, extent in enumerate(extents)]
    steps = [[expr.stride_of(r, dim(loop)) for loop in range(access.dims)] for r in access.results]
    if not all(isinstance(step, int) for row in steps for step in row):
        gathered = array[_indices(access, np.indices(extents, sparse=True), array.shape)]
        return np.reshape(gathered, shape)
    matrix = np.array(steps, np.int64).reshape(array.ndim, access.dims)
    starts = _indices(access, [0] * access.dims, array.shape)
    for start, row, size in zip(starts, matrix, array.shape, strict=True):
        check_range(start, list(row * (np.array(extents, np.int64) - 1)), size)
    origin = view_of(array, (slice(start, None) for start in starts))
    return strided(origin, shape, list(np.array(array.strides, np.int64) @ matrix))


def _same_elements(a: Array, b: Array) -> bool:
    return a.shape == b.shape and a.strides == b.strides and a.ctypes.data == b.ctypes.data


def _serial_loops(op: linalg.StructuredOp) -> list[int]:
    """The loops whose points cannot all be computed at once."""
    loops, written = range(len(op.iterators)), op.maps[len(op.inputs) :]
    scalar_only = any(nested.regions or not nested.pure for nested in op.body.ops[:-1])
    if scalar_only or not all(access.is_projected_permutation for access in written):
        return list(loops)
    return [] if _combiner(op) else [n for n in loops if any(n not in m.positions for m in written)]


def steps_to_run(op: linalg.StructuredOp, extents: Sequence[int]) -> int:
    """How many times the interpreter goes through the body."""
    return math.prod(extents[loop] for loop in _serial_loops(op))


def _reads_own_writes(op: linalg.StructuredOp, views: Sequence[Array]) -> bool:
    count = len(op.inputs)
    return not op.results and any(
        op.reads(use) and not _same_elements(view, output) and np.shares_memory(view, output)
        for use, view in zip(op.uses[:count], views, strict=False)
        for output in views[count:]
    )


def _windows(extents: Sequence[int], serial: Sequence[int]) -> Iterator[list[slice]]:
    choices = [
        [slice(n, n + 1) for n in range(extent)] if loop in serial else [slice(None)]
        for loop, extent in enumerate(extents)
    ]
    return map(list, product(*choices))


def _cut(view: Array, window: Sequence[slice]) -> Array:
    axes = zip(window, view.shape, strict=True)
    return view_of(view, (part if size > 1 else slice(None) for part, size in axes))


def _bind_indices(op: Operation, machine: Machine, positions: Sequence[Any]) -> None:
    for index in op.find(linalg.IndexOp):
        machine.values[index.result] = positions[index.dim]


@MEANINGS.of(linalg.IndexOp)
def _index(op: linalg.IndexOp, machine: Machine) -> None:
    """The op around it has set the result."""


def _walk(
    op: linalg.StructuredOp,
    machine: Machine,
    views: Sequence[Array],
    extents: Sequence[int],
    serial: Sequence[int],
) -> None:
    positions = np.indices(extents, sparse=True)
    is_one_point = len(serial) == len(extents)
    for window in _windows(extents, serial):
        parts = [_cut(view, window) for view in (*views, *positions)]
        if is_one_point:
            parts = [part.reshape(()) for part in parts]
        _bind_indices(op, machine, parts[len(views) :])
        yielded = machine.run(op.body, parts[: len(views)])
        if len(yielded) > 1:  # One may view an output that another overwrites.
            yielded = [np.array(array) for array in yielded]
        for target, elements in zip(parts[len(op.inputs) :], yielded, strict=False):
            target[...] = elements


def _combiner(op: linalg.StructuredOp) -> tuple[Operation, Value] | None:
    """For a body that yields `accumulator <op> term`, that op and the term."""
    accumulator, last = op.body.arguments[-1], op.body.terminator.operands[0].op
    if len(op.outputs) > 1 or last is None or type(last) not in _COMBINERS:
        return None
    if len(op.maps[-1].results) == len(op.iterators):
        return None
    if len(accumulator.uses) != 1 or accumulator not in last.operands or len(last.result.uses) != 1:
        return None
    if accumulator.type == types.i1 or _is_narrow(types.dtype_of(accumulator.type)):
        return None  # a narrow sum rounds so much at each step that the order shows
    return last, next(value for value in last.operands if value is not accumulator)


def _is_narrow(dtype: np.dtype[Any]) -> bool:
    return dtype.kind not in "biu" and dtype.itemsize < 4


def _widened(array: Array) -> Array:
    return array.astype(np.float32) if _is_narrow(array.dtype) else array


def _reduce(
    op: linalg.StructuredOp,
    machine: Machine,
    views: Sequence[Array],
    extents: Sequence[int],
    combiner: tuple[Operation, Value],
) -> None:
    (last, term), target, loops = combiner, views[-1], list(range(len(extents)))
    kept = [loop for loop in loops if loop in op.maps[-1].positions]
    is_product = isinstance(term.op, arith.MulFOp | arith.MulIOp) and term.block is op.body
    contracts = is_product and len(term.uses) == 1 and _COMBINERS[type(last)] is np.add
    machine.values.update(zip(op.body.arguments, views, strict=True))
    _bind_indices(op, machine, np.indices(extents, sparse=True))
    for nested in op.body.ops[:-1]:
        if nested is not last and not (contracts and nested is term.op):
            machine.execute(nested)
    if contracts and term.op:
        total = _contract(machine.all(term.op.operands), extents, kept)
    else:
        terms = np.broadcast_to(machine.array(term), extents)
        precise = np.float64 if isinstance(last, arith.AddFOp) else None
        reduced = tuple(n for n in loops if n not in kept)
        total = _COMBINERS[type(last)].reduce(terms, reduced, precise)
    combined = _COMBINERS[type(last)](target, np.reshape(total, target.shape))
    target[...] = stored(combined, term.type)


def _contract(factors: Sequence[Array], extents: Sequence[int], kept: Sequence[int]) -> Any:
    """The sum, over the loops that are not kept, of the product of the factors."""
    arguments: list[Any] = []
    moving = [{n for n, size in enumerate(factor.shape) if size > 1} for factor in factors]
    moving[0] |= set(range(len(extents))) - moving[1]
    for factor, loops in zip(factors, moving, strict=True):
        shape = [extent if loop in loops else 1 for loop, extent in enumerate(extents)]
        spread = np.broadcast_to(factor, shape)
        arguments += [spread.reshape([extents[n] for n in sorted(loops)]), sorted(loops)]
    terms = math.prod(extent for loop, extent in enumerate(extents) if loop not in kept)
    would_drift = terms > _MANY_TERMS and factors[0].dtype == np.float32
    return np.einsum(*arguments, kept, optimize=True, dtype=np.float64 if would_drift else None)


def _scatter(op: linalg.StructuredOp, machine: Machine, arrays: Sequence[Array]) -> None:
    """Runs one point at a time, for outputs that no view can follow."""
    for point in np.ndindex(_extents(op, arrays)):
        places = [_indices(m, point, a.shape) for m, a in zip(op.maps, arrays, strict=True)]
        _bind_indices(op, machine, list(map(np.int64, point)))
        yielded = machine.run(op.body, [a[at] for a, at in zip(arrays, places, strict=True)])
        for n, element in enumerate(yielded, len(op.inputs)):
            arrays[n][places[n]] = element


def _moved_input(op: linalg.StructuredOp) -> int | None:
    """The operand that a parallel loop nest only moves into its one result."""
    yielded = op.body.terminator.operands[0]
    is_move = len(op.results) == 1 and len(op.body.ops) == 1 and yielded.owner is op.body
    return yielded.index if is_move and op.maps[-1].is_permutation else None


@MEANINGS.of(linalg.StructuredOp)
def _loop_nest(op: linalg.StructuredOp, machine: Machine) -> list[Array]:
    arrays, count = [machine.array(value) for value in op.operands], len(op.inputs)
    extents = _extents(op, arrays)
    if 0 in extents:
        return arrays[count:] if op.results else []
    moved = _moved_input(op)
    if moved is not None:  # stays a view, which is what keeps folded weights mapped
        spread = np.broadcast_to(per_loop(arrays[moved], op.maps[moved], extents), extents)
        return [spread.transpose(op.maps[-1].used_dims)]
    outputs = machine.all(op.outputs)
    arrays[count:] = [
        o.writable if isinstance(o, Buffer) else np.array(o, order="C") for o in outputs
    ]
    if all(access.is_projected_permutation for access in op.maps[count:]):
        views = [per_loop(a, m, extents) for a, m in zip(arrays, op.maps, strict=True)]
        serial = range(len(extents)) if _reads_own_writes(op, views) else _serial_loops(op)
        if not serial and (combiner := _combiner(op)):
            _reduce(op, machine, views, extents, combiner)
        else:
            _walk(op, machine, views, extents, serial)
    else:
        _scatter(op, machine, arrays)
    return arrays[count:] if op.results else []


def _softmax(scores: Array, axis: int) -> Any:
    weights = np.exp(scores - scores.max(axis, keepdims=True, initial=-np.inf))
    return weights / weights.sum(axis, keepdims=True)


def _deliver(output: Value, machine: Machine, elements: Array) -> Array | None:
    assert isinstance(output.shaped.element, FloatType)
    rounded = stored(elements, output.shaped.element)
    if not isinstance(machine[output], Buffer):
        return rounded
    write(machine[output], rounded)
    return None


@MEANINGS.of(linalg.SoftmaxOp)
def _softmax_op(op: linalg.SoftmaxOp, machine: Machine) -> Array | None:
    return _deliver(op.output, machine, _softmax(_widened(machine.array(op.input)), op.dimension))


@MEANINGS.of(tsm.ReadStateOp)
def _read_state(op: tsm.ReadStateOp, machine: Machine) -> Array:
    source = machine.array(op.source)
    source = source if op.rows is None else source[machine.array(op.rows)]
    if amounts := op.padding or op.skipped:
        moves = machine.array(amounts).reshape(-1, *[1] * (source.ndim - 1))
        places = np.indices(source.shape)[op.axis] + (-moves if op.padding else moves)
        nearest = places.clip(0, source.shape[op.axis] - 1)
        source = np.where(places < 0, 0, np.take_along_axis(source, nearest, op.axis))
    return source.astype(types.dtype_of(op.result.shaped.element))


def _in_parts(
    op: tsm.AttentionOp, parts: int, scores: Array, value: Array, is_read: Array
) -> Array:
    keys = np.arange(scores.shape[-1])
    is_own = keys % parts == np.arange(parts)[:, None, None]
    own = np.where(is_own, scores[..., None, :, :], -np.inf)
    highest = np.fmax.reduce(own, -1, keepdims=True, initial=-np.inf)
    weights = np.exp(own.astype(float) - np.where(highest == -np.inf, 0, highest))
    sums = (np.fmax(weights, 0) if op.zero_nan_rows else weights) @ value[..., None, :, :]
    length = np.broadcast_to(is_read.sum(-1, keepdims=True)[..., None], highest.shape)
    return np.concatenate([sums, highest, weights.sum(-1, keepdims=True), length, length], -1)


@MEANINGS.of(tsm.AttentionOp)
def _attention(op: tsm.AttentionOp, machine: Machine) -> Array | None:
    query, key, value = (_widened(machine.array(v)) for v in (op.query, op.key, op.value))
    scores = op.scale.value * (query @ key.swapaxes(-1, -2))
    if op.keep is not None:
        scores = np.where(machine.array(op.keep), scores, scores.dtype.type(op.fill.value))
    if op.mask is not None:
        scores = scores + _widened(machine.array(op.mask))
    is_read = np.ones((1, key.shape[-2]), bool)
    if op.lengths is not None:
        is_read = np.arange(key.shape[-2]) < machine.array(op.lengths)[..., None, None]
        scores = np.where(is_read, scores, -np.inf)
        value = np.where(is_read.swapaxes(-1, -2), value, 0)
    if op.in_parts:
        parts = machine.array(op.output).shape[-3]
        return _deliver(op.output, machine, _in_parts(op, parts, scores, value, is_read))
    would_drift = key.shape[-2] > _MANY_TERMS
    weights = np.where(is_read, _softmax(scores.astype(float) if would_drift else scores, -1), 0)
    if op.zero_masked_rows:
        weights = np.where((scores == -np.inf).all(-1, keepdims=True), 0, weights)
    if op.zero_nan_rows:
        weights = np.where(np.isnan(weights), 0, weights)
    return _deliver(op.output, machine, weights @ value)
