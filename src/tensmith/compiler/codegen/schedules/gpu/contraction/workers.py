"""The two ways to multiply the tiles of a stage: thread by thread, or on matrix units."""

import itertools
from typing import Protocol

from tensmith.compiler.analysis.access import Position
from tensmith.compiler.codegen.emit.memory import Array
from tensmith.compiler.codegen.schedules.gpu.matrices import Matrices
from tensmith.compiler.codegen.schedules.gpu.workgroup import (
    QUAD,
    QUAD_BYTES,
    Workgroup,
    multiply_add,
)
from tensmith.compiler.dialects import gpu
from tensmith.compiler.ir import Index, Type, Value
from tensmith.compiler.targets.gpu import Tiling


class Workers(Protocol):
    """A block's rows form *bands*, each of which holds some of every worker's sums."""

    element: Type
    """Of the tiles."""
    bands: int
    padding: int
    """The words that `store_band` wants after each row, to spread over the banks."""
    sums: list[Value]

    def multiply(self, left: Array, right: Array, sums: list[Value]) -> None:
        """Adds this worker's part of a stage to `sums`."""

    def store_band(self, band: int, array: Array) -> None:
        """Writes this worker's sums of one band, at `[slice, row, column]`."""


class Threads:
    """Neighbouring threads take neighbouring quads, so that their reads do not collide."""

    padding = 0

    def __init__(self, group: Workgroup, tiling: Tiling, element: Type) -> None:
        self.group, self.tiling, self.element = group, tiling, element
        slices, self._down, self._across = tiling.workers
        near_across = min(self._across, group.card.cache_line_bytes // QUAD_BYTES)
        near_down = min(self._down, group.card.warp // near_across)
        warps = slices, self._down // near_down, self._across // near_across
        places = group.places(group.thread, (*warps, near_down, near_across))
        self._slice, far_y, far_x, near_y, near_x = places
        self._y, self._x = far_y * near_down + near_y, far_x * near_across + near_x
        self._run = QUAD.width if tiling.turns_left else 1  # of rows that lie together
        self._height, self._quads = tiling.share[0], tiling.share[1] // QUAD.width
        self.bands = self._height // self._run
        self.sums = [group.e.constant(0, element, QUAD)] * (self._height * self._quads)

    def multiply(self, left: Array, right: Array, sums: list[Value]) -> None:
        steps = self.tiling.depth // self.tiling.slices
        first, length = self._slice * steps, 1 if self.tiling.turns_left else QUAD.width
        unrolled = min(steps, self.group.device.unrolled_steps)
        for turn in self.group.e.loop(steps // unrolled, sums):
            for n in range(0, unrolled, length):
                self._add_steps(left, right, first + turn * unrolled + n, sums)

    def _add_steps(self, left: Array, right: Array, first: Index, sums: list[Value]) -> None:
        load = self.group.memory.load
        for n, factors in enumerate(self._left_factors(left, first)):
            quads = [load(right, (first + n, self._column(q)), QUAD) for q in range(self._quads)]
            for cell, (a, b) in enumerate(itertools.product(factors, quads)):
                sums[cell] = multiply_add(self.group.e, a, b, sums[cell])

    def store_band(self, band: int, array: Array) -> None:
        for n, quad in itertools.product(range(self._run), range(self._quads)):
            total = self.sums[(band * self._run + n) * self._quads + quad]
            position = self._slice, self._row(n), self._column(quad)
            self.group.memory.store(total, array, position, QUAD)

    def _left_factors(self, left: Array, step: Index) -> list[list[Value]]:
        """For one step or for four, the element of each of this thread's rows."""

        def load(position: Position) -> list[Value]:
            return self.group.lanes_of(self.group.memory.load(left, position, QUAD))

        if self.tiling.turns_left:
            starts = range(0, self._height, QUAD.width)
            return [[x for n in starts for x in load((self._row(n) + QUAD.lane, step))]]
        rows = [load((self._row(n), step + QUAD.lane)) for n in range(self._height)]
        return [list(factors) for factors in zip(*rows, strict=True)]

    def _row(self, n: int) -> Index:
        return (n // self._run * self._down + self._y) * self._run + n % self._run

    def _column(self, quad: int) -> Index:
        return (quad * self._across + self._x) * QUAD.width + QUAD.lane


class MatrixUnits:
    """A worker is a subgroup, and its sums are squares."""

    padding = QUAD.width

    def __init__(self, group: Workgroup, tiling: Tiling, element: Type) -> None:
        self.tiling, self._matrices = tiling, Matrices(group, element)
        self.element, self._size = element, group.card.matrix_size
        self._slice, self._y, self._x = group.places(self._matrices.subgroup, tiling.workers)
        self.bands, self._width = (size // self._size for size in tiling.share)
        self.sums = [self._matrices.zero()] * (self.bands * self._width)

    def multiply(self, left: Array, right: Array, sums: list[Value]) -> None:
        load, steps = self._matrices.load, self.tiling.depth // self.tiling.slices
        for start in range(0, steps, self._size):
            step = self._slice * steps + start
            lefts = [load(gpu.LEFT, left, (self._row(n), step)) for n in range(self.bands)]
            rights = [load(gpu.RIGHT, right, (step, self._column(n))) for n in range(self._width)]
            for cell, (a, b) in enumerate(itertools.product(lefts, rights)):
                sums[cell] = self._matrices.multiply_add(a, b, sums[cell])

    def store_band(self, band: int, array: Array) -> None:
        for n in range(self._width):
            position = self._slice, self._row(0), self._column(n)
            self._matrices.store(self.sums[band * self._width + n], array, position)

    def _row(self, n: int) -> Index:
        return (n * self.tiling.workers[1] + self._y) * self._size

    def _column(self, n: int) -> Index:
        return (self._x * self._width + n) * self._size
