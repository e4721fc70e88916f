"""What the virtual machine asks of `tensmith.hal`, through `core/python_device.c`.

The CPU is asked only to `link`. Any other device is asked for the rest: once for each allocation,
recording and submission.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tensmith import hal
from tensmith.errors import LoadError
from tensmith.formats.blobs import Blobs
from tensmith.formats.bytecode import Opcode
from tensmith.formats.manifest import Family
from tensmith.hal.drivers.dylib.executable import LoadedExecutable
from tensmith.hal.drivers.dylib.native import address_of
from tensmith.runtime.tables import Tables

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tensmith.hal.drivers.cuda.exchange import Exchange

_Allocation: TypeAlias = "tuple[hal.Buffer | NDArray[np.uint8], int, int]"
"""Memory, its size, and its address if the host has it."""
_Layout: TypeAlias = tuple[Any, ...]
"""The number of push constants, and then the accesses of each descriptor set."""

_BYTE = np.dtype(np.uint8)
_ALL_BEGUN = 2**63 - 1


class Resources:
    """What all calls of one loaded program share."""

    def __init__(self, device: hal.Device, family: Family, blobs: Blobs, tables: Tables) -> None:
        self.device, self.family = device, family
        self.exchange: Exchange | None = getattr(device, "exchange", None)
        """Only a CUDA device has one."""
        self._blobs, self._weights, self._executables = blobs, tables.weights, tables.executables
        self._lent: list[object] = []  # The machine has addresses in these.

    def keep_blobs(self, names: frozenset[str]) -> None:
        """Lets go of all but those weights and executables. A GPU has its own copies by now."""
        named = names & self.family.executables.keys()
        code = {variant.blob for name in named for variant in self.family.executables[name]}
        self._blobs = Blobs({key: self._blobs[key] for key in self._blobs.keys() & (names | code)})

    def lend_weights(self) -> int:
        """The address of an array of `tsm_weight`."""
        weights = [self._blobs[key] for key in self._weights]
        return self._lend([(address_of(each), each.size) for each in weights], weights)

    def link(self, number: int, caching: int, layouts: Sequence[_Layout]) -> int:
        """The address of an array of `tsm_entry_point`."""
        executable = self.prepare(number, caching, layouts)
        assert isinstance(executable, LoadedExecutable)
        return self._lend(executable.kernels, executable)

    def prepare(self, number: int, caching: int, layouts: Sequence[_Layout]) -> hal.Executable:
        """The first variant that the device accepts."""
        made = {layout: self._layout(*layout) for layout in set(layouts)}
        options = [made[layout] for layout in layouts], hal.Caching(caching)
        refusals = []
        for variant in self.family.executables[self._executables[number]]:
            if not self._cache.can_prepare_format(variant.format):
                refusals.append(f"{variant.target}: the format {variant.format} is not supported")
                continue
            try:
                return self._cache.prepare(variant.format, self._blobs[variant.blob].data, *options)
            except hal.IncompatibleError as error:
                refusals.append(f"{variant.target}: {error}")
        lines = "".join(f"\n  {refusal}" for refusal in refusals)
        advice = "compile it for one that does"
        if self.family.name == "cpu":
            advice += " (cpu:portable covers every CPU of an architecture)"
        raise LoadError(f"none of its targets runs on this device; {advice}{lines}")

    def allocate(self, size: int) -> _Allocation:
        return self.device.allocator.allocate(size), size, 0

    def reserve(self, size: int) -> _Allocation:
        return self.device.allocator.reserve(size), size, 0

    def allocate_on_host(self, size: int) -> _Allocation:
        memory = self.device.allocator.empty_result((size,), _BYTE)
        return memory, size, address_of(memory)

    def allocate_for_caller(self, size: int) -> _Allocation:
        assert self.exchange
        return self.exchange.allocate(size), size, 0

    def import_weight(self, number: int) -> _Allocation:
        buffer = self.device.allocator.import_host(self._blobs[self._weights[number]])
        return buffer, buffer.size, 0

    def read(self, buffer: hal.Buffer, offset: int, size: int) -> bytes:
        return buffer.read(offset, size)

    def write(self, buffer: hal.Buffer, offset: int, data: bytes) -> None:
        buffer.write(data, offset)

    def clear(self, buffer: hal.Buffer, offset: int, size: int) -> None:
        buffer.fill(b"\0", offset, size)

    def record(self, steps: Sequence[tuple[Any, ...]]) -> hal.CommandBuffer:
        # The compiler has checked every range and layout already.
        commands = self.device.create_command_buffer(validate=False)
        for step in steps:
            match step:
                case Opcode.DISPATCH, ranges, constants, executable, ordinal, grid:
                    commands.dispatch(executable, ordinal, grid, ranges, constants)
                case Opcode.COPY, (source, target), _:
                    commands.copy(source, target)
                case Opcode.FILL, (target,), (pattern, size):
                    commands.fill(target, pattern.to_bytes(8, "little", signed=True)[:size])
                case _:
                    commands.barrier()
        commands.finish()
        return commands

    def execute(
        self,
        commands: hal.CommandBuffer,
        table: Sequence[Any],
        parameters: Sequence[int],
        blank: Sequence[int],
        checkpoint: int,
        is_timed: bool,
    ) -> tuple[int, int, bytes]:
        """Returns the `failure`, the `begun` and the `times` of a `tsm_execution`."""
        if checkpoint >= 0:
            commands = commands.with_checkpoint(checkpoint)
        try:
            if not is_timed:
                self.device.queues[0].execute(commands, table, parameters, blank)
                return 0, 0, b""
            times = self.device.queues[0].profile(commands, table, parameters)
        except hal.KernelError as error:
            begun = _ALL_BEGUN if error.commands_begun is None else error.commands_begun
            return error.status, begun, b""
        return 0, 0, np.array([(each.start_ns, each.end_ns) for each in times], np.int64).tobytes()

    @cached_property
    def _cache(self) -> hal.ExecutableCache:
        return self.device.create_executable_cache()

    def _layout(self, push_constants: int, *sets: Any) -> hal.ExecutableLayout:
        set_layouts = [self.device.create_descriptor_set_layout(accesses) for accesses in sets]
        return self.device.create_executable_layout(set_layouts, push_constants)

    def _lend(self, pairs: Sequence[tuple[int, int]], owner: object) -> int:
        array = np.array(pairs, np.uintp)
        self._lent += array, owner
        return address_of(array)
