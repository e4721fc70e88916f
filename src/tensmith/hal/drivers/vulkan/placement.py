"""Checks one submission's binding table, and decides where in a frame each thing goes."""

from collections.abc import Collection, Hashable

import numpy as np
from numpy.typing import NDArray

from tensmith.hal.drivers.gpu.buffer import GpuBuffer
from tensmith.hal.drivers.gpu.command_buffer import INPUT_STEP, SlotUse, check_apart
from tensmith.hal.drivers.gpu.memory import ALIGNMENT, Span, round_up
from tensmith.hal.drivers.gpu.pinned import PinnedPool
from tensmith.hal.drivers.vulkan.command_buffer import VulkanCommandBuffer
from tensmith.hal.queue import BindingTable

STREAMED_BYTES = 8 << 20
"""An input this large goes up in pieces, ahead of the recording, while the rest is staged."""


class Placement:
    """A frame holds, in order, and at the same offsets in its staging and in its mirror:

    statuses | literals | address table | parameters | slots to upload | other host slots

    So one copy uploads all but large inputs. Statuses stay in the staging, since only a failing
    kernel writes them.
    """

    __slots__ = (
        "buffers",
        "deliveries",
        "downloads",
        "key",
        "literals",
        "parameter_bytes",
        "parameters",
        "size",
        "staged",
        "streamed",
        "table",
        "upload_end",
        "uploads",
    )

    def __init__(
        self,
        commands: VulkanCommandBuffer,
        table: BindingTable,
        parameter_bytes: int,
        undefined: Collection[int],
        pinned: PinnedPool,
    ) -> None:
        alignment = commands.device.binding_alignment
        self.literals = len(commands.dispatches) * alignment
        self.table = self.literals + len(commands.literals)
        self.parameters = self.table + round_up(8 * commands.table_entries, alignment)
        self.parameter_bytes = parameter_bytes
        self.size = round_up(self.parameters + parameter_bytes, ALIGNMENT)
        self.buffers: dict[int, GpuBuffer] = {}
        self.staged: dict[int, tuple[int, int]] = {}  # The offset and size of each host slot.
        self.uploads: list[tuple[int, NDArray[np.uint8]]] = []
        self.downloads: list[tuple[int, NDArray[np.uint8]]] = []
        self.deliveries: list[tuple[int, Span]] = []  # Outputs that need no staging.

        named: list[Hashable] = []
        outputs, large, inputs, updated = [], [], {}, []
        for slot, use in commands.slots.items():
            held = commands.look_up(table, slot, use)
            if isinstance(held, GpuBuffer):
                self.buffers[slot] = held
                if use.named:
                    named.append((held.span.block.serial, held.span.offset, held.size))
            elif slot in undefined:
                outputs.append((slot, use, held))
            else:
                if held.size >= STREAMED_BYTES:
                    large.append((slot, use, held))
                else:
                    self.uploads.append((self._stage(slot, use, held, pinned), held))
                inputs[slot] = held
                if use.written:
                    updated.append(slot)
        for slot in updated:
            check_apart(slot, inputs)
        self.upload_end = self.size
        self.streamed = [(self._stage(*each, pinned), each[2]) for each in large]
        for output in outputs:
            self._stage(*output, pinned)
        layout = parameter_bytes, self.upload_end, *self.staged.items()
        self.key = commands.serial, layout, tuple(named), *[start for start, _ in self.downloads]
        """Submissions with equal keys can share a native recording."""

    def _stage(self, slot: int, use: SlotUse, memory: NDArray[np.uint8], pinned: PinnedPool) -> int:
        offset, room = self.size, memory.size
        if room > use.size and not use.written:
            # An input that keeps growing, as a decoder's mask does, then keeps its recording.
            room = round_up(room, INPUT_STEP)
        self.staged[slot] = offset, room
        self.size += round_up(room + 16, ALIGNMENT)
        if use.written and (block := pinned.find(memory)):
            self.deliveries.append((offset, Span(block, 0, memory.size)))
        elif use.written:
            self.downloads.append((offset, memory))
        return offset
