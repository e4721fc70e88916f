"""Attention on Hopper's warpgroups.

One warpgroup fills rings of tiles with queries, keys and values. Each of the others takes 64 of the
queries, and weighs one block's scores while the matrix units serve its neighbours.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from tensmith.compiler.analysis.access import Element, Position
from tensmith.compiler.analysis.heads import heads_sharing_keys
from tensmith.compiler.codegen.emit import ptx
from tensmith.compiler.codegen.emit.kernel import Grid, Kernel
from tensmith.compiler.codegen.schedules.cuda.hopper import roles, wgmma
from tensmith.compiler.codegen.schedules.cuda.hopper.copies import (
    BulkCopy,
    Layout,
    copy_async,
    find_layout,
    find_stored,
)
from tensmith.compiler.codegen.schedules.cuda.hopper.ring import Ring, publish
from tensmith.compiler.codegen.schedules.cuda.hopper.tiles import (
    CHUNK,
    STEP,
    Factor,
    Tile,
    fence_for_async,
)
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
_FIRST_TURN = 1  # of the barriers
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


def _layouts(kernel: Kernel, op: tsm.AttentionOp, element: Type, sharers: int) -> list[Layout]:
    """Of queries, keys and values, if the copy engine can read them all. It knows no lengths."""

    def find(tensor: Value, step: int) -> Layout | None:
        sizes = list(kernel.shapes.of(tensor))
        sizes[-3:-2] = (n // step for n in sizes[-3:-2])

        def position(*axes: Index) -> Position:
            return *axes[:-3], *(head * step for head in axes[-3:-2]), *axes[-2:]

        return find_layout(kernel, tensor, position, sizes)

    found = find(op.query, 1), find(op.key, sharers), find(op.value, sharers)
    layouts = [layout for layout in found if layout and layout.element == element]
    return layouts if len(layouts) == len(found) and op.lengths is None else []


class _Stages(NamedTuple):
    tile: Tile
    ring: Ring
    copy: BulkCopy | None

    def wait(self, use: Index) -> Tile:
        self.ring.wait_full(use)
        if not self.copy:
            fence_for_async(self.ring.e)
        return self.tile.stage(self.ring.stage(use))


class _OnWarpgroups:
    def __init__(
        self, kernel: Kernel, device: GpuTarget, op: tsm.AttentionOp, element: Type
    ) -> None:
        self.op, self.e, self.element = op, kernel.emitter, element
        self.consumers = consumers = _consumers(kernel, device, op)
        self.height, self.block = consumers * ROWS, _block(kernel.shapes.of(op.key)[-2])
        self.group = group = Workgroup(kernel, device, (1 + consumers) * WARPGROUP)
        self.grid = grid_of(op, kernel.shapes, self.height)
        self._sharers = heads_sharing_keys(op, kernel.shapes, LONG)
        layouts = _layouts(kernel, op, element, self._sharers)

        def stages(number: int, rows: int, count: int) -> _Stages:
            tile = Tile.allocate(group, rows, op.operands[number].shaped.shape[-1], element, count)
            ring = Ring(group, count, 1 if layouts else WARPGROUP, consumers * WARPGROUP // WARP)
            return _Stages(tile, ring, BulkCopy(group, layouts[number], tile) if layouts else None)

        self._queries = stages(0, self.height, 2)
        self._keys, self._values = (stages(n, self.block, _STAGES) for n in (1, 2))

    def emit(self) -> Grid:
        kernel = self.group.kernel
        grid = f"min({ptx.formula(kernel, expr.product(self.grid))}, cores)"
        kernel.function.launch = kernel.function.launch | {"grid": (grid, 1, 1)}
        with self.e.when(self.e.less(self.group.threads - 2, self.group.thread)):
            for stages in self._queries, self._keys, self._values:
                if stages.copy:
                    stages.copy.prefetch()
        publish(self.group)
        ptx.instruction(self.e, "griddepcontrol.wait;\ngriddepcontrol.launch_dependents;")
        registers = _PRODUCER_REGISTERS[self.height // ROWS]
        roles.specialize(self.group, self._produce, self._consume, producer_registers=registers)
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
        self._thread, e, op = thread, self.e, self.op
        in_bulk = self._queries.copy is not None
        with e.when(not in_bulk or e.less(roles.uniform(e, thread // WARP, WARP), 1)):
            for turn, queries, blocks, before in self._tasks():
                self._fill(self._queries, turn, queries, op.query, queries.first, queries.count)
                for n in e.loop(blocks.count):
                    for stages, x in (self._keys, op.key), (self._values, op.value):
                        self._fill(stages, before + n, queries, x, blocks.start(n), queries.keys)
        if not in_bulk:
            ptx.instruction(e, "cp.async.wait_all;")  # A thread must outlive its copies.

    def _fill(
        self, stages: _Stages, use: Index, queries: Queries, tensor: Value, first: Index, end: Index
    ) -> None:
        """With the rows of `tensor` from `first` on, and with zeros from `end` on."""
        if stages.copy:
            step, head = 1 if stages is self._queries else self._sharers, queries.head
            corner = *head[:-1], *(n // step for n in head[-1:]), first, 0
            stages.ring.wait_empty(use)
            with self.e.when(roles.elected(self.e)):
                stages.ring.expect(use, stages.tile.bytes)
                stages.copy.load(
                    stages.tile.stage(stages.ring.stage(use)), corner, stages.ring.full(use)
                )
            return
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
        if self.consumers > 1:
            with e.when(e.less(self.consumers - 2, warpgroup)):
                roles.arrive(e, _FIRST_TURN, 2 * WARPGROUP)
        for turn, queries, blocks, before in self._tasks():
            softmax = OnlineSoftmax(queries, rows, keys)
            left, state = self._queries.wait(turn).factor(top, ROWS), softmax.start().flat
            with e.when(e.is_less(0, blocks.count), state):
                state[:] = self._sweep(softmax, warpgroup, left, blocks, before)
            self._queries.ring.release(turn)
            softmax.finish(softmax.resumed(state))

    def _sweep(
        self, softmax: OnlineSoftmax, warpgroup: Index, left: Factor, blocks: Blocks, before: Index
    ) -> list[Value]:
        """In its turn, a warpgroup starts a block's scores and the values of the block before."""
        e, so_far = self.e, softmax.start()
        ahead = softmax.queries.needs_masks(0, self.block) is True
        masks = softmax.masks(blocks.start(0)) if ahead else []
        dots = self._end(self._keys, before, self._score(left, self._keys.wait(before)))
        weights = softmax.weigh(dots, so_far, blocks.start(0), self._narrow, masks)
        carried, count = [*weights, *so_far.flat], len(weights)
        for n in e.loop(blocks.count - 1, carried):
            weights, so_far, use = carried[:count], softmax.resumed(carried[count:]), before + n
            keys, values = self._keys.wait(use + 1), self._values.wait(use)
            if self.consumers > 1:
                roles.sync(e, _FIRST_TURN + warpgroup, 2 * WARPGROUP)
            dots = self._score(left, keys)
            sums = self._add(weights, values, so_far.sums)
            if self.consumers > 1:
                roles.arrive(e, _FIRST_TURN + (warpgroup + 1) % self.consumers, 2 * WARPGROUP)
            both = self._end(self._keys, use + 1, [*dots, *sums])
            self._values.ring.release(use)
            dots, so_far.sums[:] = both[: len(dots)], both[len(dots) :]
            weights = softmax.guess(dots, so_far, blocks.start(n + 1), self._narrow)
            carried[:] = [*weights, *so_far.flat]
        so_far, use = softmax.resumed(carried[count:]), before + blocks.count - 1
        sums = self._add(carried[:count], self._values.wait(use), so_far.sums)
        so_far.sums[:] = self._end(self._values, use, sums)
        return so_far.flat

    def _score(self, queries: Factor, keys: Tile) -> list[Value]:
        unset = wgmma.undefined(self.e, ROWS * self.block // WARPGROUP)
        return wgmma.multiply(self.e, queries, keys.factor(0, self.block), unset, adds=False)

    def _add(self, weights: list[Value], values: Tile, sums: list[Value]) -> list[Value]:
        return wgmma.multiply(self.e, weights, values.factor(0, values.columns, turned=True), sums)

    def _end(self, stages: _Stages, use: Index, sums: list[Value]) -> list[Value]:
        """Waits for the products that give these `sums`, and frees the stage that they read."""
        wgmma.commit(self.e)
        sums = wgmma.wait(self.e, 0, sums)
        stages.ring.release(use)
        return sums

    def _narrow(self, powers: list[Value], hides_nans: bool) -> list[Value]:
        pairs = wgmma.as_left(self.e, powers, self.element)
        if not hides_nans:
            return pairs
        text, zero = f"max.{self.element}x2 $out, $pair, $zero;", self.e.constant(0, types.i32)
        return [
            ptx.instruction(self.e, text, results=[x.type], pure=True, pair=x, zero=zero)[0]
            for x in pairs
        ]
