"""The kinds of memory, and how each is pointed into.

A *unit* is what one instruction moves: 1 or 2 bytes, or 1, 2 or 4 words.
"""

from dataclasses import dataclass, field

from tensmith.compiler.codegen.backends.spirv.function import Function
from tensmith.compiler.codegen.backends.spirv.module import Id
from tensmith.compiler.codegen.backends.spirv.opcodes import (
    Access,
    Capability,
    Decoration,
    Op,
    Storage,
)
from tensmith.compiler.ir import types

WORD, WIDEST_UNIT = 4, 16


def unit_type(f: Function, unit: int) -> Id:
    return f.module.integer(8 * unit) if unit < WORD else f.module.words(unit // WORD)


class Buffer:
    def pointer(self, f: Function, index: Id, item: int, unit: int) -> tuple[Id, tuple[int, ...]]:
        """To the unit that starts at an element of `item` bytes; and the operands of an access."""
        raise NotImplementedError

    def has_unit(self, unit: int) -> bool:
        return True


@dataclass
class Addressed(Buffer):
    address: Id

    def pointer(self, f: Function, index: Id, item: int, unit: int) -> tuple[Id, tuple[int, ...]]:
        wide = f.resized(index, types.index, types.i64)
        offset = f.emit(Op.IMul, types.i64, wide, f.constant(item, types.i64))
        pointer = f.module.type(Op.TypePointer, Storage.PhysicalStorageBuffer, unit_type(f, unit))
        address = f.emit(Op.IAdd, types.i64, self.address, offset)
        return f.emit(Op.ConvertUToPtr, pointer, address), (Access.Aligned, unit)


@dataclass
class Described(Buffer):
    """It is declared once for each unit that it is accessed in."""

    binding: int
    is_written: bool
    _variables: dict[int, Id] = field(default_factory=dict)

    def pointer(self, f: Function, index: Id, item: int, unit: int) -> tuple[Id, tuple[int, ...]]:
        if unit not in self._variables:
            self._variables[unit] = self._declare(f, unit)
        number = f.resized(_divided(f, index, unit // item), types.index, types.i32)
        pointer = f.module.type(Op.TypePointer, Storage.StorageBuffer, unit_type(f, unit))
        return f.emit(Op.AccessChain, pointer, self._variables[unit], f.constant(0), number), ()

    def _declare(self, f: Function, unit: int) -> Id:
        module = f.module
        array = module.distinct_type(Op.TypeRuntimeArray, unit_type(f, unit))
        module.decorate(array, Decoration.ArrayStride, unit)
        variable = module.variable(Storage.StorageBuffer, module.block({0: array}))
        module.decorate(variable, Decoration.DescriptorSet, 0)
        module.decorate(variable, Decoration.Binding, self.binding)
        if not self.is_written:
            module.decorate(variable, Decoration.NonWritable)
        return variable


@dataclass
class Shared(Buffer):
    """Part of an array in the workgroup's memory, whose items are the widest units."""

    variable: Id
    first: int = 0

    def pointer(self, f: Function, index: Id, item: int, unit: int) -> tuple[Id, tuple[int, ...]]:
        number = _divided(f, index, WIDEST_UNIT // item)
        path = [f.emit(Op.IAdd, types.index, number, f.constant(self.first, types.index))]
        if unit == WORD:
            last = f.constant(WIDEST_UNIT // WORD - 1, types.index)
            path.append(f.emit(Op.BitwiseAnd, types.index, _divided(f, index, WORD // item), last))
        pointer = f.module.type(Op.TypePointer, Storage.Workgroup, unit_type(f, unit))
        path = [f.resized(step, types.index, types.i32) for step in path]
        is_explicit = Capability.VulkanMemoryModel in f.module.capabilities
        access = (Access.NonPrivatePointer,) * is_explicit
        return f.emit(Op.AccessChain, pointer, self.variable, *path), access

    def has_unit(self, unit: int) -> bool:
        return unit in (WORD, WIDEST_UNIT)


def _divided(f: Function, index: Id, divisor: int) -> Id:
    if divisor == 1:
        return index
    return f.emit(Op.ShiftRightLogical, types.index, index, f.constant(divisor.bit_length() - 1))
