"""Unrolls the host's counted loops, so that one submission runs many iterations.

A submission takes tens of microseconds, and a step of a small recurrent layer takes one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tensmith.compiler.analysis import flow
from tensmith.compiler.analysis.shapes import Shapes
from tensmith.compiler.dialects import memref, scf, tsm
from tensmith.compiler.host.batches import waits_for
from tensmith.compiler.host.hazards import Accesses
from tensmith.compiler.ir import Builder, Index, Operation, Pass, Value, expr

_MAX_LAUNCHES = 512  # that one loop may grow to, since each is recorded for every new shape
_FACTORS = (16, 4)  # each takes the iterations that the one before has left over


@dataclass(frozen=True)
class UnrollLoops(Pass, name="hal-unroll-loops"):
    """A short loop disappears. Any other gets copies before it that take longer strides."""

    def run(self, module: Operation) -> None:
        shapes = Shapes(module)
        for function in flow.host_functions(module):
            for loop in reversed(function.find(scf.ForOp)):
                if loop.counts_up and _is_one_batch(loop) and _keeps_its_sizes(loop):
                    _unroll(loop, shapes)


def _is_one_batch(loop: scf.ForOp) -> bool:
    launches, accesses = loop.find(tsm.LaunchOp), Accesses()
    for launch in launches:
        accesses.add(launch)
    others = (op for op in loop.body.ops[:-1] if not isinstance(op, tsm.LaunchOp))
    return bool(launches) and not any(waits_for(op, accesses) for op in others)


def _keeps_its_sizes(loop: scf.ForOp) -> bool:
    """Buffers of unrelated sizes could not share their place in an arena."""
    changing = _dependents(loop, loop.body.arguments)
    return all(changing.isdisjoint(op.operands) for op in loop.find(memref.AllocLike))


def _dependents(loop: scf.ForOp, sources: Sequence[Value]) -> set[Value]:
    found = set(sources)
    for op in loop.body:
        if any(not found.isdisjoint(nested.operands) for nested in op.walk()):
            found.update(op.results)
    return found


def _unroll(loop: scf.ForOp, shapes: Shapes) -> None:
    most = _MAX_LAUNCHES // len(loop.find(tsm.LaunchOp))
    for factor in (*_FACTORS, 1):
        if isinstance(trips := _trips(loop, shapes), int) and trips <= most:
            builder, first = Builder.before(loop), shapes.index(loop.lower)
            loop.replace_with(_repeat(loop, builder, first, trips, loop.inits, shapes))
            return
        if 1 < factor <= most:
            _split_off(loop, factor, shapes)


def _trips(loop: scf.ForOp, shapes: Shapes) -> Index:
    length = expr.maximum(0, shapes.index(loop.upper) - shapes.index(loop.lower))
    return expr.ceildiv(length, shapes.index(loop.step))


def _split_off(loop: scf.ForOp, factor: int, shapes: Shapes) -> None:
    """Gives all whole runs of `factor` iterations to a new loop, and leaves `loop` the rest."""
    builder, stride = Builder.before(loop), shapes.index(loop.step) * factor
    end = shapes.emit(builder, shapes.index(loop.lower) + _trips(loop, shapes) // factor * stride)
    runs = builder.insert(scf.ForOp(loop.lower, end, shapes.emit(builder, stride), loop.inits))
    with builder.inside(runs.body):
        first = shapes.index(runs.induction)
        builder.insert(scf.YieldOp(_repeat(loop, builder, first, factor, runs.carried, shapes)))
    loop.set_operands([end, loop.upper, loop.step, *runs.results])


def _repeat(
    loop: scf.ForOp,
    builder: Builder,
    first: Index,
    count: int,
    carried: Sequence[Value],
    shapes: Shapes,
) -> Sequence[Value]:
    """Emits `count` iterations, which share what stays the same. Returns what the last yields."""
    *ops, end = loop.body.ops
    fresh = [result for op in ops if not op.pure for result in op.results]
    changing = _dependents(loop, [*loop.body.arguments, *fresh])
    repeated = [op for op in ops if not op.results or not changing.isdisjoint(op.results)]
    copies: dict[Any, Any] = {}
    for number in range(count):
        counter = shapes.emit(builder, first + number * shapes.index(loop.step))
        copies.update(zip(loop.body.arguments, [counter, *carried], strict=True))
        for op in repeated if number else ops:
            builder.insert(op.clone(copies))
        carried = [copies.get(value, value) for value in end.operands]
    return carried
