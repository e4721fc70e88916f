"""A command buffer as Vulkan has it: for one frame, between its upload and its downloads."""

import ctypes
import itertools
import math
import operator
import struct
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tensmith.formats.spirv import FIRST_BINDING, Abi
from tensmith.hal.buffer import WHOLE, Ref
from tensmith.hal.drivers.gpu.buffer import GpuBuffer
from tensmith.hal.drivers.gpu.memory import Span
from tensmith.hal.drivers.vulkan import binding as vk
from tensmith.hal.drivers.vulkan.command_buffer import (
    Barrier,
    Copy,
    Dispatch,
    Fill,
    Literal,
    Update,
    VulkanCommandBuffer,
)
from tensmith.hal.drivers.vulkan.descriptors import DescriptorSets
from tensmith.hal.drivers.vulkan.encoder import COMPUTE, HOST, TRANSFER, Encoder
from tensmith.hal.drivers.vulkan.frame import Frame
from tensmith.hal.drivers.vulkan.logical import LogicalDevice
from tensmith.hal.drivers.vulkan.placement import Placement
from tensmith.hal.errors import HalError

_PUSHED_HEADER = struct.Struct("<Q3I4x")  # The table's address, the first workgroup, and zero.


class Timestamps:
    """Two for each dispatch."""

    def __init__(self, device: LogicalDevice, dispatches: int) -> None:
        if not device.physical.timestamp_bits:
            raise HalError("this device has no timestamps, so it cannot be profiled")
        self.count = 2 * dispatches
        self._device, api = device, device.api
        info = vk.QueryPoolCreateInfo(queryType=vk.QUERY_TYPE_TIMESTAMP, queryCount=self.count)
        self.pool = device.create(api.vkCreateQueryPool, api.vkDestroyQueryPool, info)

    def read(self) -> list[int]:
        """Nanoseconds from the first."""
        device, ticks = self._device, (ctypes.c_uint64 * self.count)()
        flags = vk.QUERY_RESULT_64_BIT | vk.QUERY_RESULT_WAIT_BIT
        device.api.vkGetQueryPoolResults(
            device.handle, self.pool, 0, self.count, 8 * self.count, ticks, 8, flags
        )
        wrap, period = 2**device.physical.timestamp_bits, device.physical.limits.timestampPeriod
        return [round((tick - ticks[0]) % wrap * period) for tick in ticks]


class Recording:
    """It keeps no buffer or pipeline alive: its key comes up only while those are."""

    def __init__(
        self,
        commands: VulkanCommandBuffer,
        frame: Frame,
        placement: Placement,
        budget: float,
        parameters: Mapping[int, int],
        timed: bool,
    ) -> None:
        device = frame.device
        self.timestamps = None
        if timed and commands.dispatches:
            self.timestamps = Timestamps(device, len(commands.dispatches))
        self._sets = DescriptorSets(device, [each.pipeline for each in commands.dispatches])
        submissions = _Submissions(frame, budget, parameters)
        writer = _Writer(submissions, self.timestamps, commands, frame, placement, self._sets)
        writer.write()
        self.encoders, self.costs = submissions.encoders, submissions.costs
        """One of each for every submission."""
        self.before_checkpoint = submissions.before_checkpoint

        # What a submission puts before its parameters: clear statuses, literals, the address table.
        self._header = np.zeros(placement.parameters, np.uint8)
        self._header[placement.literals : placement.table] = memoryview(commands.literals)
        self._table = self._header[placement.table :].view(np.uint64)
        self._table[: len(writer.table)] = writer.table
        self._entries = {slot: np.array(each) for slot, each in writer.slot_entries.items()}
        self._bases = {slot: placement.buffers[slot].span.address for slot in self._entries}

    def header(self, buffers: dict[int, GpuBuffer]) -> np.ndarray[tuple[int], np.dtype[np.uint8]]:
        """Rebinds the slots that kernels reach by address."""
        for slot, base in self._bases.items():
            if (address := buffers[slot].span.address) != base:
                self._table[self._entries[slot]] += np.uint64((address - base) % 2**64)
                self._bases[slot] = address
        return self._header


class _Submissions:
    """Starts another native command buffer whenever one has taken its `budget` of steps."""

    def __init__(self, frame: Frame, budget: float, parameters: Mapping[int, int]) -> None:
        self.encoders: list[Encoder] = []
        self.costs: list[float] = []
        self.before_checkpoint: Encoder | None = None
        self._frame, self._budget, self._parameters = frame, budget, parameters
        self._most_workgroups = tuple(frame.device.physical.limits.maxComputeWorkGroupCount)
        self._start()

    def pieces(self, command: Dispatch) -> Iterator[tuple[Sequence[int], Sequence[int]]]:
        """The first workgroup and the size of each piece, which belongs in the last encoder."""
        speed, threads = self._frame.device.speed, command.pipeline.threads
        steps, most = command.steps(self._parameters), self._most_workgroups
        whole = math.prod(command.grid) * threads
        if command.pipeline.is_divisible and steps * whole > self._budget:
            workgroups = max(self._budget / steps, speed.threads) / threads
            most = _box(command.grid, most, int(workgroups))
        for base, grid in [((0, 0, 0), ())] if command.indirect else _pieces(command.grid, most):
            cost = speed.cost(steps, math.prod(grid) * threads)
            if self.costs[-1] and self.costs[-1] + cost > self._budget:
                self.encoders[-1].end()
                self._start()
            self.costs[-1] += cost
            yield base, grid

    def add_checkpoint(self) -> None:
        encoder = self.before_checkpoint = self.encoders[-1]
        encoder.barrier(COMPUTE, HOST)
        encoder.end()
        self._start()

    def _start(self) -> None:
        self.encoders.append(Encoder(self._frame.device, self._frame.pool))
        self.costs.append(0)
        self.encoders[-1].begin()


class _Writer:
    """A barrier also orders what earlier submissions did, so a cut can fall anywhere."""

    def __init__(
        self,
        submissions: _Submissions,
        timestamps: Timestamps | None,
        commands: VulkanCommandBuffer,
        frame: Frame,
        placement: Placement,
        sets: DescriptorSets,
    ) -> None:
        self.table: list[int] = []
        self.slot_entries: dict[int, list[int]] = {}  # Where `table` has each device slot.
        self._submissions, self._timestamps = submissions, timestamps
        self._commands, self._frame, self._placement, self._sets = commands, frame, placement, sets
        self._slots = {slot: buffer.span for slot, buffer in placement.buffers.items()}
        self._slots |= {slot: Span(frame.mirror, *at) for slot, at in placement.staged.items()}
        self._parameters = Span(frame.mirror, placement.parameters, placement.parameter_bytes)

    @property
    def _encoder(self) -> Encoder:
        return self._submissions.encoders[-1]

    def write(self) -> None:
        encoder, placement, stage = self._encoder, self._placement, self._commands.stage
        staging, mirror = self._frame.staging, self._frame.mirror
        if self._timestamps:
            encoder.reset_timestamps(self._timestamps.pool, self._timestamps.count)
        start, size = placement.literals, placement.upload_end - placement.literals
        encoder.copy(Span(staging, start, size), Span(mirror, start, size))
        encoder.barrier(TRANSFER, stage)
        self._write_commands()
        encoder = self._encoder
        if placement.downloads or placement.deliveries:
            encoder.barrier(stage | TRANSFER, TRANSFER)
        for start, memory in placement.downloads:
            encoder.copy(Span(mirror, start, memory.size), Span(staging, start, memory.size))
        encoder.barrier(COMPUTE | TRANSFER, HOST)
        encoder.end()

    def _write_commands(self) -> None:
        stage, numbers = self._commands.stage, itertools.count()
        for command in self._commands.commands:
            encoder = self._encoder
            match command:
                case Dispatch() if self._timestamps:
                    number = next(numbers)
                    encoder.barrier(stage, stage)
                    encoder.timestamp(self._timestamps.pool, 2 * number)
                    self._dispatch(command, number)
                    self._encoder.timestamp(self._timestamps.pool, 2 * number + 1)
                case Dispatch():
                    self._dispatch(command, next(numbers))
                case Barrier():
                    encoder.barrier(stage, stage)
                case Fill(target, pattern, stored):
                    encoder.fill(self._span(target), pattern, self._literal(stored))
                case Copy(source, target):
                    encoder.copy(self._span(source), self._span(target))
                case Update(literal, target):
                    encoder.copy(self._literal(literal), self._span(target))

    def _dispatch(self, command: Dispatch, number: int) -> None:
        pipeline = command.pipeline
        status = Span(self._frame.staging, number * self._frame.device.binding_alignment, 4)
        spans = [status, self._parameters, self._literal(command.spilled)]
        spans += map(self._span, command.bindings)
        table = descriptor_set = 0
        if pipeline.abi is Abi.ADDRESSES:
            table = self._extend_table(spans, command.bindings)
        else:  # A descriptor cannot be empty.
            descriptor_set = self._sets.write(pipeline, [s if s.size else status for s in spans])
        for piece, (base, grid) in enumerate(self._submissions.pieces(command)):
            encoder = self._encoder
            if piece:  # Pieces share their bindings, which validation cannot tell from a race.
                encoder.barrier(COMPUTE, COMPUTE)
            encoder.bind(pipeline.handle, pipeline.layout.handle, descriptor_set)
            encoder.push(pipeline.layout.handle, _PUSHED_HEADER.pack(table, *base) + command.pushed)
            if command.indirect:
                encoder.dispatch_indirect(self._span(command.indirect))
            else:
                encoder.dispatch(grid)
        if number + 1 == self._commands.checkpoint:
            self._submissions.add_checkpoint()

    def _extend_table(self, spans: Sequence[Span], bindings: Sequence[Ref]) -> int:
        """Returns the address of the new entries."""
        first = len(self.table)
        self.table += [span.address for span in spans]
        for entry, (target, _, _) in enumerate(bindings, first + FIRST_BINDING):
            if type(target) is int and target in self._placement.buffers:
                self.slot_entries.setdefault(target, []).append(entry)
        return self._frame.mirror.address + self._placement.table + 8 * first

    def _span(self, ref: Ref) -> Span:
        target, offset, length = ref
        block, start, size = target.span if type(target) is GpuBuffer else self._slots[target]  # type: ignore[index]
        return Span(block, start + offset, size - offset if length == WHOLE else length)

    def _literal(self, literal: Literal) -> Span:
        return Span(self._frame.mirror, self._placement.literals + literal.offset, literal.size)


def _box(grid: Sequence[int], most: Sequence[int], workgroups: int) -> tuple[int, ...]:
    """The size of a piece that has no more than so many workgroups, and at least one."""
    sizes = []
    for extent, limit in zip(grid, most, strict=True):
        sizes.append(max(1, min(extent, limit, workgroups)))
        workgroups //= sizes[-1]
    return tuple(sizes)


def _pieces(
    grid: Sequence[int], most: Sequence[int]
) -> Iterator[tuple[Sequence[int], Sequence[int]]]:
    """The first workgroup and the size of each piece that fits the device."""
    if 0 in grid:
        return
    if all(map(operator.le, grid, most)):
        yield (0, 0, 0), grid
        return
    for base in itertools.product(*map(range, (0, 0, 0), grid, most)):
        yield base, [min(grid[axis] - base[axis], most[axis]) for axis in range(3)]
