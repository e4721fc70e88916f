"""What is the same in the queues of all GPUs."""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from typing import Generic, TypeVar

from tensmith.hal.command_buffer import CommandBuffer, check_finished
from tensmith.hal.counters import Tally
from tensmith.hal.drivers.gpu.command_buffer import GpuCommandBuffer
from tensmith.hal.drivers.gpu.copier import Copier
from tensmith.hal.drivers.gpu.frames import Frame, Frames
from tensmith.hal.drivers.gpu.pinned import PinnedPool
from tensmith.hal.errors import ClosedError, UsageError
from tensmith.hal.queue import BindingTable, DispatchTime
from tensmith.hal.scheduler import ScheduledQueue
from tensmith.hal.timeline import Timeline

_Commands = TypeVar("_Commands", bound=GpuCommandBuffer)
_Frame = TypeVar("_Frame", bound=Frame)


class GpuQueue(ScheduledQueue, Generic[_Commands, _Frame]):
    _kind: type[_Commands]

    def __init__(
        self, timeline: Timeline, frames: Frames[_Frame], pinned: PinnedPool, tally: Tally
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
        self._run(self._runnable(commands), table, parameters, undefined, timed=False)

    def profile(
        self, commands: CommandBuffer, table: BindingTable = (), parameters: Sequence[int] = (), /
    ) -> list[DispatchTime]:
        commands = self._runnable(commands)
        times = self._run(commands, table, parameters, (), timed=True)
        return list(map(DispatchTime, commands.dispatch_names(), times[::2], times[1::2]))

    def _checked(self, commands: CommandBuffer) -> _Commands:
        commands = check_finished(commands, self._kind)
        if commands.device is not self._frames.device:
            raise UsageError("the command buffer was recorded for another device")
        return commands

    def _runnable(self, commands: CommandBuffer) -> _Commands:
        checked = self._checked(commands)
        if self._closed:
            raise ClosedError("the device is closed")
        return checked

    @abstractmethod
    def _run(
        self,
        commands: _Commands,
        table: BindingTable,
        parameters: Sequence[int],
        undefined: Collection[int],
        timed: bool,
    ) -> list[int]:
        """If it is timed, returns the start and the end of each dispatch."""
