"""Stages of tiles that producers fill and consumers empty, round and round.

Uses are numbered from zero on both sides. A waiter cannot tell a use from the one two rounds away,
so it must not get more than a round ahead of the last use that is known to be full.
"""

from typing import Self

from tensmith.compiler.codegen.emit import ptx
from tensmith.compiler.codegen.schedules.cuda.hopper.roles import sync_cluster
from tensmith.compiler.codegen.schedules.cuda.hopper.tiles import word
from tensmith.compiler.codegen.schedules.cuda.hopper.wgmma import WARP
from tensmith.compiler.codegen.schedules.gpu.workgroup import Workgroup
from tensmith.compiler.ir import Index, Value, types

_FULL, _EMPTY = range(2)
_WAIT = """{
.reg .pred done;
AGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [$barrier], $parity;
@!done bra AGAIN;
}"""
_WAIT_FOR_EITHER = """{
.reg .pred done, other;
AGAIN: mbarrier.test_wait.parity.shared::cta.b64 done, [$barrier], $parity;
mbarrier.test_wait.parity.shared::cta.b64 other, [$other], 0;
or.pred done, done, other;
@!done bra AGAIN;
}"""
_ARRIVE_AT = """{
.reg .b32 theirs;
@$does mapa.shared::cluster.u32 theirs, $barrier, $rank;
@$does mbarrier.arrive.shared::cluster.b64 _, [theirs];
}"""


class Ring:
    def __init__(
        self, group: Workgroup, stages: int, fillers: int, drainers: int, sharers: int = 1
    ) -> None:
        """A stage is full after `fillers` arrivals, and empty once `drainers` warps release it.

        With `sharers`, each workgroup of a cluster copies into them all, and so waits for them all.
        """
        self.group, self.e, self.stages, self._sharers = group, group.e, stages, sharers
        self._barriers = group.tile((2, stages), types.i64)
        with group.if_below(group.thread, stages) as stage:
            for side, count in (_FULL, fillers), (_EMPTY, drainers * sharers):
                text = f"mbarrier.init.shared::cta.b64 [$barrier], {count};"
                ptx.instruction(self.e, text, barrier=self._barrier(side, stage))

    def stage(self, use: Index) -> Index:
        return use % self.stages

    def full(self, use: Index) -> Value:
        """The barrier that bulk copies report to."""
        return self._barrier(_FULL, use)

    def wait_empty(self, use: Index) -> None:
        self._wait(_EMPTY, use + self.stages)  # A new barrier counts as having ended round -1.

    def wait_full(self, use: Index) -> None:
        self._wait(_FULL, use)

    def wait_full_unless(self, use: Index, other: Self) -> None:
        """Or until the other ring, which is used once, is full."""
        own, parity = self.full(use), self._parity(use)
        ptx.instruction(self.e, _WAIT_FOR_EITHER, barrier=own, parity=parity, other=other.full(0))

    def expect(self, use: Index, bytes: Value | int) -> None:
        """Arrives, and holds the stage back until bulk copies have brought so many bytes."""
        text = "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$barrier], $bytes;"
        ptx.instruction(self.e, text, barrier=self.full(use), bytes=bytes)

    def fill(self, use: Index) -> None:
        text = "mbarrier.arrive.shared::cta.b64 _, [$barrier];"
        ptx.instruction(self.e, text, barrier=self.full(use))

    def fill_after_copies(self, use: Index) -> None:
        """Arrives once this thread's `copy_async`s have ended."""
        text = "cp.async.mbarrier.arrive.noinc.shared::cta.b64 [$barrier];"
        ptx.instruction(self.e, text, barrier=self.full(use))

    def release(self, use: Index) -> None:
        """A whole warp calls this."""
        e, lane, barrier = self.e, self.group.thread % WARP, self._barrier(_EMPTY, use)
        does = e.less(lane, self._sharers)
        if self._sharers > 1:
            ptx.instruction(e, _ARRIVE_AT, does=does, barrier=barrier, rank=word(e, lane))
        else:
            text = "@$does mbarrier.arrive.shared::cta.b64 _, [$barrier];"
            ptx.instruction(e, text, does=does, barrier=barrier)

    def _wait(self, side: int, use: Index) -> None:
        ptx.instruction(self.e, _WAIT, barrier=self._barrier(side, use), parity=self._parity(use))

    def _parity(self, use: Index) -> Value:
        return word(self.e, use // self.stages % 2)

    def _barrier(self, side: int, use: Index) -> Value:
        return ptx.address(self.e, self._barriers, (side, self.stage(use)))


def publish(group: Workgroup, to_cluster: bool = False) -> None:
    """All threads call this, between the making of rings and their use."""
    ptx.instruction(group.e, "fence.mbarrier_init.release.cluster;")
    if to_cluster:
        sync_cluster(group.e, orders_memory=False)
    else:
        group.barrier()
