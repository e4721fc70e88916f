"""Notes commands. recording.py makes Vulkan's of them at submission, when the slots are known."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from tensmith.formats.spirv import PUSHED_CONSTANTS, Abi
from tensmith.hal.buffer import Ref
from tensmith.hal.command_buffer import Category, Limits
from tensmith.hal.counters import Tally
from tensmith.hal.drivers.gpu.command_buffer import GpuCommandBuffer
from tensmith.hal.drivers.vulkan.encoder import COMPUTE, INDIRECT, TRANSFER
from tensmith.hal.drivers.vulkan.executable import VulkanExecutable
from tensmith.hal.drivers.vulkan.logical import LogicalDevice
from tensmith.hal.drivers.vulkan.pacing import Pace
from tensmith.hal.drivers.vulkan.pipeline import Pipeline
from tensmith.hal.errors import UsageError
from tensmith.hal.executable import Executable


class Literal(NamedTuple):
    """A range of a command buffer's `literals`."""

    offset: int
    size: int


class Fill(NamedTuple):
    target: Ref
    pattern: bytes
    stored: Literal


class Copy(NamedTuple):
    source: Ref
    target: Ref


class Update(NamedTuple):
    source: Literal
    target: Ref


class Dispatch(NamedTuple):
    pipeline: Pipeline
    grid: tuple[int, ...]
    indirect: Ref | None
    bindings: tuple[Ref, ...]
    pushed: bytes
    spilled: Literal
    constants: tuple[int, ...]

    def steps(self, parameters: Mapping[int, int]) -> int:
        """Of one thread."""
        total, constants = 0, self.constants
        for factor, numbers, places in self.pipeline.steps:
            for number in numbers:
                factor *= abs(constants[number])
            for number in places:
                factor *= parameters.get(constants[number], 1)
            total += factor
        return min(total, 2**64)


class Barrier(NamedTuple):
    pass


Command: TypeAlias = Fill | Copy | Update | Dispatch | Barrier


class VulkanCommandBuffer(GpuCommandBuffer):
    device: LogicalDevice

    def __init__(
        self,
        device: LogicalDevice,
        tally: Tally,
        limits: Limits,
        categories: Category,
        validate: bool,
    ) -> None:
        super().__init__(device, tally, limits, categories, validate)
        self.commands: list[Command] = []
        self.dispatches: list[Dispatch] = []
        self.literals = bytearray()  # Data that goes to the device with each submission.
        self.table_entries = 0  # How many addresses the dispatches look up.
        self.stage = COMPUTE  # A barrier costs less the fewer stages it names.
        self._executables: set[Executable] = set()
        self._counted: set[int] = set()  # The places of the parameters that steps depend on.
        self._paces: dict[tuple[int, ...], Pace] = {}

    def dispatch_names(self) -> list[str]:
        return [each.pipeline.name for each in self.dispatches]

    def pace(self, parameters: Sequence[int]) -> Pace:
        """Submissions share one while their parameters stay below the same powers of two."""
        places = self._counted and [n for n in self._counted if 0 <= n < len(parameters)]
        sizes = tuple([1 << int(parameters[n]).bit_length() for n in places]) if places else ()
        if not (pace := self._paces.get(sizes)):
            most, speed = dict(zip(places, sizes, strict=True)), self.device.speed
            total = sum(
                speed.cost(each.steps(most), math.prod(each.grid) * each.pipeline.threads)
                for each in self.dispatches
            )
            pace = self._paces[sizes] = Pace(speed, total, most)
        return pace

    def _fill(self, target: Ref, pattern: bytes) -> None:
        pattern *= 8 // len(pattern)
        self._note(target, len(self.commands), written=True)
        self._transfer(Fill(target, pattern, self._store(pattern)))

    def _copy(self, source: Ref, target: Ref) -> None:
        self._note(source, len(self.commands), written=False)
        self._note(target, len(self.commands), written=True)
        self._transfer(Copy(source, target))

    def _update(self, data: bytes, target: Ref) -> None:
        self._note(target, len(self.commands), written=True)
        self._transfer(Update(self._store(data), target))

    def _transfer(self, command: Command) -> None:
        self.stage |= TRANSFER
        self.commands.append(command)

    def _dispatch(
        self,
        executable: Executable,
        ordinal: int,
        workgroups: Sequence[int],
        bindings: Sequence[Ref],
        constants: Sequence[int],
        indirect: Ref | None = None,
    ) -> None:
        if type(executable) is not VulkanExecutable or executable.device is not self.device:
            raise UsageError("the executable was prepared by another device")
        grid, words = self._pack(workgroups, constants)
        self._executables.add(executable)
        pipeline = executable.pipelines[ordinal]
        named = pipeline.abi is Abi.DESCRIPTORS
        for ref, written in zip(bindings, pipeline.writes, strict=True):
            self._note(ref, len(self.commands), written, named)
        if not named:
            self.table_entries += pipeline.buffer_count
        pushed, spilled = words[: 8 * PUSHED_CONSTANTS], self._store(words[8 * PUSHED_CONSTANTS :])
        numbers = tuple(map(int, constants))
        for term in pipeline.steps:
            self._counted.update(numbers[number] for number in term.parameters)
        dispatch = Dispatch(pipeline, grid, indirect, tuple(bindings), pushed, spilled, numbers)
        self.dispatches.append(dispatch)
        self.commands.append(dispatch)

    def _dispatch_indirect(
        self,
        executable: Executable,
        ordinal: int,
        workgroups: Ref,
        bindings: Sequence[Ref],
        constants: Sequence[int],
    ) -> None:
        self._note(workgroups, len(self.commands), written=False)
        self.stage |= INDIRECT
        self._dispatch(executable, ordinal, (0, 0, 0), bindings, constants, workgroups)

    def _barrier(self) -> None:
        self.commands.append(Barrier())

    def _store(self, data: bytes) -> Literal:
        literal = Literal(len(self.literals), len(data))
        if data:
            self.literals += data + bytes(-len(data) % self._limits.binding_alignment)
        return literal
