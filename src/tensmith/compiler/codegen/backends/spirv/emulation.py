"""Prints a kernel for a device that has no f64, such as Apple's and Intel's Xe.

An f64 is then held as its bits, and each op on it calls a function that works on integers.
"""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from tensmith.compiler.codegen.backends.spirv.function import Function, Term, each_lane
from tensmith.compiler.codegen.backends.spirv.module import Id
from tensmith.compiler.codegen.backends.spirv.opcodes import Op
from tensmith.compiler.codegen.emit.math.doubles import ROUTINES
from tensmith.compiler.dialects import func
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir import Builder, Operation, Type, types

_NO_HINTS = 0


def uses_f64(op: Operation) -> bool:
    return any(types.element_of(value.type) == types.f64 for value in (*op.operands, *op.results))


class WithoutF64(Function):
    floats = (types.f32,)

    def __init__(self, kernel: func.FuncOp) -> None:
        super().__init__(kernel)
        self._routines: dict[Hashable, Id] = {}

    def print_op(self, op: Operation, *operands: Term) -> Term | None:
        if type(op) not in ROUTINES or not uses_f64(op):
            return super().print_op(op, *operands)
        *taken, result = (types.element_of(value.type) for value in (*op.operands, op.result))
        key = type(op), result, *taken, *op.attributes.items()
        if key not in self._routines:
            self._routines[key] = self._define(op, taken, result)
        routine = self._routines[key]
        return [self.emit(Op.FunctionCall, result, routine, *ids) for ids in each_lane(operands)]

    def _define(self, op: Operation, taken: list[Type], result: Type) -> Id:
        body = func.FuncOp("routine", taken, [result]).body
        builder = Builder(body)
        value = ROUTINES[type(op)](op, *(Scalar(builder, each) for each in body.arguments)).value
        builder.insert(func.ReturnOp([value]))
        signature = self.module.type(Op.TypeFunction, *map(self.type, (result, *taken)))
        with self._apart():
            routine = self.emit(Op.Function, result, _NO_HINTS, signature)
            parameters = [self.emit(Op.FunctionParameter, type) for type in taken]
            self.start(self.module.fresh())
            self.write(Op.ReturnValue, *self.print_block(body, parameters))
            self.write(Op.FunctionEnd)
        return routine

    @contextmanager
    def _apart(self) -> Iterator[None]:
        """What is printed inside goes before the entry point, whose values it cannot see."""
        module, outer = self.module, (self.module.code, self.label, self.zero)
        module.code, self.zero = [], self.constant(0)
        yield
        module.functions += module.code
        module.code, self.label, self.zero = outer
