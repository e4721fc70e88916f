"""The CPU's queue: the worker pool, and the way into the core."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Sequence

import numpy as np

from tensmith.hal.buffer import Buffer, as_bytes
from tensmith.hal.command_buffer import CommandBuffer
from tensmith.hal.drivers.dylib.buffer import DylibBuffer
from tensmith.hal.drivers.dylib.command_buffer import DylibCommandBuffer
from tensmith.hal.drivers.dylib.native import DeviceState, Outcome, address_of, core, execute
from tensmith.hal.errors import ClosedError, HalError, KernelError, OutOfMemoryError, UsageError
from tensmith.hal.fork import call_after_fork
from tensmith.hal.queue import BindingTable, DispatchTime, Queue
from tensmith.hal.scheduler import Scheduler, Submission
from tensmith.hal.semaphore import Timepoint
from tensmith.hal.timeline import Timeline

MAX_WORKGROUPS = 2**32 - 1


class DylibQueue(Queue):
    def __init__(self, timeline: Timeline, threads: int) -> None:
        pool = core.tsm_pool_create(threads)
        if not pool:
            raise OutOfMemoryError(f"no memory for a pool of {threads} threads")
        # At exit, daemon threads may still be using the pool.
        weakref.finalize(self, core.tsm_pool_destroy, pool).atexit = False
        self.state = DeviceState(pool)
        self._state_address = ctypes.addressof(self.state)
        self._scheduler = Scheduler(timeline)
        self._closed = False
        call_after_fork(self)

    def submit(
        self,
        waits: Sequence[Timepoint],
        signals: Sequence[Timepoint],
        commands: CommandBuffer | None = None,
        table: BindingTable = (),
        parameters: Sequence[int] = (),
        *,
        inline: bool = False,
    ) -> None:
        arguments = tuple(table), tuple(parameters)

        def work() -> None:
            if commands is not None:
                self.execute(commands, *arguments)

        if commands is not None:
            _check_finished(commands)
        self._scheduler.submit(Submission(tuple(waits), tuple(signals), work), inline)

    def execute(
        self,
        commands: CommandBuffer,
        table: BindingTable = (),
        parameters: Sequence[int] = (),
        /,
        times_address: int = 0,
    ) -> None:
        if self._closed:
            raise ClosedError("the device is closed")
        if type(commands) is not DylibCommandBuffer or not commands.finished:
            commands = _check_finished(commands)
        failure = execute(self._state_address, commands.recording, table, parameters, times_address)
        if failure:
            raise _explain(*failure, commands, table, parameters)

    def profile(
        self, commands: CommandBuffer, table: BindingTable = (), parameters: Sequence[int] = (), /
    ) -> list[DispatchTime]:
        names = _check_finished(commands).entry_points
        times = np.zeros((len(names), 2), np.int64)
        self.execute(commands, table, parameters, address_of(times))
        spans = (times - times[:1, :1]).tolist()
        return [DispatchTime(name, *span) for name, span in zip(names, spans, strict=True) if name]

    def wait_idle(self, deadline: float | None = None) -> None:
        self._scheduler.wait_idle(deadline)

    def close(self) -> None:
        self._scheduler.close()
        self._closed = True
        core.tsm_pool_stop(self.state.pool)

    def after_fork(self) -> None:
        core.tsm_pool_after_fork(self.state.pool)


def _check_finished(commands: CommandBuffer) -> DylibCommandBuffer:
    if not isinstance(commands, DylibCommandBuffer):
        raise UsageError(f"expected a command buffer of this driver, got {commands!r}")
    if not commands.finished:
        raise UsageError("the command buffer must be finished before it is submitted")
    return commands


def _explain(
    outcome: int,
    detail: int,
    commands: DylibCommandBuffer,
    table: BindingTable,
    parameters: Sequence[int],
) -> HalError:
    match Outcome(outcome):
        case Outcome.KERNEL_FAILED:
            return KernelError(detail)
        case Outcome.OUT_OF_MEMORY:
            return OutOfMemoryError("no memory for a kernel's scratch")
        case Outcome.GRID_TOO_LARGE:
            return UsageError(f"a grid has from 0 to {MAX_WORKGROUPS} workgroups")
        case Outcome.BAD_PARAMETER:
            return UsageError(f"a parameter is a signed 64-bit integer, got {parameters[detail]!r}")
        case Outcome.BAD_SLOT:
            fault = _slot_fault(table, detail, commands.slot_bytes[detail])
            return UsageError(f"slot {detail} of the binding table {fault}")


def _slot_fault(table: BindingTable, slot: int, needed: int) -> str:
    held = table[slot] if slot < len(table) else None
    if held is None:
        return "is empty, but the commands use it"
    if isinstance(held, Buffer) and not isinstance(held, DylibBuffer):
        return "holds a buffer of another driver"
    try:
        size = held.size if isinstance(held, Buffer) else as_bytes(held).size
    except UsageError as error:
        return f"is not usable: {error}"
    if size < needed:
        return f"holds {size} bytes, but the commands use {needed}"
    return "is read-only, but the commands write to it"
