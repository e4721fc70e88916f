"""One run of a command buffer: its copies in, its graphs, and its copies out."""

import ctypes
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensmith.hal.drivers.cuda.command_buffer import CudaCommandBuffer, Launch
from tensmith.hal.drivers.cuda.context import Handle
from tensmith.hal.drivers.cuda.frame import Frame
from tensmith.hal.drivers.cuda.graph import Graph, Values, address_of
from tensmith.hal.drivers.cuda.memory import is_pinned
from tensmith.hal.drivers.gpu.buffer import GpuBuffer
from tensmith.hal.drivers.gpu.command_buffer import (
    INPUT_STEP,
    SlotUse,
    check_apart,
    first_failure,
    pack_parameters,
)
from tensmith.hal.drivers.gpu.copier import Copier
from tensmith.hal.drivers.gpu.memory import ALIGNMENT, round_up
from tensmith.hal.drivers.gpu.pinned import LEAST_BYTES, PinnedPool
from tensmith.hal.errors import KernelError, UsageError
from tensmith.hal.queue import BindingTable

OVERLAPPED_BYTES = 1 << 20
"""The copy of a slot this large is worth cutting the graph for, so that kernels run beside it."""
MOVED_BYTES = 256 << 10
"""Up to this size, a kernel of the graph makes the copy of all that is small."""


class _Staged(NamedTuple):
    """Host memory in a slot, and its place in the frame."""

    slot: int
    use: SlotUse
    memory: NDArray[np.uint8]
    is_read: bool
    offset: int
    pinned: object
    """If the device reaches the memory itself, what keeps that so."""


class Submission:
    """A frame holds, in order, and at the same offsets in its staging and in its mirror:

    statuses | counters | parameters | small inputs | small outputs | large slots

    So one copy each way serves all that is small. Statuses stay in the staging, since only a
    failing kernel writes them.
    """

    def __init__(
        self,
        commands: CudaCommandBuffer,
        table: BindingTable,
        parameters: Sequence[int],
        undefined: Collection[int],
        pool: PinnedPool,
    ) -> None:
        self._commands = commands
        self._words = pack_parameters(parameters) if len(parameters) else b""
        self._counters = round_up(4 * len(commands.dispatch_ends), ALIGNMENT)
        self._parameters = self._counters + round_up(4 * commands.counters, 16)
        self.size = round_up(self._parameters + len(self._words), ALIGNMENT)
        self._values: Values = {}
        for place in commands.watched:
            if not 0 <= place < len(parameters):
                raise UsageError(f"a tensor map names parameter {place} of {len(parameters)}")
            self._values["parameter", place] = int(parameters[place])

        given = {}
        hosted: list[tuple[int, SlotUse, NDArray[np.uint8], bool]] = []
        for slot, use in commands.slots.items():
            held = commands.look_up(table, slot, use)
            if isinstance(held, GpuBuffer):
                self._values[slot] = held.address
                continue
            hosted.append((slot, use, held, slot not in undefined))
            if slot not in undefined:
                given[slot] = held
        for slot in given:
            if commands.slots[slot].written:
                check_apart(slot, given)
        small = [each for each in hosted if each[2].size < LEAST_BYTES]
        self._small = [self._place(*each) for each in small if each[3]]
        self._upload_end = self.size
        self._small += [self._place(*each) for each in small if not each[3]]
        self._large = [
            self._place(*each, pool.find(each[2]) or is_pinned(commands.device, each[2]))
            for each in hosted
            if each[2].size >= LEAST_BYTES
        ]

    def run(self, frame: Frame, copier: Copier, timed: bool) -> list[int]:
        """Returns, if it is timed, the start and the end of each dispatch. Call it in the context.

        After any error but a `KernelError`, work may still be under way.
        """
        commands, api, values = self._commands, frame.context.api, self._values
        self._frame, self._copier, self._api = frame, copier, api
        mirror = frame.mirror.address
        for each in self._small + self._large:
            values[each.slot] = mirror + each.offset
        values["statuses"], values["counters"] = frame.staging.address, mirror + self._counters
        values["parameters"] = mirror + self._parameters
        values["scratch"] = frame.scratch(commands.scratch_bytes)
        statuses = frame.staging.host[: self._counters].view(np.int32)
        self._uploads: tuple[str, ...] = ()
        self._downloads: tuple[str, ...] = ()
        self._upload_small()
        self._written = [each for each in self._small if each.use.written]
        if self._written:
            start, last = self._written[0].offset, self._written[-1]
            size = last.offset + last.memory.size - start
            values["download"] = mirror + start, frame.staging.address + start, size
            self._downloads = ("download",) * (size <= MOVED_BYTES)

        end = len(commands.launches)
        is_checked = 0 < commands.checkpoint <= len(commands.dispatch_ends)
        checkpoint = commands.dispatch_ends[commands.checkpoint - 1] if is_checked else end
        arriving = [(_needed_at(each, timed), each) for each in self._large if each.is_read]
        leaving = [(_ready_at(each, end, timed), each) for each in self._large if each.use.written]
        cuts = {0, checkpoint, end, *commands.indirect_cuts, *[at for at, _ in arriving + leaving]}
        graphs = []
        for start, stop in pairwise(sorted(cuts)):
            for at, each in arriving:
                if at == start:
                    self._upload(each, frame.inward if start else frame.stream)
            graphs.append(self._graph(start, stop, timed))
            graphs[-1].launch(frame.stream, values)
            for at, each in leaving:
                if at == stop:
                    self._download(each, frame.outward if stop < end else frame.stream)
            if stop == checkpoint and is_checked:
                api.cuStreamSynchronize(frame.stream)
                if status := first_failure(statuses):
                    frame.drain()
                    raise KernelError(status, commands.checkpoint)
        self._finish(has_left_early=any(at < end for at, _ in leaving))
        if status := first_failure(statuses):
            raise KernelError(status)
        return self._times([event for graph in graphs for event in graph.events]) if timed else []

    def _place(
        self,
        slot: int,
        use: SlotUse,
        memory: NDArray[np.uint8],
        is_read: bool,
        pinned: object = None,
    ) -> _Staged:
        offset = self.size
        self.size += round_up(memory.size + 16, ALIGNMENT if use.written else INPUT_STEP)
        return _Staged(slot, use, memory, is_read, offset, pinned)

    def _graph(self, start: int, stop: int, timed: bool) -> Graph:
        commands, frame = self._commands, self._frame
        if (graphs := commands.graphs.get(frame)) is None:
            graphs = commands.graphs[frame] = {}
        uploads = self._uploads if start == 0 else ()
        downloads = self._downloads if stop == len(commands.launches) else ()
        if not timed and (graph := graphs.get(key := (start, stop, uploads, downloads))):
            return graph
        launches = commands.launches[start:stop]
        if is_indirect := launches[0].indirect:
            launches = [self._with_grid(launches[0], address_of(is_indirect, self._values))]
        graph = Graph(frame.context, launches, self._values, uploads, downloads, timed)
        if not (timed or is_indirect):
            graphs[key] = graph
        return graph

    def _with_grid(self, launch: Launch, address: int) -> Launch:
        grid = np.zeros(3, np.uint32)
        self._api.cuMemcpyAsync(grid.ctypes.data, address, grid.nbytes, self._frame.stream)
        self._api.cuStreamSynchronize(self._frame.stream)
        self._commands.check_grid(grid.tolist())
        return launch._replace(names=launch.names | dict(zip("xyz", grid.tolist(), strict=True)))

    def _upload_small(self) -> None:
        frame, start, words = self._frame, self._counters, self._words
        staging = frame.staging.host.data
        staging[: self._parameters + len(words)] = bytes(self._parameters) + words
        for _, _, memory, is_read, offset, _ in self._small:
            if is_read:
                staging[offset : offset + memory.size] = memory.data
        if size := self._upload_end - start:
            source, target = frame.staging.address + start, frame.mirror.address + start
            if size <= MOVED_BYTES and not self._commands.indirect_cuts:
                self._uploads, self._values["upload"] = ("upload",), (source, target, size)
            else:
                self._api.cuMemcpyAsync(target, source, size, frame.stream)

    def _upload(self, staged: _Staged, stream: Handle) -> None:
        frame, memory, offset = self._frame, staged.memory, staged.offset
        source, target = frame.staging.address + offset, frame.mirror.address + offset

        def send(start: int, size: int) -> None:
            with frame.context as api:
                api.cuMemcpyAsync(target + start, source + start, size, stream)

        if staged.pinned:
            self._api.cuMemcpyAsync(target, memory.ctypes.data, memory.size, stream)
        else:
            self._copier.copy(memory, frame.staging.host[offset : offset + memory.size], send)
        if stream is not frame.stream:
            frame.order(stream, frame.stream)

    def _download(self, staged: _Staged, stream: Handle) -> None:
        frame, memory, offset = self._frame, staged.memory, staged.offset
        if stream is not frame.stream:
            frame.order(frame.stream, stream)
        target = memory.ctypes.data if staged.pinned else frame.staging.address + offset
        self._api.cuMemcpyAsync(target, frame.mirror.address + offset, memory.size, stream)

    def _finish(self, has_left_early: bool) -> None:
        frame, api = self._frame, self._api
        if (written := self._written) and not self._downloads:
            source, target, size = self._values["download"]
            api.cuMemcpyAsync(target, source, size, frame.stream)
        written += [each for each in self._large if each.use.written and not each.pinned]
        api.cuStreamSynchronize(frame.stream)
        if has_left_early:
            api.cuStreamSynchronize(frame.outward)
        for _, _, memory, _, offset, _ in written:
            self._copier.copy(frame.staging.host[offset : offset + memory.size], memory)

    def _times(self, events: Sequence[Handle]) -> list[int]:
        times, milliseconds = [], ctypes.c_float()
        for event in events:
            self._api.cuEventElapsedTime(milliseconds, events[0], event)
            times.append(round(milliseconds.value * 1e6))
        return times


def _needed_at(staged: _Staged, timed: bool) -> int:
    return staged.use.first if staged.memory.size >= OVERLAPPED_BYTES and not timed else 0


def _ready_at(staged: _Staged, end: int, timed: bool) -> int:
    return staged.use.complete if staged.memory.size >= OVERLAPPED_BYTES and not timed else end
