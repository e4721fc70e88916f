"""Chooses a product's plan, by an estimate of the cycles that each takes."""

import math
from typing import NamedTuple

from tensmith.compiler.codegen.emit.kernel import Kernel
from tensmith.compiler.codegen.schedules.cuda.contraction.plan import Plan, feasible_plans
from tensmith.compiler.codegen.schedules.cuda.contraction.sides import Sides, Way
from tensmith.compiler.codegen.schedules.cuda.hopper import wgmma
from tensmith.compiler.codegen.schedules.cuda.hopper.tiles import ELEMENT_BYTES
from tensmith.compiler.codegen.schedules.gpu.workgroup import WORD_BYTES
from tensmith.compiler.dialects import arith
from tensmith.compiler.ir import Index, expr, types
from tensmith.compiler.targets.gpu import GpuTarget
from tensmith.compiler.targets.hopper import H100

_OPS_OF_A_FUNCTION, _OPS_OF_TURNING = 14, 3
_USUAL_ROWS = (128, 1024, 8192)
"""Where sizes are not known, a choice should be good for all of these."""


class _Epilogue(NamedTuple):
    """What it takes for each element."""

    ops: int
    bytes: int


def choose_plan(kernel: Kernel, device: GpuTarget, sides: Sides) -> Plan:
    epilogue, plans = _measure_epilogue(kernel), feasible_plans(device, sides)
    guesses = [_guess_for(sides.contraction.row_count, rows) for rows in _USUAL_ROWS]
    return min(
        # Split sums have a cluster for each block, and a launch cannot follow a parameter.
        (p for p in plans if p.splits == 1 or not kernel.changes(expr.product(p.counts))),
        key=lambda plan: math.prod(_cycles(plan, epilogue, guess) for guess in guesses),
    )


def _guess_for(count: Index, wanted: int) -> int:
    """The value of all unknown sizes that makes `count` about as large as is wanted."""
    if isinstance(count, int):
        return wanted
    guesses = (round(2 ** (n / 2)) for n in range(40))
    return min(guesses, key=lambda guess: abs(expr.estimate(count, guess) - wanted))


def _measure_epilogue(kernel: Kernel) -> _Epilogue:
    steps = (op for op in kernel.dispatch.walk() if isinstance(op, arith.ElementwiseOp))
    ops = sum(_OPS_OF_A_FUNCTION if op.name.startswith("math.") else 1 for op in steps)
    shape = kernel.shapes.of(kernel.results[0])
    whole = (x for x in kernel.arrays if kernel.shapes.of(x) == shape)
    return _Epilogue(ops + _OPS_OF_TURNING, sum(types.byte_width(x.shaped.element) for x in whole))


def _cycles(plan: Plan, epilogue: _Epilogue, guess: int) -> float:
    blocking, steps = plan.blocking, expr.estimate(plan.sides.contraction.step_count, guess)
    workgroups = max(1, expr.estimate(expr.product(plan.counts), guess)) * plan.cluster
    cores = min(workgroups, H100.clustered_cores[plan.cluster])
    waves, size = math.ceil(workgroups / cores), blocking.rows * blocking.columns
    summing = math.ceil(steps / plan.depth / plan.splits) * _stage_cycles(plan, cores)
    crowding = cores / H100.clustered_cores[1]
    each = epilogue.ops * H100.op_cycles + epilogue.bytes * H100.byte_cycles * crowding
    finishing = H100.block_cycles + each * size / plan.splits * 2 / blocking.warpgroups
    if plan.splits > 1:
        finishing += H100.block_cycles + size * H100.sending_cycles
    total = waves * (summing + finishing)
    if (
        blocking.teams * plan.resident > 1 and plan.splits == 1
    ):  # One block finishes while the next is summed.
        in_pairs = math.ceil(waves / 2) * (summing + finishing) + (waves + 1) % 2 * summing
        total = max(waves * summing + finishing, in_pairs)
    return H100.launch_cycles + total + (H100.sharing_cycles if plan.sharers > 1 else 0)


def _stage_cycles(plan: Plan, cores: int) -> float:
    (rows, columns), pairs = plan.lines, len(plan.sides.pairs)
    moved = pairs * rows / wgmma.ROWS * (wgmma.ROWS + columns) * ELEMENT_BYTES
    for side, lines in zip(plan.sides, plan.lines, strict=True):
        # A thread's load passes through the same memory, in and out.
        by_threads = (2 * WORD_BYTES + side.parts * ELEMENT_BYTES) * H100.threaded_cost
        moved += lines * (by_threads if side.way is Way.COMPUTED else ELEMENT_BYTES)
    fetched = (rows + columns / plan.sharers) * ELEMENT_BYTES
    step = max(
        pairs * rows * columns / H100.products,
        moved / H100.tile_bytes,
        fetched / min(H100.core_bytes, H100.cache_bytes / cores),
    )
    return max(step * plan.depth, H100.stage_cycles)
