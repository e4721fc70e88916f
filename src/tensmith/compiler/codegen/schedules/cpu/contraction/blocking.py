"""How a contraction is cut up: into workgroups, into blocks for the caches, and into tiles."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tensmith.compiler.analysis.access import is_windowed
from tensmith.compiler.analysis.contraction import Contraction
from tensmith.compiler.codegen.schedules.cpu.contraction.matrix_plan import (
    BLOCK,
    Plan,
    plan_for,
)
from tensmith.compiler.codegen.schedules.cpu.contraction.squares import instruction_for_squares
from tensmith.compiler.codegen.schedules.cpu.machine import lanes_of
from tensmith.compiler.codegen.schedules.cpu.tiles import Tile, choose_tile
from tensmith.compiler.ir import Index, expr, types
from tensmith.compiler.targets.cpu import CpuTarget

_MIN_BAND_ROWS, _MAX_BAND_ROWS = 128, 512
_STEPS_IN_A_ROUND_BLOCK = 32
_ROWS_IN_BLOCKS, _COLUMNS_IN_BLOCKS, _COLUMNS_FOR_A_ROW = 32, 64, 16  # in a workgroup


@dataclass(frozen=True)
class Blocking:
    """The rows are cut into bands, whose left operand stays in the cache for all columns.

    A workgroup computes `rows` of a band by `columns`. It sums in blocks of `depth` steps of the
    loop `depth_loop`, with the loops after that one whole.
    """

    tile: Tile
    rows: int
    columns: int
    steps_at_once: int
    workgroups_per_band: int = 1
    depth_loop: int = 0
    depth: int | None = None
    streams: bool = False
    """Whether the right operand is too large to stay in the cache, and so is worth prefetching."""
    plan: Plan | None = None
    """For the variants that have a matrix unit."""
    least_rows: int = 1
    """If the rows turn out to be few, a workgroup takes more columns: as much work as so many whole
    rows. Another core would only delay a step of a small recurrent layer."""
    across: tuple[Index, Index] | None = None
    """If a workgroup takes `columns` many times: how many lie side by side, and how many of those
    have work. A grid is recorded for many numbers of rows, and each core should get some."""


def steps_per_instruction(contraction: Contraction, target: CpuTarget) -> int:
    """Narrow products are summed a word at a time, from weights that are packed for it."""
    elements = [operand.shaped.element for operand in contraction.op.operands]
    steps = 1
    if elements == [types.i8, types.i8, types.i32] or contraction.op.in_blocks:
        steps = 4
    elif elements == [types.bf16, types.bf16, types.f32] and target.multiplies_bf16:
        steps = 2
    return steps if contraction.extents[contraction.depth[-1]] % steps == 0 else 1


def tile_for(
    contraction: Contraction, target: CpuTarget, steps: int, columns: Index | None = None
) -> Tile:
    """Given `columns`, it is the tile for one panel of that width."""
    if contraction.op.in_blocks:  # Its sums in integers take half of the registers.
        return Tile(target.vector_registers // 4, 2, lanes_of(target, types.i32))
    rows = contraction.row_count
    panel = contraction.op.panel if columns is None else 0
    columns = contraction.column_count if columns is None else columns
    # Without an instruction for it, a sum of narrow products needs both halves of each operand.
    halves = steps > 1 and all(instruction.depth != steps for instruction in target.instructions)
    registers = target.vector_registers * 2 // 3 if halves else target.vector_registers
    width = lanes_of(target, contraction.sum_type)
    slides = is_windowed(contraction.op)
    run = contraction.extents[contraction.rows[-1]] if slides and contraction.rows else 0
    together = 2 if steps > 1 and instruction_for_squares(contraction, target) else 1
    return choose_tile(
        target.core, registers - (not target.has_fma), width, rows, columns, run, panel, together
    )


def choose_blocking(contraction: Contraction, target: CpuTarget) -> Blocking:
    work = _Work(contraction, target)
    if contraction.op.in_blocks:
        return work.by_blocks()
    if contraction.op.panel in (0, BLOCK) and (plan := plan_for(contraction, target)):
        tile = Tile(target.core.address_registers, BLOCK // work.tile.width, work.tile.width)
        # Workgroups that follow one another read the same weights, if those are the larger operand.
        band = math.ceil(_MAX_BAND_ROWS / plan.rows) if work.streams else 1
        return Blocking(
            tile, plan.rows, plan.columns, work.at_once, band, streams=work.streams, plan=plan
        )
    # A batch whose size is not known may well be one, and must then still occupy all cores.
    rows = contraction.row_count
    few = rows if isinstance(rows, int) else max(expr.estimate(rows, 1), _MIN_BAND_ROWS)
    if not work.streams and few > work.columns:
        return _Work(contraction, target, few).by_rows()
    return work.by_bands()


class _Work:
    """A contraction's likely sizes, counted in tiles."""

    def __init__(self, contraction: Contraction, target: CpuTarget, rows: int = 0) -> None:
        c, self.core, self.sharing = contraction, target.core, target.sharing
        self.contraction, self.at_once = c, steps_per_instruction(c, target)
        self.tile = tile_for(c, target, self.at_once)
        sizes = expr.product(c.sizes(c.batch)), rows or c.row_count, c.column_count, c.step_count
        self.batch, self.rows, self.columns, self.steps = (max(1, expr.estimate(n)) for n in sizes)
        self.row_tiles = math.ceil(self.rows / self.tile.rows)
        self.panels = math.ceil(self.columns / self.tile.columns)
        self.cache = target.l2_bytes * self.at_once // types.dtype_of(c.sum_type).itemsize
        """In elements of the operands."""
        # Narrow weights are used up sooner, so as many of them are as much worth prefetching.
        self.streams = self.batch * self.columns * self.steps * self.at_once > self.cache // 4

    def by_rows(self) -> Blocking:
        """The right operand is small, so a workgroup takes all the columns of a few rows."""
        fitting = self.cache // 8 // (self.steps * self.tile.rows)
        height = self._even_share(max(1, min(self._wanted_tiles() // self.panels, fitting)))
        return Blocking(
            self.tile, height * self.tile.rows, self.panels * self.tile.columns, self.at_once
        )

    def by_bands(self) -> Blocking:
        band = self._band()
        depth_loop, depth = _depth_block(self.contraction, self.cache // 5 // self.tile.columns)
        cuts = 1 if depth else max(1, min(band, self.row_tiles) // self._wanted_tiles())
        height = math.ceil(band / cuts)
        width = max(1, self._least_tiles() // min(height, self.row_tiles))
        return Blocking(
            self.tile,
            rows=height * self.tile.rows,
            columns=width * self.tile.columns,
            steps_at_once=self.at_once,
            workgroups_per_band=math.ceil(band / height),
            depth_loop=depth_loop,
            depth=depth,
            streams=self.streams,
            least_rows=self._least_rows(),
        )

    def by_blocks(self) -> Blocking:
        """Each workgroup rounds its own rows, and the more it has, the more columns repay that."""
        c, cores = self.contraction, self.sharing.least_cores
        fitting = self.cache // 8 // (self.steps * self.tile.rows)
        rows = max(1, min(fitting, _ROWS_IN_BLOCKS // self.tile.rows)) * self.tile.rows

        def across(count: Index) -> Index:
            columns = _COLUMNS_IN_BLOCKS + _COLUMNS_FOR_A_ROW * expr.minimum(count, rows // 2)
            repaid = expr.ceildiv(self.columns, cores * columns) * cores
            return expr.minimum(repaid, min(self.panels, self.sharing.wanted_workgroups))

        most = across(c.row_count if isinstance(c.row_count, int) else 1)
        return Blocking(
            self.tile, rows, self.tile.columns, self.at_once, across=(most, across(c.row_count))
        )

    def _least_rows(self) -> int:
        c = self.contraction
        is_row_known = isinstance(c.column_count * c.step_count, int)
        if self.streams or not is_row_known or isinstance(c.row_count, int):
            return 1
        products = self.batch * self.columns * self.steps
        return math.ceil(self.sharing.least_products * self.at_once / products)

    def _least_tiles(self) -> int:
        """So many repay starting a workgroup."""
        waiting = self.core.rows_that_a_stream_costs if self.streams else 0
        products = max(min(self.rows, self.tile.rows), waiting) * self.tile.columns * self.steps
        return math.ceil(self.sharing.least_products * self.at_once / products)

    def _wanted_tiles(self) -> int:
        """In a workgroup."""
        tiles = self.batch * self.row_tiles * self.panels
        return max(self._least_tiles(), tiles // self.sharing.wanted_workgroups)

    def _band(self) -> int:
        """How many tiles of rows keep their left operand in the cache together."""
        rows = max(_MIN_BAND_ROWS, min(_MAX_BAND_ROWS, self.cache // 2 // self.steps))
        band, cores = rows // self.tile.rows + 1, self.sharing.least_cores
        if not isinstance(self.contraction.row_count, int):
            return band
        # Cores that keep to their own rows, layer after layer, exchange next to no data.
        hides_stream = self.batch == 1 and self.rows >= cores * self.core.rows_that_hide_a_stream
        if hides_stream or not self.streams:
            band = min(band, math.ceil(self.row_tiles / cores))
        return self._even_share(band)

    def _even_share(self, most: int) -> int:
        """At most `most` tiles of rows, in shares that are nearly equal and suit the cores."""
        shares = math.ceil(self.row_tiles / most)
        if shares > 1:
            shares += -shares % self.sharing.least_cores
        return math.ceil(self.row_tiles / shares)


def _depth_block(contraction: Contraction, most: int) -> tuple[int, int | None]:
    """The loop to cut so that a block has about `most` steps, and the length of its pieces."""
    sizes = [size for size in contraction.sizes(contraction.depth) if isinstance(size, int)]
    is_one_row = contraction.row_count == 1  # so nothing is used twice
    if len(sizes) < len(contraction.depth) or math.prod(sizes) <= most * 3 // 2 or is_one_row:
        return 0, None
    loop = next(n for n in range(len(sizes)) if math.prod(sizes[n + 1 :]) <= most)
    unit = _STEPS_IN_A_ROUND_BLOCK if loop == len(sizes) - 1 else 1
    most = max(1, most // math.prod(sizes[loop + 1 :]) // unit) * unit
    dividing = (size for size in range(most, most // 2, -unit) if sizes[loop] % size == 0)
    return loop, min(sizes[loop], next(dividing, most))
