"""The regions of an op, as rules see them: functions of tensors, or of single elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tensmith.compiler.dialects import arith, util
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.dialects.stablehlo import calls, elementwise, shapes
from tensmith.compiler.dialects.stablehlo.base import ScalarCodeOp
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder.dtypes import DType, is_float
from tensmith.compiler.frontends.builder.nests import dtype_of
from tensmith.compiler.frontends.stablehlo.registry import POINTWISE, RULES, bound, pointwise_of
from tensmith.compiler.frontends.stablehlo.values import Item, dtype_in, leaves
from tensmith.compiler.ir import Block, Operation, TensorType, Value
from tensmith.errors import CompileError

if TYPE_CHECKING:
    from tensmith.compiler.frontends.stablehlo.importer import Importer

_CONSTANTS = elementwise.ConstantOp, arith.ConstantOp
_IDENTITIES = (
    *(shapes.ReshapeOp, shapes.BroadcastOp, shapes.BroadcastInDimOp),
    *(calls.OptimizationBarrierOp, util.OptimizationBarrierOp),
)
_COMMUTATIVE = {f"stablehlo.{n}" for n in ("add", "multiply", "maximum", "minimum", "and", "or")}


def is_scalar_code(op: Operation) -> bool:
    return isinstance(op, ScalarCodeOp | calls.CustomCallOp)


def runs_on_scalars(op: Operation) -> bool:
    kinds = [value.type for value in (*op.operands, *op.results)]
    are_scalars = all(isinstance(type, TensorType) and not type.rank for type in kinds)
    return are_scalars and bool(isinstance(op, _CONSTANTS + _IDENTITIES) or pointwise_of(op))


@dataclass(frozen=True)
class Code:
    importer: Importer
    block: Block

    def run(self, arguments: Sequence[Item] = ()) -> list[Item]:
        return self.importer.run(self.block, arguments)

    @property
    def result_types(self) -> list[DType]:
        return [dtype_in(value.type) for value in self.block.terminator.operands]

    @property
    def operator(self) -> Callable[[Scalar, Scalar], Scalar] | None:
        """If the code only adds its two arguments, or the like: that, for any element type."""
        *ops, end = self.block.ops
        if len(ops) != 1 or ops[0].name not in _COMMUTATIVE or end.operands != ops[0].results:
            return None
        if set(ops[0].operands) != set(self.block.arguments) or len(self.block.arguments) != 2:
            return None
        entry = POINTWISE[ops[0].name]
        entry.check([dtype_in(value.type) for value in (*ops[0].operands, *ops[0].results)])
        return entry.on_scalars

    @property
    def is_float_sum(self) -> bool:
        adds = self.operator is POINTWISE["stablehlo.add"].on_scalars
        return adds and is_float(self.result_types[0])

    def __call__(self, *arguments: Scalar) -> list[Scalar]:
        """In a body. The arguments are converted to the types that the code takes."""
        if len(arguments) != len(self.block.arguments):
            raise CompileError(f"its region must take {len(arguments)} arguments")
        pairs = zip(self.block.arguments, arguments, strict=True)
        scalars = {value: tb.convert(x, dtype_in(value.type)) for value, x in pairs}

        def read(value: Value) -> Scalar:
            if value in scalars:
                return scalars[value]
            return leaves([self.importer.items[value]])[0].at()

        *ops, end = self.block.ops
        for op in ops:
            results = _on_scalars(op, [*map(read, op.operands)])
            if [*map(dtype_of, results)] != [dtype_in(value.type) for value in op.results]:
                raise CompileError(f"{op.name} in its region does not give the declared type")
            scalars.update(zip(op.results, results, strict=True))
        return [*map(read, end.operands)]

    def holds(self, *arguments: Scalar) -> Scalar:
        """In a body: calls code that gives a truth value."""
        if [dtype.kind for dtype in self.result_types] != ["b"]:
            raise CompileError("its region must return one bool")
        return self(*arguments)[0]


def _on_scalars(op: Operation, operands: list[Scalar]) -> list[Scalar]:
    if isinstance(op, _CONSTANTS):
        return [bound(RULES[op.name], op)().at()]
    if entry := pointwise_of(op):
        entry.check([*map(dtype_of, operands)])
        return [bound(entry.on_scalars, op)(*operands)]
    return operands
