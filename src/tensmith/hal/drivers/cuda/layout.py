"""Where in a frame the host memory of a submission goes, and when it is copied."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from tensmith.hal.drivers.cuda.command_buffer import CudaCommandBuffer
from tensmith.hal.drivers.gpu.memory import ALIGNMENT, round_up
from tensmith.hal.drivers.gpu.pinned import LEAST_BYTES

OVERLAPPED_BYTES = 1 << 20
"""The copy of a slot this large is worth cutting the graph for, so that kernels run beside it."""


class Hosted(NamedTuple):
    """A slot that holds host memory."""

    slot: int
    room: int
    is_read: bool


class Chain(NamedTuple):
    """The launches of one graph, and whether it also moves all that is small."""

    start: int
    stop: int
    uploads: bool
    downloads: bool


class Stretch(NamedTuple):
    """A graph, and the large slots that are copied before and after it."""

    chain: Chain
    arriving: list[int]
    leaving: list[int]
    is_checked: bool


class Layout:
    """A frame holds, in order, and at the same offsets in its staging and in its mirror:

    statuses | counters | parameters | small inputs | small outputs | large slots

    So one copy each way serves all that is small. Statuses stay in the staging, since only a
    failing kernel writes them.
    """

    def __init__(
        self,
        commands: CudaCommandBuffer,
        parameter_bytes: int,
        is_timed: bool,
        hosted: Sequence[Hosted],
    ) -> None:
        uses = commands.slots
        self.counters = round_up(4 * len(commands.dispatch_ends), ALIGNMENT)
        self.parameters = self.counters + round_up(4 * commands.counters, 16)
        self.size = round_up(self.parameters + parameter_bytes, ALIGNMENT)
        self.offsets: dict[int, int] = {}

        def is_large(each: Hosted) -> bool:
            # A result may be pinned, and then goes straight to the caller.
            return each.room >= (LEAST_BYTES if uses[each.slot].written else OVERLAPPED_BYTES)

        small = [each for each in hosted if not is_large(each)]
        large = [each for each in hosted if is_large(each)]
        self._place([each for each in small if each.is_read and not uses[each.slot].written])
        first_written = self.size
        self._place([each for each in small if each.is_read and uses[each.slot].written])
        self.upload = range(self.counters, self.size)
        self._place([each for each in small if not each.is_read])
        self.download = range(first_written, self.size)
        self._place(large)
        self.inputs = [each.slot for each in hosted if each.is_read]
        self.updated = [slot for slot in self.inputs if uses[slot].written]
        self.small_inputs = [each.slot for each in small if each.is_read]
        self.small_outputs = [each.slot for each in small if uses[each.slot].written]
        self.stretches = self._cut(commands, large, is_timed)

    def _place(self, slots: Sequence[Hosted]) -> None:
        for each in slots:
            self.offsets[each.slot] = self.size
            self.size += each.room

    def _cut(
        self, commands: CudaCommandBuffer, large: Sequence[Hosted], is_timed: bool
    ) -> list[Stretch]:
        end, arriving, leaving = len(commands.launches), {}, {}
        for slot, room, is_read in large:
            use, overlaps = commands.slots[slot], room >= OVERLAPPED_BYTES and not is_timed
            if is_read:
                arriving[slot] = use.first if overlaps else 0
            if use.written:
                leaving[slot] = use.complete if overlaps else end
        checkpoints = commands.dispatch_ends[: commands.checkpoint][commands.checkpoint - 1 :]
        cuts = {0, end, *checkpoints, *commands.indirect_cuts}
        cuts.update(arriving.values(), leaving.values())
        return [
            Stretch(
                Chain(
                    start,
                    stop,
                    bool(self.upload) and not start,
                    bool(self.download) and stop == end,
                ),
                [slot for slot, at in arriving.items() if at == start],
                [slot for slot, at in leaving.items() if at == stop],
                stop in checkpoints,
            )
            for start, stop in pairwise(sorted(cuts))
        ]
