"""Builds one function of bytecode: its registers, constants and blocks."""

from collections.abc import Sequence

from tensmith.compiler.ir import Value
from tensmith.formats.bytecode import Constant, Function, Instruction, Opcode

_LOADS = Opcode.LOAD_GLOBAL, Opcode.LOAD_GLOBALS


class Assembler:
    """Each value has a register of its own, unless it is bound to another's."""

    def __init__(self, name: str, parameters: Sequence[Value] = ()) -> None:
        self._name, self._parameters = name, len(parameters)
        self._registers = {value: number for number, value in enumerate(parameters)}
        self._count = len(parameters)
        self._constants: dict[Constant, int] = {}
        self._blocks: list[list[Instruction]] = [[]]
        self.block = 0
        """Where instructions go."""

    def __getitem__(self, value: Value) -> int:
        if value not in self._registers:
            self._registers[value] = self.temporary()
        return self._registers[value]

    def all(self, values: Sequence[Value]) -> list[int]:
        return [self[value] for value in values]

    def bind(self, value: Value, register: int) -> None:
        """Makes `value` what `register` holds, which must not change while `value` is used."""
        if self._registers.setdefault(value, register) != register:
            self.move([self[value]], [register])  # A block that uses it was assembled earlier.

    def temporary(self) -> int:
        self._count += 1
        return self._count - 1

    def constant(self, constant: Constant) -> int:
        return self._constants.setdefault(constant, -1 - len(self._constants))

    def new_block(self) -> int:
        self._blocks.append([])
        return len(self._blocks) - 1

    def emit(self, opcode: Opcode, results: Sequence[int], operands: Sequence[int]) -> None:
        block = self._blocks[self.block]
        if opcode is Opcode.LOAD_GLOBAL and block and block[-1].opcode in _LOADS:
            _, earlier, numbers = block.pop()  # A decoder loads dozens for each token.
            opcode = Opcode.LOAD_GLOBALS
            results, operands = [*earlier, *results], [*numbers, *operands]
        block.append(Instruction(opcode, results, operands))

    def compute(self, opcode: Opcode, *operands: int) -> int:
        result = self.temporary()
        self.emit(opcode, [result], operands)
        return result

    def move(self, targets: Sequence[int], sources: Sequence[int]) -> None:
        pairs = [pair for pair in zip(targets, sources, strict=True) if pair[0] != pair[1]]
        if pairs:
            self.emit(Opcode.MOVE, *zip(*pairs, strict=True))

    def jump(self, block: int) -> None:
        self.emit(Opcode.JUMP, (), [self.constant(block)])

    def branch(self, condition: int) -> tuple[int, int]:
        """Ends the block, and returns the new ones for true and for false."""
        targets = self.new_block(), self.new_block()
        self.emit(Opcode.BRANCH, (), [condition, *map(self.constant, targets)])
        return targets

    def require(self, condition: int, *message: str | Value, blames_inputs: bool = False) -> None:
        pieces = (self.constant(p) if isinstance(p, str) else self[p] for p in message)
        self.emit(Opcode.ASSERT, (), [condition, self.constant(int(blames_inputs)), *pieces])

    def finish(self) -> Function:
        return Function(self._name, self._parameters, self._count, [*self._constants], self._blocks)
