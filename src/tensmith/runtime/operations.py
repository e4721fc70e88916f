"""The instructions that have effects, most of them on the device."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from tensmith import hal
from tensmith.errors import InputError, LoadError, RunError
from tensmith.formats.blobs import Blobs
from tensmith.formats.bytecode import Opcode
from tensmith.formats.manifest import Family
from tensmith.runtime.scratch import Scratch

if TYPE_CHECKING:
    from numpy.typing import NDArray

Memory: TypeAlias = "hal.Buffer | NDArray[Any]"
"""A buffer in a register: the device's, or the array of an input or a result."""

_BYTE = np.dtype(np.uint8)


class Resources(NamedTuple):
    """What all calls of one loaded program share."""

    device: hal.Device
    family: Family
    blobs: Blobs
    globals: list[Any]
    scratch: Scratch
    has_state: bool

    def checked(self, size: int, what: str) -> int:
        return checked_size(self.device, size, what)


def checked_size(device: hal.Device, size: int, what: str) -> int:
    """Systems that overcommit would grant such a size, and then kill the process."""
    if size < 0:
        raise RunError(f"{what} has a negative size")
    if size > (most := device.info.memory_bytes):
        raise RunError(f"out of memory: {what} needs {size:,} bytes, and there are {most:,}")
    return size


@dataclass
class Watch:
    """Whether a call has begun to write to any of some buffers."""

    ids: set[int]
    growing: Mapping[int, Sequence[int]] = field(default_factory=dict)
    """For the global of each length, those of its tensors. They join `ids` if it is cut back."""
    has_written: bool = False


@dataclass(eq=False)
class Recording:
    """A command buffer, and the site of each of its dispatches."""

    commands: hal.CommandBuffer
    sites: list[int] = field(default_factory=list)
    first_writes: dict[int, int] = field(default_factory=dict)
    """If the program has state: for each slot that is written, the dispatches before that."""

    def note_write(self, target: hal.Buffer | int) -> None:
        if isinstance(target, int):
            self.first_writes.setdefault(target, len(self.sites))


class Context:
    """One call's way to the device. Subclasses watch what the call does."""

    def __init__(self, resources: Resources) -> None:
        self.resources = resources
        self.globals = resources.globals
        """A call that uses state gets a draft of its own here."""
        self._results: list[NDArray[np.uint8]] = []
        self.blank: set[int] = set()
        """The ids of results that nothing has written yet, which a GPU need not upload."""
        self.watch: Watch | None = None

    def allocate_result(self, size: int) -> NDArray[np.uint8]:
        shape = (self.resources.checked(size, "an output"),)
        result = self.resources.device.allocator.empty_result(shape, _BYTE)
        self._results.append(result)  # Or its id could become another's.
        self.blank.add(id(result))
        return result

    def acquire(self, size: int) -> hal.Buffer:
        return self.resources.scratch.acquire(size)

    def execute(
        self, recording: Recording, table: tuple[Memory, ...], parameters: tuple[int, ...]
    ) -> None:
        ids = [*map(id, table)]
        written = self.blank.intersection(ids)
        self.blank -= written
        blank = [*map(ids.index, written)]
        self.resources.device.queues[0].execute(recording.commands, table, parameters, blank)

    def note_data_dependence(self) -> None:
        """The call does something that the shapes of its inputs do not settle."""


def _store_global(context: Context, number: int, value: Any) -> None:
    if (watch := context.watch) and number in watch.growing and value < context.globals[number]:
        watch.ids.update(id(context.globals[each]) for each in watch.growing[number])
    context.globals[number] = value


def _execute(context: Context, _: hal.Device, recording: Recording, count: int, *rest: Any) -> None:
    table, parameters, watch = rest[:count], rest[count:], context.watch
    if watch is None or watch.has_written or not watch.ids:
        context.execute(recording, table, parameters)
        return
    writes = [n for slot, n in recording.first_writes.items() if id(table[slot]) in watch.ids]
    if writes:
        watch.has_written, commands = True, recording.commands.with_checkpoint(min(writes))
        recording = Recording(commands, recording.sites, recording.first_writes)
    try:
        context.execute(recording, table, parameters)
    except hal.KernelError as error:
        if writes and error.commands_begun is not None:
            watch.has_written = min(writes) < error.commands_begun
        raise


def _assert(_: Context, condition: int, blames_inputs: int, *message: object) -> None:
    if not condition:
        raise (InputError if blames_inputs else RunError)("".join(map(str, message)))


def _prepare(
    context: Context,
    cache: hal.ExecutableCache,
    name: str,
    caching: int,
    *layouts: hal.ExecutableLayout,
) -> hal.Executable:
    refusals = []
    for variant in context.resources.family.executables[name]:
        if not cache.can_prepare_format(variant.format):
            refusals.append(f"{variant.target}: the format {variant.format} is not supported")
            continue
        code = context.resources.blobs[variant.blob].data
        try:
            return cache.prepare(variant.format, code, layouts, hal.Caching(caching))
        except hal.IncompatibleError as error:
            refusals.append(f"{variant.target}: {error}")
    lines = "".join(f"\n  {refusal}" for refusal in refusals)
    advice = "compile it for one that does"
    if context.resources.family.name == "cpu":
        advice += " (cpu:portable covers every CPU of an architecture)"
    raise LoadError(f"none of its targets runs on this device; {advice}{lines}")


def _allocate(context: Context, device: hal.Device, size: int) -> hal.Buffer:
    context.note_data_dependence()
    return device.allocator.allocate(context.resources.checked(size, "a tensor"))


def _host_bytes(memory: NDArray[Any]) -> memoryview:
    return memory.reshape(-1).view(np.uint8).data


def _load(context: Context, memory: Memory, offset: int, size: int) -> int:
    context.note_data_dependence()
    _check_element(memory, offset, size)
    if isinstance(memory, np.ndarray):
        return int.from_bytes(_host_bytes(memory)[offset : offset + size], "little", signed=True)
    return int.from_bytes(memory.read(offset, size), "little", signed=True)


def _store(context: Context, memory: Memory, offset: int, size: int, value: int) -> None:
    context.note_data_dependence()
    context.blank.discard(id(memory))
    _check_element(memory, offset, size)
    if context.watch and id(memory) in context.watch.ids:
        context.watch.has_written = True
    if isinstance(memory, np.ndarray):
        _host_bytes(memory)[offset : offset + size] = _encode(value, size)
    else:
        memory.write(_encode(value, size), offset)


def _check_element(memory: Memory, offset: int, size: int) -> None:
    length = memory.nbytes if isinstance(memory, np.ndarray) else memory.size
    if not 0 <= offset <= length - size:
        raise RunError(f"element {offset // size} is outside a tensor of {length // size}")


def _encode(value: int, size: int) -> bytes:
    return (value % (1 << 8 * size)).to_bytes(size, "little")


def bits_of(scalar: NDArray[Any]) -> int:
    """A 0-d array as a register holds it."""
    return int.from_bytes(scalar.tobytes(), "little", signed=True)


def array_of_bits(bits: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    return np.ndarray((), dtype, np.array([bits % 2**64], "<u8"))


def _dispatch(
    context: Context,
    recording: Recording,
    executable: hal.Executable,
    ordinal: int,
    site: int,
    x: int,
    y: int,
    z: int,
    count: int,
    *rest: Any,
) -> None:
    end = 3 * count
    bindings = list(zip(rest[0:end:3], rest[1:end:3], rest[2:end:3], strict=True))
    recording.commands.dispatch(executable, ordinal, (x, y, z), bindings, rest[end:])
    if context.resources.has_state:
        accesses = executable.layouts[ordinal].bindings
        for (target, _, _), access in zip(bindings, accesses, strict=True):
            if access is not hal.Access.READ:
                recording.note_write(target)
    recording.sites.append(site)


def _copy(context: Context, recording: Recording, *ranges: Any) -> None:
    recording.commands.copy(ranges[:3], ranges[3:])
    recording.note_write(ranges[3])


def _fill(context: Context, recording: Recording, *operands: Any) -> None:
    target, offset, length, pattern, size = operands
    recording.commands.fill((target, offset, length), _encode(pattern, size))
    recording.note_write(target)


OPERATIONS: dict[Opcode, Callable[..., Any]] = {
    Opcode.LOAD_GLOBAL: lambda context, number: context.globals[number],
    Opcode.STORE_GLOBAL: _store_global,
    Opcode.ASSERT: _assert,
    Opcode.DEVICE: lambda context: context.resources.device,
    Opcode.CREATE_SET_LAYOUT: lambda _, device, *accesses: device.create_descriptor_set_layout(
        accesses
    ),
    Opcode.CREATE_LAYOUT: lambda _, device, constants, *sets: device.create_executable_layout(
        sets, constants
    ),
    Opcode.CREATE_EXECUTABLE_CACHE: lambda _, device: device.create_executable_cache(),
    Opcode.PREPARE: _prepare,
    Opcode.CONSTANT_BUFFER: lambda context, device, key: device.allocator.import_host(
        context.resources.blobs[key]
    ),
    Opcode.ALLOCATE: _allocate,
    Opcode.ALLOCATE_RESULT: lambda context, size: context.allocate_result(size),
    Opcode.ACQUIRE: lambda context, _, size: context.acquire(size),
    Opcode.RELEASE: lambda context, buffer: context.resources.scratch.release(buffer),
    Opcode.LOAD: _load,
    Opcode.STORE: _store,
    # The compiler has checked every range and layout already.
    Opcode.CREATE_COMMANDS: lambda _, device: Recording(
        device.create_command_buffer(validate=False)
    ),
    Opcode.DISPATCH: _dispatch,
    Opcode.BARRIER: lambda _, recording: recording.commands.barrier(),
    Opcode.COPY: _copy,
    Opcode.FILL: _fill,
    Opcode.FINISH: lambda _, recording: recording.commands.finish(),
    Opcode.EXECUTE: _execute,
}
"""Each takes the call's `Context`, and then the instruction's operands."""
