"""How producers bring one side of a product into its tiles, stage by stage."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar

from tensmith.compiler.analysis.access import Position
from tensmith.compiler.codegen.emit import ptx
from tensmith.compiler.codegen.schedules.cuda.contraction.sides import Side, Way
from tensmith.compiler.codegen.schedules.cuda.contraction.windows import WindowCopy
from tensmith.compiler.codegen.schedules.cuda.hopper import copies, roles
from tensmith.compiler.codegen.schedules.cuda.hopper.ring import Ring
from tensmith.compiler.codegen.schedules.cuda.hopper.tiles import CHUNK, SLAB, Tile, fence_for_async
from tensmith.compiler.codegen.schedules.cuda.hopper.wgmma import WARP, WARPGROUP
from tensmith.compiler.codegen.schedules.gpu.workgroup import QUAD, WORD_BYTES, Workgroup
from tensmith.compiler.dialects import gpu, vector
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Index, Value, expr, types


class Feed(ABC):
    arrivals: ClassVar[int]
    """With which it reports a stage as full."""

    def __init__(self, group: Workgroup, side: Side, tiles: list[Tile]) -> None:
        """There is a tile for each part."""
        self.group, self.e, self.side, self.tiles = group, group.e, side, tiles

    def begin(self, batch: Position, first: Index) -> None:
        """For a block whose lines start at `first`."""
        self.batch, self.first = batch, first

    def read(self, start: Index) -> None:
        """For a stage whose steps begin at `start`, before there is room for it."""
        self.start = start

    @abstractmethod
    def fill(self, ring: Ring, use: Index) -> None: ...


class ByEngine(Feed):
    """One thread runs it."""

    arrivals = 1
    copy: copies.BulkCopy | WindowCopy


class Windows(ByEngine):
    copy: WindowCopy

    def __init__(self, group: Workgroup, side: Side, tiles: list[Tile]) -> None:
        super().__init__(group, side, tiles)
        assert side.image is not None
        self.copy = WindowCopy(group, side.image, tiles[0])

    def begin(self, batch: Position, first: Index) -> None:
        self.copy.start_at(self.group.clamped(first, self.side.contraction.row_count))

    def fill(self, ring: Ring, use: Index) -> None:
        tile = self.tiles[0].stage(ring.stage(use))
        ring.expect(use, tile.bytes)
        self.copy.load(tile, self.start, ring.full(use))


class Bulk(ByEngine):
    copy: copies.BulkCopy

    def __init__(
        self, group: Workgroup, side: Side, tiles: list[Tile], sharers: int, rank: Index
    ) -> None:
        super().__init__(group, side, tiles)
        assert side.layout is not None
        self.copy, self._rank = copies.BulkCopy(group, side.layout, tiles[0], sharers), rank

    def fill(self, ring: Ring, use: Index) -> None:
        tile = self.tiles[0].stage(ring.stage(use))
        ring.expect(use, tile.bytes)
        for piece, corner in self._pieces(tile):
            self.copy.load(piece, corner, ring.full(use), self._rank)

    def warm(self) -> None:
        for piece, corner in self._pieces(self.tiles[0]):
            self.copy.warm(piece, corner, self._rank)

    def _pieces(self, tile: Tile) -> Iterator[tuple[Tile, Position]]:
        if self.side.way is Way.BULK:
            yield tile, (*self.batch, *self.side.ordered(self.first, self.start))
            return
        for n in range(tile.columns // SLAB):
            yield tile.slab(n), (*self.batch, self.first // SLAB + n, self.start, 0)


class _ByThreads(Feed):
    """Each thread of a warpgroup takes the same few columns in some of a tile's rows.

    A line past the end repeats the last one, and a step past the end is zero.
    """

    lanes = CHUNK

    def begin(self, batch: Position, first: Index) -> None:
        super().begin(batch, first)
        tile, width = self.tiles[0], self.lanes.width
        across = min(tile.columns, SLAB) // width
        row, piece = self.group.places(self.group.thread % WARPGROUP, (WARPGROUP // across, across))
        rows = [row + n for n in range(0, tile.rows, WARPGROUP // across)]
        columns = [piece * width + n for n in range(0, tile.columns, across * width)]
        self.cells = [(row, column) for row in rows for column in columns]
        lines, self._steps = self.side.ordered(rows, columns)
        sizes, in_lanes = self.side.line_sizes, self.side.turned
        self._lines = {line: self._positions(first + line, sizes, in_lanes) for line in lines}

    def read(self, start: Index) -> None:
        super().read(start)
        sizes, in_lanes = self.side.step_sizes, not self.side.turned
        self._places = {n: self._positions(start + n, sizes, in_lanes) for n in self._steps}

    def _positions(self, number: Index, sizes: Position, in_lanes: bool) -> list[Position]:
        """One, which mentions the lane if it must and can; else one for each lane."""
        group, total, width = self.group, expr.product(sizes), self.lanes.width
        if not in_lanes or not self._is_whole(sizes):
            numbers = range(width if in_lanes else 1)
            return [self._position(group.clamped(number + n, total), sizes) for n in numbers]
        last = max(axis for axis, size in enumerate(sizes) if size != 1)
        pieces = (*sizes[:last], sizes[last] // width, *sizes[last + 1 :])
        found = self._position(group.clamped(number // width, total // width), pieces)
        return [(*found[:last], found[last] * width + self.lanes.lane, *found[last + 1 :])]

    def _position(self, number: Index, sizes: Position) -> Position:
        return tuple(self.group.places(number, sizes))

    def _is_whole(self, sizes: Position) -> bool:
        """Whether a thread's columns are steps of one loop."""
        return next((size for size in reversed(sizes) if size != 1), 1) % self.lanes.width == 0

    def _sources(self, row: Index, column: Index) -> list[tuple[Position, Position]]:
        line, step = self.side.ordered(row, column)
        return [(a, b) for a in self._lines[line] for b in self._places[step]]

    def _is_summed(self, row: Index, column: Index) -> Value | None:
        step, steps = (
            self.start + self.side.ordered(row, column)[1],
            self.side.contraction.step_count,
        )
        if not self.side.turned and steps % self.lanes.width != 0:
            step += self.lanes.lane
        return None if expr.at_most(step + 1, steps) else self.e.less(step, steps, self.lanes)


class Gathered(_ByThreads):
    arrivals = WARPGROUP

    def fill(self, ring: Ring, use: Index) -> None:
        e, tile, lane = self.e, self.tiles[0].stage(ring.stage(use)), self.lanes.lane
        for cell in self.cells:
            element = self.side.at(self.batch, *self._sources(*cell)[0])
            stored = copies.find_stored(self.group.kernel, element)
            assert stored is not None
            tests = [e.less(index, end, unsigned=True) for index, end in stored.bounds]
            guard = e.all_of([*tests, self._is_summed(*cell)], self.lanes)
            address = expr.substitute(stored.address, {str(lane): 0})
            copies.copy_async(self.group, tile, *cell, stored.array, address, guard)
        ring.fill_after_copies(use)


class Computed(_ByThreads):
    arrivals = WARPGROUP // WARP

    def __init__(self, group: Workgroup, side: Side, tiles: list[Tile]) -> None:
        super().__init__(group, side, tiles)
        sizes = side.ordered(side.line_sizes, side.step_sizes)[1]
        self.lanes = QUAD
        if types.byte_width(side.use.value.shaped.element) < WORD_BYTES or not self._is_whole(
            sizes
        ):
            self.lanes = CHUNK

    def read(self, start: Index) -> None:
        super().read(start)
        self._values = [self._load(*cell) for cell in self.cells]

    def fill(self, ring: Ring, use: Index) -> None:
        e = self.e
        for cell, value in zip(self.cells, self._values, strict=True):
            x = e.scalar(value)
            if (is_summed := self._is_summed(*cell)) is not None:
                x = e.scalar(e.spread(is_summed, self.lanes)).select(x, 0)
            for tile, part in zip(self.tiles, self._parts(x), strict=True):
                tile.stage(ring.stage(use)).store(part.value, *cell, self.lanes)
        fence_for_async(e)
        roles.sync_warp(e)
        with e.when(e.less(self.group.thread % WARP, 1)):
            ring.fill(use)

    def _load(self, row: Index, column: Index) -> Value:
        elements = (self.side.at(self.batch, *source) for source in self._sources(row, column))
        lanes = self.lanes
        values = [self.group.elements.at(*element, lanes) for element in elements]
        return self.e.emit(gpu.PackOp(values)) if values[1:] else self.e.spread(values[0], lanes)

    def _parts(self, x: Scalar) -> Iterator[Scalar]:
        """Each is the nearest to what the others left, so that their errors have either sign."""
        side = self.side
        rest = x.to(types.f32) if side.parts > 1 else x
        rest = rest if side.gain == 1 else rest * side.gain
        yield (part := rest.to(side.element))
        for _ in range(side.parts - 1):
            rest -= self._widened(part)
            yield (part := rest.to(side.element))

    def _widened(self, part: Scalar) -> Scalar:
        """By one instruction for each element, from the pair that it shares a register with."""
        e, halves = self.e, []
        for n in range(0, self.lanes.width, 2):
            pair = e.emit(vector.ShuffleOp(part.value, part.value, [n, n + 1]))
            for text in "shl.b32 $out, $pair, 16;", "and.b32 $out, $pair, 0xffff0000;":
                halves += ptx.instruction(e, text, results=[types.f32], pure=True, pair=pair)
        return e.scalar(e.emit(gpu.PackOp(halves)))
