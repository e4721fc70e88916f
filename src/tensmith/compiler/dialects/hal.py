"""The HAL's devices and executables, and the ops that make a device's resources once."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from tensmith.compiler import ir
from tensmith.compiler.dialects.bases import YieldLike
from tensmith.compiler.dialects.builtin import resolve
from tensmith.compiler.dialects.func import FunctionLike
from tensmith.compiler.dialects.rules import types_of
from tensmith.compiler.ir.kinds import Kind

DEVICE = ir.OpaqueType("!hal.device")
BUFFER = ir.OpaqueType("!hal.buffer")
COMMAND_BUFFER = ir.OpaqueType("!hal.command_buffer")
SET_LAYOUT = ir.OpaqueType("!hal.descriptor_set_layout")
EXECUTABLE_LAYOUT = ir.OpaqueType("!hal.executable_layout")
EXECUTABLE = ir.OpaqueType("!hal.executable")
EXECUTABLE_CACHE = ir.OpaqueType("!hal.executable_cache")
MEMO = ir.OpaqueType("!hal.memo")

ANY_QUEUE = -1

ACCESSES = ("read", "write", "read_write")
SetLayout: TypeAlias = tuple[str, ...]
"""One of `ACCESSES` for each binding."""

ON_DEVICE = "device($device : type($device))"
_RESULT = "attr-dict : type(results)"


def only(type: ir.Type) -> Kind:
    return Kind(str(type), lambda other: other == type)


def _require_accesses(*layouts: SetLayout) -> None:
    for access in (access for layout in layouts for access in layout):
        ir.require(
            access in ACCESSES, f"expects one of {', '.join(ACCESSES)}, but found '{access}'"
        )


class ExecutableExportOp(ir.Operation, name="hal.executable.export"):
    """An entry point, and how many bindings and push constants it takes."""

    sym_name = ir.Property[str]()
    ordinal = ir.Property[int]()
    bindings = ir.Property[int]()
    constants = ir.Property[int](default=0)
    read_only = ir.Integers(default=())  # binding numbers
    result_kinds = ()
    syntax = "symbol($sym_name) ordinal($ordinal) attr-dict"

    def __init__(self, kernel_name: str, ordinal: int, bindings: int, constants: int) -> None:
        layout = {"bindings": bindings, "constants": constants}
        super().__init__(attributes={"sym_name": kernel_name, "ordinal": ordinal, **layout})

    @property
    def set_layout(self) -> SetLayout:
        return tuple("read" if n in self.read_only else "read_write" for n in range(self.bindings))


class ExecutableBinaryOp(ir.Operation, name="hal.executable.binary"):
    """One compiled variant of the executable around it."""

    sym_name = ir.Property[str]()
    format = ir.Property[str]()
    data = ir.Property[bytes]()
    result_kinds = ()
    syntax = "symbol($sym_name) format($format) attr-dict"

    def __init__(self, name: str, format: str, data: bytes) -> None:
        super().__init__(attributes={"sym_name": name, "format": format, "data": data})


class ExecutableOp(ir.Operation, name="hal.executable"):
    """Holds exports, and kernels until these are compiled to binaries, the best one first."""

    isolated = True
    holds_symbols = True
    sym_name = ir.Property[str]()
    result_kinds = ()
    region_count = 1
    syntax = "symbol($sym_name) attr-dict-with-keyword body"

    def __init__(self, name: str) -> None:
        super().__init__(attributes={"sym_name": name}, regions=[ir.Region(ir.Block())])

    @property
    def exports(self) -> list[ExecutableExportOp]:
        exports = (op for op in self.body if isinstance(op, ExecutableExportOp))
        return sorted(exports, key=lambda export: export.ordinal)

    @property
    def binaries(self) -> list[ExecutableBinaryOp]:
        return [op for op in self.body if isinstance(op, ExecutableBinaryOp)]


class LookupOp(ir.Operation):
    """Stands for a resource of `device` that is made once, at load."""

    pure = True
    device = ir.Operand(only(DEVICE))


class SetLayoutLookupOp(LookupOp, name="hal.descriptor_set_layout.lookup"):
    bindings = ir.Property[SetLayout]()
    result_kinds = (only(SET_LAYOUT),)
    syntax = f"{ON_DEVICE} bindings($bindings) {_RESULT}"

    def verify(self) -> None:
        _require_accesses(self.bindings)


class ExecutableLayoutLookupOp(LookupOp, name="hal.executable_layout.lookup"):
    sets = ir.Property[tuple[SetLayout, ...]]()
    push_constants = ir.Property[int](default=0)
    result_kinds = (only(EXECUTABLE_LAYOUT),)
    syntax = f"{ON_DEVICE} sets($sets) {{push_constants($push_constants)}} {_RESULT}"

    def verify(self) -> None:
        _require_accesses(*self.sets)
        ir.require(self.push_constants >= 0, "has a negative number of push constants")


class ExecutableLookupOp(LookupOp, name="hal.executable.lookup"):
    executable = ir.Property[ir.SymbolRef]()
    result_kinds = (only(EXECUTABLE),)
    syntax = f"{ON_DEVICE} executable($executable) {_RESULT}"

    def __init__(self, device: ir.Value, executable: str) -> None:
        super().__init__([device], [EXECUTABLE], {"executable": ir.SymbolRef(executable)})


class SetLayoutCreateOp(ir.Operation, name="hal.descriptor_set_layout.create"):
    """A push-only layout: its bindings are given with each dispatch."""

    device = ir.Operand(only(DEVICE))
    bindings = ir.Property[SetLayout]()
    result_kinds = (only(SET_LAYOUT),)
    syntax = f"{ON_DEVICE} usage(push_only) bindings($bindings) {_RESULT}"

    def __init__(self, device: ir.Value, bindings: SetLayout) -> None:
        super().__init__([device], [SET_LAYOUT], {"bindings": bindings})

    def verify(self) -> None:
        _require_accesses(self.bindings)


class ExecutableLayoutCreateOp(ir.Operation, name="hal.executable_layout.create"):
    device = ir.Operand(only(DEVICE))
    set_layouts = ir.Operands(only(SET_LAYOUT))
    push_constants = ir.Property[int]()
    result_kinds = (only(EXECUTABLE_LAYOUT),)
    syntax = f"{ON_DEVICE} push_constants($push_constants) layouts([$set_layouts]) {_RESULT}"

    def __init__(
        self, device: ir.Value, set_layouts: Sequence[ir.Value], push_constants: int
    ) -> None:
        attributes = {"push_constants": push_constants}
        super().__init__([device, set_layouts], [EXECUTABLE_LAYOUT], attributes)


class ExecutableCacheCreateOp(ir.Operation, name="hal.executable_cache.create"):
    device = ir.Operand(only(DEVICE))
    result_kinds = (only(EXECUTABLE_CACHE),)
    syntax = f"{ON_DEVICE} {_RESULT}"

    def __init__(self, device: ir.Value) -> None:
        super().__init__([device], [EXECUTABLE_CACHE])


class PrepareOp(ir.Operation, name="hal.executable_cache.prepare"):
    """Prepares the first binary that the device takes, with a layout for each export."""

    MODES = ("AliasProvidedData", "AllowPersistentCaching", "AllowOptimization")
    cache = ir.Operand(only(EXECUTABLE_CACHE))
    layouts = ir.Operands(only(EXECUTABLE_LAYOUT))
    executable = ir.Property[ir.SymbolRef]()
    caching_mode = ir.Property[str]()  # some of MODES, joined by "|"
    result_kinds = (only(EXECUTABLE),)
    syntax = (
        "cache($cache : type($cache)) executable($executable) layouts([$layouts])"
        f" caching_mode($caching_mode) {_RESULT}"
    )

    def __init__(
        self, cache: ir.Value, executable: str, layouts: Sequence[ir.Value], modes: Sequence[str]
    ) -> None:
        attributes = {"executable": ir.SymbolRef(executable), "caching_mode": "|".join(modes)}
        super().__init__([cache, layouts], [EXECUTABLE], attributes)

    def verify(self) -> None:
        for mode in self.caching_mode.split("|"):
            ir.require(mode in self.MODES, f"has the unknown caching mode '{mode}'")

    def verify_symbols(self, symbols: Mapping[str, ir.Operation]) -> None:
        exports = resolve(symbols, self.executable, ExecutableOp).exports
        ir.require_equal("the number of layouts", len(self.layouts), len(exports))


class MemoizeOp(ir.Operation, name="hal.device.memoize"):
    """Work whose results depend only on the device, the queue affinity and what it captures."""

    device = ir.Operand(only(DEVICE))
    affinity = ir.Operand(only(ir.types.i64))
    region_count = 1
    multi_block = True
    ends_with = ("hal.return",)
    syntax = (
        "<$device : type($device)> affinity($affinity) {-> type(results)}"
        " attr-dict-with-keyword body"
    )

    def __init__(self, device: ir.Value, affinity: ir.Value, results: Sequence[ir.Type]) -> None:
        super().__init__([device, affinity], results, regions=[ir.Region(ir.Block())])

    def verify(self) -> None:
        ir.require(not self.body.arguments, "takes no arguments")
        for end in (block.terminator for block in self.regions[0].blocks):
            if isinstance(end, ReturnOp):
                ir.require_equal(
                    "the returned values", types_of(end.values), types_of(self.results)
                )


class ReturnOp(YieldLike, name="hal.return"): ...


class MemoCreateOp(ir.Operation, name="hal.memo.create"):
    """A thread-safe table of the `capacity` most recently used results of a function."""

    capacity = ir.Property[int]()
    result_kinds = (only(MEMO),)
    syntax = f"capacity($capacity) {_RESULT}"

    def __init__(self, capacity: int) -> None:
        super().__init__((), [MEMO], {"capacity": capacity})


class MemoCallOp(ir.Operation, name="hal.memo.call"):
    """Calls `callee`, unless `memo` has its results for these arguments."""

    memo = ir.Operand(only(MEMO))
    arguments = ir.Operands()
    callee = ir.Property[ir.SymbolRef]()
    syntax = "$memo, $callee($arguments) attr-dict : signature"

    def __init__(
        self, memo: ir.Value, callee: str, arguments: Sequence[ir.Value], results: Sequence[ir.Type]
    ) -> None:
        super().__init__([memo, arguments], results, {"callee": ir.SymbolRef(callee)})

    def verify_symbols(self, symbols: Mapping[str, ir.Operation]) -> None:
        signature = resolve(symbols, self.callee, FunctionLike).function_type
        ir.require_equal("its arguments", types_of(self.arguments), list(signature.inputs))
        ir.require_equal("its results", types_of(self.results), list(signature.results))
