"""Which contractions a CPU's matrix unit takes, and how it cuts them up."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from ml_dtypes import bfloat16

from tensmith.compiler.analysis.contraction import Contraction
from tensmith.compiler.codegen.emit.parts import PAIRS_OF_PARTS
from tensmith.compiler.codegen.emit.sums import has_many_products
from tensmith.compiler.dialects.matrices import REGISTER_BYTES, SIDE
from tensmith.compiler.ir import expr, types
from tensmith.compiler.targets.cpu import CpuTarget
from tensmith.compiler.targets.instructions import MatrixInstruction

BLOCK = 2 * SIDE
"""The rows and columns of the sums in four registers. The other four hold the operands."""

LEAST_ROWS = 4
"""With fewer, vectors are faster."""

_LEAST_USE = 0.3  # of the unit's products, the rest being those of padding
_MOST_BLOCKS = 24  # along each side of a workgroup's share
_STRAGGLING = 0.5  # of a workgroup: cores differ in speed, so some wait for the last one
_MOST_WASTE_TO_SPLIT = 2  # with more, vectors are as fast


@dataclass(frozen=True)
class Plan:
    """A *slab* is as many steps of the sum as one instruction takes."""

    instruction: MatrixInstruction
    splits: bool
    """Whether the operands are f32."""
    rows: int
    columns: int
    slabs: int
    """In the whole sum."""
    slabs_at_once: int


def plan_for(contraction: Contraction, target: CpuTarget) -> Plan | None:
    c = contraction
    is_static = isinstance(c.step_count, int) and isinstance(c.column_count, int)
    if not is_static or 0 in c.extents or has_many_products(c):
        return None
    splits = {operand.shaped.element for operand in c.op.operands} == {types.f32}
    instruction = _instruction(c, target, splits)
    if instruction is None or expr.at_most(c.row_count, LEAST_ROWS - 1):
        return None
    costs = _Costs(c, target, instruction, splits)
    height, width = costs.best_share()
    if splits:
        waste = costs.waste((height, width), target.sharing.many_cores) / costs.use
        repays = isinstance(c.row_count, int) and waste <= _MOST_WASTE_TO_SPLIT
    else:
        has_words = c.extents[c.depth[-1]] % instruction.steps_in_a_word == 0
        repays = has_words and costs.use >= _LEAST_USE
    if not repays:
        return None
    # The weights of one panel stay in the first-level cache, while the rows go by.
    fitting = target.l1_bytes // 2 // (2 * REGISTER_BYTES)
    at_once = math.ceil(costs.slabs / math.ceil(costs.slabs / fitting))
    return Plan(instruction, splits, height * BLOCK, width * BLOCK, costs.slabs, at_once)


def _instruction(c: Contraction, target: CpuTarget, splits: bool) -> MatrixInstruction | None:
    wanted = (np.dtype(bfloat16),) * 2 if splits else (c.dtype_of(c.left), c.dtype_of(c.right))
    units = (each for each in target.instructions if each.has_registers)
    is_wide = c.sum_type in (types.f32, types.i32)
    return next((each for each in units if (each.left, each.right) == wanted and is_wide), None)


class _Costs:
    """A contraction's likely sizes, in blocks, and the cycles that the work on them takes."""

    def __init__(
        self, c: Contraction, target: CpuTarget, instruction: MatrixInstruction, splits: bool
    ) -> None:
        self.unit, self.sharing = target.matrix_unit, target.sharing
        *outer, last = map(expr.estimate, c.sizes(c.depth))
        self.slabs = math.prod(outer) * math.ceil(last / instruction.depth)
        self.batch = max(1, expr.estimate(expr.product(c.sizes(c.batch)), 1))
        rows = c.row_count if isinstance(c.row_count, int) else 4 * BLOCK
        columns = expr.estimate(c.column_count)
        self.down, self.across = math.ceil(rows / BLOCK), math.ceil(columns / BLOCK)
        padded = self.slabs * instruction.depth * self.across * BLOCK
        self.use = math.prod(outer) * last * columns / padded
        self.product = 4 * self.unit.cycles * (len(PAIRS_OF_PARTS) if splits else 1)
        self.staging = self.unit.cycles_to_split if splits else self.unit.cycles_to_copy
        self.fetching = self.unit.cycles_to_split if splits else self.unit.cycles_to_fetch

    def best_share(self) -> tuple[int, int]:
        """The workgroup's height and width with which few cores, and many, are done soonest."""
        heights, widths = (range(1, min(n, _MOST_BLOCKS) + 1) for n in (self.down, self.across))
        cores = self.sharing.least_cores, self.sharing.many_cores
        shares = [(height, width) for height in heights for width in widths]
        return min(shares, key=lambda share: sum(self.waste(share, count) for count in cores))

    def waste(self, share: tuple[int, int], cores: int) -> float:
        """The time that the busiest core takes, over that of its share of the bare products."""
        height, width = share
        workgroups = self.batch * math.ceil(self.down / height) * math.ceil(self.across / width)
        slab = height * width * self.product + height * self.staging + width * self.fetching
        turns = math.ceil(workgroups / cores) + _STRAGGLING
        busiest = turns * (self.slabs * slab + self.unit.cycles_to_start)
        return busiest * cores / (self.batch * self.down * self.across * self.slabs * self.product)
