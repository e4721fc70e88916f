"""The interpreter of host programs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any, NamedTuple
from weakref import proxy

from tensmith import hal
from tensmith.errors import Error, RunError
from tensmith.formats.blobs import Blobs
from tensmith.formats.bytecode import Function, Instruction, Module, Opcode
from tensmith.formats.manifest import Family
from tensmith.hal.retention import ALWAYS_KEPT_BYTES
from tensmith.runtime.arithmetic import ARITHMETIC
from tensmith.runtime.operations import OPERATIONS, Context, Resources, checked_size
from tensmith.runtime.scratch import Scratch

MAX_CALL_DEPTH = 100_000


_Step = tuple[Opcode, Sequence[int], Callable[[list[Any]], Sequence[Any]]]
"""An instruction, with a function that fetches its operands from the registers."""


class _Routine:
    """A function in the form that runs fastest, which matters when a new shape is recorded."""

    def __init__(self, function: Function) -> None:
        self.name, self.registers = function.name, function.registers
        self.constants = list(reversed(function.constants))
        self.blocks = [list(map(_as_step, block)) for block in function.blocks]


def _as_step(instruction: Instruction) -> _Step:
    opcode, results, operands = instruction
    if len(operands) > 1:
        return opcode, results, itemgetter(*operands)
    one_or_none = slice(operands[0], operands[0] + 1 or None) if operands else slice(0)
    return opcode, results, itemgetter(one_or_none)


class _Caller(NamedTuple):
    """Where to go on when a function returns."""

    function: _Routine
    registers: list[Any]
    code: Iterator[_Step]
    results: Sequence[int]


class Machine:
    """A host program that is ready to be called on one device, from any number of threads.

    No cycle of references passes through it, so its memory is freed as soon as it is dropped.
    """

    def __init__(
        self, family: Family, blobs: Blobs, device: hal.Device, grows: bool = False
    ) -> None:
        """If its state `grows`, arenas are sized for the capacity, and much of them lies idle."""
        self.module = Module.from_bytes(blobs[family.host_program].tobytes())
        self._routines = list(map(_Routine, self.module.functions))
        unset = [None] * len(self.module.globals)
        scratch = Scratch(partial(_allocate_arena, device, grows))
        has_state = any(each.mutable for each in self.module.globals)
        self.resources = Resources(device, family, blobs.aligned(), unset, scratch, has_state)
        for initializer in self.module.initializers:
            self.call(initializer, (), Context(self.resources))
        scratch.end_call()
        self._drop_spent_blobs()

    def find(self, name: str) -> int:
        """The number of the function of that name."""
        return [function.name for function in self.module.functions].index(name)

    def uses_state(self, number: int) -> bool:
        """Whether that function may load or store a mutable global."""
        function, globals = self.module.functions[number], self.module.globals
        for opcode, _, operands in (each for block in function.blocks for each in block):
            if opcode is Opcode.CALL:
                named: Sequence[Any] = range(len(globals))
            elif opcode in (Opcode.LOAD_GLOBAL, Opcode.STORE_GLOBAL):
                named = [function.constants[~operands[0]]]
            elif opcode is Opcode.LOAD_GLOBALS:
                named = [function.constants[~operand] for operand in operands]
            else:
                continue
            if any(globals[each].mutable for each in named):
                return True
        return False

    def call(self, number: int, arguments: Sequence[Any], context: Context) -> list[Any]:
        try:
            return self._interpret(number, arguments, context)
        except ZeroDivisionError:
            raise RunError("integer division by zero") from None

    def explain(self, error: hal.HalError | MemoryError) -> Error:
        """What to tell the user about a call that the device could not finish."""
        failures = self.resources.family.failures
        if isinstance(error, hal.KernelError) and 0 < error.status <= len(failures):
            return RunError(failures[error.status - 1])
        return RunError(str(error) or "out of memory")

    def _drop_spent_blobs(self) -> None:
        """Buffers hold on to the weights that they view. A GPU has its own copy of them by now."""
        blobs, functions = self.resources.blobs, enumerate(self.module.functions)
        later = (each for n, each in functions if n not in self.module.initializers)
        named = {constant for function in later for constant in function.constants}
        for name in named & self.resources.family.executables.keys():
            named.update(variant.blob for variant in self.resources.family.executables[str(name)])
        for key in blobs.keys() - named:
            del blobs[key]

    def _interpret(self, number: int, arguments: Sequence[Any], context: Context) -> list[Any]:
        callers: list[_Caller] = []
        function, registers, code = self._enter(number, arguments)
        while True:
            opcode, results, fetch = next(code)
            values = fetch(registers)
            if opcode in OPERATIONS:
                values = [OPERATIONS[opcode](context, *values)]
            elif opcode in ARITHMETIC:
                values = [ARITHMETIC[opcode](*values)]
            elif opcode is Opcode.JUMP:
                code = iter(function.blocks[values[0]])
            elif opcode is Opcode.BRANCH:
                code = iter(function.blocks[values[1] if values[0] else values[2]])
            elif opcode is Opcode.CALL:
                if len(callers) == MAX_CALL_DEPTH:
                    raise RunError(f"calls of {function.name} nest over {MAX_CALL_DEPTH:,} deep")
                callers.append(_Caller(function, registers, code, results))
                function, registers, code = self._enter(values[0], values[1:])
                continue
            elif opcode is Opcode.RETURN:
                if not callers:
                    return list(values)
                function, registers, code, results = callers.pop()
            elif opcode is Opcode.LOAD_GLOBALS:
                values = [*map(context.globals.__getitem__, values)]
            elif opcode is Opcode.CALL_CACHED:
                values = values[0](*values[1:])
            elif opcode is Opcode.CREATE_CACHE:
                values = [_create_cache(proxy(self), *values)]
            if len(results) == 1:
                registers[results[0]] = values[0]
            elif results:  # This is all that MOVE does.
                for result, value in zip(results, values, strict=True):
                    registers[result] = value

    def _enter(
        self, number: int, arguments: Sequence[Any]
    ) -> tuple[_Routine, list[Any], Iterator[_Step]]:
        function = self._routines[number]
        unset = [None] * (function.registers - len(arguments))
        registers = [*arguments, *unset, *function.constants]
        return function, registers, iter(function.blocks[0])


def _allocate_arena(device: hal.Device, is_sparse: bool, size: int) -> hal.Buffer:
    """A large one is worth its huge pages all the same, and does not stay."""
    checked_size(device, size, "the arena")
    if is_sparse and size <= ALWAYS_KEPT_BYTES:
        return device.allocator.reserve(size)
    return device.allocator.allocate(size)


def _create_cache(machine: Machine, capacity: int) -> Callable[..., list[Any]]:
    @lru_cache(capacity)  # It holds no lock, which a fork could leave locked.
    def cache(number: int, *arguments: Any) -> list[Any]:
        return machine.call(number, arguments, Context(machine.resources))

    return cache
