"""Attention on matrix units, whose scores and sums stay in registers.

Each subgroup takes a square of queries. Where those are few, *slices* of subgroups also share
out each block of keys, and merge what they have at the end. While one block is multiplied, the next
is on its way into registers.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tensmith.compiler.codegen.emit.emitter import Lanes
from tensmith.compiler.codegen.emit.kernel import Grid, Kernel
from tensmith.compiler.codegen.emit.memory import Array
from tensmith.compiler.codegen.schedules.gpu.attention.fragments import Fragments, ThroughMemory
from tensmith.compiler.codegen.schedules.gpu.attention.in_registers import (
    Keys,
    OnlineSoftmax,
    Progress,
)
from tensmith.compiler.codegen.schedules.gpu.attention.queries import Queries, grid_of
from tensmith.compiler.codegen.schedules.gpu.matrices import Matrices, turned
from tensmith.compiler.codegen.schedules.gpu.workgroup import Workgroup
from tensmith.compiler.dialects import gpu, tsm
from tensmith.compiler.ir import Index, Type, Value, expr, types
from tensmith.compiler.targets.gpu import GpuTarget, MatrixAttention

_CHUNK = Lanes(8, 8)


class _Chunk(NamedTuple):
    """Elements on their way to a tile."""

    row: Index
    column: Index
    value: Value
    is_needed: Value | bool


class OnMatrices:
    def __init__(
        self,
        kernel: Kernel,
        device: GpuTarget,
        op: tsm.AttentionOp,
        tiling: MatrixAttention,
        element: Type,
    ) -> None:
        self.op, self.e, self.tiling = op, kernel.emitter, tiling
        self.depth, self.features = op.query.shaped.shape[-1], op.value.shaped.shape[-1]
        self.block = tiling.slices * tiling.keys
        self.size = device.card.matrix_size
        workers = tiling.slices, tiling.queries // self.size
        self.group = group = Workgroup(kernel, device, math.prod(workers) * device.subgroup)
        self.matrices = Matrices(group, element)
        self.slice, self.worker = group.places(self.matrices.subgroup, workers)

    def emit(self) -> Grid:
        e, group, height = self.e, self.group, self.tiling.queries
        grid = grid_of(self.op, group.kernel.shapes, height)
        self.queries = Queries(group, self.op, height, group.kernel.workgroup(grid))
        direct = Fragments(self.matrices)
        rows = [self.worker * self.size + row for row in direct.rows]
        keys = Keys(self.block, self.slice * self.tiling.keys, self.tiling.keys)
        self.softmax = softmax = OnlineSoftmax(self.queries, rows, keys)
        state = softmax.start().flat
        if group.device.capability:
            self._sweep(direct, state)
        elif group.device.subgroup != group.card.warp or self.tiling.slices > 1:
            self._sweep(ThroughMemory(self.matrices), state)  # Little work does not repay a test.
        else:
            is_direct = e.scalar(direct.is_right())
            for holds, way in (is_direct, direct), (~is_direct, ThroughMemory(self.matrices)):
                with e.when(holds.value, state):
                    self._sweep(way, state)
        if self.tiling.slices > 1:
            softmax.finish_together(softmax.resumed(state), self.slice, self.tiling.slices)
        else:
            softmax.finish(softmax.resumed(state))
        return grid

    def _sweep(self, fragments: Fragments, state: list[Value]) -> None:
        e, group, queries, op = self.e, self.group, self.queries, self.op
        blocks, element = queries.blocks(self.block), self.matrices.element
        with group.briefly():
            query_tile = group.padded_tile(queries.height, self.depth, element)
        with group.briefly():
            self._keys = group.padded_tile(self.block, self.depth, element)
            self._values = group.padded_tile(self.block, self.features, element)
            fragments.prepare()
        with e.when(e.is_less(0, blocks.count), state):
            own = self._fetch(op.query, queries.first, queries.height, queries.count)
            loaded = self._fetch_block(first := blocks.start(0))
            masks = self._masks_ahead(first)
            self._put(own, query_tile)
            group.barrier()
            corners = ((self.worker * self.size, n) for n in range(0, self.depth, self.size))
            lefts = [self.matrices.load(gpu.LEFT, query_tile, corner) for corner in corners]
            group.barrier()
            self._put_block(loaded, first)
            carried = [*state, *masks]
            for number in e.loop(blocks.count, carried):
                so_far, masks = self.softmax.resumed(carried[: len(state)]), carried[len(state) :]
                has_more = e.is_less(number + 1, blocks.count)
                later = blocks.start(group.clamped(number + 1, blocks.count))
                group.barrier()
                ahead, loaded = self._masks_ahead(later), self._fetch_next(later, has_more, loaded)
                self._attend(fragments, lefts, blocks.start(number), masks, so_far)
                group.barrier()
                with e.when(has_more):
                    self._put_block(loaded, later)
                carried[:] = [*so_far.flat, *ahead]
            state[:] = carried[: len(state)]

    def _masks_ahead(self, first: Index) -> list[Value]:
        """A slice has few enough, and no other work while it would wait for them."""
        return self.softmax.masks(first) if self.tiling.slices > 1 else []

    def _attend(
        self,
        fragments: Fragments,
        lefts: list[Value],
        first: Index,
        masks: list[Value],
        so_far: Progress,
    ) -> None:
        load, size, softmax = self.matrices.load, self.size, self.softmax
        keys = [softmax.keys.offset + n for n in range(0, self.tiling.keys, size)]
        dots: list[Value] = []
        for key in keys:
            rights = (
                load(gpu.RIGHT, turned(self._keys), (n * size, key)) for n in range(len(lefts))
            )
            dots += fragments.product([*zip(lefts, rights, strict=True)])

        weights = softmax.guess(dots, so_far, first, self._narrow, masks)
        cells = len(dots) // len(keys)
        squares = [fragments.left(weights[n:][:cells]) for n in range(0, len(weights), cells)]
        for square, column in enumerate(range(0, self.features, size)):
            rights = (load(gpu.RIGHT, self._values, (key, column)) for key in keys)
            its, pairs = (
                slice(square * cells, (square + 1) * cells),
                zip(squares, rights, strict=True),
            )
            so_far.sums[its] = fragments.product([*pairs], so_far.sums[its])

    def _narrow(self, weights: list[Value], hides_nans: bool) -> list[Value]:
        if not hides_nans:
            return weights
        return [self.softmax.for_values(self.e.scalar(x)).value for x in weights]

    def _fetch_block(self, first: Index) -> list[list[_Chunk]]:
        tensors = self.op.key, self.op.value
        return [self._fetch(x, first, self.block, self.queries.keys) for x in tensors]

    def _fetch_next(
        self, first: Index, exists: Value | bool, like: list[list[_Chunk]]
    ) -> list[list[_Chunk]]:
        """A part has so few blocks that it would notice fetching its last one twice."""
        if not self.op.in_parts:
            return self._fetch_block(first)
        kinds = (types.element_of(chunk.value.type) for chunks in like for chunk in chunks)
        values = [self.e.constant(0, element, _CHUNK) for element in kinds]
        with self.e.when(exists, values):
            values[:] = [chunk.value for chunks in self._fetch_block(first) for chunk in chunks]
        return [[chunk._replace(value=values.pop(0)) for chunk in chunks] for chunks in like]

    def _put_block(self, loaded: Sequence[list[_Chunk]], first: Index) -> None:
        """Past the last value come zeros, since a weight of 0 would not hide an infinity."""
        keys, values = loaded
        self._put(keys, self._keys)
        self._put(values, self._values)
        zeros = self.e.constant(0, self.matrices.element, _CHUNK)
        for chunk in values if self.queries.keys % self.block != 0 else ():
            with self.e.when(self.e.is_less(self.queries.keys - first, chunk.row + 1)):
                self._put([chunk._replace(value=zeros)], self._values)

    def _fetch(self, tensor: Value, first: Index, rows: int, end: Index) -> list[_Chunk]:
        """This thread's share of some rows."""
        group, chunks, fetched = self.group, tensor.shaped.shape[-1] // _CHUNK.width, []
        for start in range(0, rows * chunks, group.threads):
            number = group.clamped(start + group.thread, rows * chunks)
            row, chunk = expr.delinearize(number, (rows, chunks))
            value = self.queries.read(tensor, first + row, end, chunk * _CHUNK.width, _CHUNK)
            is_needed = self.e.is_less(start + group.thread, rows * chunks)
            fetched.append(_Chunk(row, chunk * _CHUNK.width, value, is_needed))
        return fetched

    def _put(self, fetched: Sequence[_Chunk], tile: Array) -> None:
        for row, column, value, is_needed in fetched:
            narrow = self.e.scalar(value).to(self.matrices.element).value
            with self.e.when(is_needed):
                self.group.memory.store(narrow, tile, (row, column + _CHUNK.lane), _CHUNK)
