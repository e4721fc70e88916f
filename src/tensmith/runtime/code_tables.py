"""A host program's functions, as `core/program.h` and `core/bytecode.h` describe them."""

import struct
from collections.abc import Iterator, Sequence

from tensmith.formats.bytecode import Constant, Function, Instruction, Module, Opcode
from tensmith.runtime.image import Field, Pointer, Wide, array_of

_INTEGER, _BIG_INTEGER, _TEXT = range(3)
_NONE = -1
_VALUE = struct.Struct("<i?3xq")


class Code:
    """Weights and executables get numbers, in the order in which instructions name them."""

    def __init__(self, module: Module) -> None:
        self.weights: dict[str, int] = {}
        self.executables: dict[str, int] = {}
        self.functions = Pointer([*map(self._function, module.functions)])

    def _function(self, function: Function) -> Field:
        # Of all text, only the pieces of messages are needed.
        constants: list[Constant] = [0 if isinstance(c, str) else c for c in function.constants]
        places = _result_places(function)
        numbered = {Opcode.CONSTANT_BUFFER: self.weights, Opcode.PREPARE: self.executables}
        words: list[int] = []
        starts, most_operands = [], 0
        for block in function.blocks:
            starts.append(len(words))
            for opcode, results, operands in block:
                if opcode in numbered:
                    numbers, name = numbered[opcode], str(function.constants[~operands[1]])
                    constants.append(numbers.setdefault(name, len(numbers)))
                    operands = [operands[0], -len(constants), *operands[2:]]
                elif opcode is Opcode.ALLOCATE_RESULT:
                    constants.append(places.get(results[0], _NONE))
                    operands = [operands[0], -len(constants)]
                elif opcode is Opcode.ASSERT:
                    for piece in (~operand for operand in operands if operand < 0):
                        constants[piece] = function.constants[piece]
                words += (opcode, len(results), len(operands), *results, *operands)
                most_operands = max(most_operands, len(operands))
        tables = array_of("i", words), array_of("I", starts), Pointer([*map(_value, constants)])
        return function.name, *tables, function.parameters, function.registers, most_operands


def _instructions(function: Function) -> Iterator[Instruction]:
    return (instruction for block in function.blocks for instruction in block)


def _result_places(function: Function) -> dict[int, int]:
    """For each register that is returned, its place among the results."""
    returns = (each.operands for each in _instructions(function) if each.opcode is Opcode.RETURN)
    return {register: place for operands in returns for place, register in enumerate(operands)}


def _value(constant: Constant) -> Field:
    if isinstance(constant, str):
        return _TEXT, False, Wide(constant)
    if constant is None or -(2**63) <= constant < 2**63:
        return _VALUE.pack(_INTEGER, False, constant or 0)
    count = max(constant, ~constant).bit_length() // 32 + 1
    limbs = Pointer(constant.to_bytes(4 * count, "little", signed=True))
    return _BIG_INTEGER, False, Wide(Pointer([((0, None), count, limbs)]))


def uses_state(module: Module, function: Function) -> bool:
    """Whether it may load or store a mutable global."""
    for opcode, _, operands in _instructions(function):
        if opcode is Opcode.CALL:
            named: Sequence[Constant] = range(len(module.globals))
        elif opcode in (Opcode.LOAD_GLOBAL, Opcode.STORE_GLOBAL):
            named = [function.constants[~operands[0]]]
        elif opcode is Opcode.LOAD_GLOBALS:
            named = [function.constants[~operand] for operand in operands]
        else:
            continue
        if any(isinstance(each, int) and module.globals[each].mutable for each in named):
            return True
    return False
