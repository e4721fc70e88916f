"""The HAL's buffers and command buffers. Offsets and sizes are in bytes."""

from collections.abc import Sequence
from typing import NamedTuple

from tensmith.compiler.dialects import hal, tsm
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
    require,
    require_equal,
    types,
)
from tensmith.compiler.ir.kinds import ANY, INDEX, INTEGER, MEMREF
from tensmith.compiler.ir.text import Parser, Parts, Printer

WHOLE = -1
"""As the length of a binding: up to the buffer's end."""

_ON_COMMANDS = "<$commands : type($commands)>"


class _Flags(Property[str]):
    """Names joined by `|`, in quotes if there are several."""

    def parse(self, parser: Parser) -> str:
        return parser.name()

    def print(self, printer: Printer, attribute: str) -> str:
        return attribute if attribute.isidentifier() else printer.attribute(attribute)


class BatchOp(Operation, name="hal.batch"):
    """Launches that become one command buffer, with the buffers that only they use."""

    arena_size = OptionalOperand(INDEX)
    result_kinds = ()
    region_count = 1
    ends_with = ("hal.return",)
    syntax = "{arena($arena_size)} attr-dict-with-keyword body"

    def __init__(self) -> None:
        super().__init__([None], regions=[Region(Block())])


class ArenaSliceOp(Operation, name="hal.arena.slice"):
    """Part of the arena of the batch around it.

    `reuses` is the number of the batch's last launch that used this memory for something else.
    """

    offset = Operand(INDEX)
    size = Operand(INDEX)
    reuses = Property[int | None](default=None)
    result_kinds = (MEMREF,)
    syntax = "[$offset, $size] {reuses($reuses)} attr-dict : type(results)"

    def __init__(self, offset: Value, size: Value, reuses: int | None, type: Type) -> None:
        super().__init__([offset, size], [type], {"reuses": reuses})


class ConstantOp(Operation, name="hal.buffer.constant"):
    """A read-only buffer over weights in the program's file."""

    device = Operand(hal.only(hal.DEVICE))
    value = Property[DenseElements]()
    result_kinds = (hal.only(hal.BUFFER),)
    syntax = f"{hal.ON_DEVICE} value($value) attr-dict : type(results)"

    def __init__(self, device: Value, value: DenseElements) -> None:
        super().__init__([device], [hal.BUFFER], {"value": value})


class AllocateLike(Operation):
    device = Operand(hal.only(hal.DEVICE))
    size = Operand(INDEX)
    result_kinds = (hal.only(hal.BUFFER),)
    syntax = f"{hal.ON_DEVICE} size($size) attr-dict : type(results)"

    def __init__(self, device: Value, size: Value) -> None:
        super().__init__([device, size], [hal.BUFFER])


class AllocateOp(AllocateLike, name="hal.buffer.allocate"):
    """Device memory that lives while something refers to it."""


class AllocateResultOp(AllocateLike, name="hal.buffer.allocate_result"):
    """Host memory that the caller gets to keep."""


class AcquireOp(AllocateLike, name="hal.buffer.acquire"):
    """Scratch from a pool that calls share."""


class ReleaseOp(Operation, name="hal.buffer.release"):
    buffer = Operand(hal.only(hal.BUFFER))
    result_kinds = ()
    syntax = "<$buffer : type($buffer)> attr-dict"

    def __init__(self, buffer: Value) -> None:
        super().__init__([buffer])


class LoadOp(Operation, name="hal.buffer.load"):
    buffer = Operand(hal.only(hal.BUFFER))
    offset = Operand(INDEX)
    result_kinds = (ANY,)
    syntax = "<$buffer : type($buffer)>[$offset] attr-dict : type(results)"

    def __init__(self, buffer: Value, offset: Value, type: Type) -> None:
        super().__init__([buffer, offset], [type])


class StoreOp(Operation, name="hal.buffer.store"):
    value = Operand()
    buffer = Operand(hal.only(hal.BUFFER))
    offset = Operand(INDEX)
    result_kinds = ()
    syntax = "<$buffer : type($buffer)>[$offset] value($value : type($value)) attr-dict"

    def __init__(self, value: Value, buffer: Value, offset: Value) -> None:
        super().__init__([value, buffer, offset])


class CreateOp(Operation, name="hal.command_buffer.create"):
    device = Operand(hal.only(hal.DEVICE))
    affinity = Operand(hal.only(types.i64))
    binding_capacity = OptionalOperand(INDEX)
    modes = _Flags()
    categories = _Flags()
    result_kinds = (hal.only(hal.COMMAND_BUFFER),)
    syntax = (
        f"{hal.ON_DEVICE} mode($modes) categories($categories) affinity($affinity)"
        " {bindings($binding_capacity)} : type(results) attr-dict-with-keyword"
    )

    def __init__(self, device: Value, affinity: Value) -> None:
        attributes = {"modes": "None", "categories": "Transfer|Dispatch"}
        super().__init__([device, affinity, None], [hal.COMMAND_BUFFER], attributes)


class Binding(NamedTuple):
    target: Value
    """A buffer, or the number of a slot in the binding table."""
    offset: Value
    length: Value


class DispatchLike(Operation):
    commands = Operand(hal.only(hal.COMMAND_BUFFER))
    executable = Operand(hal.only(hal.EXECUTABLE))
    ordinal = Operand(INDEX | INTEGER)
    workgroups = Operands(INDEX | hal.only(hal.BUFFER))
    constants = Operands()
    ranges = Operands(INDEX | hal.only(hal.BUFFER))  # the fields of one binding after another
    flags = _Flags()
    kernel_name = Property[str]("tensmith.kernel", "")  # for profiles
    work = tsm.WORK
    result_kinds = ()
    TARGET = f"{_ON_COMMANDS} target($executable : type($executable))[$ordinal]"
    ARGUMENTS = "{constants([$constants])} custom(bindings) flags($flags) attr-dict-with-keyword"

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
        operands = commands, executable, ordinal, workgroups, constants, ranges
        super().__init__(operands, (), {"flags": "None"})

    @property
    def bindings(self) -> list[Binding]:
        ranges = self.ranges
        return [Binding(*ranges[n : n + 3]) for n in range(0, len(ranges), 3)]

    def verify(self) -> None:
        require(len(self.ranges) % 3 == 0, "needs a target, an offset and a length for a binding")

    @classmethod
    def parse_bindings(cls, parser: Parser, parts: Parts) -> None:
        def binding() -> Binding:
            target = _parse_target(parser)
            extent = parser.enclosed("[", parser.value, "]")
            if len(extent) != 2:
                raise parser.error("expected an offset and a length before this")
            return Binding(target, *extent)

        parser.expect("bindings")
        parser.expect("(")
        parts.groups["ranges"] = [v for each in parser.enclosed("[", binding, "]") for v in each]
        parser.expect(")")

    def print_bindings(self, printer: Printer) -> str:
        lines = [
            f"\n{printer.indent}  {_print_target(printer, target)}[{printer.values(extent)}]"
            for target, *extent in self.bindings
        ]
        return f"bindings([{','.join(lines)}\n{printer.indent}])"


def _parse_target(parser: Parser) -> Value:
    parser.expect("(")
    target = parser.value()
    parser.expect(":")
    parser.types_of([target])
    parser.expect(")")
    return target


def _print_target(printer: Printer, target: Value) -> str:
    return f"({printer.value(target)} : {target.type})"


class DispatchOp(DispatchLike, name="hal.command_buffer.dispatch"):
    """`workgroups` are the counts along x, y and z."""

    syntax = f"{DispatchLike.TARGET} workgroups([$workgroups]) {DispatchLike.ARGUMENTS}"

    def verify(self) -> None:
        require_equal("the grid", [count.type for count in self.workgroups], [types.index] * 3)
        super().verify()


class DispatchIndirectOp(DispatchLike, name="hal.command_buffer.dispatch.indirect"):
    """`workgroups` are a buffer or slot, and the offset of the three counts in it.

    No pass makes it. It is read so that `tensmith opt` can take IREE's programs.
    """

    syntax = f"{DispatchLike.TARGET} custom(grid) {DispatchLike.ARGUMENTS}"

    def verify(self) -> None:
        require_equal("the number of operands for the grid", len(self.workgroups), 2)
        super().verify()

    @classmethod
    def parse_grid(cls, parser: Parser, parts: Parts) -> None:
        parser.expect("workgroups")
        target = _parse_target(parser)
        parts.groups["workgroups"] = [target, *parser.enclosed("[", parser.value, "]")]

    def print_grid(self, printer: Printer) -> str:
        target, offset = self.workgroups
        return f"workgroups{_print_target(printer, target)}[{printer.value(offset)}]"


class BarrierOp(Operation, name="hal.command_buffer.execution_barrier"):
    commands = Operand(hal.only(hal.COMMAND_BUFFER))
    source = _Flags()
    target = _Flags()
    flags = _Flags()
    result_kinds = ()
    syntax = f"{_ON_COMMANDS} source($source) target($target) flags($flags) attr-dict-with-keyword"

    def __init__(self, commands: Value) -> None:
        stages = {"source": "Dispatch", "target": "Dispatch"}
        super().__init__([commands], (), {**stages, "flags": "None"})


class FinalizeOp(Operation, name="hal.command_buffer.finalize"):
    commands = Operand(hal.only(hal.COMMAND_BUFFER))
    result_kinds = ()
    syntax = f"{_ON_COMMANDS} attr-dict-with-keyword"

    def __init__(self, commands: Value) -> None:
        super().__init__([commands])


class ExecuteOp(Operation, name="hal.device.execute"):
    """Runs a command buffer with `table` in its slots, and waits for it."""

    device = Operand(hal.only(hal.DEVICE))
    commands = Operand(hal.only(hal.COMMAND_BUFFER))
    table = Operands(hal.only(hal.BUFFER))
    parameters = Operands(INDEX | INTEGER)
    result_kinds = ()
    syntax = (
        "<$device : type($device)> commands($commands) table([$table])"
        " {parameters($parameters : type($parameters))} attr-dict"
    )

    def __init__(
        self, device: Value, commands: Value, table: Sequence[Value], parameters: Sequence[Value]
    ) -> None:
        super().__init__([device, commands, table, parameters])
