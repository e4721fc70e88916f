"""The ways to divide a product among workgroups, stages and warps."""

import itertools
from dataclasses import dataclass

from tensmith.compiler.codegen.schedules.cuda.contraction.sides import Sides, Way
from tensmith.compiler.codegen.schedules.cuda.hopper import wgmma
from tensmith.compiler.codegen.schedules.cuda.hopper.tiles import ELEMENT_BYTES, SLAB
from tensmith.compiler.codegen.schedules.gpu.workgroup import WORD_BYTES
from tensmith.compiler.ir import Index, expr
from tensmith.compiler.targets.gpu import GpuTarget
from tensmith.compiler.targets.hopper import H100, Blocking

_LEAST_STAGES, _MOST_STAGES = 2, 8
_RESERVED_BYTES = 1 << 10  # for barriers, and what the card keeps for each workgroup
_CACHE_BYTES = 32 << 10  # of a core's memory, through which its threads' loads pass
_MOST_BESIDE_THREADS = 64  # sums of a consumer, and elements of a producer that computes them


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
    def resident(self) -> int:
        return self.blocking.resident if self.producers == 1 else 1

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
        room = (self.memory_bytes - cache) // self.resident - _RESERVED_BYTES - patches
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
        sums = self.patches * wgmma.ROWS * SLAB // wgmma.WARPGROUP
        lines = sum(n for n, way in zip(self.lines, self.ways, strict=True) if way is Way.COMPUTED)
        if lines and max(sums, lines * self.depth // wgmma.WARPGROUP) > _MOST_BESIDE_THREADS:
            return False
        if self.sharers > 1 and (self.sides.right.layout is None or self.blocking.resident > 1):
            return False
        return (self.splits == 1 or self.blocking.teams == 1) and self.stages >= _LEAST_STAGES


def feasible_plans(device: GpuTarget, sides: Sides) -> list[Plan]:
    clusters = [(2, 1), *((1, splits) for splits in H100.clustered_cores)]
    choices = itertools.product(H100.blockings, clusters)
    plans = (Plan(sides, blocking, device.memory_bytes, *cluster) for blocking, cluster in choices)
    return [plan for plan in plans if plan.is_feasible]
