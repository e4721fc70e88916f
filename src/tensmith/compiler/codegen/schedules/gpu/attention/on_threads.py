"""Attention whose products each thread takes for itself, in f32."""

import itertools
import math
from collections.abc import Iterator, Sequence

from tensmith.compiler.codegen.emit.emitter import ONE
from tensmith.compiler.codegen.schedules.gpu.attention.online import Attention
from tensmith.compiler.codegen.schedules.gpu.workgroup import QUAD, multiply_add
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Index, Value, types

_UNROLLED_QUADS = 4


class OnThreads(Attention):
    def allocate(self) -> None:
        group, width = self.group, self.size + QUAD.width
        self.block = next(n for n in self.tiling.blocks if self.fits(group.device, self.members, n))
        self.query_tile = group.tile((self.height, self.depth), types.f32)
        self.tile = group.tile((self.block, width), types.f32)
        with group.briefly():  # The weights take the place of what `all_reduce` needs before.
            self._weights = group.tile((self.height, self.block), types.f32)

    def key(self, n: int) -> Index:
        return n * self.members + self.member

    def dots(self) -> list[list[Scalar]]:
        count = self.block // self.members
        dots = [self.e.constant(0, types.f32)] * (self.rows * count)
        for step in self._quads_of(self.depth, dots):
            queries = [self.read(self.query_tile, self.query(r), step) for r in range(self.rows)]
            keys = [self.read(self.tile, self.key(n), step) for n in range(count)]
            for cell, quads in enumerate(itertools.product(queries, keys)):
                for a, b in zip(*map(self.group.lanes_of, quads), strict=True):
                    dots[cell] = multiply_add(self.e, a, b, dots[cell])
        return self._in_rows(dots)

    def put_weights(self, row: int, weights: Sequence[Scalar]) -> None:
        for n, x in enumerate(weights):
            self.group.memory.store(x.value, self._weights, (self.query(row), self.key(n)), ONE)

    def add_weighted(self, sums: list[list[Scalar]]) -> list[list[Scalar]]:
        cells, columns = [x.value for row in sums for x in row], self.columns()
        for key in self._quads_of(self.block, cells):
            quads = (self.read(self._weights, self.query(row), key) for row in range(self.rows))
            for n, weights in enumerate(zip(*map(self.group.lanes_of, quads), strict=True)):
                values = [self.read(self.tile, key + n, column) for column in columns]
                for cell, (a, b) in enumerate(itertools.product(weights, values)):
                    cells[cell] = multiply_add(self.e, a, b, cells[cell])
        self.group.barrier()
        return self._in_rows(cells)

    def _in_rows(self, cells: Sequence[Value]) -> list[list[Scalar]]:
        size = len(cells) // self.rows
        return [[*map(self.e.scalar, cells[n : n + size])] for n in range(0, len(cells), size)]

    def _quads_of(self, size: int, carried: list[Value]) -> Iterator[Index]:
        """A loop, which a thread skips if all its queries lie past the end."""
        unrolled = math.gcd(size // QUAD.width, _UNROLLED_QUADS)
        with self.group.if_below(self.first + self.query(0), self.queries, carried):
            for turn in self.e.loop(size // QUAD.width // unrolled, carried):
                yield from ((turn * unrolled + n) * QUAD.width for n in range(unrolled))
