"""The schedule for matmuls and convolutions: register tiles, with lanes along the columns.

`blocking` decides how the result is cut up, `shares` walks a workgroup's part of it tile by tile,
`summing` adds the products of one tile, and `finishing` takes its sums through the epilogue.
"""

from tensmith.compiler.analysis.contraction import Contraction
from tensmith.compiler.codegen.emit.elements import Elements
from tensmith.compiler.codegen.emit.kernel import Grid, Kernel
from tensmith.compiler.codegen.schedules.cpu.contraction.blocking import choose_blocking, tile_for
from tensmith.compiler.codegen.schedules.cpu.contraction.on_matrices import OnMatrices
from tensmith.compiler.codegen.schedules.cpu.contraction.on_vectors import OnVectors
from tensmith.compiler.codegen.schedules.cpu.contraction.operands import Operands
from tensmith.compiler.codegen.schedules.cpu.contraction.shares import Share, grid_of
from tensmith.compiler.codegen.schedules.cpu.machine import Machine
from tensmith.compiler.ir import Value


def emit_contraction(kernel: Kernel, machine: Machine, contraction: Contraction) -> Grid:
    blocking = choose_blocking(contraction, machine.leader)
    tile = blocking.tile
    if machine.target != machine.leader:
        tile = tile_for(contraction, machine.target, blocking.steps_at_once, tile.columns)
    share = Share(kernel, contraction, blocking, tile)
    operands = Operands(contraction, Elements(kernel, machine.lanes()), share.batch)
    is_left: Value | bool = True
    if (plan := blocking.plan) and plan.instruction in machine.target.instructions:
        is_left = OnMatrices(share, operands, plan, machine.target).emit()
    if is_left:
        with kernel.emitter.when(is_left):
            OnVectors(share, operands, machine.target).emit()
    return grid_of(contraction, blocking)
