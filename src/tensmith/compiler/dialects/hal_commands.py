"""The HAL's buffers and command buffers. Offsets and sizes are in bytes."""

from collections.abc import Sequence
from typing import NamedTuple

from tensmith.compiler.dialects.hal import BUFFER, COMMAND_BUFFER
from tensmith.compiler.ir import (
    Block,
    DenseElements,
    Operand,
    Operands,
    Operation,
    OptionalOperand,
    Property,
    Region,
    Type,
    Value,
)

WHOLE = -1
"""As the length of a binding: up to the buffer's end."""


class BatchOp(Operation, name="hal.batch"):
    """Launches that become one command buffer, with the buffers that only they use."""

    arena_size = OptionalOperand()

    def __init__(self) -> None:
        super().__init__([None], regions=[Region(Block())])


class ArenaSliceOp(Operation, name="hal.arena.slice"):
    """Part of the arena of the batch around it.

    `reuses` is the number of the batch's last launch that used this memory for something else.
    """

    offset = Operand()
    size = Operand()
    reuses = Property[int | None](default=None)

    def __init__(self, offset: Value, size: Value, reuses: int | None, type: Type) -> None:
        super().__init__([offset, size], [type], {"reuses": reuses})


class ConstantOp(Operation, name="hal.buffer.constant"):
    """A read-only buffer over weights in the program's file."""

    device = Operand()
    value = Property[DenseElements]()

    def __init__(self, device: Value, value: DenseElements) -> None:
        super().__init__([device], [BUFFER], {"value": value})


class AllocateLike(Operation):
    device = Operand()
    size = Operand()

    def __init__(self, device: Value, size: Value) -> None:
        super().__init__([device, size], [BUFFER])


class AllocateOp(AllocateLike, name="hal.buffer.allocate"):
    """Device memory that lives while something refers to it."""


class AllocateResultOp(AllocateLike, name="hal.buffer.allocate_result"):
    """Host memory that the caller gets to keep."""


class AcquireOp(AllocateLike, name="hal.buffer.acquire"):
    """Scratch from a pool that calls share."""


class ReleaseOp(Operation, name="hal.buffer.release"):
    buffer = Operand()

    def __init__(self, buffer: Value) -> None:
        super().__init__([buffer])


class LoadOp(Operation, name="hal.buffer.load"):
    buffer = Operand()
    offset = Operand()

    def __init__(self, buffer: Value, offset: Value, type: Type) -> None:
        super().__init__([buffer, offset], [type])


class StoreOp(Operation, name="hal.buffer.store"):
    value = Operand()
    buffer = Operand()
    offset = Operand()

    def __init__(self, value: Value, buffer: Value, offset: Value) -> None:
        super().__init__([value, buffer, offset])


class CreateOp(Operation, name="hal.command_buffer.create"):
    device = Operand()
    affinity = Operand()
    binding_capacity = OptionalOperand()
    modes = Property[str](default="None")
    categories = Property[str](default="Transfer|Dispatch")

    def __init__(self, device: Value, affinity: Value) -> None:
        super().__init__([device, affinity, None], [COMMAND_BUFFER])


class Binding(NamedTuple):
    target: Value
    """A buffer, or the number of a slot in the binding table."""
    offset: Value
    length: Value


class DispatchLike(Operation):
    commands = Operand()
    executable = Operand()
    ordinal = Operand()
    workgroups = Operands()
    constants = Operands()
    ranges = Operands()  # the fields of one binding after another
    flags = Property[str](default="None")

    def __init__(
        self,
        commands: Value,
        executable: Value,
        ordinal: Value,
        workgroups: Sequence[Value],
        constants: Sequence[Value],
        bindings: Sequence[Binding],
    ) -> None:
        ranges = [value for binding in bindings for value in binding]
        super().__init__([commands, executable, ordinal, workgroups, constants, ranges])

    @property
    def bindings(self) -> list[Binding]:
        ranges = self.ranges
        return [Binding(*ranges[n : n + 3]) for n in range(0, len(ranges), 3)]


class DispatchOp(DispatchLike, name="hal.command_buffer.dispatch"):
    """`workgroups` are the counts along x, y and z."""


class DispatchIndirectOp(DispatchLike, name="hal.command_buffer.dispatch.indirect"):
    """`workgroups` are a buffer or slot, and the offset of the three counts in it."""


class BarrierOp(Operation, name="hal.command_buffer.execution_barrier"):
    commands = Operand()
    source = Property[str](default="Dispatch")
    target = Property[str](default="Dispatch")
    flags = Property[str](default="None")

    def __init__(self, commands: Value) -> None:
        super().__init__([commands])


class FinalizeOp(Operation, name="hal.command_buffer.finalize"):
    commands = Operand()

    def __init__(self, commands: Value) -> None:
        super().__init__([commands])


class ExecuteOp(Operation, name="hal.device.execute"):
    """Runs a command buffer with `table` in its slots, and waits for it."""

    device = Operand()
    commands = Operand()
    table = Operands()

    def __init__(self, device: Value, commands: Value, table: Sequence[Value]) -> None:
        super().__init__([device, commands, table])
