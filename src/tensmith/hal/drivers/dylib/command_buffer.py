"""Records commands as the 64-bit words that core/replay.h describes."""

import struct
import sys
from collections.abc import Sequence

from tensmith.hal.buffer import Ref, as_bytes
from tensmith.hal.command_buffer import Category, CommandBuffer, Limits
from tensmith.hal.counters import Tally
from tensmith.hal.drivers.dylib.buffer import DylibBuffer
from tensmith.hal.drivers.dylib.executable import LoadedExecutable
from tensmith.hal.drivers.dylib.native import COPY_KERNEL, FILL_KERNEL
from tensmith.hal.errors import UsageError
from tensmith.hal.executable import Executable

_NO_SLOT = _INDIRECT = _UNUSED = -1
_TRANSFER_BYTES_PER_WORKGROUP = 256 << 10


class DylibCommandBuffer(CommandBuffer):
    recording: bytes
    """python.c's `recording`, once the command buffer is finished."""

    def __init__(self, tally: Tally, limits: Limits, categories: Category, validate: bool) -> None:
        super().__init__(limits, categories, validate)
        self.entry_points: list[str | None] = []  # For each command; None for a transfer.
        self.slot_bytes: dict[int, int] = {}  # How much of each slot the commands are known to use.
        self._tally = tally
        self._words: list[int] = []
        self._most_bindings = 0
        self._retained: set[DylibBuffer | Executable] = set()

    def _fill(self, target: Ref, pattern: bytes) -> None:
        word = int.from_bytes(pattern * (4 // len(pattern)), sys.byteorder)
        self._transfer(FILL_KERNEL, [target], target[2], word)

    def _copy(self, source: Ref, target: Ref) -> None:
        self._transfer(COPY_KERNEL, [source, target], target[2])

    def _update(self, data: bytes, target: Ref) -> None:
        self._copy((DylibBuffer(as_bytes(data)), 0, len(data)), target)

    def _transfer(self, kernel: int, bindings: Sequence[Ref], length: int, *extra: int) -> None:
        workgroups = -(-length // _TRANSFER_BYTES_PER_WORKGROUP)
        self._append(None, (kernel, 0), (workgroups, 1, 1), bindings, (length, *extra))

    def _dispatch(
        self,
        executable: Executable,
        ordinal: int,
        workgroups: Sequence[int],
        bindings: Sequence[Ref],
        constants: Sequence[int],
    ) -> None:
        if type(executable) is not LoadedExecutable:
            raise UsageError("the executable was prepared by another driver")
        self._retained.add(executable)
        name = executable.entry_points[ordinal]
        self._append(name, executable.kernels[ordinal], workgroups, bindings, constants)

    def _dispatch_indirect(
        self,
        executable: Executable,
        ordinal: int,
        workgroups: Ref,
        bindings: Sequence[Ref],
        constants: Sequence[int],
    ) -> None:
        grid = (_INDIRECT, *self._encode([workgroups]))
        self._dispatch(executable, ordinal, grid, bindings, constants)

    def _barrier(self) -> None:
        """Nothing to record: each command ends before the next starts."""

    def _finish(self) -> None:
        dispatches = len(self.entry_points) - self.entry_points.count(None)
        slot_count = max(self.slot_bytes, default=-1) + 1
        words = [dispatches, self._most_bindings, slot_count]
        for slot in range(slot_count):
            words += self.slot_bytes.get(slot, _UNUSED), slot in self._written_slots
        words += self._words
        try:
            self.recording = struct.pack(f"={len(words)}q", *words)
        except struct.error:
            raise UsageError("a count, offset or constant is no signed 64-bit integer") from None
        self._words.clear()
        self._tally.add(command_buffers_recorded=1)

    def _append(
        self,
        entry_point: str | None,
        kernel: tuple[int, int],
        grid: Sequence[int],
        bindings: Sequence[Ref],
        constants: Sequence[int],
    ) -> None:
        x, y, z = grid
        refs = self._encode(bindings)
        self._words += [*kernel, x, y, z, len(constants), len(bindings), *constants, *refs]
        self.entry_points.append(entry_point)
        if len(bindings) > self._most_bindings:
            self._most_bindings = len(bindings)

    def _encode(self, refs: Sequence[Ref]) -> list[int]:
        words: list[int] = []
        slot_bytes = self.slot_bytes
        for target, offset, length in refs:
            if type(target) is int:
                end = offset + length if length > 0 else offset
                if end > slot_bytes.get(target, _UNUSED):
                    slot_bytes[target] = end
                words += target, offset
            elif type(target) is DylibBuffer:
                self._retained.add(target)
                words += _NO_SLOT, target.address + offset
            else:
                raise UsageError(f"expected a slot or a buffer of this driver, got {target!r}")
        return words
