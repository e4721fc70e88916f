"""A matrix times a few vectors. Each weight is used at once, so nothing is gained by tiles.

The time goes into reading the weights. A workgroup takes some columns, and its threads split their
sums into *slices*. Each thread has many loads in flight, of as many columns as fill one.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tensmith.compiler.analysis.access import counters
from tensmith.compiler.analysis.contraction import Contraction
from tensmith.compiler.codegen.emit.elements import Elements
from tensmith.compiler.codegen.emit.emitter import ONE, Lanes
from tensmith.compiler.codegen.emit.kernel import Grid, Kernel
from tensmith.compiler.codegen.emit.memory import Array
from tensmith.compiler.codegen.emit.sums import Sums
from tensmith.compiler.codegen.schedules.gpu.contraction.operands import Operands
from tensmith.compiler.codegen.schedules.gpu.contraction.prologue import LeftRows
from tensmith.compiler.codegen.schedules.gpu.contraction.tiled import add_slices
from tensmith.compiler.codegen.schedules.gpu.workgroup import (
    LONG,
    QUAD,
    QUAD_BYTES,
    WORD_BYTES,
    Workgroup,
    multiply_add,
    power_of_two_above,
)
from tensmith.compiler.dialects import gpu
from tensmith.compiler.ir import Index, Value, expr, types
from tensmith.compiler.targets.gpu import GpuTarget

MOST_ROWS = 4
_MOST_SUMS = 64  # of a thread
_LEAST_COLUMNS, _MOST_COLUMNS = 16, 64
_ENOUGH_WORKGROUPS = 0.95  # for each core


def has_few_rows(contraction: Contraction) -> bool:
    rows = contraction.row_count
    return isinstance(rows, int) and rows <= MOST_ROWS


class Plan(NamedTuple):
    columns: int
    """Of a workgroup."""
    lanes: Lanes
    slices: int
    run: int
    """The neighbouring steps that a thread takes at a time."""

    @property
    def depth(self) -> int:
        """The steps that a workgroup takes at a time."""
        return self.slices * self.run


class FewRows:
    def __init__(
        self, kernel: Kernel, device: GpuTarget, contraction: Contraction, plan: Plan
    ) -> None:
        self.contraction, self.plan = contraction, plan
        self.rows = expr.estimate(contraction.row_count)
        self.across = plan.columns // plan.lanes.width
        self.group = group = Workgroup(kernel, device, plan.slices * self.across)
        self.e, self.operands = group.e, Operands(group, contraction)
        self.slice, self.place = group.places(group.thread, (plan.slices, self.across))
        self.sums = [self.e.constant(0, contraction.sum_type, plan.lanes)] * self.rows
        kernel.function.resident = 1  # or CUDA would spread out the loads, to save registers

    def emit(self) -> Grid:
        group, operands, plan = self.group, self.operands, self.plan
        grid = expr.ceildiv(operands.columns, plan.columns), expr.product(operands.batches), 1
        block, batch, _ = group.kernel.workgroup(grid)
        operands.batch = tuple(group.places(batch, operands.batches))
        self.first = block * plan.columns
        with group.briefly():
            self.left = LeftRows(operands, 0, expr.ceildiv(operands.depth, plan.run) * plan.run)
        running = Sums.of_products(self.e, self.sums, self.rows, self.contraction)
        for turn in running.loop(expr.ceildiv(operands.depth, plan.depth), plan.run):
            self.add_run(turn * plan.slices + self.slice)
        if self.left.tile:
            group.barrier()  # The sums take its place.
        self.finish(*self.gather())
        return grid

    @property
    def column(self) -> Index:
        return self.first + self.place * self.plan.lanes.width

    def add_run(self, number: Index) -> None:
        run = self.plan.run
        with self.group.if_below(number, expr.ceildiv(self.operands.depth, run), self.sums) as n:
            self.add(n * run, [self.right(n * run + step) for step in range(run)])

    def right(self, step: Index) -> Value:
        return self.operands.right(step, self.column, self.plan.lanes)

    def add(self, first: Index, rights: Sequence[Value]) -> None:
        """The products of one run."""
        e, lanes, width = self.e, self.plan.lanes, math.gcd(len(rights), QUAD.width)
        steps, element = Lanes(width, width), self.contraction.sum_type
        for start in range(0, len(rights), width):
            lefts = [self.left.read(row, first + start, steps) for row in range(self.rows)]
            for n, value in enumerate(rights[start : start + width]):
                right = self.operands.factor(value, False, first + start + n, lanes, element)
                for row, left in enumerate(lefts):
                    x = e.spread(self.group.lanes_of(left, steps)[n], lanes)
                    self.sums[row] = multiply_add(e, x, right, self.sums[row])

    def gather(self) -> tuple[Array, int]:
        """Slices meet within each subgroup. Returns a tile with the sums of each, and how many."""
        group, (columns, lanes, slices, _) = self.group, self.plan
        together = max(1, group.device.subgroup // self.across)
        cells, offset = self._add_up(
            [x for row in self.sums for x in group.lanes_of(row, lanes)], together
        )
        tile = group.tile((slices // together, self.rows, columns), self.contraction.sum_type)
        for n, x in enumerate(cells):
            row, lane = expr.delinearize(offset + n, (self.rows, lanes.width))
            position = self.slice // together, row, self.place * lanes.width + lane
            group.memory.store(x, tile, position, ONE)
        group.barrier()
        return tile, slices // together

    def quads(self) -> Iterator[tuple[Index, Index]]:
        """The row and the column of each that this thread adds up."""
        group, quads = self.group, self.plan.columns // QUAD.width
        for turn in self.e.loop(expr.ceildiv(self.rows * quads, group.threads)):
            with group.if_below(turn * group.threads + group.thread, self.rows * quads) as cell:
                yield cell // quads, cell % quads * QUAD.width

    def finish(self, tile: Array, count: int) -> None:
        for row, column in self.quads():
            total = add_slices(self.group, tile, count, row, column)
            self.operands.finish(total, row, self.first + column)

    def _add_up(self, cells: list[Value], slices: int) -> tuple[list[Value], Index]:
        """Over so many neighbours. Two threads that meet each keep half, from the offset on."""
        e, offset = self.e, expr.total(())
        for distance in (1 << n for n in range(slices.bit_length() - 1)):
            self.group.use_subgroups()
            kept = given = [*map(e.scalar, cells)]
            if (half := len(cells) // 2) * 2 == len(cells):
                side = self.slice // distance % 2
                is_low, pairs = e.scalar(e.less(side, 1)), [*zip(kept, kept[half:], strict=False)]
                kept = [is_low.select(low, high) for low, high in pairs]
                given, offset = (
                    [is_low.select(high, low) for low, high in pairs],
                    offset + side * half,
                )
            taken = (e.emit(gpu.ShuffleXorOp(x.value, distance * self.across)) for x in given)
            cells = [(x + e.scalar(other)).value for x, other in zip(kept, taken, strict=True)]
        return cells, offset


def choose_plan(kernel: Kernel, device: GpuTarget, contraction: Contraction) -> Plan:
    """Fewer columns make more workgroups, but use less of each cache line."""
    card, width = device.card, expr.estimate(contraction.column_count, LONG)
    batches = expr.estimate(expr.product(contraction.sizes(contraction.batch)), 1)
    columns = widest_block(kernel, device, contraction)
    while columns > _LEAST_COLUMNS and batches * width < _ENOUGH_WORKGROUPS * card.cores * columns:
        columns //= 2
    threads = min(2 * card.threads, device.most_threads)
    lanes = lanes_for(kernel, device, contraction, threads)
    depth = expr.estimate(contraction.step_count, LONG)
    across, run = columns // lanes.width, min(card.loads_in_flight, power_of_two_above(depth))
    slices = min(threads // across, power_of_two_above(-(-depth // run)))
    return Plan(columns, lanes, max(slices, card.warp // across), run)


def widest_block(kernel: Kernel, device: GpuTarget, contraction: Contraction) -> int:
    return min(_MOST_COLUMNS, device.card.cache_line_bytes // _bytes_of_weight(kernel, contraction))


def lanes_for(kernel: Kernel, device: GpuTarget, contraction: Contraction, threads: int) -> Lanes:
    most_sums = _MOST_SUMS if device.subgroup else device.memory_bytes // WORD_BYTES // threads
    width = max(QUAD.width, QUAD_BYTES // _bytes_of_weight(kernel, contraction))
    while width > QUAD.width and (
        expr.estimate(contraction.row_count) * width > most_sums
        or contraction.column_count % width != 0
    ):
        width //= 2
    return Lanes(width, width)


def _bytes_of_weight(kernel: Kernel, contraction: Contraction) -> int:
    """In the largest array that the right factor is read from."""
    use, elements = contraction.right, Elements(kernel, 1)
    position = contraction.op.maps[use.index](counters("loop", contraction.extents))
    arrays = [array.buffer for array, _ in elements.places(use.value, position)]
    return types.byte_width(arrays[0].shaped.element) if arrays else WORD_BYTES
