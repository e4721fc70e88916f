"""A kernel while it is printed, and the table that says how each op is.

GPUs compute one scalar per thread, so a vector is printed as its lanes; only loads and stores see
it whole. An integer or a float that is not native is held in 32 or 64 bits, with zeros
above it.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tensmith.compiler.codegen.backends.spirv.module import Id, Instruction, Module
from tensmith.compiler.codegen.backends.spirv.opcodes import Decoration, Glsl, Op, Scope
from tensmith.compiler.dialects import func, gpu
from tensmith.compiler.ir import Block, FloatType, IntegerType, Operation, Type, Value, types
from tensmith.compiler.ir.tables import Table
from tensmith.errors import InternalError

if TYPE_CHECKING:
    from tensmith.compiler.codegen.backends.spirv.buffers import Buffer

Term: TypeAlias = list[Id]
"""The lanes of a value. A scalar has one, and a memref none."""
Printer: TypeAlias = Callable[..., "Term | None"]
"""Gets the function, an op and the op's operands, and gives the lanes of all its results."""

FLOATS = (types.f32, types.f64)
_PRINTERS = Table[type[Any]]()
prints = _PRINTERS.of


def prints_lanes(*kinds: type[Any]) -> Callable[[Callable[..., Id]], Printer]:
    """For the printer of one lane of an elementwise op."""

    def register(lane: Callable[..., Id]) -> Printer:
        def printer(f: Function, op: Operation, *operands: Term) -> Term:
            return [lane(f, op, *ids) for ids in each_lane(operands)]

        return prints(*kinds)(printer)

    return register


def each_lane(operands: Sequence[Term]) -> Iterator[tuple[Id, ...]]:
    """A scalar stands for all lanes."""
    count = max(map(len, operands))
    return zip(*(term * (count // len(term)) for term in operands), strict=True)


def lane_types(values: Sequence[Value]) -> list[Type]:
    return [types.element_of(value.type) for value in values for _ in range(_lanes(value.type))]


def _lanes(type: Type) -> int:
    return (
        type.size if isinstance(type, types.VectorType) else not isinstance(type, types.MemRefType)
    )


class Code:
    """Instructions on scalars."""

    floats: Sequence[Type] = FLOATS
    """Those that are native."""

    def __init__(self, index_bits: int) -> None:
        self.module = Module()
        self.numbers: dict[Id, int] = {}
        """The integers and truths that are constant."""
        self.factors: dict[Id, int] = {}
        """What an index is known to be a multiple of."""
        self._index_bits = index_bits
        self._types: dict[Type, Id] = {}
        self.start(self.module.fresh())

    def bits(self, type: Type) -> int:
        return type.width if isinstance(type, IntegerType | FloatType) else self._index_bits

    def register_bits(self, type: Type) -> int:
        return 32 if self.bits(type) <= 32 else 64

    def type(self, type: Type) -> Id:
        if type not in self._types:
            self._types[type] = self._declare(type)
        return self._types[type]

    def constant(self, number: float, type: Type = types.i32) -> Id:
        if type in self.floats or not isinstance(type, FloatType):
            return self._number(number, type)
        dtype = types.dtype_of(type)
        return self._number(
            np.array(number, dtype).view(f"u{dtype.itemsize}").item(), self.register(type)
        )

    def write(self, opcode: Op, *operands: int) -> Instruction:
        self.module.code.append(instruction := [opcode, *operands])
        return instruction

    def emit(self, opcode: Op, type: Type | Id, *operands: int) -> Id:
        result = self.module.fresh()
        self.write(opcode, type if isinstance(type, int) else self.type(type), result, *operands)
        return result

    def glsl(self, instruction: Glsl, type: Type | Id, *operands: Id) -> Id:
        return self.emit(Op.ExtInst, type, self.module.glsl, instruction, *operands)

    def exactly(self, result: Id) -> Id:
        """Forbids the driver to fuse or reorder the float instruction that gives `result`."""
        self.module.decorate(result, Decoration.NoContraction)
        return result

    def start(self, label: Id) -> None:
        self.write(Op.Label, label)
        self.label = label

    def unsigned(self, x: Id, type: Type) -> Id:
        """A truth as a number; any other integer as it is."""
        if type != types.i1:
            return x
        return self.emit(Op.Select, types.i32, x, self.constant(1), self.constant(0))

    def signed(self, x: Id, type: Type) -> Id:
        """With copies of its sign in the rest of its register."""
        x, register = self.unsigned(x, type), self.register(type)
        if spare := self.register_bits(type) - self.bits(type):
            x = self.emit(Op.ShiftLeftLogical, register, x, self.constant(spare))
            x = self.emit(Op.ShiftRightArithmetic, register, x, self.constant(spare))
        return x

    def wrapped(self, x: Id, type: Type) -> Id:
        """The value of `type` in the low bits of a register."""
        register = self.register(type)
        if self.bits(type) < register.width:
            ones = self.constant(2 ** self.bits(type) - 1, register)
            x = self.emit(Op.BitwiseAnd, register, x, ones)
        return self.emit(Op.INotEqual, type, x, self.constant(0)) if type == types.i1 else x

    def resized(self, x: Id, source: Type, target: Type, opcode: Op = Op.UConvert) -> Id:
        """From the register of one integer type to that of another."""
        register = self.register(target)
        return x if self.register(source) == register else self.emit(opcode, register, x)

    def register(self, type: Type) -> IntegerType:
        return types.i32 if self.register_bits(type) == 32 else types.i64

    def _number(self, number: float, type: Type) -> Id:
        bits = self.register_bits(type)
        if type in self.floats:
            with np.errstate(over="ignore"):
                data = np.array(number, f"<f{bits // 8}").tobytes()
        else:
            number = int(number) % 2 ** self.bits(type)
            data = number.to_bytes(bits // 8, "little")
        if type == types.i1:
            result = self.module.constant(
                Op.ConstantTrue if number else Op.ConstantFalse, self.type(type)
            )
        else:
            words = struct.unpack(f"<{bits // 32}I", data)
            result = self.module.constant(Op.Constant, self.type(type), *words)
        if type not in self.floats:
            self.numbers[result] = self.factors[result] = int(number)
        return result

    def _declare(self, type: Type) -> Id:
        module = self.module
        if type == types.i1:
            return module.type(Op.TypeBool)
        if type in self.floats:
            return module.type(Op.TypeFloat, self.bits(type))
        if type in gpu.MATRICES:
            element = module.type(Op.TypeFloat, 32 if type == gpu.SUMS else 16)
            shape = Scope.Subgroup, gpu.MATRIX_SIZE, gpu.MATRIX_SIZE, gpu.MATRICES.index(type)
            return module.type(Op.TypeCooperativeMatrixKHR, element, *map(self.constant, shape))
        return module.integer(self.register_bits(type))


class Function(Code):
    def __init__(self, kernel: func.FuncOp) -> None:
        super().__init__(kernel.index_bits)
        self.kernel = kernel
        self.terms: dict[Value, Term] = {}
        self.buffers: dict[Value, Buffer] = {}
        self.status: Buffer
        self.parameters: Buffer
        self.ids: list[Id] = []
        """The workgroup's along each axis, and then the thread's."""
        self.pieces: dict[tuple[Id, ...], Id] = {}
        """The word that some narrow lanes were cut from."""
        self.zero: Id
        """A word that the device's compiler cannot know."""

    def hidden(self, x: Id, register: Type) -> Id:
        """The same integer, out of reach of the device's algebra."""
        return self.emit(Op.BitwiseXor, register, x, self.resized(self.zero, types.i32, register))

    def print_block(self, block: Block, arguments: Term | None = None) -> Term:
        """Prints all but the terminator, and returns the lanes of that one's operands."""
        if arguments is not None:
            self.define(block.arguments, arguments)
        *ops, terminator = block.ops
        for op in ops:
            operands = [self.terms[use.value] for use in op.uses]
            self.define(op.results, self.print_op(op, *operands) or [])
        return [lane for value in terminator.operands for lane in self.terms[value]]

    def print_op(self, op: Operation, *operands: Term) -> Term | None:
        if type(op) not in _PRINTERS:
            raise InternalError(f"the GPU back end cannot print {op.name} ({op.location})")
        printer: Printer = _PRINTERS[type(op)]
        return printer(self, op, *operands)

    def define(self, values: Sequence[Value], lanes: Term) -> None:
        start = 0
        for value in values:
            self.terms[value] = lanes[start : (start := start + _lanes(value.type))]
        assert start == len(lanes)
