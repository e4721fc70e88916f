"""A submission stages its inputs, runs its native recording, and reads its outputs."""

import math
import struct
import time
from collections.abc import Collection, Sequence

import numpy as np

from tensmith.hal.command_buffer import CommandBuffer, check_finished
from tensmith.hal.counters import Tally
from tensmith.hal.drivers.vulkan.command_buffer import VulkanCommandBuffer
from tensmith.hal.drivers.vulkan.copier import Copier
from tensmith.hal.drivers.vulkan.frame import Frame, Frames
from tensmith.hal.drivers.vulkan.memory import Span
from tensmith.hal.drivers.vulkan.pacing import Pace
from tensmith.hal.drivers.vulkan.pinned import PinnedPool
from tensmith.hal.drivers.vulkan.placement import Placement
from tensmith.hal.drivers.vulkan.recording import Recording
from tensmith.hal.errors import ClosedError, KernelError, UsageError
from tensmith.hal.queue import BindingTable, DispatchTime
from tensmith.hal.scheduler import ScheduledQueue
from tensmith.hal.timeline import Timeline


class VulkanQueue(ScheduledQueue):
    def __init__(
        self, timeline: Timeline, frames: Frames, pinned: PinnedPool, tally: Tally
    ) -> None:
        super().__init__(timeline)
        self._frames = frames
        self._pinned = pinned
        self._tally = tally
        self._copier = Copier()

    def close(self) -> None:
        super().close()
        self._copier.close()

    def execute(
        self,
        commands: CommandBuffer,
        table: BindingTable = (),
        parameters: Sequence[int] = (),
        undefined: Collection[int] = (),
        /,
    ) -> None:
        self._run(self._checked(commands), table, parameters, undefined, timed=False)

    def profile(
        self, commands: CommandBuffer, table: BindingTable = (), parameters: Sequence[int] = (), /
    ) -> list[DispatchTime]:
        commands = self._checked(commands)
        times = self._run(commands, table, parameters, (), timed=True)
        names = [each.pipeline.name for each in commands.dispatches]
        return list(map(DispatchTime, names, times[::2], times[1::2]))

    def _checked(self, commands: CommandBuffer) -> VulkanCommandBuffer:
        commands = check_finished(commands, VulkanCommandBuffer)
        if commands.device is not self._frames.device:
            raise UsageError("the command buffer was recorded for another device")
        return commands

    def _run(
        self,
        commands: VulkanCommandBuffer,
        table: BindingTable,
        parameters: Sequence[int],
        undefined: Collection[int],
        timed: bool,
    ) -> list[int]:
        if self._closed:
            raise ClosedError("the device is closed")
        words = _pack(parameters) if len(parameters) else b""
        placement = Placement(commands, table, len(words), undefined, self._pinned)
        frame = self._frames.take(placement.size + 1)
        pace = commands.pace(parameters)
        recording = _recording(commands, frame, placement, pace, timed)
        staging = frame.staging.host
        staging[: placement.parameters] = recording.header(placement.buffers)
        if words:
            staging.data[placement.parameters : placement.parameters + len(words)] = words
        for offset, memory in placement.uploads:
            self._copier.copy(memory, staging[offset : offset + memory.size])

        copies = [(Span(frame.mirror, at, span.size), span) for at, span in placement.deliveries]
        seconds, statuses = [], staging[: placement.literals].view(np.int32)
        for encoder in recording.encoders:
            start = time.perf_counter()
            frame.run(encoder, copies if encoder is recording.encoders[-1] else ())
            seconds.append(time.perf_counter() - start)
            if encoder is recording.before_checkpoint and (status := _first_failure(statuses)):
                self._frames.idle.append(frame)
                self._tally.add(submissions=len(seconds), dispatches_run=commands.checkpoint)
                raise KernelError(status, commands.checkpoint)
        pace.learn(recording.costs, seconds)

        status = _first_failure(statuses)
        for offset, memory in placement.downloads:
            self._copier.copy(staging[offset : offset + memory.size], memory)
        times = recording.timestamps.read() if recording.timestamps else []
        self._frames.idle.append(frame)
        self._tally.add(submissions=len(seconds), dispatches_run=len(commands.dispatches))
        if status:
            raise KernelError(status)
        return times


def _first_failure(statuses: np.ndarray[tuple[int, ...], np.dtype[np.int32]]) -> int:
    return int(statuses[statuses != 0][0]) if np.count_nonzero(statuses) else 0


def _recording(
    commands: VulkanCommandBuffer, frame: Frame, placement: Placement, pace: Pace, timed: bool
) -> Recording:
    budget = pace.budget
    key = placement.key, timed, budget < math.inf and (pace, budget)
    if recording := frame.recordings.get(key):
        frame.recordings.move_to_end(key)
    else:
        recording = Recording(commands, frame, placement, budget, pace.parameters, timed)
        frame.remember(key, recording)
    return recording


def _pack(parameters: Sequence[int]) -> bytes:
    try:
        return struct.pack(f"<{len(parameters)}q", *parameters)
    except struct.error:
        raise UsageError(f"a parameter is a signed 64-bit integer, got {parameters!r}") from None
