"""A workgroup stays on its core, and takes one block of the result after another.

Its producers keep a ring of stages full, running ahead into the next block, while its consumers
multiply them and take the sums through the epilogue.
"""

from typing import NamedTuple

from tensmith.compiler.analysis.access import Position
from tensmith.compiler.codegen.emit import ptx
from tensmith.compiler.codegen.emit.kernel import Kernel
from tensmith.compiler.codegen.schedules.cuda.contraction.feeds import (
    Bulk,
    ByEngine,
    Computed,
    Feed,
    Gathered,
    Windows,
)
from tensmith.compiler.codegen.schedules.cuda.contraction.finishing import Finisher
from tensmith.compiler.codegen.schedules.cuda.contraction.plan import Plan
from tensmith.compiler.codegen.schedules.cuda.contraction.sides import Side, Sides, Way
from tensmith.compiler.codegen.schedules.cuda.hopper import roles, wgmma
from tensmith.compiler.codegen.schedules.cuda.hopper.copies import prefetch_map
from tensmith.compiler.codegen.schedules.cuda.hopper.ring import Ring, publish
from tensmith.compiler.codegen.schedules.cuda.hopper.tiles import Tile, fence_for_async
from tensmith.compiler.codegen.schedules.cuda.hopper.wgmma import WARP, WARPGROUP
from tensmith.compiler.codegen.schedules.gpu.workgroup import Workgroup
from tensmith.compiler.ir import Index, Value, expr
from tensmith.compiler.targets.gpu import GpuTarget

_PRODUCER_REGISTERS = {Way.GATHERED: 72, Way.COMPUTED: 104}
_LEAST_REGISTERS = 40
_MOST_ACROSS = 16  # blocks, so that those that run at once read few distinct lines
_FIRST_TURN = 1  # the barrier at which the first team waits for the matrix units


class _Block(NamedTuple):
    batch: Position
    top: Index
    first: Index


class Product:
    def __init__(self, kernel: Kernel, device: GpuTarget, sides: Sides, plan: Plan) -> None:
        self.plan, self.contraction, blocking = plan, sides.contraction, plan.blocking
        threads = (plan.producers + blocking.consumers) * WARPGROUP
        self.group = group = Workgroup(kernel, device, threads)
        self.e = e = group.e
        self.tasks = expr.product(plan.counts)
        number, launched = (e.variable(ptx.special(e, f"{n}ctaid.x"), 0) for n in ("", "n"))
        self.cluster, self.clusters = number // plan.cluster, launched // plan.cluster
        rank = e.named(number % plan.cluster, plan.cluster)
        self.sharer, self.split = rank % plan.sharers, rank // plan.sharers
        self.rounds: Index = 1
        """The blocks of this workgroup."""
        if plan.splits == 1:
            rounds = expr.ceildiv(self.tasks - self.cluster, self.clusters)
            self.rounds = e.variable(e.index(rounds), 0)
        stages = expr.ceildiv(self.contraction.step_count, plan.depth)
        share = expr.ceildiv(stages, plan.splits)
        self.first_stage = self.split * share
        self.stages = expr.maximum(0, expr.minimum(share, stages - self.first_stage))
        """Of a block, in this workgroup."""
        self.feeds = [*map(self._feed, sides, plan.lines)]
        self.finisher = Finisher(group, plan, self.split)
        arrivals, warps = sum(feed.arrivals for feed in self.feeds), WARPGROUP // WARP
        self.ring = Ring(group, plan.stages, arrivals, blocking.warpgroups * warps, plan.sharers)

    def emit(self) -> None:
        group, plan, function = self.group, self.plan, self.group.kernel.function
        grid = ptx.formula(group.kernel, self.tasks * plan.cluster)
        if plan.splits == 1:
            grid = "resident" if group.kernel.changes(self.tasks) else f"min({grid}, resident)"
        function.launch = function.launch | {"grid": (grid, 1, 1), "cluster": (plan.cluster, 1, 1)}
        self._get_ready()
        publish(group, to_cluster=plan.cluster > 1)
        ptx.instruction(self.e, "griddepcontrol.wait;\ngriddepcontrol.launch_dependents;")
        registers = max(_PRODUCER_REGISTERS.get(way, _LEAST_REGISTERS) for way in plan.ways)
        roles.specialize(
            group, self._produce, self._consume, plan.producers, registers, plan.resident
        )

    def _feed(self, side: Side, lines: int) -> Feed:
        group, plan, shape = self.group, self.plan, side.ordered(lines, self.plan.depth)
        tiles = [Tile.allocate(group, *shape, side.element, plan.stages) for _ in range(side.parts)]
        if side.way is Way.WINDOWS:
            return Windows(group, side, tiles)
        if side.layout is None:
            return (Gathered if side.way is Way.GATHERED else Computed)(group, side, tiles)
        return Bulk(group, side, tiles, *((1, 0) if side.is_left else (plan.sharers, self.sharer)))

    def _block(self, round: Index) -> _Block:
        (batches, down, across), plan, c = self.plan.counts, self.plan, self.contraction
        near = max(n for n in range(1, _MOST_ACROSS + 1) if across % n == 0)
        task = self.e.named(self.cluster + round * self.clusters, self.tasks)
        batch, far, row, column = self.group.places(task, (batches, across // near, down, near))
        return _Block(
            tuple(self.group.places(batch, c.sizes(c.batch))),
            (row * plan.sharers + self.sharer) * plan.blocking.rows,
            (far * near + column) * plan.blocking.columns,
        )

    def _start_of(self, stage: Index) -> Index:
        stages = expr.ceildiv(self.contraction.step_count, self.plan.depth)
        return self.e.named(self.first_stage + stage, stages) * self.plan.depth

    def _get_ready(self) -> None:
        """While the kernel before this one still runs, the first weights come into the cache."""
        e, right = self.e, self.feeds[-1]
        with e.when(self._leads(self.group.threads - 1 - self.group.thread)):
            for feed in self.feeds:
                if isinstance(feed, ByEngine):
                    prefetch_map(e, feed.copy.map)
            if isinstance(right, Bulk) and right.side.way is Way.PANELS:
                block = self._block(0)
                right.begin(block.batch, block.first)
                with e.when(e.is_less(block.top, 1)):
                    for stage in e.loop(expr.minimum(self.stages, 2 * self.plan.stages)):
                        right.read(self._start_of(stage))
                        right.warm()

    def _leads(self, thread: Index) -> Value:
        """True for one thread of the warp that has `thread` zero."""
        e, warp = self.e, roles.uniform(self.e, thread // WARP, self.group.threads)
        return (e.scalar(e.less(warp, 1)) & e.scalar(roles.elected(e))).value

    def _produce(self, thread: Index) -> None:
        e, producers = self.e, self.plan.producers
        leads, is_alone = self._leads(thread % WARPGROUP), all(s.layout for s in self.plan.sides)
        me = roles.uniform(e, thread // WARPGROUP, producers) if producers > 1 else 0
        with e.when(leads if is_alone else True):
            for round in e.loop(self.rounds):
                block, first_use = self._block(round), round * self.stages
                for feed, first in zip(self.feeds, (block.top, block.first), strict=True):
                    feed.begin(block.batch, first)
                skipped = e.named((first_use + me) % producers, producers)
                for turn in e.loop(expr.ceildiv(self.stages - skipped, producers)):
                    stage = turn * producers + skipped
                    self._fill(stage, e.variable(e.index(first_use + stage), 0), is_alone or leads)
        if Way.GATHERED in self.plan.ways:
            ptx.instruction(e, "cp.async.wait_all;")

    def _fill(self, stage: Index, use: Index, leads: Value | bool) -> None:
        start = self._start_of(stage)
        for feed in self.feeds:
            feed.read(start)
        self.ring.wait_empty(use)
        for feed in sorted(self.feeds, key=lambda feed: not isinstance(feed, ByEngine)):
            with self.e.when(leads if isinstance(feed, ByEngine) else True):
                feed.fill(self.ring, use)

    def _consume(self, consumer: Index, thread: Index) -> None:
        e, plan, teams = self.e, self.plan, self.plan.blocking.teams
        team, member = self.group.places(consumer, (teams, plan.blocking.warpgroups))
        top, everyone = member * plan.bands * wgmma.ROWS, plan.blocking.consumers * WARPGROUP
        for turn in e.loop(expr.ceildiv(self.rounds - team, teams)):
            round = turn * teams + team
            if teams > 1:
                with e.when(e.is_less(0, round)):
                    roles.sync(e, _FIRST_TURN + team, everyone)
            sums = wgmma.zeros(e, plan.blocking.columns) * plan.bands
            first_use = e.variable(e.index(round * self.stages), 0)
            add_stage = self._add_parts if plan.sides.are_split else self._add_stage
            for stage in e.loop(self.stages, sums):
                self.ring.wait_full(first_use + stage)
                if Way.GATHERED in plan.ways:
                    fence_for_async(e)
                sums[:] = add_stage(sums, top, first_use, stage)
            if teams > 1:
                with e.when(e.is_less(round + 1, self.rounds)):
                    roles.arrive(e, _FIRST_TURN + (team + 1) % teams, everyone)
            if not plan.sides.are_split:
                sums = wgmma.wait(e, 0, sums)
                self._release_before(first_use, self.stages)
            block = self._block(round)
            self.finisher.finish(sums, consumer, thread, block.batch, block.top + top, block.first)
        if plan.sharers > 1:  # The others still release stages in this workgroup's memory.
            roles.sync_cluster(e, orders_memory=False)

    def _add_stage(
        self, sums: list[Value], top: Index, first_use: Index, stage: Index
    ) -> list[Value]:
        """Its products still run when the next stage's are started."""
        sums = self._multiply(sums, top, first_use + stage)
        wgmma.commit(self.e)
        wgmma.wait(self.e, 1)
        self._release_before(first_use, stage)
        return sums

    def _release_before(self, first_use: Index, stage: Index) -> None:
        with self.e.when(self.e.is_less(0, stage)):
            self.ring.release(self.e.variable(self.e.index(first_use + stage - 1), 0))

    def _add_parts(
        self, totals: list[Value], top: Index, first_use: Index, stage: Index
    ) -> list[Value]:
        """Matrix units round their sums towards zero, so threads add up those of the stages."""
        e, sums = self.e, wgmma.undefined(self.e, len(totals))
        for n, pair in enumerate(self.plan.sides.pairs):
            sums = self._multiply(sums, top, first_use + stage, pair, adds=n > 0)
        wgmma.commit(e)
        sums = wgmma.wait(e, 0, sums)
        self.ring.release(first_use + stage)
        return [(e.scalar(a) + e.scalar(b)).value for a, b in zip(totals, sums, strict=True)]

    def _multiply(
        self,
        sums: list[Value],
        top: Index,
        use: Index,
        parts: tuple[int, int] = (0, 0),
        adds: bool = True,
    ) -> list[Value]:
        plan, stage, size = self.plan, self.ring.stage(use), len(sums) // self.plan.bands
        left, right = (f.tiles[n].stage(stage) for f, n in zip(self.feeds, parts, strict=True))
        columns = right.factor(0, plan.blocking.columns, plan.sides.right.turned)
        results = []
        for band in range(plan.bands):
            rows = left.factor(top + band * wgmma.ROWS, wgmma.ROWS, plan.sides.left.turned)
            results += wgmma.multiply(self.e, rows, columns, sums[band * size :][:size], adds)
        return results
