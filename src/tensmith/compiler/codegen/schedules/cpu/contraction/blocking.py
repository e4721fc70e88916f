"""How a contraction is cut up: into workgroups, into blocks for the caches, and into tiles."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tensmith.compiler.analysis.access import is_windowed
from tensmith.compiler.analysis.contraction import Contraction
from tensmith.compiler.codegen.schedules.cpu.machine import lanes_of
from tensmith.compiler.codegen.schedules.cpu.tiles import Tile, choose_tile
from tensmith.compiler.ir import Index, expr, types
from tensmith.compiler.targets.cpu import CpuTarget

PANEL = "tensmith.panel"
"""On a contraction: the width in which its weights are packed, to suit another entry point."""

_MIN_BAND_ROWS, _MAX_BAND_ROWS = 128, 512
_STEPS_IN_A_ROUND_BLOCK = 32


@dataclass(frozen=True)
class Blocking:
    """The rows are cut into bands, whose left operand stays in the cache for all columns.

    A workgroup computes `rows` of a band by `columns`. It sums in blocks of `depth` steps of the
    loop `depth_loop`, with the loops after that one whole.
    """

    tile: Tile
    rows: int
    columns: int
    workgroups_per_band: int = 1
    depth_loop: int = 0
    depth: int | None = None
    streams: bool = False
    """Whether the right operand is too large to stay in the cache, and so is worth prefetching."""


def steps_per_instruction(contraction: Contraction) -> int:
    """Products of bytes are summed four at a time, from weights that are packed for it."""
    elements = [operand.shaped.element for operand in contraction.op.operands]
    are_bytes = elements == [types.i8, types.i8, types.i32]
    return 4 if are_bytes and contraction.extents[contraction.depth[-1]] % 4 == 0 else 1


def tile_for(contraction: Contraction, target: CpuTarget, columns: Index | None = None) -> Tile:
    rows = expr.product(contraction.sizes(contraction.rows))
    panel = contraction.op.attributes.get(PANEL, 0) if columns is None else 0
    columns = contraction.extents[contraction.column] if columns is None else columns
    # Without an instruction for it, a sum of byte products needs both halves of each operand.
    steps = steps_per_instruction(contraction)
    halves = steps > 1 and all(instruction.depth != steps for instruction in target.instructions)
    registers = target.vector_registers * 2 // 3 if halves else target.vector_registers
    width = lanes_of(target, contraction.sum_type)
    slides = is_windowed(contraction.op)
    run = contraction.extents[contraction.rows[-1]] if slides and contraction.rows else 0
    return choose_tile(
        target.core, registers - (not target.has_fma), width, rows, columns, run, panel
    )


def choose_blocking(contraction: Contraction, target: CpuTarget) -> Blocking:
    tile, group = tile_for(contraction, target), steps_per_instruction(contraction)
    core, sharing = target.core, target.sharing
    batch, rows, columns, depth = (
        max(1, expr.estimate(expr.product(contraction.sizes(loops))))
        for loops in (contraction.batch, contraction.rows, (contraction.column,), contraction.depth)
    )
    cache = target.l2_bytes * group // types.dtype_of(contraction.sum_type).itemsize
    row_tiles, panels = -(-rows // tile.rows), -(-columns // tile.columns)
    streams = batch * columns * depth > cache // 4
    busy_rows = max(min(rows, tile.rows), core.rows_that_a_stream_costs * streams)
    least = -(-sharing.least_products * group // (busy_rows * tile.columns * depth))
    share = max(least, batch * row_tiles * panels // sharing.wanted_workgroups)  # in tiles

    if not streams and rows > columns:  # a workgroup takes all the columns of a few rows
        most = max(1, min(share // panels, cache // 8 // (depth * tile.rows)))
        return Blocking(
            tile,
            _even_share(row_tiles, most, sharing.least_cores) * tile.rows,
            panels * tile.columns,
        )

    band = max(_MIN_BAND_ROWS, min(_MAX_BAND_ROWS, cache // 2 // depth)) // tile.rows + 1
    if all(isinstance(size, int) for size in contraction.sizes(contraction.rows)):
        # Cores that keep to their own rows, layer after layer, exchange next to no data.
        if not streams or (
            batch == 1 and rows >= sharing.least_cores * core.rows_that_hide_a_stream
        ):
            band = min(band, -(-row_tiles // sharing.least_cores))
        band = _even_share(row_tiles, band, sharing.least_cores)
    depth_loop, depth_block = _depth_block(contraction, cache // 5 // tile.columns)
    cuts = 1 if depth_block else max(1, min(band, row_tiles) // share)
    height = -(-band // cuts)
    width = max(1, least // min(height, row_tiles))
    blocks = -(-band // height), depth_loop, depth_block
    return Blocking(tile, height * tile.rows, width * tile.columns, *blocks, streams)


def _even_share(count: int, most: int, cores: int) -> int:
    """At most `most`, and such that the shares of `count` are nearly equal, and suit the cores."""
    shares = -(-count // most)
    if shares > 1:
        shares += -shares % cores
    return -(-count // shares)


def _depth_block(contraction: Contraction, most: int) -> tuple[int, int | None]:
    """The loop to cut so that a block has about `most` steps, and the length of its pieces."""
    sizes = [size for size in contraction.sizes(contraction.depth) if isinstance(size, int)]
    is_one_row = expr.product(contraction.sizes(contraction.rows)) == 1  # so nothing is used twice
    if len(sizes) < len(contraction.depth) or math.prod(sizes) <= most * 3 // 2 or is_one_row:
        return 0, None
    loop = next(n for n in range(len(sizes)) if math.prod(sizes[n + 1 :]) <= most)
    unit = _STEPS_IN_A_ROUND_BLOCK if loop == len(sizes) - 1 else 1
    most = max(1, most // math.prod(sizes[loop + 1 :]) // unit) * unit
    dividing = (size for size in range(most, most // 2, -unit) if sizes[loop] % size == 0)
    return loop, min(sizes[loop], next(dividing, most))
