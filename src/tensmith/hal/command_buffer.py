"""Command buffers: work that is recorded once and submitted many times.

The public methods validate, the same way on every driver. A driver implements the hooks.
"""

from __future__ import annotations

import enum
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from tensmith.hal.buffer import (
    WHOLE,
    Buffer,
    HostMemory,
    Ref,
    as_bytes,
    check_pattern,
    check_range,
    check_writable,
)
from tensmith.hal.errors import UsageError, is_within
from tensmith.hal.executable import Executable
from tensmith.hal.layout import Access, DescriptorSet, ExecutableLayout

_GRID_BYTES = 12


class Category(enum.Flag):
    """The kinds of command that a command buffer may hold."""

    TRANSFER = 1
    DISPATCH = 2
    ANY = 3


class Limits(NamedTuple):
    """What a device's commands must stay within."""

    binding_alignment: int
    max_binding_bytes: int
    max_binding_table_slots: int
    max_push_constants: int
    max_workgroup_count: tuple[int, int, int]
    max_workgroups: int


class Event:
    """Marks a point in a command buffer that later commands in it can wait for.

    It has no state of its own: every command buffer starts with all events reset.
    """


class CommandBuffer(ABC):
    """A list of commands, which keeps alive every buffer and executable that they name.

    One thread records, then calls `finish`. After that it is immutable, and any number of threads
    may submit it at once. Commands with no barrier between them may run in any order, or together.
    """

    def __init__(self, limits: Limits, categories: Category, validate: bool) -> None:
        self.categories = categories
        self.finished = False
        self._limits = limits
        self._validate = validate
        self._signalled: set[Event] = set()
        self._written_slots: set[int] = set()  # Known only with validation.

    def fill(self, target: Ref, pattern: bytes) -> None:
        """Repeats a pattern of 1, 2 or 4 bytes over a range that is aligned to its length."""
        self._check_state(Category.TRANSFER)
        target = _sized(target)
        if self._validate:
            check_pattern(pattern, *target[1:])
            self._use([target], [Access.WRITE])
        self._fill(target, bytes(pattern))

    def copy(self, source: Ref, target: Ref) -> None:
        """Copies between two ranges of equal length that do not overlap."""
        self._check_state(Category.TRANSFER)
        source, target = _sized(source), _sized(target)
        if self._validate:
            if source[2] != target[2]:
                raise UsageError(f"cannot copy {source[2]} bytes to a range of {target[2]} bytes")
            if source[0] == target[0] and abs(source[1] - target[1]) < source[2]:
                raise UsageError("the source and the target of a copy overlap")
            self._use([source, target], [Access.READ, Access.WRITE])
        self._copy(source, target)

    def update(self, data: HostMemory, target: Buffer | int, offset: int = 0) -> None:
        """Writes `data`, as it is now, to a buffer or a slot."""
        self._check_state(Category.TRANSFER)
        snapshot = as_bytes(data).tobytes()
        ref = (target, offset, len(snapshot))
        if self._validate:
            self._use([ref], [Access.WRITE])
        self._update(snapshot, ref)

    def dispatch(
        self,
        executable: Executable,
        ordinal: int,
        workgroups: Sequence[int],
        bindings: Sequence[Ref] = (),
        constants: Sequence[int] = (),
        sets: Sequence[DescriptorSet] = (),
    ) -> None:
        """Runs an entry point over a grid of (x, y, z) workgroups; a zero count runs nothing.

        `bindings` fill the layout's push-only sets in order, and `sets` the others. `constants`
        are signed 64-bit integers: pass a float as its bits.
        """
        if self._validate:
            self.check_grid(workgroups)
        if self._validate or sets or self.finished:
            bindings = self._bind(executable, ordinal, bindings, constants, sets)
        self._dispatch(executable, ordinal, workgroups, bindings, constants)

    def dispatch_indirect(
        self,
        executable: Executable,
        ordinal: int,
        workgroups: Ref,
        bindings: Sequence[Ref] = (),
        constants: Sequence[int] = (),
        sets: Sequence[DescriptorSet] = (),
    ) -> None:
        """Like `dispatch`, with the grid read from three uint32 when the command runs."""
        target, offset, length = workgroups
        grid = (target, offset, _GRID_BYTES)
        if self._validate:
            if length != WHOLE and length < _GRID_BYTES:
                raise UsageError(f"an indirect grid takes {_GRID_BYTES} bytes, got {length}")
            self._use([grid], [Access.READ], alignment=4)
        if self._validate or sets or self.finished:
            bindings = self._bind(executable, ordinal, bindings, constants, sets)
        self._dispatch_indirect(executable, ordinal, grid, bindings, constants)

    def barrier(self) -> None:
        """Makes later commands wait for all earlier ones, and see what those wrote."""
        self._check_recording()
        self._barrier()

    def signal_event(self, event: Event) -> None:
        """Signals `event` once the commands so far are done."""
        self._check_recording()
        self._signalled.add(event)

    def reset_event(self, event: Event) -> None:
        """Makes `event` unsignalled for the commands that follow."""
        self._check_recording()
        self._signalled.discard(event)

    def wait_events(self, events: Sequence[Event]) -> None:
        """Makes later commands wait for at least those that came before the events' signals."""
        self._check_recording()
        if not self._signalled.issuperset(events):
            raise UsageError("cannot wait for an event that this command buffer has not signalled")
        self._barrier()

    def finish(self) -> None:
        """Ends the recording, so that it can be submitted."""
        self._check_recording()
        self._finish()
        self.finished = True

    def with_checkpoint(self, dispatches: int) -> CommandBuffer:
        """The same finished commands, but none runs after the first `dispatches` if one fails.

        A device that stops at every failure has nothing to change.
        """
        return self

    @abstractmethod
    def _fill(self, target: Ref, pattern: bytes) -> None: ...

    @abstractmethod
    def _copy(self, source: Ref, target: Ref) -> None: ...

    @abstractmethod
    def _update(self, data: bytes, target: Ref) -> None: ...

    @abstractmethod
    def _dispatch(
        self,
        executable: Executable,
        ordinal: int,
        workgroups: Sequence[int],
        bindings: Sequence[Ref],
        constants: Sequence[int],
    ) -> None: ...

    @abstractmethod
    def _dispatch_indirect(
        self,
        executable: Executable,
        ordinal: int,
        workgroups: Ref,
        bindings: Sequence[Ref],
        constants: Sequence[int],
    ) -> None: ...

    @abstractmethod
    def _barrier(self) -> None: ...

    @abstractmethod
    def _finish(self) -> None: ...

    def _check_recording(self) -> None:
        if self.finished:
            raise UsageError("the command buffer is finished, and takes no more commands")

    def _check_state(self, category: Category) -> None:
        self._check_recording()
        if category not in self.categories:
            raise UsageError(f"the command buffer was not created for {category.name} commands")

    def _use(self, refs: Sequence[Ref], accesses: Sequence[Access], alignment: int = 1) -> None:
        """Checks a command's ranges, and only if all pass, notes the slots that it writes."""
        written = []
        for ref, access in zip(refs, accesses, strict=True):
            check_ref(ref, access, self._limits, alignment)
            if isinstance(ref[0], int) and Access.WRITE in access:
                written.append(ref[0])
        self._written_slots.update(written)

    def check_grid(self, workgroups: Sequence[int]) -> None:
        most = self._limits.max_workgroup_count
        if len(workgroups) != 3 or not all(is_within(workgroups[i], 0, most[i]) for i in range(3)):
            raise UsageError(f"a grid has three counts from 0 up to {most}, got {workgroups}")
        x, y, z = map(int, workgroups)
        if x * y * z > self._limits.max_workgroups:
            raise UsageError(
                f"a grid has at most {self._limits.max_workgroups} workgroups, got {x * y * z}"
            )

    def _bind(
        self,
        executable: Executable,
        ordinal: int,
        pushed: Sequence[Ref],
        constants: Sequence[int],
        sets: Sequence[DescriptorSet],
    ) -> list[Ref]:
        """Checks a dispatch against its layout, and returns its bindings in the kernel's order."""
        self._check_state(Category.DISPATCH)
        if not 0 <= ordinal < len(executable.layouts):
            count = len(executable.layouts)
            raise UsageError(f"no entry point {ordinal}: the executable has {count}")
        name, layout = executable.entry_points[ordinal], executable.layouts[ordinal]
        if len(constants) != layout.push_constants:
            raise UsageError(
                f"{name} takes {layout.push_constants} push constants, got {len(constants)}"
            )
        for constant in constants:
            if not is_within(constant, -(2**63), 2**63 - 1):
                raise UsageError(f"a push constant is a signed 64-bit integer, got {constant!r}")
        bindings = _merge(name, layout, pushed, sets)
        self._use(bindings, layout.bindings, self._limits.binding_alignment)
        return bindings


_Recorded = TypeVar("_Recorded", bound=CommandBuffer)


def check_finished(commands: CommandBuffer, kind: type[_Recorded]) -> _Recorded:
    """`commands`, if a driver that records that kind can submit them."""
    if not isinstance(commands, kind):
        raise UsageError(f"expected a command buffer of this driver, got {commands!r}")
    if not commands.finished:
        raise UsageError("the command buffer must be finished before it is submitted")
    return commands


def check_ref(ref: Ref, access: Access, limits: Limits, alignment: int) -> None:
    """Checks what can be known of a range before the binding table is."""
    target, offset, length = ref
    if isinstance(target, Buffer):
        check_range(target.size, offset, length)
        if Access.WRITE in access:
            check_writable(target)
    elif type(target) is int and 0 <= target < limits.max_binding_table_slots:
        check_range(limits.max_binding_bytes, offset, length)
    else:
        last = limits.max_binding_table_slots - 1
        raise UsageError(f"expected a buffer or a slot from 0 to {last}, got {target!r}")
    if offset % alignment:
        raise UsageError(f"offset {offset} is not aligned to {alignment} bytes")


def _sized(ref: Ref) -> Ref:
    target, offset, length = ref
    if length != WHOLE:
        return ref
    if not isinstance(target, Buffer):
        raise UsageError(f"a transfer needs the length of its range in slot {target}")
    return target, offset, check_range(target.size, offset, length)


def _merge(
    name: str, layout: ExecutableLayout, pushed: Sequence[Ref], sets: Sequence[DescriptorSet]
) -> list[Ref]:
    expected = sum(len(each.bindings) for each in layout.set_layouts if each.push_only)
    if len(pushed) != expected:
        raise UsageError(f"{name} takes {expected} bindings, got {len(pushed)}")
    bound = [each for each in layout.set_layouts if not each.push_only]
    if [each.layout for each in sets] != bound:
        raise UsageError(f"the descriptor sets do not match the layout of {name}")
    next_pushed, next_set = iter(pushed), iter(sets)
    bindings: list[Ref] = []
    for each in layout.set_layouts:
        if each.push_only:
            bindings += [next(next_pushed) for _ in each.bindings]
        else:
            bindings += next(next_set).bindings
    return bindings
