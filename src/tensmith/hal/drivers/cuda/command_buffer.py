"""Notes commands as launches of kernels. graph.py makes CUDA's graphs of them."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

from tensmith.formats.formulas import Formula, evaluate
from tensmith.hal.buffer import Ref
from tensmith.hal.command_buffer import Category, Limits
from tensmith.hal.counters import Tally
from tensmith.hal.drivers.cuda.context import Context
from tensmith.hal.drivers.cuda.executable import CudaExecutable, Function
from tensmith.hal.drivers.cuda.mover import COPIES, mover
from tensmith.hal.drivers.gpu.buffer import GpuAllocator, GpuBuffer
from tensmith.hal.drivers.gpu.command_buffer import GpuCommandBuffer, SlotUse
from tensmith.hal.errors import UsageError
from tensmith.hal.executable import Executable
from tensmith.hal.queue import BindingTable

if TYPE_CHECKING:
    from tensmith.hal.drivers.cuda.frame import Frame
    from tensmith.hal.drivers.cuda.graph import Graph, Values
    from tensmith.hal.drivers.cuda.layout import Chain, Layout

_MOST_WORKGROUPS = 2**31 - 1, 65535, 65535


class Launch(NamedTuple):
    """A dispatch, or a transfer. Each follows the one before, so a barrier adds nothing."""

    function: Function
    bindings: tuple[Ref, ...]
    constants: tuple[int, ...]
    names: dict[str, int]
    """What its formulas may name, but for parameters."""
    status: int | None
    """Its number among the dispatches."""
    first_counter: int
    indirect: Ref | None

    def evaluate(self, formula: Formula, more: Mapping[str, int] | None = None) -> int:
        value = evaluate(formula, {**self.names, **more} if more else self.names)
        if type(value) is not int:
            name = self.function.kernel.name
            raise UsageError(f"{name} has the formula {formula!r}, which cannot be evaluated")
        return value

    def pieces(self) -> list[tuple[tuple[int, ...], tuple[int, ...]]]:
        """The first workgroup and the counts of each grid that CUDA can launch."""
        if not all(map(self.names.get, "xyz")):
            return []
        grid = [self.evaluate(formula) for formula in self.function.kernel.grid]
        cluster = self.function.kernel.cluster
        steps = [most - most % size for most, size in zip(_MOST_WORKGROUPS, cluster, strict=True)]
        return [
            (first, tuple(map(min, steps, map(int.__sub__, grid, first))))
            for first in itertools.product(*map(range, (0, 0, 0), grid, steps))
        ]


class Bound(NamedTuple):
    """What a binding table had of the device's buffers, all of which were fit for their use."""

    serials: list[int]
    addresses: Values
    others: list[tuple[int, SlotUse]]


class Kept(NamedTuple):
    """What submissions in one frame leave for the next."""

    graphs: dict[Chain, Graph]
    values: Values
    sources: object
    """All that the values were worked out from."""


class CudaCommandBuffer(GpuCommandBuffer):
    device: Context

    def __init__(
        self,
        device: Context,
        allocator: GpuAllocator,
        tally: Tally,
        limits: Limits,
        categories: Category,
        validate: bool,
    ) -> None:
        super().__init__(device, tally, limits, categories, validate)
        self.launches: list[Launch] = []
        self.dispatch_ends: list[int] = []  # How many launches there are after each dispatch.
        self.indirect_cuts: set[int] = set()  # The host reads an indirect grid between two graphs.
        self.counters = self.scratch_bytes = 0
        self.watched: set[int] = set()  # The places of the parameters that tensor maps name.
        self.kept: WeakKeyDictionary[Frame, Kept] = WeakKeyDictionary()
        self.layouts: dict[object, Layout] = {}
        self._allocator = allocator
        self._executables: set[Executable] = set()
        self._bound: Bound | None = None

    def bind(self, table: BindingTable) -> Bound:
        """A decode step has two buffers for each layer, which are checked only when they change."""
        serials = [held.serial if type(held) is GpuBuffer else 0 for held in table]
        if (bound := self._bound) is None or bound.serials != serials:
            bound = Bound(serials, {}, [])
            for slot, use in self.slots.items():
                if isinstance(held := self.look_up(table, slot, use), GpuBuffer):
                    bound.addresses[slot] = held.address
                else:
                    bound.others.append((slot, use))
            self._bound = bound
        return bound

    def dispatch_names(self) -> list[str]:
        return [each.function.kernel.name for each in self.launches if each.status is not None]

    def _fill(self, target: Ref, pattern: bytes) -> None:
        self._move(target, target, int.from_bytes(pattern * (4 // len(pattern)), "little"))

    def _copy(self, source: Ref, target: Ref) -> None:
        self._move(source, target, COPIES)

    def _update(self, data: bytes, target: Ref) -> None:
        self._copy((self._allocator.import_host(data), 0, len(data)), target)

    def _move(self, source: Ref, target: Ref, pattern: int) -> None:
        self._launch(mover(self.device), (1, 1, 1), (source, target), (int(target[2]), pattern))

    def _dispatch(
        self,
        executable: Executable,
        ordinal: int,
        workgroups: Sequence[int],
        bindings: Sequence[Ref],
        constants: Sequence[int],
        indirect: Ref | None = None,
    ) -> None:
        if type(executable) is not CudaExecutable or executable.device is not self.device:
            raise UsageError("the executable was prepared by another device")
        function, (grid, _) = executable.functions[ordinal], self._pack(workgroups, constants)
        if indirect and (function.kernel.scratch_bytes or function.kernel.counters):
            raise UsageError(f"{function.kernel.name} has scratch or counters, and needs its grid")
        self._executables.add(executable)
        numbers, status = tuple(map(int, constants)), len(self.dispatch_ends)
        self._launch(function, grid, bindings, numbers, status, indirect)
        self.dispatch_ends.append(len(self.launches))

    def _dispatch_indirect(
        self,
        executable: Executable,
        ordinal: int,
        workgroups: Ref,
        bindings: Sequence[Ref],
        constants: Sequence[int],
    ) -> None:
        place = len(self.launches)
        self._note(workgroups, place, written=False)
        self._dispatch(executable, ordinal, (0, 0, 0), bindings, constants, workgroups)
        self.indirect_cuts |= {place, place + 1}

    def _barrier(self) -> None:
        pass

    def _launch(
        self,
        function: Function,
        grid: Sequence[int],
        bindings: Sequence[Ref],
        constants: tuple[int, ...],
        status: int | None = None,
        indirect: Ref | None = None,
    ) -> None:
        for ref, written in zip(bindings, function.writes, strict=True):
            self._note(ref, len(self.launches), written)
        names = {f"c{number}": value for number, value in enumerate(constants)}
        names.update(zip("xyz", grid, strict=True))
        names.update(cores=self.device.card.cores, resident=function.resident)
        launch = Launch(
            function, tuple(bindings), constants, names, status, self.counters, indirect
        )
        if all(grid):
            self.counters += max(launch.evaluate(function.kernel.counters), 0)
            scratch_bytes = launch.evaluate(function.kernel.scratch_bytes)
            self.scratch_bytes = max(self.scratch_bytes, scratch_bytes)
        self.watched.update(launch.evaluate(f"c{number}") for number in function.watched)
        self.launches.append(launch)
