"""A submission stages its inputs, runs its native recording, and reads its outputs."""

import math
import time
from collections.abc import Collection, Sequence

import numpy as np

from tensmith.hal.drivers.gpu.command_buffer import first_failure, pack_parameters
from tensmith.hal.drivers.gpu.memory import Span
from tensmith.hal.drivers.gpu.queue import GpuQueue
from tensmith.hal.drivers.vulkan.command_buffer import VulkanCommandBuffer
from tensmith.hal.drivers.vulkan.frame import Frame
from tensmith.hal.drivers.vulkan.pacing import Pace
from tensmith.hal.drivers.vulkan.placement import Placement
from tensmith.hal.drivers.vulkan.recording import Recording
from tensmith.hal.errors import KernelError
from tensmith.hal.queue import BindingTable


class VulkanQueue(GpuQueue[VulkanCommandBuffer, Frame]):
    _kind = VulkanCommandBuffer

    def _run(
        self,
        commands: VulkanCommandBuffer,
        table: BindingTable,
        parameters: Sequence[int],
        undefined: Collection[int],
        timed: bool,
    ) -> list[int]:
        words = pack_parameters(parameters) if len(parameters) else b""
        placement = Placement(commands, table, len(words), undefined, self._pinned)
        frame = self._frames.take(placement.size + 1)
        pace = commands.pace(parameters)
        recording = _recording(commands, frame, placement, pace, timed)
        staging = frame.staging.host
        staging[: placement.parameters] = recording.header(placement.buffers)
        if words:
            staging.data[placement.parameters : placement.parameters + len(words)] = words
        for offset, memory in placement.uploads:
            self._copier.copy(memory, staging[offset : offset + memory.size], is_for_gpu=True)
        for offset, memory in placement.streamed:
            frame.stream(memory, offset, self._copier)

        copies = [(Span(frame.mirror, at, span.size), span) for at, span in placement.deliveries]
        seconds, statuses = [], staging[: placement.literals].view(np.int32)
        for encoder in recording.encoders:
            start = time.perf_counter()
            frame.run(encoder, copies if encoder is recording.encoders[-1] else ())
            seconds.append(time.perf_counter() - start)
            if encoder is recording.before_checkpoint and (status := first_failure(statuses)):
                self._frames.idle.append(frame)
                self._tally.add(submissions=len(seconds), dispatches_run=commands.checkpoint)
                raise KernelError(status, commands.checkpoint)
        pace.learn(recording.costs, seconds)

        status = first_failure(statuses)
        for offset, memory in placement.downloads:
            self._copier.copy(staging[offset : offset + memory.size], memory)
        times = recording.timestamps.read() if recording.timestamps else []
        self._frames.idle.append(frame)
        self._tally.add(submissions=len(seconds), dispatches_run=len(commands.dispatches))
        if status:
            raise KernelError(status)
        return times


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
