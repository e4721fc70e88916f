"""The core ops and types, and the error for a program that needs others."""

import math
from collections.abc import Iterator

from tensmith.compiler.dialects import arith, cf, func, linalg, memref, scf, tensor, tsm, util
from tensmith.compiler.dialects.builtin import ModuleOp
from tensmith.compiler.dialects.idioms import runs_on_host
from tensmith.compiler.ir import Operation, TensorType, Type, types
from tensmith.compiler.ir.diagnostics import list_faults
from tensmith.errors import CompileError

_ANYWHERE = (
    *(arith.ConstantOp, arith.ElementwiseOp, cf.AssertOp, tensor.ExtractOp, tensor.DimOp),
    *(scf.ForOp, scf.IfOp, scf.WhileOp, scf.YieldOp, scf.ConditionOp),
    *(linalg.IndexOp, linalg.YieldOp, tensor.YieldOp),
)
_ON_HOST = (
    *(linalg.GenericOp, linalg.FillOp, linalg.SoftmaxOp),
    *(tsm.AttentionOp, tsm.ReshapeOp, tsm.ProcedureOp, tsm.AlternativeOp, tsm.ReadStateOp),
    *(tensor.EmptyOp, tensor.CastOp, tensor.InsertOp, tensor.FromElementsOp, tensor.PadOp),
    *(tensor.ExtractSliceOp, tensor.InsertSliceOp, tensor.ConcatOp),
    *(scf.ExecuteRegionOp, cf.BranchLike, func.FunctionLike, func.ReturnLike, func.CallLike),
    *(util.OptimizationBarrierOp, util.InitializerOp),
    *(util.GlobalOp, util.GlobalLoadOp, util.GlobalStoreOp),
)
_IN_PROCEDURES = (memref.LoadOp, memref.StoreOp, memref.DimOp, memref.AllocaOp, tsm.YieldOp)
_ELEMENTS = {
    *(types.index, types.i1, types.i8, types.i16, types.i32, types.i64),
    *(types.f16, types.bf16, types.f32, types.f64),
}
_MAX_ELEMENTS = 1 << 40


def refuse_unsupported(module: Operation) -> None:
    """Names everything that cannot be compiled, in one error."""
    _, *ops = module.walk()
    if lines := list_faults((fault, str(op.location)) for op in ops for fault in faults(op)):
        raise CompileError(f"the program uses what cannot be compiled:\n{lines}")


def faults(op: Operation) -> Iterator[str]:
    in_procedure = any(isinstance(outer, tsm.ProcedureOp) for outer in op.ancestors())
    if isinstance(op, ModuleOp):
        yield "a nested module"
    elif isinstance(op, _ON_HOST):
        if not runs_on_host(op):
            yield f"{op.name} inside a kernel's body"
    elif not isinstance(op, _ANYWHERE) and not (in_procedure and isinstance(op, _IN_PROCEDURES)):
        yield op.name
    if not in_procedure:
        yield from filter(None, (_type_fault(value.type) for value in op.defined_values()))


def _type_fault(type: Type) -> str | None:
    if isinstance(type, TensorType):
        if math.prod(size for size in type.shape if size > 0) > _MAX_ELEMENTS:
            return f"the type {type}, which has more than 2^40 elements"
        is_plain = not type.encoding and not types.is_unranked(type)
        return _type_fault(type.element) if is_plain else f"the type {type}"
    return None if type in _ELEMENTS else f"the type {type}"
