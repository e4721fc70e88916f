"""The register tile: a block of sums that stays in registers while products are added to it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from tensmith.compiler.codegen.emit.emitter import Emitter, Lanes
from tensmith.compiler.dialects import math
from tensmith.compiler.ir import Index, Value, expr
from tensmith.compiler.targets.cpu import Core

_MAX_ROWS, _MAX_VECTORS = 14, 8


@dataclass(frozen=True)
class Tile:
    rows: int
    vectors: int
    width: int

    @property
    def columns(self) -> int:
        return self.vectors * self.width


@lru_cache(maxsize=1 << 10)
def choose_tile(
    core: Core,
    registers: int,
    width: int,
    rows: Index,
    columns: Index,
    run: Index = 0,
    panel: int = 0,
    together: int = 1,
) -> Tile:
    """The tile that covers a `rows` by `columns` result in the fewest cycles.

    The left operand's rows are evenly spaced within each `run` of them, or throughout if that is 0.
    A `panel` other than 0 is the number of columns that the tile must have.
    One instruction takes `together` rows, and as many vectors of the right operand are held for it.
    """
    candidates = [
        Tile(tile_rows, vectors, width)
        for vectors in range(1, _MAX_VECTORS + 1)
        if panel in (0, vectors * width)
        for tile_rows in range(1, _MAX_ROWS + 1)
        if tile_rows <= core.address_registers or run % tile_rows == 0
        if tile_rows == 1 or tile_rows % together == 0
        if (tile_rows + min(together, tile_rows)) * vectors + 1 <= registers
    ]
    return min(candidates, key=lambda tile: (_cycles(core, tile, rows, columns), -tile.rows))


def _cycles(core: Core, tile: Tile, rows: Index, columns: Index) -> float:
    """For one step of the sum. Where a size is not known, the last tile is computed whole."""
    vectors = expr.ceildiv(columns, tile.width)
    return sum(
        row_tiles * column_tiles * _step_cycles(core, tile_rows, tile_vectors)
        for tile_rows, row_tiles in _cover(rows, tile.rows)
        for tile_vectors, column_tiles in _cover(vectors, tile.vectors)
    )


def _cover(extent: Index, size: int) -> list[tuple[int, float]]:
    if isinstance(extent, int):
        return [(size, extent // size), (extent % size, extent % size > 0)]
    typical = [max(0, expr.estimate(extent, n)) or n for n in (16, 50, 128)]
    return [(size, sum(-(-n // size) / max(n, 1) for n in typical))]


def _step_cycles(core: Core, rows: int, vectors: int) -> float:
    loads = (rows + vectors) / core.loads_per_cycle
    arithmetic = rows * vectors / core.fmas_per_cycle
    streaming = vectors * core.cycles_per_streamed_vector
    return max(loads, arithmetic, streaming, core.fma_latency) + loads / 8


def vectors_of(e: Emitter, length: Index, tile: Tile) -> list[Lanes]:
    """The vectors that hold the first `length` columns of a tile."""
    starts = range(0, length if isinstance(length, int) else tile.columns, tile.width)
    counts = [expr.minimum(tile.width, length - start) for start in starts]
    return [Lanes(tile.width, n if isinstance(n, int) else e.variable(e.index(n))) for n in counts]


def add_products(
    e: Emitter, sums: list[Value], left: Callable[[int], Value], right: Sequence[Value]
) -> None:
    """`sums[row][n] += left(row) * right[n]`, with `sums` listed row by row."""
    width = right[0].shaped.size
    for row in range(len(sums) // len(right)):
        factor = e.scalar(e.spread(left(row), Lanes(width, width)))
        for n, vector in enumerate(map(e.scalar, right), row * len(right)):
            total = e.scalar(sums[n])
            if total.is_float:
                sums[n] = factor.apply(math.FmaOp, vector, total).value
            else:
                sums[n] = (total + factor * vector).value
