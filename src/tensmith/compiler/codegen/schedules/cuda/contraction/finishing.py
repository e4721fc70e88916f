"""Takes a consumer's sums through the epilogue.

Each warp turns them in its own memory, a *patch* at a time, so that its threads then read and write
whole rows. Where a cluster has split the sum, each of its workgroups gets some rows of every patch
from them all.
"""

from collections.abc import Iterator, Sequence

from tensmith.compiler.analysis.access import Position
from tensmith.compiler.codegen.emit import ptx
from tensmith.compiler.codegen.emit.emitter import ONE, Lanes
from tensmith.compiler.codegen.emit.epilogue import Epilogue
from tensmith.compiler.codegen.schedules.cuda.contraction.plan import Plan
from tensmith.compiler.codegen.schedules.cuda.hopper import roles, wgmma
from tensmith.compiler.codegen.schedules.cuda.hopper.tiles import SLAB, exchanged, word
from tensmith.compiler.codegen.schedules.cuda.hopper.wgmma import WARP, WARP_ROWS, WARPGROUP
from tensmith.compiler.codegen.schedules.gpu.workgroup import QUAD, Workgroup, multiply_add
from tensmith.compiler.dialects import arith, gpu
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Index, Value, expr, types

_PAIR = Lanes(2, 2)
_PATCH_REGISTERS = WARP_ROWS * SLAB // WARP
_RUN, _RUNS_OF_BANKS = 8, 4  # Runs of sums change places by their row, as a tile's chunks do.
_SEND = """{
.reg .b32 theirs;
mapa.shared::cluster.u32 theirs, $address, $owner;
st.shared::cluster.v2.f32 [theirs], $pair;
}"""


class Finisher:
    def __init__(self, group: Workgroup, plan: Plan, split: Index) -> None:
        self.group, self.e, self.plan, self._split = group, group.e, plan, split
        self.contraction = plan.sides.contraction
        warps = plan.blocking.consumers * WARPGROUP // WARP
        self._patches = group.tile((warps, plan.patches_at_once, WARP_ROWS, SLAB), types.f32)
        self._height = WARP_ROWS // plan.splits
        self._lanes = QUAD if self.contraction.column_count % QUAD.width == 0 else ONE

    def finish(
        self,
        sums: Sequence[Value],
        consumer: Index,
        thread: Index,
        batch: Position,
        top: Index,
        first: Index,
    ) -> None:
        e, plan = self.e, self.plan
        warp, self._lane = self.group.places(thread, (WARPGROUP // WARP, WARP))
        self._warp, self._batch = consumer * (WARPGROUP // WARP) + warp, batch
        top += warp * WARP_ROWS + self._split * self._height
        if plan.splits > 1:
            for patch in range(plan.patches):
                self._put(sums, patch)
            roles.sync_cluster(e)
        for number in e.loop(plan.patches):
            if plan.splits == 1:
                roles.sync_warp(e)
                for patch in range(plan.patches):  # A branch each, since registers have no index.
                    with e.when(plan.patches == 1 or e.less(number - patch, 1, unsigned=True)):
                        self._put(sums, patch)
                roles.sync_warp(e)
            band, slab = expr.delinearize(number, (plan.bands, plan.blocking.columns // SLAB))
            self._patch = number % plan.patches_at_once
            self._finish_patch(top + band * wgmma.ROWS, first + slab * SLAB)

    def _put(self, sums: Sequence[Value], patch: int) -> None:
        e, (left, right) = self.e, self.plan.sides
        self._patch, scale = patch % self.plan.patches_at_once, 1 / (left.gain * right.gain)
        for n in range(0, _PATCH_REGISTERS, _PAIR.width):
            pair = [*sums[patch * _PATCH_REGISTERS + n :][: _PAIR.width]]
            pair = pair if scale == 1 else [(e.scalar(x) * scale).value for x in pair]
            row, column = wgmma.place(self._lane, n)
            place = self._place(self._split, row % self._height, column)
            if self.plan.splits == 1:
                self._store(e.emit(gpu.PackOp(pair)), place, _PAIR)
            else:
                address, owner = ptx.address(e, self._patches, place), word(e, row // self._height)
                ptx.instruction(e, _SEND, address=address, owner=owner, pair=pair)

    def _finish_patch(self, top: Index, first: Index) -> None:
        e, group, width = self.e, self.group, self._lanes.width
        across = min(WARP, SLAB // width)
        down = WARP // across
        together = min(self._height // down, _PATCH_REGISTERS // QUAD.width)
        below, right = expr.delinearize(self._lane, (down, across))
        for y, x in e.loops((self._height // down // together, SLAB // width // across)):
            column, pieces = (x * across + right) * width, self.contraction.column_count // width
            rows = [(y * together + n) * down + below for n in range(together)]
            with group.if_below((first + column) // width, pieces) as piece:
                if self.plan.sides.are_split:
                    self._mend(rows, column, top, piece * width)
                self._finish_rows(rows, column, top, piece * width + self._lanes.lane)

    def _finish_rows(self, rows: list[Index], column: Index, top: Index, columns: Index) -> None:
        """All loads come before the first store, which might else have to end before they begin."""
        group, c, lanes = self.group, self.contraction, self._lanes
        epilogue, results = Epilogue(group.elements, c.op.result), []
        for row in rows:
            line = expr.delinearize(group.clamped(top + row, c.row_count), c.sizes(c.rows))
            position = c.op.maps[-1](c.point(self._batch, line, columns, (0,) * len(c.depth)))
            initial = group.elements.at(c.op.outputs[0], position, lanes)
            total = self._total(row, column, lanes)
            if arith.constant_number(initial) != 0:
                total += self.e.scalar(self.e.spread(initial, lanes))
            results.append(epilogue.apply(total.value, position, lanes))
        for row, (value, landed) in zip(rows, results, strict=True):
            with self.e.when(self.e.is_less(top + row, c.row_count)):
                group.memory.store(value, group.kernel.outputs[0], landed, lanes)

    def _mend(self, rows: list[Index], column: Index, top: Index, first: Index) -> None:
        """Takes each sum of parts that is not finite again, in f32."""
        e, group, lanes = self.e, self.group, self._lanes
        down = rows[1] - rows[0] if rows[1:] else 0
        some, *others = (self._total(row, column, lanes) for row in rows)
        some, *others = map(e.scalar, group.lanes_of(sum(others, some).value, lanes))
        with e.when(_is_not_finite(sum(others, some))):
            for n, lane in e.loops((len(rows), lanes.width)):
                row = rows[0] + n * down
                with (
                    group.if_below(top + row, self.contraction.row_count) as line,
                    e.when(_is_not_finite(self._total(row, column + lane, ONE))),
                ):
                    total, zero = self._plain_sum(line, first + lane), e.constant(0, types.f32)
                    for split in range(self.plan.splits):
                        place = self._place(split, row, column + lane)
                        self._store(zero if split else total, place, ONE)

    def _plain_sum(self, row: Index, column: Index) -> Value:
        e = self.e
        total = [e.constant(0, types.f32)]
        for step in e.loop(self.contraction.step_count, total):
            left, right = self._factors((row, column), step)
            total[0] = multiply_add(e, left, right, total[0])
        return total[0]

    def _factors(self, lines: Position, step: Index) -> Iterator[Value]:
        for side, line in zip(self.plan.sides, lines, strict=True):
            element = side.numbered(self._batch, *side.ordered(line, step))
            yield self.e.scalar(self.group.elements.at(*element)).to(types.f32).value

    def _total(self, row: Index, column: Index, lanes: Lanes) -> Scalar:
        places = (self._place(split, row, column) for split in range(self.plan.splits))
        some, *others = (
            self.e.scalar(self.group.memory.load(self._patches, (*at, x + lanes.lane), lanes))
            for *at, x in places
        )
        return sum(others, some)

    def _store(self, value: Value, place: Position, lanes: Lanes) -> None:
        self.group.memory.store(value, self._patches, (*place[:-1], place[-1] + lanes.lane), lanes)

    def _place(self, split: Index, row: Index, column: Index) -> Position:
        row, run = split * self._height + row, column // _RUN % _RUNS_OF_BANKS
        moved = exchanged(self.e, run, row % _RUNS_OF_BANKS, _RUNS_OF_BANKS)
        return self._warp, self._patch, row, column + (moved - run) * _RUN


def _is_not_finite(x: Scalar) -> Value:
    return (~(abs(x) < float("inf"))).value
