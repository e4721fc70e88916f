"""Queues, which run command buffers."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import NamedTuple, TypeAlias

from tensmith.hal.buffer import Buffer, HostMemory, as_bytes
from tensmith.hal.command_buffer import CommandBuffer
from tensmith.hal.errors import UsageError
from tensmith.hal.semaphore import Timepoint

BindingTable: TypeAlias = "Sequence[Buffer | HostMemory | None]"
"""What each slot of a command buffer stands for in one submission. Unused slots may be None.

It is a plain list or tuple, so keep one and assign to its slots, or make one for each call.
A slot may hold host memory, such as a NumPy array, with no wrapping: that is the cheapest way to
pass an input, and an array from `np.empty` is the cheapest output. A device that does not share
host memory stages it, in the directions that the layouts give. The caller sees to it that each
slot is aligned as the kernels need.
"""


class DispatchTime(NamedTuple):
    """When one dispatch ran, in nanoseconds from the start of its submission."""

    entry_point: str
    start_ns: int
    end_ns: int


class Queue(ABC):
    """Runs command buffers. Thread-safe.

    Each submission has its own status word, and its own parameter buffer made of `parameters`
    (signed 64-bit integers). A non-zero status becomes a `KernelError`.
    """

    @abstractmethod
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
        """Runs `commands` once all `waits` are reached, and then signals `signals`.

        Only semaphores order submissions, so a wait may be submitted before its signal. The table
        is copied, and what it holds is kept alive. Any error of the work or of a wait fails the
        signals, and is not raised here. With `inline`, work that is ready may run on this thread.
        """

    @abstractmethod
    def execute(
        self,
        commands: CommandBuffer,
        table: BindingTable = (),
        parameters: Sequence[int] = (),
        undefined: Collection[int] = (),
        /,
    ) -> None:
        """Runs `commands` now, waits for them, and raises their error: the quickest way to run.

        It is not ordered against other submissions. Ctrl-C ends it early with `KeyboardInterrupt`.
        When it returns or raises, the device no longer touches anything in the table.
        `undefined` numbers the slots whose contents do not matter yet, and so need no upload.
        """

    @abstractmethod
    def profile(
        self, commands: CommandBuffer, table: BindingTable = (), parameters: Sequence[int] = (), /
    ) -> list[DispatchTime]:
        """Like `execute`, but runs each dispatch alone, and returns their times in order."""

    @abstractmethod
    def wait_idle(self, deadline: float | None = None) -> None:
        """Blocks until everything given to `submit` is done, or raises `DeadlineError`.

        It raises the first error, if any, that had no semaphore to go to.
        """


def explain_slot(table: BindingTable, slot: int, needed: int, foreign: bool) -> UsageError:
    """Why a driver refused a slot. `foreign` says that it holds another device's buffer."""
    fault = "holds a buffer of another device" if foreign else _slot_fault(table, slot, needed)
    return UsageError(f"slot {slot} of the binding table {fault}")


def _slot_fault(table: BindingTable, slot: int, needed: int) -> str:
    held = table[slot] if slot < len(table) else None
    if held is None:
        return "is empty, but the commands use it"
    try:
        size = held.size if isinstance(held, Buffer) else as_bytes(held).size
    except UsageError as error:
        return f"is not usable: {error}"
    if size < needed:
        return f"holds {size} bytes, but the commands use {needed}"
    return "is read-only, but the commands write to it"
