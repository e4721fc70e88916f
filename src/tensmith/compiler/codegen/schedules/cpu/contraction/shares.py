"""A workgroup's share of a contraction, and the loops that go through it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from tensmith.compiler.analysis.contraction import Contraction
from tensmith.compiler.codegen.emit.kernel import Grid, Kernel
from tensmith.compiler.codegen.schedules.cpu.contraction.blocking import Blocking
from tensmith.compiler.codegen.schedules.cpu.contraction.pieces import Panel, Rows, Span
from tensmith.compiler.codegen.schedules.cpu.tiles import Tile, vectors_of
from tensmith.compiler.ir import Index, Value, expr


def grid_of(contraction: Contraction, blocking: Blocking) -> Grid:
    """By the rows within a band, by columns, and by batch and band."""
    row_groups = expr.ceildiv(contraction.row_count, blocking.rows)
    return (
        expr.minimum(blocking.workgroups_per_band, row_groups),
        _workgroups_across(contraction, blocking),
        expr.product(_batches_and_bands(contraction, blocking)),
    )


def _workgroups_across(contraction: Contraction, blocking: Blocking) -> Index:
    column_groups = expr.ceildiv(contraction.column_count, blocking.columns)
    if blocking.across is not None:
        return blocking.across[0]
    if blocking.least_rows == 1 or column_groups == 1:
        return column_groups
    repaid = expr.ceildiv(contraction.row_count, blocking.least_rows)
    return expr.minimum(column_groups, expr.maximum(1, repaid))


def _batches_and_bands(contraction: Contraction, blocking: Blocking) -> list[Index]:
    row_groups = expr.ceildiv(contraction.row_count, blocking.rows)
    bands = expr.ceildiv(row_groups, blocking.workgroups_per_band)
    return [*contraction.sizes(contraction.batch), bands]


class Share:
    def __init__(
        self, kernel: Kernel, contraction: Contraction, blocking: Blocking, tile: Tile
    ) -> None:
        self.e, self.contraction, self.blocking = kernel.emitter, contraction, blocking
        self.tile = tile
        row_group, self._column_group, number = kernel.workgroup(grid_of(contraction, blocking))
        extents = _batches_and_bands(contraction, blocking)
        *batch, band = map(self.e.named, expr.delinearize(number, extents), extents)
        self.batch = tuple(batch)
        self._band_start = band * blocking.workgroups_per_band * blocking.rows
        self.first_row = self._band_start + row_group * blocking.rows
        self._first_group, self._end_group = self._run_of_groups()
        self.first_column = self._first_group * blocking.columns
        self.end_column = expr.minimum(
            self.first_column + blocking.columns, contraction.column_count
        )

    @property
    def row_count(self) -> Index:
        return expr.minimum(self.blocking.rows, self.contraction.row_count - self.first_row)

    @property
    def has_columns(self) -> Value | bool:
        return self.e.is_less(self._first_group, self._end_group)

    def panels(self, carried: list[Value] | None = None) -> Iterator[Panel]:
        e, columns = self.e, self.contraction.column_count
        for group in self._column_groups(carried):
            for start, length in e.tile(group, columns, self.blocking.columns, carried):
                for offset, count in e.tiles(length, self.tile.columns, carried):
                    yield Panel(start + offset, vectors_of(e, count, self.tile))

    def _column_groups(self, carried: list[Value] | None) -> Iterator[Index]:
        groups = expr.ceildiv(self.contraction.column_count, self.blocking.columns)
        if (count := self._end_group - self._first_group) == 1:
            yield self._first_group
            return
        for turn in self.e.loop(count, carried):
            yield self.e.named(self._first_group + turn, groups)

    def _run_of_groups(self) -> tuple[Index, Index]:
        """It has several groups of columns if the grid has no workgroup for each."""
        groups = expr.ceildiv(self.contraction.column_count, self.blocking.columns)
        if (across := _workgroups_across(self.contraction, self.blocking)) == groups:
            return self._column_group, self._column_group + 1
        busy = self.blocking.across[1] if self.blocking.across else across
        busy = busy if isinstance(busy, int) else self.e.variable(self.e.index(busy), 1)
        places = [self._column_group, self._column_group + 1]
        if self.blocking.across:
            places = [expr.ceildiv(place * busy, across) for place in places]
        first, end = (place * groups // busy for place in places)
        return self.e.named(first, groups + 1), self.e.named(end, groups + 1)

    def spans(self) -> Iterator[Span]:
        e, loop, size = self.e, self.blocking.depth_loop, self.blocking.depth
        extents = list(self.contraction.sizes(self.contraction.depth))
        if size is None:
            yield Span([0] * len(extents), extents)
            return
        counts, inner = [*extents[:loop], expr.ceildiv(extents[loop], size)], extents[loop + 1 :]
        for number in e.loop(expr.product(counts)):
            *outer, part = map(e.named, expr.delinearize(number, counts), counts)
            yield Span(
                starts=[*outer, part * size, *[0] * len(inner)],
                lengths=[*[1] * loop, expr.minimum(size, extents[loop] - part * size), *inner],
                has_previous=e.is_less(0, number),
                is_last=e.is_less(expr.product(counts), number + 2),
            )

    def row_tiles(self) -> Iterator[Rows]:
        rows, size = self.contraction.row_count, self.tile.rows
        # Whole images often make whole tiles, however many of them there are.
        if (isinstance(rows, int) or rows % size == 0) and self.blocking.rows % size == 0:
            return self._tiles_of_known_heights(rows)
        return self._tiles_of_any_height()

    def _tiles_of_known_heights(self, rows: Index) -> Iterator[Rows]:
        """A loop over whole tiles. One workgroup also has the rows that are left over."""
        e, size = self.e, self.tile.rows
        whole, most = rows // size, self.blocking.rows // size
        first = self.first_row // size
        for number in e.loop(expr.minimum(most, whole - first) if whole != 0 else 0):
            yield self._rows(e.named(first + number, whole) * size, size, size)
        if isinstance(rows, int) and (left_over := rows % size):
            with e.when(rows <= self.blocking.rows or e.less(whole - first, most, unsigned=True)):
                yield self._rows(whole * size, left_over, left_over)

    def _tiles_of_any_height(self) -> Iterator[Rows]:
        """There is code for three heights, and each tile takes the lowest that holds its rows."""
        e, size = self.e, self.tile.rows
        for number in e.loop(expr.ceildiv(self.row_count, size)):
            count = expr.minimum(size, self.row_count - number * size)
            for lower, height in itertools.pairwise(sorted({0, 1, size // 2, size})):
                with e.when(e.less(count - lower - 1, height - lower, unsigned=True)):
                    rows = 1 if height == 1 else e.variable(e.index(count), lower + 1, height + 1)
                    yield self._rows(self.first_row + number * size, rows, height)

    def _rows(self, first: Index, count: Index, height: int) -> Rows:
        return Rows(first, count, height, first - self._band_start)
