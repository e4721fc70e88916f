"""The HAL's devices and executables, and the ops that make a device's resources once."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from tensmith.compiler.dialects.bases import YieldLike
from tensmith.compiler.dialects.builtin import resolve
from tensmith.compiler.dialects.func import FunctionLike
from tensmith.compiler.dialects.rules import types_of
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
    require,
    require_equal,
    types,
)
from tensmith.compiler.ir.kinds import Kind

DEVICE = OpaqueType("!hal.device")
BUFFER = OpaqueType("!hal.buffer")
COMMAND_BUFFER = OpaqueType("!hal.command_buffer")
SET_LAYOUT = OpaqueType("!hal.descriptor_set_layout")
EXECUTABLE_LAYOUT = OpaqueType("!hal.executable_layout")
EXECUTABLE = OpaqueType("!hal.executable")
EXECUTABLE_CACHE = OpaqueType("!hal.executable_cache")
MEMO = OpaqueType("!hal.memo")

ANY_QUEUE = -1

ACCESSES = ("read", "write", "read_write")
SetLayout: TypeAlias = tuple[str, ...]
"""One of `ACCESSES` for each binding."""

ON_DEVICE = "device($device : type($device))"
_RESULT = "attr-dict : type(results)"


def only(type: Type) -> Kind:
    return Kind(str(type), lambda other: other == type)


def _require_accesses(*layouts: SetLayout) -> None:
    for access in (access for layout in layouts for access in layout):
        require(access in ACCESSES, f"expects one of {', '.join(ACCESSES)}, but found '{access}'")


class ExecutableExportOp(Operation, name="hal.executable.export"):
    """An entry point, and how many bindings and push constants it takes."""

    sym_name = Property[str]()
    ordinal = Property[int]()
    bindings = Property[int]()
    constants = Property[int](default=0)
    read_only = Integers(default=())  # binding numbers
    result_kinds = ()
    syntax = "symbol($sym_name) ordinal($ordinal) attr-dict"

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
    result_kinds = ()
    syntax = "symbol($sym_name) format($format) attr-dict"

    def __init__(self, name: str, format: str, data: bytes) -> None:
        super().__init__(attributes={"sym_name": name, "format": format, "data": data})


class ExecutableOp(Operation, name="hal.executable"):
    """Holds exports, and kernels until these are compiled to binaries, the best one first."""

    isolated = True
    holds_symbols = True
    sym_name = Property[str]()
    result_kinds = ()
    region_count = 1
    syntax = "symbol($sym_name) attr-dict-with-keyword body"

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
    device = Operand(only(DEVICE))


class SetLayoutLookupOp(LookupOp, name="hal.descriptor_set_layout.lookup"):
    bindings = Property[SetLayout]()
    result_kinds = (only(SET_LAYOUT),)
    syntax = f"{ON_DEVICE} bindings($bindings) {_RESULT}"

    def verify(self) -> None:
        _require_accesses(self.bindings)


class ExecutableLayoutLookupOp(LookupOp, name="hal.executable_layout.lookup"):
    sets = Property[tuple[SetLayout, ...]]()
    push_constants = Property[int](default=0)
    result_kinds = (only(EXECUTABLE_LAYOUT),)
    syntax = f"{ON_DEVICE} sets($sets) {{push_constants($push_constants)}} {_RESULT}"

    def verify(self) -> None:
        _require_accesses(*self.sets)
        require(self.push_constants >= 0, "has a negative number of push constants")


class ExecutableLookupOp(LookupOp, name="hal.executable.lookup"):
    executable = Property[SymbolRef]()
    result_kinds = (only(EXECUTABLE),)
    syntax = f"{ON_DEVICE} executable($executable) {_RESULT}"

    def __init__(self, device: Value, executable: str) -> None:
        super().__init__([device], [EXECUTABLE], {"executable": SymbolRef(executable)})


class SetLayoutCreateOp(Operation, name="hal.descriptor_set_layout.create"):
    """A push-only layout: its bindings are given with each dispatch."""

    device = Operand(only(DEVICE))
    bindings = Property[SetLayout]()
    result_kinds = (only(SET_LAYOUT),)
    syntax = f"{ON_DEVICE} usage(push_only) bindings($bindings) {_RESULT}"

    def __init__(self, device: Value, bindings: SetLayout) -> None:
        super().__init__([device], [SET_LAYOUT], {"bindings": bindings})

    def verify(self) -> None:
        _require_accesses(self.bindings)


class ExecutableLayoutCreateOp(Operation, name="hal.executable_layout.create"):
    device = Operand(only(DEVICE))
    set_layouts = Operands(only(SET_LAYOUT))
    push_constants = Property[int]()
    result_kinds = (only(EXECUTABLE_LAYOUT),)
    syntax = f"{ON_DEVICE} push_constants($push_constants) layouts([$set_layouts]) {_RESULT}"

    def __init__(self, device: Value, set_layouts: Sequence[Value], push_constants: int) -> None:
        attributes = {"push_constants": push_constants}
        super().__init__([device, set_layouts], [EXECUTABLE_LAYOUT], attributes)


class ExecutableCacheCreateOp(Operation, name="hal.executable_cache.create"):
    device = Operand(only(DEVICE))
    result_kinds = (only(EXECUTABLE_CACHE),)
    syntax = f"{ON_DEVICE} {_RESULT}"

    def __init__(self, device: Value) -> None:
        super().__init__([device], [EXECUTABLE_CACHE])


class PrepareOp(Operation, name="hal.executable_cache.prepare"):
    """Prepares the first binary that the device takes, with a layout for each export."""

    MODES = ("AliasProvidedData", "AllowPersistentCaching", "AllowOptimization")
    cache = Operand(only(EXECUTABLE_CACHE))
    layouts = Operands(only(EXECUTABLE_LAYOUT))
    executable = Property[SymbolRef]()
    caching_mode = Property[str]()  # some of MODES, joined by "|"
    result_kinds = (only(EXECUTABLE),)
    syntax = (
        "cache($cache : type($cache)) executable($executable) layouts([$layouts])"
        f" caching_mode($caching_mode) {_RESULT}"
    )

    def __init__(
        self, cache: Value, executable: str, layouts: Sequence[Value], modes: Sequence[str]
    ) -> None:
        attributes = {"executable": SymbolRef(executable), "caching_mode": "|".join(modes)}
        super().__init__([cache, layouts], [EXECUTABLE], attributes)

    def verify(self) -> None:
        for mode in self.caching_mode.split("|"):
            require(mode in self.MODES, f"has the unknown caching mode '{mode}'")

    def verify_symbols(self, symbols: Mapping[str, Operation]) -> None:
        exports = resolve(symbols, self.executable, ExecutableOp).exports
        require_equal("the number of layouts", len(self.layouts), len(exports))


class MemoizeOp(Operation, name="hal.device.memoize"):
    """Work whose results depend only on the device, the queue affinity and what it captures."""

    device = Operand(only(DEVICE))
    affinity = Operand(only(types.i64))
    region_count = 1
    multi_block = True
    ends_with = ("hal.return",)
    syntax = (
        "<$device : type($device)> affinity($affinity) {-> type(results)}"
        " attr-dict-with-keyword body"
    )

    def __init__(self, device: Value, affinity: Value, results: Sequence[Type]) -> None:
        super().__init__([device, affinity], results, regions=[Region(Block())])

    def verify(self) -> None:
        require(not self.body.arguments, "takes no arguments")
        for end in (block.terminator for block in self.regions[0].blocks):
            if isinstance(end, ReturnOp):
                require_equal("the returned values", types_of(end.values), types_of(self.results))


class ReturnOp(YieldLike, name="hal.return"): ...


class MemoCreateOp(Operation, name="hal.memo.create"):
    """A thread-safe table of the `capacity` most recently used results of a function."""

    capacity = Property[int]()
    result_kinds = (only(MEMO),)
    syntax = f"capacity($capacity) {_RESULT}"

    def __init__(self, capacity: int) -> None:
        super().__init__((), [MEMO], {"capacity": capacity})


class MemoCallOp(Operation, name="hal.memo.call"):
    """Calls `callee`, unless `memo` has its results for these arguments."""

    memo = Operand(only(MEMO))
    arguments = Operands()
    callee = Property[SymbolRef]()
    syntax = "$memo, $callee($arguments) attr-dict : signature"

    def __init__(
        self, memo: Value, callee: str, arguments: Sequence[Value], results: Sequence[Type]
    ) -> None:
        super().__init__([memo, arguments], results, {"callee": SymbolRef(callee)})

    def verify_symbols(self, symbols: Mapping[str, Operation]) -> None:
        signature = resolve(symbols, self.callee, FunctionLike).function_type
        require_equal("its arguments", types_of(self.arguments), list(signature.inputs))
        require_equal("its results", types_of(self.results), list(signature.results))
