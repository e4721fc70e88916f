"""How a contraction is cut up: into workgroups, into blocks for the caches, and into tiles."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tensmith.compiler.codegen.cpu.machine import lanes_of
from tensmith.compiler.codegen.cpu.tiles import Tile, choose_tile
from tensmith.compiler.codegen.targets import CpuTarget
from tensmith.compiler.ir import FloatType, Index, Type, expr, types
from tensmith.compiler.optimize.contraction import Contraction

_MIN_WORKGROUP_PRODUCTS = 1 << 18  # about two microseconds
_WANTED_WORKGROUPS = 48
_MAX_BAND_ROWS = 512


@dataclass(frozen=True)
class Blocking:
    """The rows are cut into bands, whose left operand stays in the cache for all columns.

    A workgroup computes `rows` of a band by `columns`. It sums in blocks of `depth` steps of the
    loop `depth_loop`, with the loops after that one whole.
    """

    tile: Tile
    rows: int
    columns: int
    workgroups_per_band: int
    depth_loop: int
    depth: int | None
    streams: bool
    """Whether the right operand is too large to stay in the cache, and so is worth prefetching."""


def sum_type(contraction: Contraction) -> Type:
    element = contraction.op.result.shaped.element
    return types.f32 if isinstance(element, FloatType) and element.width < 32 else element


def tile_for(contraction: Contraction, target: CpuTarget, columns: Index | None = None) -> Tile:
    rows = expr.product(contraction.sizes(contraction.rows))
    columns = contraction.extents[contraction.column] if columns is None else columns
    return choose_tile(target, lanes_of(target, sum_type(contraction)), rows, columns)


def choose_blocking(contraction: Contraction, target: CpuTarget) -> Blocking:
    tile = tile_for(contraction, target)
    all_rows = expr.product(contraction.sizes(contraction.rows))
    batch, rows, columns, depth = (
        max(1, expr.estimate(expr.product(contraction.sizes(loops))))
        for loops in (contraction.batch, contraction.rows, (contraction.column,), contraction.depth)
    )
    cache = target.l2_bytes // types.dtype_of(sum_type(contraction)).itemsize
    depth_loop, depth_block = _depth_block(contraction, cache // 5 // tile.columns)
    row_tiles, panels = -(-rows // tile.rows), -(-columns // tile.columns)
    tile_products = tile.rows * tile.columns * depth
    least = -(-_MIN_WORKGROUP_PRODUCTS // tile_products)
    tiles = max(least, batch * row_tiles * panels // _WANTED_WORKGROUPS)

    streams = batch * columns * depth > cache // 4
    if not streams and rows > columns:  # a workgroup takes all columns of a few rows
        height = max(1, min(tiles // panels, cache // 8 // (depth * tile.rows)))
        height = _even_share(row_tiles, height)
        return Blocking(tile, height * tile.rows, panels * tile.columns, 1, 0, None, False)

    band = max(128, min(_MAX_BAND_ROWS, cache // 2 // depth)) // tile.rows + 1
    if isinstance(all_rows, int):
        band = row_tiles if row_tiles <= band * 3 // 2 else _even_share(row_tiles, band)
    cuts = 1 if depth_block else max(1, min(band, row_tiles) // tiles)
    height = -(-band // cuts)
    width = max(1, least // min(height, row_tiles))
    return Blocking(
        tile,
        height * tile.rows,
        width * tile.columns,
        -(-band // height),
        depth_loop,
        depth_block,
        streams,
    )


def _even_share(count: int, most: int) -> int:
    """At most `most`, and such that the shares of `count` are nearly equal, and even in number."""
    shares = -(-count // most)
    return -(-count // (shares + shares % 2 * (shares > 1)))


def _depth_block(contraction: Contraction, most: int) -> tuple[int, int | None]:
    extents = contraction.sizes(contraction.depth)
    if not all(isinstance(extent, int) for extent in extents):
        return 0, None
    sizes = [expr.estimate(extent) for extent in extents]
    if math.prod(sizes) <= most * 3 // 2:
        return 0, None
    loop = next(n for n in range(len(sizes)) if math.prod(sizes[n + 1 :]) <= most)
    most = max(1, most // math.prod(sizes[loop + 1 :]))
    dividing = (size for size in range(most, most // 2, -1) if sizes[loop] % size == 0)
    return loop, min(sizes[loop], next(dividing, most))
