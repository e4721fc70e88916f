"""The register bytecode of host programs.

A function is a list of blocks, of which the first runs first and each ends in a terminator.
An instruction reads registers and writes registers, and has no other fields: a function's
parameters arrive in registers 0, 1, ..., and its constants lie in registers -1, -2, ...

Integers are exact, and wrap only through `SIGNED` and `UNSIGNED`. A truth value is 0 or 1, and a
float is the integer of its bits. A *range* is three operands: a buffer or the number of a
binding-table slot, an offset, and a length in bytes (-1 for the rest).
"""

from __future__ import annotations

import enum
import json
import struct
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple, TypeAlias

from tensmith.errors import LoadError

VERSION = 1
_HEADER = struct.Struct("<4sII")  # magic, version, length of the JSON that follows
_MAGIC = b"TSMB"

Constant: TypeAlias = int | str | None


class Opcode(enum.IntEnum):
    """Each is noted as `results <- operands`. Saved files hold the numbers: never reuse one."""

    RETURN = 0  # <- values...
    JUMP = 1  # <- block
    BRANCH = 2  # <- condition, block if true, block if false
    CALL = 3  # values... <- function, arguments...
    MOVE = 4  # values... <- values...; reads all, then writes all
    SELECT = 5  # value <- condition, value if true, value if false
    LOAD_GLOBAL = 6  # value <- global
    STORE_GLOBAL = 7  # <- global, value
    ASSERT = 8  # <- condition, whether the inputs are to blame, pieces of the message...
    CREATE_CACHE = 9  # cache <- capacity
    CALL_CACHED = 10  # values... <- cache, function, arguments...; the arguments are the key
    LOAD_GLOBALS = 11  # values... <- globals...

    ADD = 20  # integer <- left, right; so are all up to LESS_EQUAL
    SUBTRACT = 21
    MULTIPLY = 22
    DIVIDE = 23  # towards zero; every division by zero is a RunError
    REMAINDER = 24  # has the sign of left
    FLOOR_DIVIDE = 25
    CEIL_DIVIDE = 26
    MINIMUM = 27
    MAXIMUM = 28
    AND = 29
    OR = 30
    XOR = 31
    SHIFT_LEFT = 32  # a count outside 0..64 counts as 64
    SHIFT_RIGHT = 33
    EQUAL = 34  # also of devices and buffers
    NOT_EQUAL = 35
    LESS = 36
    LESS_EQUAL = 37
    SIGNED = 38  # integer <- integer, width; its low bits, sign-extended
    UNSIGNED = 39  # integer <- integer, width; its low bits

    DEVICE = 50  # device <-
    CREATE_SET_LAYOUT = 51  # layout <- device, each binding's access (1 read, 2 write, 3 both)...
    CREATE_LAYOUT = 52  # layout <- device, number of push constants, set layouts...
    CREATE_EXECUTABLE_CACHE = 53  # cache <- device
    PREPARE = 54  # executable <- cache, name, caching modes, a layout for each entry point...

    CONSTANT_BUFFER = 60  # read-only buffer <- device, blob
    ALLOCATE = 61  # buffer <- device, size; lives while something refers to it
    ALLOCATE_RESULT = 62  # buffer <- size; host memory, which commands reach only through a slot
    ACQUIRE = 63  # buffer <- device, size; scratch from a pool, never returned or kept in a global
    RELEASE = 64  # <- acquired buffer; one that is never released is merely not reused
    LOAD = 65  # signed integer <- buffer, offset, number of bytes
    STORE = 66  # <- buffer, offset, number of bytes, integer

    CREATE_COMMANDS = 70  # commands <- device
    DISPATCH = 71  # <- commands, executable, ordinal, site, x, y, z, n, n ranges, push constants...
    BARRIER = 72  # <- commands
    COPY = 73  # <- commands, source range, target range
    FILL = 74  # <- commands, range, pattern, number of bytes in the pattern
    FINISH = 75  # <- commands
    EXECUTE = 76  # <- device, commands, n, n buffers for the slots, parameters...; waits


class Instruction(NamedTuple):
    opcode: Opcode
    results: Sequence[int]
    operands: Sequence[int]


class Function(NamedTuple):
    name: str
    parameters: int
    registers: int
    """How many it needs, with the parameters and without the constants."""
    constants: Sequence[Constant]
    blocks: Sequence[Sequence[Instruction]]


class Global(NamedTuple):
    name: str
    mutable: bool = False
    """Whether calls change it, or the contents of its buffer. Such calls take turns."""


class Module(NamedTuple):
    """Instructions name blocks, functions and globals by their numbers, held in constants.

    An entry point is the function of its name. For each input it takes a buffer and then the sizes
    of the dynamic axes, or else a scalar's integer, and it returns its outputs the same way.
    """

    functions: Sequence[Function]
    globals: Sequence[Global] = ()
    initializers: Sequence[int] = ()
    """The functions that run at load, in order."""

    def to_bytes(self) -> bytes:
        tables = {
            "functions": [
                [*function[:-1], [len(block) for block in function.blocks]]
                for function in self.functions
            ],
            "globals": self.globals,
            "initializers": self.initializers,
        }
        words: list[int] = []
        for function in self.functions:
            for block in function.blocks:
                for opcode, results, operands in block:
                    words += (opcode, len(results), len(operands), *results, *operands)
        text = json.dumps(tables, separators=(",", ":")).encode()
        code = struct.pack(f"<{len(words)}i", *words)
        return _HEADER.pack(_MAGIC, VERSION, len(text)) + text + code

    @classmethod
    def from_bytes(cls, data: bytes) -> Module:
        try:
            magic, version, length = _HEADER.unpack_from(data)
            if magic != _MAGIC:
                raise ValueError("it is not bytecode")
            if version > VERSION:
                raise _too_new(f"is bytecode of version {version}")
            start = _HEADER.size + length
            tables = json.loads(data[_HEADER.size : start])
            code = _decode(struct.unpack(f"<{(len(data) - start) // 4}i", data[start:]))
            functions = [
                Function(
                    name, parameters, registers, constants, [[*islice(code, n)] for n in sizes]
                )
                for name, parameters, registers, constants, sizes in tables["functions"]
            ]
            return cls(functions, [Global(*g) for g in tables["globals"]], tables["initializers"])
        except (struct.error, ValueError, LookupError, TypeError) as error:
            raise LoadError(f"the host program is damaged: {error}") from None


def _decode(words: Sequence[int]) -> Iterator[Instruction]:
    opcodes = {opcode.value: opcode for opcode in Opcode}
    position = 0
    while position < len(words):
        number, results, operands = words[position : position + 3]
        if number not in opcodes:
            raise _too_new(f"uses opcode {number}")
        middle = position + 3 + results
        end = middle + operands
        yield Instruction(opcodes[number], words[position + 3 : middle], words[middle:end])
        position = end


def _too_new(cause: str) -> LoadError:
    return LoadError(f"the host program is too new: it {cause}; upgrade Tensmith to run it")
