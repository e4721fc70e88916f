"""The meaning of the transfers between vectors and tensors or buffers."""

from typing import Any

import numpy as np

from tensmith.compiler.dialects import vector
from tensmith.compiler.interpreter.machine import Array, Buffer, Machine, Meanings, checked

MEANINGS = Meanings()
Transfer = vector.TransferReadOp | vector.TransferWriteOp


def _lanes(op: Transfer, shape: tuple[int, ...], machine: Machine) -> tuple[Array, Any]:
    """Which lanes take part, and where in the base those are."""
    sizes = machine.array(op.base).shape
    places = [np.full(shape, start) for start in machine.integers(op.indices)]
    active = np.ones(shape, np.bool_)
    moving = [(n, axis) for n, axis in enumerate(op.permutation_map.positions) if axis is not None]
    lanes = np.indices(shape)
    for n, axis in moving:
        places[axis] += lanes[n]
        if not op.in_bounds[n]:
            active &= places[axis] < sizes[axis]
    if op.mask is not None:  # its axes are in the order of the base's
        in_order = sorted(moving, key=lambda pair: pair[1])
        active &= machine[op.mask][tuple(lanes[n] for n, _ in in_order)]
    return active, checked([place[active] for place in places], sizes)


@MEANINGS.of(vector.TransferReadOp)
def _read(op: vector.TransferReadOp, machine: Machine) -> Array:
    result = np.full(op.result.shaped.shape, machine[op.padding])
    active, places = _lanes(op, result.shape, machine)
    result[active] = machine.array(op.base)[places]
    return result


@MEANINGS.of(vector.TransferWriteOp)
def _write(op: vector.TransferWriteOp, machine: Machine) -> Array | None:
    base, lanes = machine[op.base], machine.array(op.value)
    target = base.writable if isinstance(base, Buffer) else base.copy()
    active, places = _lanes(op, lanes.shape, machine)
    target[places] = lanes[active] if places else lanes
    return target if op.results else None


@MEANINGS.of(vector.BroadcastOp)
def _broadcast(op: vector.BroadcastOp, machine: Machine) -> Array:
    return np.broadcast_to(machine[op.source], op.result.shaped.shape)
