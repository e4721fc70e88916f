"""The CPU's queue: the worker pool, and the way into the core."""

import ctypes
import weakref
from collections.abc import Collection, Sequence

import numpy as np

from tensmith.hal.buffer import Buffer
from tensmith.hal.command_buffer import CommandBuffer, check_finished
from tensmith.hal.drivers.dylib.buffer import DylibBuffer
from tensmith.hal.drivers.dylib.command_buffer import DylibCommandBuffer
from tensmith.hal.drivers.dylib.native import DeviceState, Outcome, address_of, core, execute
from tensmith.hal.errors import ClosedError, HalError, KernelError, OutOfMemoryError, UsageError
from tensmith.hal.queue import BindingTable, DispatchTime, explain_slot
from tensmith.hal.scheduler import ScheduledQueue
from tensmith.hal.timeline import Timeline

MAX_WORKGROUPS = 2**32 - 1


class DylibQueue(ScheduledQueue):
    def __init__(self, timeline: Timeline, threads: int) -> None:
        super().__init__(timeline)
        pool = core.tsm_pool_create(threads)
        if not pool:
            raise OutOfMemoryError(f"no memory for a pool of {threads} threads")
        # At exit, daemon threads may still be using the pool.
        weakref.finalize(self, core.tsm_pool_destroy, pool).atexit = False
        self.state = DeviceState(pool)
        self._state_address = ctypes.addressof(self.state)

    def execute(
        self,
        commands: CommandBuffer,
        table: BindingTable = (),
        parameters: Sequence[int] = (),
        undefined: Collection[int] = (),
        /,
        times_address: int = 0,
    ) -> None:
        if self._closed:
            raise ClosedError("the device is closed")
        if type(commands) is not DylibCommandBuffer or not commands.finished:
            commands = self._checked(commands)
        failure = execute(self._state_address, commands.recording, table, parameters, times_address)
        if failure:
            raise _explain(*failure, commands, table, parameters)

    def profile(
        self, commands: CommandBuffer, table: BindingTable = (), parameters: Sequence[int] = (), /
    ) -> list[DispatchTime]:
        names = self._checked(commands).entry_points
        times = np.zeros((len(names), 2), np.int64)
        self.execute(commands, table, parameters, (), address_of(times))
        spans = (times - times[:1, :1]).tolist()
        return [DispatchTime(name, *span) for name, span in zip(names, spans, strict=True) if name]

    def close(self) -> None:
        super().close()
        core.tsm_pool_stop(self.state.pool)

    def _checked(self, commands: CommandBuffer) -> DylibCommandBuffer:
        return check_finished(commands, DylibCommandBuffer)


def _explain(
    outcome: int,
    detail: int,
    begun: int,
    commands: DylibCommandBuffer,
    table: BindingTable,
    parameters: Sequence[int],
) -> HalError:
    match Outcome(outcome):
        case Outcome.KERNEL_FAILED:
            return KernelError(detail, begun)
        case Outcome.OUT_OF_MEMORY:
            return OutOfMemoryError("no memory for a kernel's scratch")
        case Outcome.GRID_TOO_LARGE:
            return UsageError(f"a grid has from 0 to {MAX_WORKGROUPS} workgroups")
        case Outcome.BAD_PARAMETER:
            return UsageError(f"a parameter is a signed 64-bit integer, got {parameters[detail]!r}")
        case Outcome.BAD_SLOT:
            held = table[detail] if detail < len(table) else None
            foreign = isinstance(held, Buffer) and not isinstance(held, DylibBuffer)
            return explain_slot(table, detail, commands.slot_bytes[detail], foreign)
