"""What the threads of a workgroup do together."""

from tensmith.compiler.codegen.backends.spirv.buffers import WIDEST_UNIT, Shared, unit_type
from tensmith.compiler.codegen.backends.spirv.function import Function, Term, prints, prints_lanes
from tensmith.compiler.codegen.backends.spirv.memory import pack, unpack
from tensmith.compiler.codegen.backends.spirv.module import Id
from tensmith.compiler.codegen.backends.spirv.opcodes import (
    Capability,
    Op,
    Scope,
    Semantics,
    Storage,
)
from tensmith.compiler.dialects import arith, gpu
from tensmith.compiler.ir import Operation, types

_ROW_MAJOR, _COLUMN_MAJOR = 0, 1
_CELLS = 0, 1, 4, 5, 2, 3, 6, 7  # NVIDIA numbers those of a thread row by row.


def declare_workgroup(f: Function) -> None:
    if f.kernel.find(gpu.MatrixProductOp):
        f.module.capabilities |= {Capability.CooperativeMatrixKHR, Capability.VulkanMemoryModel}
    if views := f.kernel.find(gpu.TileMemoryOp):
        units = f.constant(-(-max(view.end for view in views) // WIDEST_UNIT))
        array = f.module.type(Op.TypeArray, unit_type(f, WIDEST_UNIT), units)
        pool = f.module.variable(Storage.Workgroup, array)
        f.buffers |= {view.result: Shared(pool, view.offset // WIDEST_UNIT) for view in views}


@prints(gpu.TileMemoryOp)
def _tile_memory(f: Function, op: Operation) -> None:
    """It is declared already."""


@prints(gpu.BarrierOp)
def _barrier(f: Function, op: gpu.BarrierOp) -> None:
    semantics = Semantics.AcquireRelease | Semantics.WorkgroupMemory
    if Capability.VulkanMemoryModel in f.module.capabilities:
        semantics |= Semantics.MakeAvailable | Semantics.MakeVisible
    scope = Scope.Subgroup if op.within_subgroup else Scope.Workgroup
    f.write(Op.ControlBarrier, *map(f.constant, (scope, scope, semantics)))


@prints_lanes(gpu.ShuffleXorOp)
def _shuffle(f: Function, op: gpu.ShuffleXorOp, x: Id) -> Id:
    f.module.capabilities.add(Capability.GroupNonUniformShuffle)
    element, scope, mask = op.result.type, f.constant(Scope.Subgroup), f.constant(op.mask)
    words = pack(f, [x], element)
    others = [f.emit(Op.GroupNonUniformShuffleXor, types.i32, scope, w, mask) for w in words]
    return unpack(f, others, element)[0]


@prints(gpu.MatrixZeroOp)
def _zeros(f: Function, op: Operation) -> Term:
    return [f.module.constant(Op.ConstantComposite, f.type(gpu.SUMS), f.constant(0, types.f32))]


@prints(gpu.MatrixLoadOp)
def _load_matrix(f: Function, op: gpu.MatrixLoadOp, _: Term, start: Term) -> Term:
    place = _place(f, op, start[0], _COLUMN_MAJOR if op.by_columns else _ROW_MAJOR)
    return [f.emit(Op.CooperativeMatrixLoadKHR, op.result.type, *place)]


@prints(gpu.MatrixStoreOp)
def _store_matrix(f: Function, op: gpu.MatrixStoreOp, matrix: Term, _: Term, start: Term) -> None:
    pointer, *layout = _place(f, op, start[0], _ROW_MAJOR)
    f.write(Op.CooperativeMatrixStoreKHR, pointer, *matrix, *layout)


@prints(gpu.MatrixJoinOp)
def _join(f: Function, op: gpu.MatrixJoinOp, cells: Term) -> Term:
    """Factors are rounded again from their f32, since an f16 is held as bits."""
    rounding = op.cells.op
    element = f.module.type(Op.TypeFloat, types.bit_width(op.cells.shaped.element))
    if isinstance(rounding, arith.TruncFOp):
        cells = [f.emit(Op.FConvert, element, x) for x in f.terms[rounding.operand]]
    zero = f.module.constant(Op.Constant, element, 0)
    matrix = f.module.constant(Op.ConstantComposite, f.type(op.result.type), zero)
    for n, cell in zip(_CELLS, cells, strict=True):
        matrix = f.emit(Op.CompositeInsert, op.result.type, cell, matrix, n)
    return [matrix]


@prints(gpu.MatrixSplitOp)
def _split(f: Function, op: Operation, sums: Term) -> Term:
    return [f.emit(Op.CompositeExtract, types.f32, *sums, n) for n in _CELLS]


@prints(gpu.MatrixProductOp)
def _multiply(f: Function, op: Operation, left: Term, right: Term, sums: Term) -> Term:
    return [f.emit(Op.CooperativeMatrixMulAddKHR, gpu.SUMS, *left, *right, *sums)]


def _place(
    f: Function, op: gpu.MatrixLoadOp | gpu.MatrixStoreOp, start: Id, order: int
) -> list[int]:
    item = types.dtype_of(op.memory.shaped.element).itemsize
    pointer, access = f.buffers[op.memory].pointer(f, start, item, WIDEST_UNIT)
    return [pointer, f.constant(order), f.constant(op.stride * item // WIDEST_UNIT), *access]
