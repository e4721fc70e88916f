"""Constants, and ops that only move or pick lanes."""

from functools import reduce

from tensmith.compiler.codegen.backends.spirv.function import Function, Term, prints, prints_lanes
from tensmith.compiler.codegen.backends.spirv.module import Id
from tensmith.compiler.codegen.backends.spirv.opcodes import Op
from tensmith.compiler.dialects import arith, gpu, vector
from tensmith.compiler.ir import DenseElements, Operation, types


@prints(arith.ConstantOp)
def _constant(f: Function, op: arith.ConstantOp) -> Term:
    value, element = op.value, types.element_of(op.result.type)
    if isinstance(value, DenseElements):
        return [f.constant(number, element) for number in value.array.tolist()]
    return [f.constant(value if isinstance(value, int) else value.value, element)]


@prints_lanes(arith.SelectOp)
def _select(f: Function, op: Operation, *operands: Id) -> Id:
    return f.emit(Op.Select, types.element_of(op.result.type), *operands)


@prints(vector.BroadcastOp)
def _broadcast(f: Function, op: vector.BroadcastOp, x: Term) -> Term:
    return x * (op.result.shaped.size // len(x))


@prints(vector.ExtractOp)
def _extract(f: Function, op: vector.ExtractOp, x: Term) -> Term:
    return [x[lane] for lane in op.static_position]


@prints(vector.ShuffleOp)
def _shuffle(f: Function, op: vector.ShuffleOp, first: Term, second: Term) -> Term:
    return [(first + second)[lane] for lane in op.mask]


@prints(gpu.PackOp)
def _pack(f: Function, op: Operation, *elements: Term) -> Term:
    return [lane for [lane] in elements]


@prints(vector.ReductionOp)
def _any(f: Function, op: vector.ReductionOp, x: Term) -> Term:
    """Schedules reduce across threads, so lanes are reduced only to ask whether any is true."""
    assert op.kind.body == "or" and op.result.type == types.i1
    return [reduce(lambda a, b: f.emit(Op.LogicalOr, types.i1, a, b), x)]
