"""Chooses the blocks of a product, by an estimate of the cycles that each choice takes."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from tensmith.compiler.codegen.emit.kernel import Kernel
from tensmith.compiler.codegen.schedules.cuda.contraction.sides import Sides, Way
from tensmith.compiler.codegen.schedules.cuda.hopper import wgmma
from tensmith.compiler.codegen.schedules.cuda.hopper.tiles import ELEMENT_BYTES, SLAB
from tensmith.compiler.codegen.schedules.gpu.workgroup import WORD_BYTES
from tensmith.compiler.dialects import arith
from tensmith.compiler.ir import Index, expr
from tensmith.compiler.targets.gpu import GpuTarget
from tensmith.compiler.targets.hopper import H100, Blocking

_LEAST_STAGES, _MOST_STAGES = 2, 8
_RESERVED_BYTES = 1 << 10  # for barriers, and what the card keeps for each workgroup
_CACHE_BYTES = 32 << 10  # of a core's memory, through which its threads' loads pass
_OPS_OF_A_FUNCTION = 14
_GUESSES = (32, 512)
"""For sizes that are not known. A choice should be good for both."""


@dataclass(frozen=True)
class Plan:
    sides: Sides
    blocking: Blocking
    memory_bytes: int
    sharers: int = 1
    """The workgroups of a cluster, if they take blocks below each other, and share their copies."""
    splits: int = 1
    """The same, if they take one block, and each a part of its sum."""

    @property
    def cluster(self) -> int:
        return self.sharers * self.splits

    @property
    def ways(self) -> list[Way]:
        return [side.way for side in self.sides]

    @property
    def producers(self) -> int:
        """Warpgroups. Two take stages in turn, so that one's loads are always on their way."""
        return 2 if Way.COMPUTED in self.ways else 1

    @property
    def depth(self) -> int:
        """The steps of a stage."""
        is_bulky = self.sides.are_split or set(self.ways) == {Way.COMPUTED}
        return SLAB // 2 if is_bulky else SLAB

    @property
    def bands(self) -> int:
        """The products, one below the other, that a warpgroup keeps."""
        return self.blocking.rows // self.blocking.warpgroups // wgmma.ROWS

    @property
    def patches(self) -> int:
        """A warp's epilogue takes one band and one slab of its sums at a time."""
        return self.bands * self.blocking.columns // SLAB

    @property
    def patches_at_once(self) -> int:
        return self.patches if self.splits > 1 else 1

    @property
    def lines(self) -> tuple[int, int]:
        return self.blocking.rows, self.blocking.columns

    @property
    def stages(self) -> int:
        patches = self.blocking.consumers * self.patches_at_once * wgmma.ROWS * SLAB * WORD_BYTES
        cache = _CACHE_BYTES if Way.COMPUTED in self.ways else 0
        room = (self.memory_bytes - cache) // self.blocking.resident - _RESERVED_BYTES - patches
        lines = sum(side.parts * n for side, n in zip(self.sides, self.lines, strict=True))
        return min(room // (lines * self.depth * ELEMENT_BYTES), _MOST_STAGES)

    @property
    def counts(self) -> tuple[Index, Index, Index]:
        """Of the clusters' tasks: along the batch, down, and across."""
        c = self.sides.contraction
        down = expr.ceildiv(c.row_count, self.blocking.rows * self.sharers)
        return expr.product(c.sizes(c.batch)), down, expr.ceildiv(c.column_count, self.lines[1])

    @property
    def is_feasible(self) -> bool:
        blocking, sums = self.blocking, self.patches * SLAB // 2
        if self.producers > 1:  # They need registers, as do the totals of parts.
            lines = (n for n, way in zip(self.lines, self.ways, strict=True) if way is Way.COMPUTED)
            if sums > 64 or sum(lines) * self.depth > 64 * wgmma.WARPGROUP:
                return False
        if self.sharers > 1 and (self.sides.right.layout is None or blocking.resident > 1):
            return False
        if self.splits > 1 and blocking.teams > 1:
            return False
        return self.stages >= _LEAST_STAGES


def choose_plan(kernel: Kernel, device: GpuTarget, sides: Sides) -> Plan:
    steps = (op for op in kernel.dispatch.walk() if isinstance(op, arith.ElementwiseOp))
    ops = sum(_OPS_OF_A_FUNCTION if op.name.startswith("math.") else 1 for op in steps)
    plans = feasible_plans(device, sides)
    return min(
        # Split sums have a cluster for each block, and a launch cannot follow a parameter.
        (p for p in plans if p.splits == 1 or not kernel.changes(expr.product(p.counts))),
        key=lambda plan: math.prod(_cycles(plan, ops, guess) for guess in _GUESSES),
    )


def feasible_plans(device: GpuTarget, sides: Sides) -> Iterator[Plan]:
    clusters = [(2, 1), *((1, splits) for splits in H100.clustered_cores)]
    for blocking, (sharers, splits) in itertools.product(H100.blockings, clusters):
        if any(side.way is Way.COMPUTED for side in sides):
            blocking = Blocking(
                blocking.rows, blocking.columns, blocking.warpgroups, blocking.teams
            )
        if (plan := Plan(sides, blocking, device.memory_bytes, sharers, splits)).is_feasible:
            yield plan


def _cycles(plan: Plan, ops: int, guess: int) -> float:
    blocking, steps = plan.blocking, expr.estimate(plan.sides.contraction.step_count, guess)
    workgroups = expr.estimate(expr.product(plan.counts), guess) * plan.cluster
    cores = min(max(workgroups, 1), H100.clustered_cores[plan.cluster])
    waves = max(1, math.ceil(workgroups / cores))
    summing = math.ceil(steps / plan.depth / plan.splits) * _stage_cycles(plan, cores)
    results = blocking.rows * blocking.columns / plan.splits
    finishing = (
        results * (H100.result_cycles + ops * H100.op_cycles) * 2 / (1 + blocking.warpgroups)
    )
    total = waves * (summing + finishing)
    if blocking.consumers * blocking.resident > blocking.warpgroups:
        total = max(total / 2, waves * summing) + min(summing, finishing) if waves > 1 else total
    return total + H100.cluster_cycles * (waves if plan.splits > 1 else (plan.sharers > 1) / 2)


def _stage_cycles(plan: Plan, cores: int) -> float:
    (rows, columns), depth = plan.lines, plan.depth
    read = rows // wgmma.ROWS * (wgmma.ROWS + columns) * depth * ELEMENT_BYTES
    multiplying = max(rows * columns * depth / H100.products, read / H100.tile_bytes)
    fetched = (rows + columns / plan.sharers) * depth * ELEMENT_BYTES
    fetching = fetched / min(H100.core_bytes, H100.cache_bytes / cores)
    computed = sum(n for n, way in zip(plan.lines, plan.ways, strict=True) if way is Way.COMPUTED)
    converting = computed * depth * H100.converting_cycles
    return max(multiplying * len(plan.sides.pairs), fetching, converting, H100.stage_cycles)
