"""One SPIR-V module, as it is written. It declares each type, constant and capability once."""

import itertools
import struct
from array import array
from typing import TypeAlias

from tensmith.compiler.codegen.backends.spirv.opcodes import Capability, Decoration, Op, Storage

Id: TypeAlias = int
Instruction: TypeAlias = list[int]
"""An opcode and its operands. It can be completed until the module is finished."""

_MAGIC, _VERSION = 0x07230203, 0x00010500
_LOGICAL_ADDRESSING, _PHYSICAL_ADDRESSING = 0, 5348
_GLSL_MEMORY, _VULKAN_MEMORY = 1, 3
_COMPUTE, _LOCAL_SIZE, _PRESERVE_SPECIAL_FLOATS, _ROUND_TO_EVEN = 5, 17, 4461, 4462

_NEEDS: dict[tuple[int, ...], Capability] = {
    (Op.TypeInt, 8, 0): Capability.StorageBuffer8BitAccess,
    (Op.TypeInt, 16, 0): Capability.StorageBuffer16BitAccess,
    (Op.TypeInt, 64, 0): Capability.Int64,
    (Op.TypeFloat, 16): Capability.Float16,
    (Op.TypeFloat, 64): Capability.Float64,
}


class Module:
    def __init__(self) -> None:
        self._ids = itertools.count(1)
        self.capabilities = {Capability.Shader}
        self.glsl = self.fresh()
        self.code: list[Instruction] = []
        """The blocks of the entry point."""
        self.functions: list[Instruction] = []
        """Those that it calls."""
        self._annotations: list[Instruction] = []
        self._declarations: list[Instruction] = []
        self._declared: dict[tuple[int, ...], Id] = {}
        self._variables: list[Id] = []

    def fresh(self) -> Id:
        return next(self._ids)

    def type(self, opcode: Op, *operands: int) -> Id:
        key = opcode, *operands
        if key not in self._declared:
            self._declared[key] = self.distinct_type(opcode, *operands)
            if key in _NEEDS:
                self.capabilities.add(_NEEDS[key])
        return self._declared[key]

    def distinct_type(self, opcode: Op, *operands: int) -> Id:
        """An array or a structure that can have decorations of its own."""
        self._declarations.append([opcode, result := self.fresh(), *operands])
        return result

    def integer(self, bits: int = 32) -> Id:
        """Integers are signless, as in the IR. Those under 32 bits are only loaded and stored."""
        return self.type(Op.TypeInt, bits, 0)

    def words(self, count: int) -> Id:
        return self.integer() if count == 1 else self.type(Op.TypeVector, self.integer(), count)

    def constant(self, opcode: Op, type: Id, *operands: int) -> Id:
        key = opcode, type, *operands
        if key not in self._declared:
            self._declared[key] = result = self.fresh()
            self._declarations.append([opcode, type, result, *operands])
        return self._declared[key]

    def variable(self, storage: Storage, type: Id) -> Id:
        pointer, name = self.type(Op.TypePointer, storage, type), self.fresh()
        self._declarations.append([Op.Variable, pointer, name, storage])
        self._variables.append(name)
        return name

    def decorate(self, target: Id, decoration: Decoration, *operands: int) -> None:
        self._annotations.append([Op.Decorate, target, decoration, *operands])

    def block(self, members: dict[int, Id]) -> Id:
        """The type of a buffer, from the type at each offset."""
        block = self.distinct_type(Op.TypeStruct, *members.values())
        self.decorate(block, Decoration.Block)
        for number, offset in enumerate(members):
            self._annotations.append([Op.MemberDecorate, block, number, Decoration.Offset, offset])
        return block

    def finish(self, threads: int) -> bytes:
        main, void = self.fresh(), self.type(Op.TypeVoid)
        start = [Op.Function, void, main, 0, self.type(Op.TypeFunction, void)]
        instructions: list[Instruction] = [
            *self._preamble(main, threads),
            *self._annotations,
            *self._declarations,
            *self.functions,
            start,
            *self.code,
            [Op.Return],
            [Op.FunctionEnd],
        ]
        words = array("I", [_MAGIC, _VERSION, 0, self.fresh(), 0])
        for opcode, *operands in instructions:
            words.append(len(operands) + 1 << 16 | opcode)
            words.extend(operands)
        return struct.pack(f"<{len(words)}I", *words)

    def _preamble(self, main: Id, threads: int) -> list[Instruction]:
        rounds = Capability.RoundingModeRTE in self.capabilities
        floats = [bits for bits in (32, 64) if (Op.TypeFloat, bits) in self._declared] + [
            16
        ] * rounds
        needed = self.capabilities | ({Capability.SignedZeroInfNanPreserve} if floats else set())
        has_matrices = Capability.CooperativeMatrixKHR in needed
        has_addresses = Capability.PhysicalStorageBufferAddresses in needed
        declared: list[Instruction] = [[Op.Capability, each] for each in sorted(needed)]
        return [
            *declared,
            *[[Op.Extension, *_text("SPV_KHR_cooperative_matrix")]] * has_matrices,
            [Op.ExtInstImport, self.glsl, *_text("GLSL.std.450")],
            [
                Op.MemoryModel,
                _PHYSICAL_ADDRESSING if has_addresses else _LOGICAL_ADDRESSING,
                _VULKAN_MEMORY if Capability.VulkanMemoryModel in needed else _GLSL_MEMORY,
            ],
            [Op.EntryPoint, _COMPUTE, main, *_text("main"), *self._variables],
            [Op.ExecutionMode, main, _LOCAL_SIZE, threads, 1, 1],
            # Vulkan otherwise lets a driver assume that no float is infinite or NaN.
            *([Op.ExecutionMode, main, _PRESERVE_SPECIAL_FLOATS, bits] for bits in floats),
            *[[Op.ExecutionMode, main, _ROUND_TO_EVEN, 16]] * rounds,
        ]


def _text(text: str) -> tuple[int, ...]:
    count = len(text) // 4 + 1
    return struct.unpack(f"<{count}I", text.encode().ljust(4 * count, b"\0"))
