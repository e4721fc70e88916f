"""Attention on Hopper's warpgroups.

One warpgroup fills rings of tiles with queries, keys and values. Each of the others takes 64 of the
queries, and weighs one block's scores while the matrix units serve its neighbours.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from tensmith.compiler.analysis.access import Element
from tensmith.compiler.codegen.emit import ptx
from tensmith.compiler.codegen.emit.kernel import Grid, Kernel
from tensmith.compiler.codegen.schedules.cuda.hopper import wgmma
from tensmith.compiler.codegen.schedules.cuda.hopper.copies import copy_async, find_stored
from tensmith.compiler.codegen.schedules.cuda.hopper.ring import Ring, publish
from tensmith.compiler.codegen.schedules.cuda.hopper.roles import specialize
from tensmith.compiler.codegen.schedules.cuda.hopper.tiles import CHUNK, STEP, Tile, fence_for_async
from tensmith.compiler.codegen.schedules.cuda.hopper.wgmma import ROWS, WARP, WARPGROUP
from tensmith.compiler.codegen.schedules.gpu.attention import choose_tiling
from tensmith.compiler.codegen.schedules.gpu.attention.in_registers import PAIR, Keys, OnlineSoftmax
from tensmith.compiler.codegen.schedules.gpu.attention.queries import Blocks, Queries, grid_of
from tensmith.compiler.codegen.schedules.gpu.matrices import matrix_element
from tensmith.compiler.codegen.schedules.gpu.workgroup import LONG, Workgroup
from tensmith.compiler.dialects import tsm
from tensmith.compiler.ir import Index, Type, Value, expr, types
from tensmith.compiler.targets.gpu import GpuTarget

_MOST_KEYS = 128
_STAGES = 2
_HEADS_TOGETHER = 16  # whose keys stay in the cache
_PRODUCER_REGISTERS = {1: 96, 2: 96, 3: 32}  # by the number of consumers


def emit_attention(kernel: Kernel, device: GpuTarget) -> Grid | None:
    op = next((op for op in kernel.dispatch.body if isinstance(op, tsm.AttentionOp)), None)
    if op is None or device.capability != 90:
        return None
    element = matrix_element(device, op.query, op.key, op.value)
    tiling = choose_tiling(op, kernel.shapes, device.card)
    if element is None or tiling is None or tiling.queries < ROWS:
        return None
    return _OnWarpgroups(kernel, device, op, element).emit()


def _consumers(kernel: Kernel, device: GpuTarget, op: tsm.AttentionOp) -> int:
    """As many as have the busiest core done first. More hide each other's waits better."""
    size = max(x.shaped.shape[-1] for x in (op.key, op.value))
    speeds = {1: 0.55, 2: 0.9, 3: 1.0}
    if size > device.card.attention.narrow_head or op.key.shaped.element == types.f32:
        del speeds[3]  # The sums, or the producer's conversions, take the registers.
    if not isinstance(kernel.shapes.of(op.query)[-2], int):
        return 2

    def duration(count: int) -> float:
        tasks = expr.estimate(expr.product(grid_of(op, kernel.shapes, count * ROWS)), LONG)
        return math.ceil(tasks / device.card.cores) * count / speeds[count]

    return min(speeds, key=duration)


def _block(keys: Index) -> int:
    """The fewest blocks, with the least left over."""
    if not isinstance(keys, int) or not keys:
        return _MOST_KEYS
    return math.ceil(keys / math.ceil(keys / _MOST_KEYS) / STEP) * STEP


class _Stages(NamedTuple):
    tile: Tile
    ring: Ring

    def wait(self, use: Index) -> Tile:
        self.ring.wait_full(use)
        return self.tile.stage(self.ring.stage(use))

    def release(self, use: Index, sums: list[Value]) -> list[Value]:
        """Once the product that reads the stage has given its `sums`."""
        wgmma.commit(self.ring.e)
        sums = wgmma.wait(self.ring.e, 0, sums)
        self.ring.release(use)
        return sums


class _OnWarpgroups:
    def __init__(
        self, kernel: Kernel, device: GpuTarget, op: tsm.AttentionOp, element: Type
    ) -> None:
        self.op, self.e, self.element = op, kernel.emitter, element
        consumers = _consumers(kernel, device, op)
        self.height, self.block = consumers * ROWS, _block(kernel.shapes.of(op.key)[-2])
        self.group = group = Workgroup(kernel, device, (1 + consumers) * WARPGROUP)
        self.grid = grid_of(op, kernel.shapes, self.height)

        def stages(rows: int, tensor: Value) -> _Stages:
            tile = Tile.allocate(group, rows, tensor.shaped.shape[-1], element, _STAGES)
            return _Stages(tile, Ring(group, _STAGES, WARPGROUP, consumers * WARPGROUP // WARP))

        self._queries = stages(self.height, op.query)
        self._keys, self._values = (stages(self.block, x) for x in (op.key, op.value))

    def emit(self) -> Grid:
        kernel = self.group.kernel
        grid = f"min({ptx.formula(kernel, expr.product(self.grid))}, cores)"
        kernel.function.launch = kernel.function.launch | {"grid": (grid, 1, 1)}
        publish(self.group)
        registers = _PRODUCER_REGISTERS[self.height // ROWS]
        specialize(self.group, self._produce, self._consume, producer_registers=registers)
        return 1, 1, 1

    def _tasks(self) -> Iterator[tuple[Index, Queries, Blocks, Index]]:
        """Each one's number in this workgroup, and how many blocks of keys came before it.

        They are dealt out there and back, which evens out what a causal mask saves.
        """
        e, count = self.e, expr.product(self.grid)
        own, step = (
            e.variable(ptx.special(e, x), n) for n, x in enumerate(("ctaid.x", "nctaid.x"))
        )
        used = [e.index(0)]
        for turn in e.loop(expr.ceildiv(count, step), used):
            seat = e.named(own + turn % 2 * (step - 1 - 2 * own), step)
            with self.group.if_below(turn * step + seat, count, used) as number:
                queries = Queries(self.group, self.op, self.height, self._place(number))
                blocks, before = queries.blocks(self.block), e.variable(used[0], 0)
                yield turn, queries, blocks, before
                used[0] = e.index(before + blocks.count)

    def _place(self, task: Index) -> tuple[Index, Index, Index]:
        """A few heads go side by side, so that their longest tasks start first."""
        blocks, heads, parts = self.grid
        together = next(n for n in range(_HEADS_TOGETHER, 0, -1) if heads % n == 0)
        part, batch, block, head = self.group.places(
            task, (parts, heads // together, blocks, together)
        )
        return block, batch * together + head, part

    def _produce(self, thread: Index) -> None:
        self._thread, op = thread, self.op
        for turn, queries, blocks, before in self._tasks():
            self._fill(self._queries, turn, queries, op.query, queries.first, queries.count)
            for n in self.e.loop(blocks.count):
                for stages, tensor in (self._keys, op.key), (self._values, op.value):
                    self._fill(stages, before + n, queries, tensor, blocks.start(n), queries.keys)
        ptx.instruction(self.e, "cp.async.wait_all;")  # A thread must outlive its copies.

    def _fill(
        self, stages: _Stages, use: Index, queries: Queries, tensor: Value, first: Index, end: Index
    ) -> None:
        """With the rows of `tensor` from `first` on, and with zeros from `end` on."""
        e, group, tile = self.e, self.group, stages.tile.stage(stages.ring.stage(use))
        chunks, converted = tile.columns // CHUNK.width, []
        stages.ring.wait_empty(use)
        for start in range(0, tile.rows * chunks, WARPGROUP):
            number = group.clamped(start + self._thread, tile.rows * chunks)
            row, column = number // chunks, number % chunks * CHUNK.width
            inside = None if end % tile.rows == 0 else e.less(row, end - first)
            position = queries.position(first + row, end, column + CHUNK.lane)
            stored = find_stored(group.kernel, Element(tensor, position))
            is_plain = stored and stored.element == self.element and not stored.bounds
            if stored and is_plain and (address := stored.address - CHUNK.lane) % CHUNK.width == 0:
                copy_async(group, tile, row, column, stored.array, address, inside)
            else:
                value = e.scalar(queries.read(tensor, first + row, end, column, CHUNK))
                converted.append((row, column, value, inside))
        for row, column, value, inside in converted:
            narrow = value.to(self.element)
            narrow = narrow if inside is None else e.scalar(inside).select(narrow, 0)
            tile.store(narrow.value, row, column, CHUNK)
        if converted:
            fence_for_async(e)
            stages.ring.fill(use)
        else:
            stages.ring.fill_after_copies(use)

    def _consume(self, warpgroup: Index, thread: Index) -> None:
        e, top, keys = self.e, warpgroup * ROWS, Keys(self.block, 0, self.block)
        rows = [top + wgmma.place(thread, register)[0] for register in (0, PAIR.width)]
        for turn, queries, blocks, before in self._tasks():
            softmax = OnlineSoftmax(queries, rows, keys)
            left, state = self._queries.wait(turn).factor(top, ROWS), softmax.start().flat
            for n in e.loop(blocks.count, state):
                so_far, use = softmax.resumed(state), before + n
                unset = wgmma.undefined(e, ROWS * self.block // WARPGROUP)
                right = self._keys.wait(use).factor(0, self.block)
                dots = self._keys.release(use, wgmma.multiply(e, left, right, unset, adds=False))
                weights = self._weights(softmax.weigh(dots, so_far, blocks.start(n)))
                tile = self._values.wait(use)
                right = tile.factor(0, tile.columns, turned=True)
                so_far.sums[:] = self._values.release(
                    use, wgmma.multiply(e, weights, right, so_far.sums)
                )
                state[:] = so_far.flat
            self._queries.ring.release(turn)
            softmax.finish(softmax.resumed(state))

    def _weights(self, powers: list[Value]) -> list[Value]:
        """As `OnlineSoftmax.for_values` has them, at half the cost."""
        pairs = wgmma.as_left(self.e, powers, self.element)
        if not self.op.zero_nan_rows:
            return pairs
        text, zero = f"max.{self.element}x2 $out, $pair, $zero;", self.e.constant(0, types.i32)
        return [
            ptx.instruction(self.e, text, results=[x.type], pure=True, pair=x, zero=zero)[0]
            for x in pairs
        ]
