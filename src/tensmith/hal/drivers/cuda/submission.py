"""One run of a command buffer: its copies in, its graphs, and its copies out."""

import ctypes
from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from tensmith.hal.drivers.cuda.command_buffer import CudaCommandBuffer, Kept, Launch
from tensmith.hal.drivers.cuda.context import Handle
from tensmith.hal.drivers.cuda.frame import Frame
from tensmith.hal.drivers.cuda.graph import Graph, Values, address_of
from tensmith.hal.drivers.cuda.layout import Chain, Hosted, Layout
from tensmith.hal.drivers.cuda.memory import is_pinned
from tensmith.hal.drivers.gpu.command_buffer import (
    INPUT_STEP,
    check_apart,
    first_failure,
    pack_parameters,
)
from tensmith.hal.drivers.gpu.copier import Copier
from tensmith.hal.drivers.gpu.memory import ALIGNMENT
from tensmith.hal.drivers.gpu.pinned import PinnedPool
from tensmith.hal.errors import KernelError, UsageError
from tensmith.hal.queue import BindingTable

_MOST_LAYOUTS = 64


class Submission:
    """Making one checks the table, and touches no device."""

    def __init__(
        self,
        commands: CudaCommandBuffer,
        table: BindingTable,
        parameters: Sequence[int],
        undefined: Collection[int],
        is_timed: bool,
    ) -> None:
        self._commands, self._is_timed = commands, is_timed
        self._words = pack_parameters(parameters) if len(parameters) else b""
        self._bound = commands.bind(table)
        self._watched: Values = {}
        for place in commands.watched:
            if not 0 <= place < len(parameters):
                raise UsageError(f"a tensor map names parameter {place} of {len(parameters)}")
            self._watched["parameter", place] = int(parameters[place])
        self._memories: dict[int, NDArray[np.uint8]] = {}
        hosted = []
        for slot, use in self._bound.others:
            held = commands.look_up(table, slot, use)
            assert isinstance(held, np.ndarray)
            self._memories[slot], size = held, len(held)
            step = INPUT_STEP if size > use.size else ALIGNMENT
            hosted.append((slot, size + -size % step, slot not in undefined))
        key = commands.checkpoint, len(self._words), is_timed, *hosted
        if not (layout := commands.layouts.get(key)):
            if len(commands.layouts) >= _MOST_LAYOUTS:
                commands.layouts.clear()
            layout = Layout(commands, len(self._words), is_timed, [*map(Hosted._make, hosted)])
            commands.layouts[key] = layout
        for slot in layout.updated:
            check_apart(slot, {n: self._memories[n] for n in layout.inputs})
        self.layout = layout

    def run(self, frame: Frame, copier: Copier, pool: PinnedPool) -> list[int]:
        """Returns, if it is timed, the start and the end of each dispatch. Call it in the context.

        After an error, work may still be under way.
        """
        self._frame, self._copier, self._pool = frame, copier, pool
        layout, api, memories = self.layout, frame.context.api, self._memories
        self._prepare()
        self._pinned: list[object] = []  # What keeps memory so.
        self._staged = [*layout.small_outputs]
        statuses = frame.words[: layout.counters // 4]
        events, has_left_early = [], False
        for stretch in layout.stretches:
            for slot in stretch.arriving:
                self._upload(slot, frame.inward if stretch.chain.start else frame.stream)
            graph = self._graphs.get(stretch.chain) or self._make_graph(stretch.chain)
            graph.launch(frame.stream, self._values)
            events += graph.events
            is_last = stretch is layout.stretches[-1]
            for slot in stretch.leaving:
                self._download(slot, frame.stream if is_last else frame.outward)
                has_left_early |= not is_last
            if stretch.is_checked:
                api.cuStreamSynchronize(frame.stream)
                if status := first_failure(statuses):
                    raise KernelError(status, self._commands.checkpoint)
        # All that can be done while the device works comes before the wait.
        offsets, staging = layout.offsets, frame.staging.host
        copies = [(staging[offsets[n] :][: memories[n].size], memories[n]) for n in self._staged]
        api.cuStreamSynchronize(frame.stream)
        if has_left_early:
            api.cuStreamSynchronize(frame.outward)
        for source, target in copies:
            copier.copy(source, target)
        if status := first_failure(statuses):
            raise KernelError(status)
        return [self._nanoseconds(events[0], event) for event in events] if events else []

    def _prepare(self) -> None:
        """Stages all that is small, and finds the graphs and their values."""
        commands, layout, frame = self._commands, self.layout, self._frame
        staging, words = frame.staged, self._words
        staging[: layout.parameters + len(words)] = bytes(layout.parameters) + words
        for slot in layout.small_inputs:
            offset, memory = layout.offsets[slot], self._memories[slot]
            staging[offset : offset + len(memory)] = memory.data
        sources = layout, self._bound, self._watched, frame.scratch(commands.scratch_bytes)
        if not (kept := commands.kept.get(frame)) or kept.sources != sources:
            kept = Kept(kept.graphs if kept else {}, self._find_values(), sources)
            commands.kept[frame] = kept
        self._graphs, self._values = {} if self._is_timed else kept.graphs, kept.values

    def _find_values(self) -> Values:
        layout, frame = self.layout, self._frame
        near, far = frame.staging.address, frame.mirror.address
        values = self._watched | self._bound.addresses
        values |= {slot: far + offset for slot, offset in layout.offsets.items()}
        values["statuses"], values["scratch"] = near, frame.scratch(self._commands.scratch_bytes)
        values["counters"], values["parameters"] = far + layout.counters, far + layout.parameters
        if span := layout.upload:
            values["upload"] = near + span.start, far + span.start, len(span)
        if span := layout.download:
            values["download"] = far + span.start, near + span.start, len(span)
        return values

    def _make_graph(self, chain: Chain) -> Graph:
        frame, values = self._frame, self._values
        launches = self._commands.launches[chain.start : chain.stop]
        if indirect := launches[0].indirect:
            if chain.uploads:  # The grid may be among them.
                source, target, size = values["upload"]
                frame.context.api.cuMemcpyAsync(target, source, size, frame.stream)
            launches = [self._with_grid(launches[0], address_of(indirect, values))]
        graph = Graph(
            frame.context, launches, values, chain.uploads, chain.downloads, self._is_timed
        )
        if not indirect:
            self._graphs[chain] = graph
        return graph

    def _with_grid(self, launch: Launch, address: int) -> Launch:
        grid, api = np.zeros(3, np.uint32), self._frame.context.api
        api.cuMemcpyAsync(grid.ctypes.data, address, grid.nbytes, self._frame.stream)
        api.cuStreamSynchronize(self._frame.stream)
        self._commands.check_grid(grid.tolist())
        return launch._replace(names=launch.names | dict(zip("xyz", grid.tolist(), strict=True)))

    def _upload(self, slot: int, stream: Handle) -> None:
        frame, memory, offset = self._frame, self._memories[slot], self.layout.offsets[slot]
        source, target = frame.staging.address + offset, self._values[slot]
        copy = frame.context.api.cuMemcpyAsync
        if address := self._pinned_address(memory):
            copy(target, address, memory.size, stream)
        else:
            self._copier.stream(
                memory,
                frame.staging.host[offset : offset + memory.size],
                lambda start, size: copy(target + start, source + start, size, stream),
            )
        if stream is not frame.stream:
            frame.order(stream, frame.stream)

    def _download(self, slot: int, stream: Handle) -> None:
        frame, memory = self._frame, self._memories[slot]
        if stream is not frame.stream:
            frame.order(frame.stream, stream)
        if not (target := self._pinned_address(memory)):
            target = frame.staging.address + self.layout.offsets[slot]
            self._staged.append(slot)
        frame.context.api.cuMemcpyAsync(target, self._values[slot], memory.size, stream)

    def _pinned_address(self, memory: NDArray[np.uint8]) -> int:
        """Or 0, if the device cannot reach the memory itself."""
        if block := self._pool.find(memory):
            self._pinned.append(block)
            return block.address
        return memory.ctypes.data if is_pinned(self._frame.context, memory) else 0

    def _nanoseconds(self, start: Handle, end: Handle) -> int:
        milliseconds = ctypes.c_float()
        self._frame.context.api.cuEventElapsedTime(milliseconds, start, end)
        return round(milliseconds.value * 1e6)
