"""What a GPU's command buffer notes of its slots, and how a submission is checked against that."""

import copy
import itertools
import struct
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tensmith.hal.buffer import Buffer, Ref, as_bytes
from tensmith.hal.command_buffer import Category, CommandBuffer, Limits
from tensmith.hal.counters import Tally
from tensmith.hal.drivers.gpu.buffer import GpuBuffer
from tensmith.hal.drivers.gpu.memory import Gpu
from tensmith.hal.errors import UsageError
from tensmith.hal.queue import BindingTable, explain_slot

INPUT_STEP = 4096
"""The room for an input is a multiple of this, so that one that keeps growing seldom moves any."""

_serials = itertools.count()


@dataclass(slots=True)
class SlotUse:
    """What the commands do with a slot of the binding table."""

    first: int
    """The number of the first command that uses it."""
    complete: int = 0
    """The number after that of the last command that writes it."""
    size: int = 0
    written: bool = False
    named: bool = False
    """Whether native commands name its buffer, and so must change for another."""


class GpuCommandBuffer(CommandBuffer):
    def __init__(
        self, device: Gpu, tally: Tally, limits: Limits, categories: Category, validate: bool
    ) -> None:
        super().__init__(limits, categories, validate)
        self.device = device
        self.serial = next(_serials)
        self.slots: dict[int, SlotUse] = {}
        self.checkpoint = 0  # After so many dispatches, the host looks for a failure.
        self._tally = tally
        self._checked: dict[int, Self] = {}

    def with_checkpoint(self, dispatches: int) -> Self:
        if not (twin := self._checked.get(dispatches)):
            twin = copy.copy(self)
            twin.checkpoint, twin.serial, twin._checked = dispatches, next(_serials), {}
            self._checked[dispatches] = twin
        return twin

    @abstractmethod
    def dispatch_names(self) -> list[str]:
        """The entry point of each dispatch."""

    def look_up(
        self, table: BindingTable, slot: int, use: SlotUse
    ) -> GpuBuffer | NDArray[np.uint8]:
        """What a slot holds, if that will do for its use."""
        held = table[slot] if slot < len(table) else None
        if type(held) is GpuBuffer and held.device is self.device:
            if held.size >= use.size and (held.writable or not use.written):
                return held
            raise explain_slot(table, slot, use.size, foreign=False)
        if held is not None and (type(held) is np.ndarray or not isinstance(held, Buffer)):
            try:
                memory = as_bytes(held)
            except UsageError:
                raise explain_slot(table, slot, use.size, foreign=False) from None
            if memory.size >= use.size and (not use.written or memory.flags.writeable):
                return memory
        raise explain_slot(table, slot, use.size, foreign=isinstance(held, Buffer))

    def _finish(self) -> None:
        self._tally.add(command_buffers_recorded=1)

    def _pack(
        self, workgroups: Sequence[int], constants: Sequence[int]
    ) -> tuple[tuple[int, ...], bytes]:
        x, y, z = grid = tuple(map(int, workgroups))
        if min(grid) < 0 or x * y * z > self._limits.max_workgroups:
            self.check_grid(grid)  # Also without validation, or it would be split without end.
        try:
            return grid, struct.pack(f"<{len(constants)}q", *constants)
        except struct.error:
            raise UsageError("a push constant is no signed 64-bit integer") from None

    def _note(self, ref: Ref, command: int, written: bool, named: bool = True) -> None:
        target, offset, length = ref
        if type(target) is int:
            use = self.slots.get(target) or self.slots.setdefault(target, SlotUse(command))
            end = offset + length if length > 0 else offset
            if end > use.size:
                use.size = end
            if written:
                use.written, use.complete = True, command + 1
            use.named |= named
        elif type(target) is not GpuBuffer or target.device is not self.device:
            raise UsageError(f"expected a slot or a buffer of this device, got {target!r}")


def check_apart(written: int, slots: Mapping[int, NDArray[np.uint8]]) -> None:
    """Each host slot gets its own copy, so one would not see what is written to another."""
    for slot, memory in slots.items():
        if slot != written and np.may_share_memory(memory, slots[written]):
            raise UsageError(
                f"slot {written} of the binding table is written, and overlaps slot {slot}; "
                "on this device only buffers may, and not host memory"
            )


def pack_parameters(parameters: Sequence[int]) -> bytes:
    try:
        return struct.pack(f"<{len(parameters)}q", *parameters)
    except struct.error:
        raise UsageError(f"a parameter is a signed 64-bit integer, got {parameters!r}") from None


def first_failure(statuses: NDArray[np.int32]) -> int:
    is_clear = statuses.tobytes() == bytes(statuses.nbytes)  # which is quicker than NumPy's ways
    return 0 if is_clear else int(statuses[statuses != 0][0])
