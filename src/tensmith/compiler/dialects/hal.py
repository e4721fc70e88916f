"""The HAL's devices and executables, and the ops that make a device's resources once."""

from collections.abc import Sequence
from typing import TypeAlias

from tensmith.compiler.ir import (
    Block,
    Integers,
    OpaqueType,
    Operand,
    Operands,
    Operation,
    Property,
    Region,
    SymbolRef,
    Type,
    Value,
)

DEVICE = OpaqueType("!hal.device")
BUFFER = OpaqueType("!hal.buffer")
COMMAND_BUFFER = OpaqueType("!hal.command_buffer")
SET_LAYOUT = OpaqueType("!hal.descriptor_set_layout")
EXECUTABLE_LAYOUT = OpaqueType("!hal.executable_layout")
EXECUTABLE = OpaqueType("!hal.executable")
EXECUTABLE_CACHE = OpaqueType("!hal.executable_cache")
MEMO = OpaqueType("!hal.memo")

ANY_QUEUE = -1

SetLayout: TypeAlias = tuple[str, ...]
"""The access to each binding: "read", "write" or "read_write"."""


class ExecutableExportOp(Operation, name="hal.executable.export"):
    """An entry point, and how many bindings and push constants it takes."""

    sym_name = Property[str]()
    ordinal = Property[int]()
    bindings = Property[int]()
    constants = Property[int](default=0)
    read_only = Integers(default=())  # binding numbers

    def __init__(self, kernel_name: str, ordinal: int, bindings: int, constants: int) -> None:
        layout = {"bindings": bindings, "constants": constants}
        super().__init__(attributes={"sym_name": kernel_name, "ordinal": ordinal, **layout})

    @property
    def set_layout(self) -> SetLayout:
        return tuple("read" if n in self.read_only else "read_write" for n in range(self.bindings))


class ExecutableBinaryOp(Operation, name="hal.executable.binary"):
    """One compiled variant of the executable around it."""

    sym_name = Property[str]()
    format = Property[str]()
    data = Property[bytes]()

    def __init__(self, name: str, format: str, data: bytes) -> None:
        super().__init__(attributes={"sym_name": name, "format": format, "data": data})


class ExecutableOp(Operation, name="hal.executable"):
    """Holds exports, and kernels until these are compiled to binaries, the best one first."""

    isolated = True
    sym_name = Property[str]()

    def __init__(self, name: str) -> None:
        super().__init__(attributes={"sym_name": name}, regions=[Region(Block())])

    @property
    def exports(self) -> list[ExecutableExportOp]:
        exports = (op for op in self.body if isinstance(op, ExecutableExportOp))
        return sorted(exports, key=lambda export: export.ordinal)

    @property
    def binaries(self) -> list[ExecutableBinaryOp]:
        return [op for op in self.body if isinstance(op, ExecutableBinaryOp)]


class LookupOp(Operation):
    """Stands for a resource of `device` that is made once, at load."""

    pure = True
    device = Operand()


class SetLayoutLookupOp(LookupOp, name="hal.descriptor_set_layout.lookup"):
    bindings = Property[SetLayout]()

    def __init__(self, device: Value, bindings: SetLayout) -> None:
        super().__init__([device], [SET_LAYOUT], {"bindings": bindings})


class ExecutableLayoutLookupOp(LookupOp, name="hal.executable_layout.lookup"):
    sets = Property[tuple[SetLayout, ...]]()
    push_constants = Property[int](default=0)

    def __init__(
        self, device: Value, sets: tuple[SetLayout, ...], push_constants: int | None = None
    ) -> None:
        attributes = {"sets": sets, "push_constants": push_constants}
        super().__init__([device], [EXECUTABLE_LAYOUT], attributes)


class ExecutableLookupOp(LookupOp, name="hal.executable.lookup"):
    executable = Property[SymbolRef]()

    def __init__(self, device: Value, executable: str) -> None:
        super().__init__([device], [EXECUTABLE], {"executable": SymbolRef(executable)})


class SetLayoutCreateOp(Operation, name="hal.descriptor_set_layout.create"):
    """A push-only layout: its bindings are given with each dispatch."""

    device = Operand()
    bindings = Property[SetLayout]()

    def __init__(self, device: Value, bindings: SetLayout) -> None:
        super().__init__([device], [SET_LAYOUT], {"bindings": bindings})


class ExecutableLayoutCreateOp(Operation, name="hal.executable_layout.create"):
    device = Operand()
    set_layouts = Operands()
    push_constants = Property[int](default=0)

    def __init__(self, device: Value, set_layouts: Sequence[Value], push_constants: int) -> None:
        attributes = {"push_constants": push_constants}
        super().__init__([device, set_layouts], [EXECUTABLE_LAYOUT], attributes)


class ExecutableCacheCreateOp(Operation, name="hal.executable_cache.create"):
    device = Operand()

    def __init__(self, device: Value) -> None:
        super().__init__([device], [EXECUTABLE_CACHE])


class PrepareOp(Operation, name="hal.executable_cache.prepare"):
    """Prepares the first binary that the device takes, with a layout for each export."""

    MODES = ("AliasProvidedData", "AllowPersistentCaching", "AllowOptimization")
    cache = Operand()
    layouts = Operands()
    executable = Property[SymbolRef]()
    caching_mode = Property[str]()  # some of MODES, joined by "|"

    def __init__(
        self, cache: Value, executable: str, layouts: Sequence[Value], modes: Sequence[str]
    ) -> None:
        attributes = {"executable": SymbolRef(executable), "caching_mode": "|".join(modes)}
        super().__init__([cache, layouts], [EXECUTABLE], attributes)


class MemoizeOp(Operation, name="hal.device.memoize"):
    """Work whose results depend only on the device, the queue affinity and what it captures."""

    device = Operand()
    affinity = Operand()

    def __init__(
        self, device: Value, affinity: Value, results: Sequence[Type], region: Region | None = None
    ) -> None:
        super().__init__([device, affinity], results, regions=[region or Region(Block())])


class ReturnOp(Operation, name="hal.return"):
    terminator = True
    values = Operands()

    def __init__(self, values: Sequence[Value] = ()) -> None:
        super().__init__([values])


class MemoCreateOp(Operation, name="hal.memo.create"):
    """A thread-safe table of the `capacity` most recently used results of a function."""

    capacity = Property[int]()

    def __init__(self, capacity: int) -> None:
        super().__init__((), [MEMO], {"capacity": capacity})


class MemoCallOp(Operation, name="hal.memo.call"):
    """Calls `callee`, unless `memo` has its results for these arguments."""

    memo = Operand()
    arguments = Operands()
    callee = Property[SymbolRef]()

    def __init__(
        self, memo: Value, callee: str, arguments: Sequence[Value], results: Sequence[Type]
    ) -> None:
        super().__init__([memo, arguments], results, {"callee": SymbolRef(callee)})
