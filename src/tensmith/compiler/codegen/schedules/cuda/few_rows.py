"""A few vectors times weights, which are on their way before the kernels in front have ended.

A decode step is a chain of short kernels, so the device's memory would be idle for much of it. Here
one warp has the copy engine fetch weights, while the others wait for inputs. A workgroup starts as
soon as a core has room, so the cores' memory is a queue of weights that runs several kernels ahead.
To keep each workgroup's share small, those of a cluster split the sums of the same columns.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tensmith.compiler.analysis import access
from tensmith.compiler.analysis.access import Element
from tensmith.compiler.analysis.contraction import Contraction, match_contraction
from tensmith.compiler.codegen.emit import ptx
from tensmith.compiler.codegen.emit.emitter import Lanes
from tensmith.compiler.codegen.emit.kernel import Grid, Kernel
from tensmith.compiler.codegen.emit.memory import Array
from tensmith.compiler.codegen.emit.sums import Sums
from tensmith.compiler.codegen.schedules.cuda.hopper.ring import Ring, publish
from tensmith.compiler.codegen.schedules.cuda.hopper.roles import sync_warp
from tensmith.compiler.codegen.schedules.cuda.hopper.tiles import fence_for_async, word
from tensmith.compiler.codegen.schedules.cuda.hopper.wgmma import WARP
from tensmith.compiler.codegen.schedules.gpu.contraction import few_rows
from tensmith.compiler.codegen.schedules.gpu.contraction.few_rows import FewRows, Plan
from tensmith.compiler.codegen.schedules.gpu.contraction.prologue import LeftRows
from tensmith.compiler.codegen.schedules.gpu.contraction.tiled import add_slices
from tensmith.compiler.codegen.schedules.gpu.workgroup import QUAD_BYTES, WORD_BYTES
from tensmith.compiler.dialects import gpu
from tensmith.compiler.ir import Index, Value, expr, types
from tensmith.compiler.targets.gpu import GpuTarget

_PANELS = 64, 32  # the widths that weights are packed in
_THREADS, _RUN, _MOST_LANES = 128, 8, 8
_AHEAD_BYTES, _RESIDENT = 64 << 10, 3  # of a workgroup, and how many of those share a core
_GENTLE_BYTES = 16 << 10  # that it has under way before its inputs are there
_MOST_WEIGHTS = 32 << 10  # of a workgroup, since those of few bits take longest to decode
_MOST_SPLITS = 8
_FEW_BLOCKS, _MANY_BLOCKS = 2, 3  # for each core
_FETCH = """{
.reg .b64 once;
createpolicy.fractional.L2::evict_first.b64 once;
cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint
  [$tile], [$source], $bytes, [$barrier], once;
}"""
_SEND = """{
.reg .b32 theirs, arrival;
mapa.shared::cluster.u32 theirs, $address, 0;
mapa.shared::cluster.u32 arrival, $barrier, 0;
st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [theirs], $quad, [arrival];
}"""
_BLOCK, _STAGE = "block", "stage"


class _Piece(NamedTuple):
    """The neighbouring elements of a tensor that a block of columns needs in one stage."""

    tensor: Value
    start: Index
    """An address, in terms of `_BLOCK` and `_STAGE`."""
    size: int

    @property
    def bytes(self) -> int:
        return self.size * types.byte_width(self.tensor.shaped.element)


def emit_few_rows(kernel: Kernel, device: GpuTarget) -> Grid | None:
    found = (match_contraction(op, kernel.shapes) for op in kernel.dispatch.body)
    c = next(filter(None, found), None)
    if device.capability != 90 or not c or not few_rows.has_few_rows(c) or not _is_plain(c):
        return None
    width = min(few_rows.lanes_for(kernel, device, c, _THREADS).width, _MOST_LANES)
    for columns in _PANELS:
        plan = Plan(columns, Lanes(width, width), _THREADS * width // columns, _RUN)
        if pieces := _pieces(kernel, c, columns, plan.depth):
            return _Streamed(kernel, device, c, plan, pieces).emit()
    return None


def _is_plain(c: Contraction) -> bool:
    is_fixed = all(isinstance(n, int) and n for n in c.extents)
    return is_fixed and c.sum_type == types.f32 and expr.product(c.sizes(c.batch)) == 1


def _pieces(kernel: Kernel, c: Contraction, columns: int, depth: int) -> list[_Piece]:
    """None unless all that the right factor is decoded from are weights in panels that wide."""
    step, column = expr.counter("step", depth), expr.counter("column", columns)
    block = expr.counter(_BLOCK, expr.ceildiv(c.column_count, columns))
    stage = expr.counter(_STAGE, expr.ceildiv(c.step_count, depth))
    steps = expr.delinearize(stage * depth + step, c.sizes(c.depth))
    point = c.point((0,) * len(c.batch), (0,) * len(c.rows), block * columns + column, steps)
    pieces: dict[Value, _Piece] = {}
    right = Element(c.right.value, c.op.maps[c.right.index](point))
    for (tensor, position), _ in access.trace(right, kernel.shapes):
        if tensor.op and not tensor.op.captures():
            continue
        if tensor not in kernel.weights or tensor in pieces:
            return []
        address = kernel.arrays[tensor].address(position)
        start = expr.substitute(address, {"step": 0, "column": 0})
        edges = [expr.substitute(address - start, {"column": n}) for n in (0, columns - 1)]
        if any(set(expr.variables(edge)) - {expr.as_var(step)} for edge in edges):
            return []
        offsets = [expr.estimate(edge, n) for edge in edges for n in range(depth)]
        if min(offsets) < 0:
            return []
        last = max(offsets)
        aligned = QUAD_BYTES // types.byte_width(tensor.shaped.element)
        sizes = start, last + 1, _end_of(kernel, tensor)
        if last >= depth * columns or any(size % aligned != 0 for size in sizes):
            return []
        pieces[tensor] = _Piece(tensor, start, last + 1)
    return list(pieces.values())


def _end_of(kernel: Kernel, tensor: Value) -> Index:
    return kernel.arrays[tensor].address([n - 1 for n in kernel.shapes.of(tensor)]) + 1


class _Streamed(FewRows):
    def __init__(
        self,
        kernel: Kernel,
        device: GpuTarget,
        contraction: Contraction,
        plan: Plan,
        pieces: list[_Piece],
    ) -> None:
        super().__init__(kernel, device, contraction, plan)
        self.blocks = expr.estimate(expr.ceildiv(self.operands.columns, plan.columns))
        self.stages = expr.estimate(expr.ceildiv(self.operands.depth, plan.depth))
        held = max(2, _AHEAD_BYTES // sum(piece.bytes for piece in pieces))
        decoded = max(2, _MOST_WEIGHTS // (plan.columns * plan.depth))
        self.turns = -(-self.stages // self._wanted_splits(min(held, decoded)))
        self.splits = -(-self.stages // self.turns)
        group, held = self.group, min(held, self.turns)
        self.tiles = {x: group.tile((held, x.size), x.tensor.shaped.element) for x in pieces}
        self.ring = Ring(group, held, len(pieces), group.threads // device.subgroup)
        self.inputs = Ring(group, 1, 1, 1)  # Full once the kernels in front have ended.
        if self.splits > 1:
            # Others may write here at any time, so it must share its memory with no brief tile.
            self.parts = group.tile((self.splits, self.rows, plan.columns), types.f32)
            self.arrival = Ring(group, 1, 1, 1)
        kernel.function.resident = _RESIDENT

    def _wanted_splits(self, turns: int) -> int:
        """Enough to fill the cores, and to leave a workgroup only so many stages."""
        cores = self.group.card.cores
        if self.blocks >= _MANY_BLOCKS * cores:
            return 1
        return min(max(-(-self.stages // turns), _FEW_BLOCKS * cores // self.blocks), _MOST_SPLITS)

    def emit(self) -> Grid:
        e, group, operands, plan = self.e, self.group, self.operands, self.plan
        count, function = self.blocks * self.splits, group.kernel.function
        function.launch = {"grid": (count, 1, 1), "cluster": (self.splits, 1, 1)}
        number = e.variable(ptx.special(e, "ctaid.x"), 0, count)
        self.block, self.split = group.places(number, (self.blocks, self.splits))
        operands.batch, self.first = (0,) * len(operands.batches), self.block * plan.columns
        self.first_stage = self.split * self.turns

        ptx.instruction(e, "griddepcontrol.launch_dependents;")
        publish(group)
        if self.splits > 1:
            ptx.instruction(e, "barrier.cluster.arrive.relaxed;")
        function.threads += WARP  # which fetches. From here on, barriers leave it out.
        thread = e.variable(e.emit(gpu.ThreadIdOp()), 0, function.threads)
        with e.when(e.less(group.threads - 1, thread)):
            with group.if_below(thread, group.threads + 1):
                self._produce()
            if self.splits > 1:
                ptx.instruction(e, "barrier.cluster.wait;")
        with group.if_below(thread, group.threads):
            self._consume()
        return 1, 1, 1

    def _produce(self) -> None:
        """Loads queue up behind copies, so few are under way while other kernels have the core."""
        e, ring = self.e, self.ring
        gentle = max(1, round(_GENTLE_BYTES / sum(piece.bytes for piece in self.tiles)))
        for turn in e.loop(self.turns):
            with self.group.if_below(self.first_stage + turn, self.stages):
                if gentle < ring.stages:
                    with e.when(e.is_less(gentle - 1, turn)):
                        ring.wait_full_unless(e.named(turn - gentle, self.turns), self.inputs)
                if self.turns > ring.stages:
                    ring.wait_empty(turn)
                self._fetch(turn)

    def _consume(self) -> None:
        e, group, plan = self.e, self.group, self.plan
        ptx.instruction(e, "griddepcontrol.wait;")
        with group.if_below(group.thread, 1):
            self.inputs.fill(0)
        first, count = self.first_stage * plan.depth, self.turns * plan.depth
        self.left = LeftRows(self.operands, first, count, in_tile=True)
        running = Sums.of_products(e, self.sums, self.rows, self.contraction)
        for turn in running.loop(self.turns, plan.run):
            with group.if_below(self.first_stage + turn, self.stages, self.sums) as stage:
                self._take(turn, stage)
        if self.splits > 1:
            self._finish_in_cluster()
        else:
            self.finish(*self.gather())

    def right(self, step: Index) -> Value:
        with self._in_tiles():
            return super().right(step)

    def _take(self, turn: Index, stage: Index) -> None:
        ring, self._turn = self.ring, turn
        ring.wait_full(turn)
        self.add_run(stage * self.plan.slices + self.slice)
        if self.turns > ring.stages:
            fence_for_async(self.e)
            sync_warp(self.e)
            ring.release(turn)

    def _start(self, piece: _Piece, turn: Index) -> Index:
        return expr.substitute(piece.start, {_BLOCK: self.block, _STAGE: self.first_stage + turn})

    def _fetch(self, turn: Index) -> None:
        """The last stage may be short, and its copy then runs into the next panel, if any."""
        e, kernel, ring = self.e, self.group.kernel, self.ring
        for piece, tile in self.tiles.items():
            start = self._start(piece, turn)
            size = expr.minimum(piece.size, _end_of(kernel, piece.tensor) - start)
            bytes = word(e, size * (piece.bytes // piece.size))
            ring.expect(turn, bytes)
            ptx.instruction(
                e,
                _FETCH,
                tile=ptx.address(e, tile, (ring.stage(turn), 0)),
                source=ptx.address(e, kernel.arrays[piece.tensor].flat, (start,)),
                bytes=bytes,
                barrier=ring.full(turn),
            )

    @contextmanager
    def _in_tiles(self) -> Iterator[None]:
        """Inside, the weights of this turn are read from their copies."""
        kernel, far = self.group.kernel, self.group.kernel.arrays
        kernel.arrays = dict(far)
        for piece, tile in self.tiles.items():
            shift = tile.address((self.ring.stage(self._turn), 0)) - self._start(piece, self._turn)
            array = far[piece.tensor]
            kernel.arrays[piece.tensor] = Array(tile.buffer, array.offset + shift, array.strides)
        yield
        kernel.arrays = far

    def _finish_in_cluster(self) -> None:
        """All send their sums to the first workgroup, which must have started by then."""
        e, group, arrival = self.e, self.group, self.arrival
        tile, count = self.gather()
        ptx.instruction(e, "barrier.cluster.wait;")
        for row, column in self.quads():
            quad = group.lanes_of(add_slices(group, tile, count, row, column))
            address = ptx.address(e, self.parts, (self.split, row, column))
            ptx.instruction(e, _SEND, address=address, quad=quad, barrier=arrival.full(0))
        with group.if_below(self.split, 1):
            with group.if_below(group.thread, 1):
                arrival.expect(0, self.splits * self.rows * self.plan.columns * WORD_BYTES)
            arrival.wait_full(0)
            self.finish(self.parts, self.splits)
