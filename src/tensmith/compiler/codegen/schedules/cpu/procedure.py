"""The schedule for a `tsm.procedure`: its own code, with its grid shared out.

Where neighbouring points take the same path and write side by side, they run in lanes.
"""

from tensmith.compiler.codegen.emit.elements import Elements
from tensmith.compiler.codegen.emit.emitter import Lanes
from tensmith.compiler.codegen.emit.kernel import Grid, Kernel
from tensmith.compiler.codegen.schedules.cpu.loops import pieces_of
from tensmith.compiler.codegen.schedules.cpu.machine import Machine, lanes_of
from tensmith.compiler.dialects import memref, scf, tsm
from tensmith.compiler.ir import Index, Value, expr, types

_MAX_VECTORS = 4  # that are worked on together, so that each visit to a row takes whole cache lines
_MIN_LANES = 4
_STRAY = 8  # instructions that an op is worth, with the cache misses of a scatter


def emit_procedure(kernel: Kernel, machine: Machine, op: tsm.ProcedureOp) -> Grid:
    e = kernel.emitter
    *outer, last = [expr.maximum(0, kernel.shapes.index(size)) for size in op.grid] or [1]
    width = _width(op, expr.product(outer), last, machine)
    extents = [*outer, expr.ceildiv(last, width)]
    count, most = expr.product(extents), machine.leader.sharing.most_workgroups
    share = expr.ceildiv(count, most)
    grid = expr.minimum(count, most), 1, 1
    if not op.find(scf.ForOp) and not op.find(scf.WhileOp):  # Then its cost is known.
        share = max(1, machine.leader.sharing.least_instructions // (_STRAY * len([*op.walk()])))
        grid = expr.ceildiv(count, share), 1, 1

    group, _, _ = kernel.workgroup(grid)
    for *row, tile in pieces_of(e, group, share, extents):
        for start, length in e.tile(tile, last, width):
            lanes = Lanes(width, length)
            point = [*row, start + lanes.lane][: len(op.grid)]
            body = Elements(kernel, 1).body(lanes)
            body.tensors = dict(zip(op.buffers, (*op.inputs, *op.outputs), strict=True))
            body.run(op.body, [*point, *[None] * len(op.buffers)])
    return grid


def _width(op: tsm.ProcedureOp, rows: Index, last: Index, machine: Machine) -> int:
    typical = expr.estimate(last)
    if typical < _MIN_LANES or not _runs_in_step(op, op.point[-1]):
        return 1
    lanes, cores = lanes_of(machine.leader, types.f32), machine.leader.sharing.least_cores
    if expr.at_most(rows, 1) and typical >= cores * lanes:  # Only this axis can be shared out.
        typical //= cores
    return min(_MAX_VECTORS * lanes, 1 << (typical - 1).bit_length())


def _runs_in_step(procedure: tsm.ProcedureOp, coordinate: Value) -> bool:
    """Whether no branch or loop follows `coordinate`, and each store ends in it."""
    varying = {coordinate}
    for op in list(procedure.walk())[1:]:
        match op:
            case scf.ForOp() if varying.isdisjoint((op.lower, op.upper, op.step)):
                varying.update(op.carried, op.results)
            case scf.IfOp() if op.condition not in varying:
                varying.update(op.results)
            case memref.StoreOp() if op.indices[-1:] != [coordinate]:
                return False
            case _ if op.regions:
                return False
            case _ if not varying.isdisjoint(op.operands):
                varying.update(op.results)
    return True
